"""A database's URL, with its password kept apart from whatever is shown."""

import os
import re
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from turnlog.events.errors import ConfigError

_SECRET = re.compile(r".*(password|secret|_key)")  # of libpq's parameters
_PLACE = ("host", "port", "dbname")


@dataclass(frozen=True)
class Address:
    location: str  # a URL for the same database, without secrets
    parameters: dict[str, Any] = field(repr=False)
    credentials: tuple[str, ...] = field(repr=False)
    credential_variables: tuple[str, ...]

    @classmethod
    def of(cls, url: str) -> Self:
        scheme, _, rest = url.strip().partition("://")
        try:
            given = {name: str(value) for name, value in conninfo_to_dict(f"{scheme.lower()}://{rest}").items()}
        except (psycopg.Error, UnicodeError):
            given = None  # libpq's message quotes the URL
        # An unescaped @ or / in a password would leave a part of it where the host or the database belongs.
        if given is None or any("@" in given.get(name, "") for name in _PLACE):
            raise ConfigError(
                "the store's URL is not valid: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, "
                "and percent-encode any @ / % & or space in its parts"
            )
        secrets = [value for name, value in given.items() if _SECRET.fullmatch(name)]
        variables = [name for name, value in os.environ.items() if secrets and url.strip() in value]
        if "password" not in given and "PGPASSWORD" in os.environ:
            variables.append("PGPASSWORD")
        credentials = (*secrets, *([url.strip()] if secrets else ()), *(os.environ[name] for name in variables))
        public = {name: value for name, value in given.items() if not _SECRET.fullmatch(name)}
        return cls(_as_url(public), given, credentials, tuple(variables))


def _as_url(parameters: dict[str, str]) -> str:
    user, database = (quote(parameters.pop(name, ""), safe="") for name in ("user", "dbname"))
    place = ""
    if re.fullmatch(r"[\w.-]+", parameters.get("host", "")):  # a socket, an IPv6 address or a list stays an option
        place = parameters.pop("host") + (f":{parameters.pop('port')}" if "port" in parameters else "")
    options = urlencode(parameters, safe="/:,", quote_via=quote)
    return f"postgresql://{user and user + '@'}{place}/{database}{options and '?' + options}"
