"""Keeps values of environment variables that must outlive the process, and that the log must not hold.

Each set is a record that belongs to its session, so it is sealed and deleted with it. The log gets a reference. A set
is stored before anything refers to it and never changes, so a crash cannot part the two.
"""

import os
import re
from collections.abc import Mapping

import msgspec

from turnlog.events.errors import ConfigError
from turnlog.store.backend import KEPT, Put
from turnlog.store.log import Log, root_of

_REFERENCE = re.compile(r"\$\{KEPT_([0-9a-f]{16})\}")


def keep(log: Log, session: str, values: Mapping[str, str]) -> dict[str, str]:
    """Store the values, and give what the session should have as its `env` in their place."""
    name = os.urandom(8).hex()
    pairs = {os.fsencode(variable): os.fsencode(value) for variable, value in values.items()}  # not always UTF-8
    log.backend.update([Put(KEPT + name, msgspec.msgpack.encode(pairs), session=root_of(session))])
    return dict.fromkeys(values, f"${{KEPT_{name}}}")


def resolved(log: Log, session: str, env: Mapping[str, str]) -> dict[str, str]:
    """`env`, with the kept values in their places."""
    names = _names(env)
    sets = {name: _read(log, root_of(session), name) for name in set(names.values())}
    for variable, name in names.items():
        if variable not in sets[name]:
            raise ConfigError(f"the value of {variable} for session {session} is not in this store: give its env again")
    return {**env, **{variable: sets[name][variable] for variable, name in names.items()}}


def drop(log: Log, session: str, env: Mapping[str, str]) -> None:
    """Remove the session's own sets that `env`, which `keep` gave, refers to. Its forks lose them too."""
    root, names = root_of(session), {KEPT + name for name in _names(env).values()}
    if puts := [Put(name, None, value, root) for name in names if (value := log.backend.get(name, root)) is not None]:
        log.backend.update(puts)


def _names(env: Mapping[str, str]) -> dict[str, str]:
    return {variable: found[1] for variable, value in env.items() if (found := _REFERENCE.fullmatch(value))}


def _read(log: Log, session: str, name: str) -> dict[str, str]:
    stored = log.inherited(KEPT + name, session)
    pairs = msgspec.msgpack.decode(stored, type=dict[bytes, bytes]) if stored else {}
    return {os.fsdecode(variable): os.fsdecode(value) for variable, value in pairs.items()}
