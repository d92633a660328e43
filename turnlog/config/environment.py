"""The environment of a session's commands, hooks and MCP servers, and the record that holds an open turn to it."""

import os
import re
from collections.abc import Mapping

import msgspec

from turnlog.actors.services import Services
from turnlog.config.options import Options
from turnlog.events.errors import ConfigError
from turnlog.store import Log, secrets
from turnlog.store.backend import KEPT, Put

_BASIC_VARIABLES = ("HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR")
_BASIC_PATH = "/usr/local/bin:/opt/homebrew/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_RECORD = f"{KEPT}environment"

Variables = dict[str, str]


class _Record(msgspec.Struct, array_like=True):
    """Variables are bytes here, since they are not always UTF-8."""

    turn: int  # the last that had begun when the session was loaded
    of_turn: dict[bytes, bytes] | None
    of_later_turns: dict[bytes, bytes] | None
    nonce: bytes  # so that one load never removes the next one's record


def current(services: Services, session: str, options: Options) -> Variables:
    """Returns the environment that a turn gets if it begins in this process."""
    ours = services.secrets.without(os.environ)
    basic = {name: ours[name] for name in _BASIC_VARIABLES if name in ours}
    basic["PATH"] = f"{_BASIC_PATH}:{os.path.expanduser('~/.local/bin')}"
    found = secrets.resolved(services.log, session, options.env)
    added = {name: expand(value, ours) if value == options.env[name] else value for name, value in found.items()}
    inherited = {name: value for name, value in ours.items() if name not in services.secrets.cloud}
    return (inherited if options.inherit_env else basic) | services.secrets.without(added)


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Fills in ${NAME} and ${NAME:-default}."""

    def value(found: re.Match[str]) -> str:
        if found[1] not in variables and found[2] is None:
            raise ConfigError(f"${{{found[1]}}} is not set, or holds a model credential")
        return variables.get(found[1]) or found[2] or ""

    return _REFERENCE.sub(value, text)


def of_turn(log: Log, session: str, turn: int) -> Variables | None:
    """Returns the environment that an open turn began in, if it was kept. It blocks."""
    stored = log.backend.get(_RECORD, log.backend.transient(session)) or log.backend.get(_RECORD, session)
    if stored is None:
        return None
    record = msgspec.msgpack.decode(stored, type=_Record)
    found = record.of_turn if turn == record.turn else record.of_later_turns
    return None if found is None else {os.fsdecode(name): os.fsdecode(value) for name, value in found.items()}


def keep(log: Log, session: str, turn: int, began_in: Variables | None, later: Variables | None) -> Put:
    """Stores the environments of this turn and of later ones, and returns the change that removes them. It blocks."""
    own, rest = (
        None if variables is None else {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
        for variables in (began_in, later)
    )
    value = msgspec.msgpack.encode(_Record(turn, own, rest, os.urandom(8)))
    backend, owner = log.backend, log.backend.transient(session)
    while not backend.update([Put(_RECORD, value, backend.get(_RECORD, owner), owner)]):
        pass  # the last load has just removed its own
    if owner != session and (old := backend.get(_RECORD, session)):  # from an older release, or a database's backup
        backend.update([Put(_RECORD, None, old, session)])
    return Put(_RECORD, None, value, owner)
