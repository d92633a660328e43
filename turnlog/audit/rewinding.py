"""Rewinds a session: forks it, and puts back the files that its file tools have changed since.

The log does not hold what a command changed. A command may have removed the original of a file that Write created,
so such a file is kept.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from heapq import merge

import msgspec
from msgspec.structs import replace

from turnlog.actors.masking import MASK, restored
from turnlog.audit.forks import fork
from turnlog.audit.history import History, check_root
from turnlog.events import types as ev
from turnlog.events.errors import Refused
from turnlog.events.permissions import Reach, changes_nothing, reach_of
from turnlog.events.permissions.grammar import EDITORS, INERT
from turnlog.events.plans import WritePlan, file_digest
from turnlog.store import Log, locks
from turnlog.store.log import SUBAGENT_MARK

_NAMED_MAX = 10


class Restored(msgspec.Struct, frozen=True):
    path: str
    removed: bool  # it did not exist yet


class Rewound(msgspec.Struct, frozen=True):
    session: str  # the fork; empty if there is none
    files: tuple[Restored, ...]
    kept: tuple[str, ...] = ()  # files that were created since, and are left because of `not_undone`
    not_undone: tuple[str, ...] = ()  # commands that may have changed something, and the names of such tools


class _Command(msgspec.Struct, frozen=True):
    """A call that may have changed something, and that the log cannot undo."""

    at: float
    text: str


class _Write(msgspec.Struct, frozen=True):
    """One planned change to a file. Its old content stays in the store until it is needed."""

    at: float
    plan: WritePlan
    history: History
    event: ev.WritePlanned

    def old_content(self) -> bytes | None:
        """What the file held. Secrets, which the log masks, are taken from the file as it is now."""
        from turnlog.tools.builtin import files

        plan = WritePlan.read(self.history.load(self.event).plan)
        if plan.text and MASK in plan.text and file_digest(plan.old) != plan.before:
            return restored(plan.text, (files.content_of(plan.path) or b"").decode(errors="replace")).encode()
        return plan.old


def rewind(
    log: Log,
    session: str,
    to: int,
    new_id: str | None,
    *,
    force: bool = False,
    dry_run: bool = False,
    wait_s: float = locks.WAIT_S,
    clock: Callable[[], float] = time.time,
) -> Rewound:
    """Forks at `to` and restores the files. Nothing is touched unless every file can be put back.

    `force` overwrites what others have changed since, and removes created files even after a command. Without
    `new_id` there is no fork.
    """
    from turnlog.tools.builtin import files

    with locks.sessions(log, [check_root(session, "rewind")], wait_s):
        history = History(log, session)
        [point] = history.reader.events(history.check_seq(to) - 1, to, content=False)
        by_path: dict[str, list[_Write]] = {}
        commands = []
        for change in _changes(history, to, point.at):
            if isinstance(change, _Write):
                by_path.setdefault(change.plan.path, []).append(change)
            else:
                commands.append(change.text)
        problems, due, kept = [], [], []
        for path, writes in by_path.items():
            if commands and not force and writes[0].plan.before is None:
                kept += [path] if os.path.lexists(path) else []
                continue
            try:
                if os.path.realpath(path) != path:
                    raise OSError("its name has been redacted, or now leads through a link")
                now = file_digest(files.content_of(path))
                if now != writes[0].plan.before:
                    _check(writes, now, force)
                    due.append((writes[0], now))
            except OSError as error:
                problems.append(f"{path} ({error.strerror or error})")
        if problems:
            more = f", and {len(problems) - _NAMED_MAX} more" if len(problems) > _NAMED_MAX else ""
            raise Refused(f"nothing was rewound, because of {', '.join(problems[:_NAMED_MAX])}{more}")
        branch = "" if dry_run or new_id is None else fork(log, session, to, new_id, clock=clock)
        for write, seen in () if dry_run else due:

            def unchanged(path: str = write.plan.path, seen: str | None = seen) -> None:
                if file_digest(files.content_of(path)) != seen:
                    raise Refused(f"{path} changed in the middle of the rewind, which stopped there")

            if (data := write.old_content()) is None:
                unchanged()
                os.unlink(write.plan.path)
            else:
                files.replace_bytes(write.plan.path, data, unchanged)
    restored = tuple(Restored(write.plan.path, write.plan.before is None) for write, _ in due)
    return Rewound(branch, restored, tuple(kept), tuple(dict.fromkeys(commands)))


def _check(writes: Sequence[_Write], now: str | None, force: bool) -> None:
    """Raises unless undoing the writes, last first, leads to the old content. It skips any that was never made."""
    if file_digest(writes[0].old_content()) != writes[0].plan.before:
        raise OSError("the log's copy of it has been redacted or masked")
    for write in reversed(writes):
        now = write.plan.before if now == write.plan.after else now
    if now != writes[0].plan.before and not force:
        raise OSError("something else has changed it since")


def _changes(history: History, after: int, since: float) -> Iterator[_Write | _Command]:
    """Yields the changes in order. A subagent that was already at work by event `after` counts from its time."""
    own: list[_Write | _Command] = []
    checks: dict[int, ev.CallChecked] = {}
    running: dict[int, ev.ToolStarted] = {}  # the changing calls that had not ended by the point
    children: dict[str, float] = {}
    billed_since, owner = set[str](), ""
    for event in history.reader.events(content=False):
        later = event.seq > after and bool(after or event.at > since)
        if isinstance(event, ev.SessionStarted | ev.SessionForked):
            owner = event.session
        elif isinstance(event, ev.CallChecked):
            checks[event.call] = event
        elif isinstance(event, ev.WritePlanned) and later:
            plan = replace(WritePlan.read(history.load(event).plan), text=None, base64=None)
            own.append(_Write(event.at, plan, history, event))
        elif isinstance(event, ev.ToolStarted):
            children.setdefault(f"{owner}{SUBAGENT_MARK}{event.call}", -1.0 if later else since)
            if not event.read_only and event.tool not in (*EDITORS, *INERT):
                running[event.call] = event
        elif isinstance(event, ev.ToolFinished | ev.TaskFinished):
            if not later and not (isinstance(event, ev.ToolFinished) and event.detached):
                running.pop(event.call, None)
        elif isinstance(event, ev.SubagentSpent) and event.seq > after:
            billed_since.add(event.child)
    for number, started in running.items():
        reach = _reach(history, checks.get(number))
        if not changes_nothing(reach):
            own.append(_Command(started.at, reach.command or started.tool))
    theirs = []
    for child, begun in children.items():
        head = history.log.backend.head(child)
        if head and not head.deleted_by:
            theirs.append(_changes(History(history.log, head), 0, begun))
        elif child in billed_since:
            raise Refused(f"nothing was rewound: subagent {child} is gone, and with it the record of what it wrote")
    return merge(own, *theirs, key=lambda change: change.at)


def _reach(history: History, check: ev.CallChecked | None) -> Reach:
    """Returns what a call was found to touch. It is empty, and so not harmless, if redaction has spoilt it."""
    with suppress(ValueError):
        if check and (content := history.load(check).reach) and content.available:
            return reach_of(content)
    return Reach()
