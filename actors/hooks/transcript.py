"""`transcript_path`: what the model sees, as JSON Lines in Claude Code's shape, on disk only while hooks read it.

A block is made into a line once for as long as its session stays loaded. The file is a join of those lines.
"""

import asyncio
import os
import tempfile
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import msgspec

from turnlog.actors.handle import SessionHandle
from turnlog.actors.worker import Job
from turnlog.events.blocks import Block
from turnlog.events.content import Json, encode
from turnlog.events.state import State
from turnlog.store.log import root_of
from turnlog.store.reader import Reader


@dataclass(slots=True)
class _Lines:
    epoch: int = -1
    lines: list[bytes] = field(default_factory=list)


@dataclass(slots=True)
class _File:
    path: Path
    readers: int = 0
    seq: int = 0  # of the state that it shows
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)


class Transcripts:
    def __init__(self) -> None:
        self._files: dict[str, _File] = {}
        self._lines: dict[SessionHandle, _Lines] = {}

    @asynccontextmanager
    async def of(self, job: Job) -> AsyncIterator[str]:
        """The path of a file that is at least as new as the job. Raises `OSError` if it cannot be written."""
        session = job.state.session
        if session not in self._files:
            store = job.services.log.backend.folder
            folder = Path(store, "scratch", session) if store else Path(tempfile.mkdtemp(prefix="turnlog-"))
            self._files[session] = _File(folder / f"{session}.jsonl")
        file = self._files[session]
        file.readers += 1
        try:
            await _uncancelled(asyncio.create_task(self._refresh(job, file)))
            yield str(file.path)
        finally:
            file.readers -= 1
            if not file.readers:
                del self._files[session]
                with suppress(OSError):
                    file.path.unlink()
                    file.path.parent.rmdir()

    async def _refresh(self, job: Job, file: _File) -> None:
        async with file.writing:
            if file.seq < job.state.seq:
                await job.services.threads.run(_write, job, self._lines_of(job.session), file.path)
                file.seq = job.state.seq

    def _lines_of(self, link: SessionHandle) -> _Lines:
        if link not in self._lines:
            self._lines[link] = _Lines()
            link.left.add_done_callback(lambda _: self._lines.pop(link))
        return self._lines[link]


async def _uncancelled(task: "asyncio.Task[None]") -> None:
    """Waits for the task even when cancelled, since a file that its thread wrote after the clean-up would stay."""
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise


def _write(job: Job, kept: _Lines, path: Path) -> None:
    state, known = job.state, len(kept.lines)
    if kept.epoch != state.epoch or known > state.view.length:
        kept.epoch, kept.lines, known = state.epoch, [], 0
    blocks = state.view.since(known)
    lines = _render(job, blocks, known)
    # The newest results may still be replaced, by a hook or by the budget.
    settled = max((at + 1 for at, block in enumerate(blocks) if block.origin != "result"), default=0)
    kept.lines += lines[:settled]

    path.parent.parent.mkdir(0o700, exist_ok=True)
    path.parent.mkdir(0o700, exist_ok=True)
    draft = path.with_suffix(".new")  # a hook that is reading keeps the version that it opened
    try:
        with open(draft, "wb", buffering=1 << 18, opener=partial(os.open, mode=0o600)) as out:
            out.writelines(kept.lines)
            out.writelines(lines[settled:])
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _render(job: Job, blocks: Sequence[Block], first: int) -> list[bytes]:
    state = job.state
    reader = job.services.log.reader(state.session)
    times = {seq: _time_of(reader, seq, state) for seq in {block.content.seq for block in blocks}}
    common = {"sessionId": root_of(state.session), "cwd": job.resources.policy.cwd}
    common |= {"version": state.config.engine_version, "userType": "external"}
    lines, previous = [], _entry_id(state, first - 1) if first else None
    message_id = ""
    for index, block in enumerate(blocks, first):
        entry: Json = {"type": block.role, "uuid": _entry_id(state, index), "parentUuid": previous, **common}
        entry |= {"timestamp": times[block.content.seq], "isSidechain": bool(state.config.agent)}
        message: Json = {"role": block.role, "content": [msgspec.Raw(block.content.data)]}
        if block.origin == "model":  # the blocks of one response share an id
            message_id = message_id or f"msg_{state.epoch}_{index}"
            message |= {"id": message_id, "type": "message"}
        else:
            message_id = ""
            if block.kind == "text":
                message["content"] = block.text
        if block.origin in ("instructions", "notice"):
            entry["isMeta"] = True
        elif block.origin == "summary":
            entry["isCompactSummary"] = True
        lines.append(encode(entry | {"message": message}) + b"\n")
        previous = entry["uuid"]
    return lines


def _entry_id(state: State, index: int) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{state.nonce}-{state.epoch}-{index}"))


def _time_of(reader: Reader, seq: int, state: State) -> str:
    at = next((event.at for event in reader.events(seq - 1, seq, content=False)), state.at) if seq else state.at
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
