"""Rewinding: a fork, with the files that the agent's file tools have changed since put back as they were."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from heapq import merge

import msgspec
from msgspec.structs import replace

from turnlog.audit.forks import fork
from turnlog.audit.history import History, check_root
from turnlog.events import types as ev
from turnlog.events.errors import Refused
from turnlog.events.plans import WritePlan, file_digest
from turnlog.store import Log, locks
from turnlog.store.log import SUBAGENT_MARK

_NAMED_MAX = 10


class Restored(msgspec.Struct, frozen=True):
    path: str
    removed: bool  # it did not exist yet


class Rewound(msgspec.Struct, frozen=True):
    session: str  # the fork; empty for a dry run
    files: tuple[Restored, ...]


class _Write(msgspec.Struct, frozen=True):
    """The old content stays in the store until it is needed."""

    at: float
    plan: WritePlan
    history: History
    event: ev.WritePlanned

    def old_content(self) -> bytes | None:
        return WritePlan.read(self.history.load(self.event).plan).old


def rewind(
    log: Log,
    session: str,
    to: int,
    new_id: str,
    *,
    force: bool = False,
    dry_run: bool = False,
    wait_s: float = locks.WAIT_S,
    clock: Callable[[], float] = time.time,
) -> Rewound:
    """Nothing is touched unless every file can be put back. `force` overwrites what others have changed since."""
    from turnlog.tools.builtin import files

    with locks.sessions(log, [check_root(session, "rewind")], wait_s):
        history = History(log, session)
        [point] = history.reader.events(history.check_seq(to) - 1, to, content=False)
        by_path: dict[str, list[_Write]] = {}
        for write in _writes(history, to, point.at):
            by_path.setdefault(write.plan.path, []).append(write)
        problems, due = [], []
        for path, writes in by_path.items():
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
        branch = "" if dry_run else fork(log, session, to, new_id, clock=clock)
        for write, seen in () if dry_run else due:

            def unchanged(path: str = write.plan.path, seen: str | None = seen) -> None:
                if file_digest(files.content_of(path)) != seen:
                    raise Refused(f"{path} changed in the middle of the rewind, which stopped there")

            if (data := write.old_content()) is None:
                unchanged()
                os.unlink(write.plan.path)
            else:
                files.replace_bytes(write.plan.path, data, unchanged)
    return Rewound(branch, tuple(Restored(write.plan.path, write.plan.before is None) for write, _ in due))


def _check(writes: Sequence[_Write], now: str | None, force: bool) -> None:
    """Undo the writes on paper, last first. One that was planned and never made is passed over."""
    if file_digest(writes[0].old_content()) != writes[0].plan.before:
        raise OSError("the log's copy of it has been redacted or masked")
    for write in reversed(writes):
        now = write.plan.before if now == write.plan.after else now
    if now != writes[0].plan.before and not force:
        raise OSError("something else has changed it since")


def _writes(history: History, after: int, since: float) -> Iterator[_Write]:
    """In order. A subagent that was already at work by event `after` counts from that event's time."""
    own: list[_Write] = []
    children: dict[str, float] = {}
    billed_since, owner = set[str](), ""
    for event in history.reader.events(content=False):
        if isinstance(event, ev.SessionStarted | ev.SessionForked):
            owner = event.session
        elif isinstance(event, ev.WritePlanned) and event.seq > after and (after or event.at > since):
            plan = replace(WritePlan.read(history.load(event).plan), text=None, base64=None)
            own.append(_Write(event.at, plan, history, event))
        elif isinstance(event, ev.ToolStarted):
            begun = -1.0 if event.seq > after and (after or event.at > since) else since
            children.setdefault(f"{owner}{SUBAGENT_MARK}{event.call}", begun)
        elif isinstance(event, ev.SubagentSpent) and event.seq > after:
            billed_since.add(event.child)
    theirs = []
    for child, begun in children.items():
        head = history.log.backend.head(child)
        if head and not head.deleted_by:
            theirs.append(_writes(History(history.log, head), 0, begun))
        elif child in billed_since:
            raise Refused(f"nothing was rewound: subagent {child} is gone, and with it the record of what it wrote")
    return merge(own, *theirs, key=lambda write: write.at)
