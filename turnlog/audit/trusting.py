"""Keeps a session from running until someone trusts it: an import that could act, or a backup's unfinished work."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from turnlog.actors.secrets import Secrets
from turnlog.audit.history import History, check_root, tree
from turnlog.config.options import having
from turnlog.events.content import Json
from turnlog.events.machine import Machine
from turnlog.events.settings import Settings
from turnlog.events.traits import Trait
from turnlog.events.types import Configured, SessionTrusted
from turnlog.store import Batch, Conflict, Log
from turnlog.store.backend import Append
from turnlog.store.log import os_user, root_of

_HARMLESS = {*Settings.__struct_fields__, *having(Trait.HARMLESS)}


def powers(log: Log, session: str) -> list[str]:
    """Lists what resuming the session, or a fork of it, would do on the log's word alone."""
    history = History(log, session)
    events = history.reader.events(content=False)
    configs = (history.load(event).config for event in events if isinstance(event, Configured))
    layers = (layer for config in configs for layer in (config.options, config.overrides) if layer and layer.available)
    options = sorted({name for layer in layers for name in _powerful(layer.value)})
    unfinished = any(
        head.status != "idle" or head.wake_at or log.backend.inbox(head.session) for head in tree(log, session)
    )
    return ["unfinished work"] * unfinished + [f"the option {name}" for name in options]


def _powerful(options: Json) -> Iterator[str]:
    for name, value in options.items():
        narrow = name == "permission_mode" and value in ("default", "plan", "dontAsk")
        if value and not narrow and name not in _HARMLESS:
            yield name


def distrust_unfinished(log: Log) -> None:
    """Mark each session that has an open turn, a process, a timer or waiting input, in itself or in a subagent."""
    unfinished = [
        *(head.session for head in log.sessions() if head.status != "idle" or head.wake_at),
        *log.backend.sessions_with_inbox(),
    ]
    heads = filter(None, map(log.backend.head, set(map(root_of, unfinished))))
    log.backend.append([Append(head.hash, replace(head, untrusted=True), ()) for head in heads])


def untrusted(log: Log) -> list[str]:
    """Lists the sessions that will not run until they are trusted."""
    return [head.session for head in log.sessions() if head.untrusted]


def trust(log: Log, session: str, *, by: str = "") -> None:
    """Let an imported or restored session run here, and log who allowed it. Its next owner carries on its work."""
    if not log.head(check_root(session, "trust")).untrusted:
        return
    with log.owning(session):
        head = log.head(session)
        machine = Machine(log.state(session, content=False), head.hash, time.time, Secrets(log.backend).sealer(session))
        entries = filter(None, [machine.offer(SessionTrusted(by=by or os_user()))])
        append = log.prepare(Batch(head, [entry.record for entry in entries], machine.state))
        trusted = replace(append.head, untrusted=False, writer=head.writer)  # a takeover asks who ran it last
        if not all(log.backend.append([replace(append, head=trusted)])):
            raise Conflict(f"session {session} was written to meanwhile, so it is not trusted yet: try again")
