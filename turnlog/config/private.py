"""Separates the private values in a layer of options from what is logged, and keeps them in the store.

Private values are those of variables and headers, and the credentials in MCP entries. The log has None or a mask in
their places, and under `kept` a reference to the sealed record that holds them.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import Any

import msgspec

from turnlog.actors.services import Services
from turnlog.config.options import having
from turnlog.events.content import Json, encode
from turnlog.events.errors import ConfigError
from turnlog.events.traits import Trait
from turnlog.store import secrets

_REFERENCES_ONLY = re.compile(r"(Bearer |Basic |Token )?(\$\{\w+\}[:/]?)+")
_CREDENTIAL = "${ENGINE_CREDENTIAL_"


def loggable(options: Json) -> Json:
    """Leaves out the values of variables and headers, and masks credentials in MCP entries. References stay."""
    scrubbed = {name: _scrubbed(options[name], name) for name in having(Trait.SECRET) if name in options}
    return options | scrubbed | ({"this_run": loggable(options["this_run"])} if "this_run" in options else {})


def _scrubbed(value: Any, key: str) -> Any:
    if isinstance(value, list):
        return [_scrubbed(item, "") for item in value]
    if not isinstance(value, dict):
        return value
    if key in ("mcp_servers", "mcpServers"):
        from turnlog.tools.mcp import credentials

        value = {name: credentials.masked(entry) for name, entry in value.items()}
    if key in ("env", "headers"):
        return {name: given if _REFERENCES_ONLY.fullmatch(str(given)) else None for name, given in value.items()}
    return {name: _scrubbed(item, name) for name, item in value.items()}


def values_in(options: Json) -> Json:
    """Returns the options that hold private values, whole."""
    logged = loggable(options)
    found = {name: value for name, value in options.items() if value != logged[name]}
    return found | {"this_run": values_in(found["this_run"])} if "this_run" in found else found


def absent(options: Json) -> Iterator[str]:
    """Names each private value that these options lack, since they came from the log alone."""

    def variables(value: Any, key: str) -> Iterator[str]:
        for name, item in value.items() if isinstance(value, dict) else ():
            if key in ("env", "headers") and (item is None or _CREDENTIAL in str(item)):
                yield f"the value of {name}"
            yield from variables(item, name)

    yield from variables({name: options[name] for name in having(Trait.SECRET) if name in options}, "")
    for name, entry in options.get("mcp_servers", {}).items():
        from turnlog.tools.mcp import credentials

        if credentials.was_masked(entry) or _CREDENTIAL in str(entry):
            yield f"the credentials of the MCP server {name}"


def keep(services: Services, session: str, values: Json) -> str:
    """Stores what `values_in` found, and returns the reference. It blocks."""
    data = encode(values)
    for credential, marker in _markers(services):
        data = data.replace(credential, marker)
    return secrets.keep(services.log, session, {"options": data.decode()})["options"]


def restored(services: Services, session: str, logged: Json) -> Json:
    """Returns a session's logged options with the private values that the store has for them. It blocks."""
    with suppress(ConfigError):  # an import has no such record, and `absent` names what is missing
        if reference := logged.get("kept"):
            data = secrets.resolved(services.log, session, {"options": reference})["options"].encode()
            for credential, marker in _markers(services):
                data = data.replace(marker, credential)
            return _filled(logged, msgspec.json.decode(data))
    return logged


def _filled(logged: Json, values: Json) -> Json:
    known = values.keys() & logged.keys()
    return logged | {
        name: _filled(logged[name], values[name]) if name == "this_run" else values[name] for name in known
    }


def _markers(services: Services) -> Iterator[tuple[bytes, bytes]]:
    """The engine's own credentials are never kept. A digest stands for each, which only its holder can fill in."""
    for credential in services.secrets.encoded_credentials:
        yield credential, f"{_CREDENTIAL}{sha256(credential).hexdigest()[:16]}}}".encode()
