"""What Write and Edit share: check that the model knows the file, log the plan, and only then change it.

The plan holds the file's hashes before and after, so a call lost in a crash is settled by looking at the file.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import Inspection, NotApplied, StructTool, ToolError
from turnlog.actors.hooks.held import REWRITTEN
from turnlog.actors.secrets import MASK
from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.content import Content
from turnlog.events.permissions import Place, Reach
from turnlog.events.plans import WritePlan, digest, file_digest
from turnlog.tools.builtin import files, paths, seen
from turnlog.tools.builtin.text import Format


class FileInput(msgspec.Struct, forbid_unknown_fields=True):
    file_path: Annotated[str, Meta(min_length=1, description="Absolute, or relative to the working folder.")]


Args = TypeVar("Args", bound=FileInput)


@dataclass(frozen=True, slots=True)
class Change:
    data: bytes
    report: str  # for the model, once it is made


class FileChanger(StructTool[Args]):
    timeout_s = 120.0
    replaces_all = False  # if so, the model must have read all of the file

    @abstractmethod
    def change(self, args: Args, old: bytes | None) -> Change:
        """Computes the new content, without I/O. `old` is None if there is no such file."""

    async def inspect(self, args: Args, call: CallContext) -> Inspection:
        if args.file_path.endswith("/"):
            raise ToolError(f"{args.file_path} ends in a slash, so it names a folder, not a file.")
        found = await call.in_thread(paths.locate, args.file_path, call)
        return paths.inspection(Reach(edits=(found,)), call, file_path=found.path)

    async def run(self, args: Args, call: CallContext) -> str:
        found, old, change, plan = await call.in_thread(self._prepare, args, call)
        if plan is None:
            return f"{found.path} has this content already, so it was left alone."
        logged = await call.in_thread(Content.of, plan)
        await call.record(ev.WritePlanned(call=call.call.number, plan=logged))
        await call.in_thread(_apply, found, old, change.data, call)
        _note_written(plan, call)
        return change.report

    async def reconcile(self, args: Args, call: CallContext) -> str:
        if call.call.plan is None:
            raise NotApplied
        return await call.in_thread(self._settle, args, call.call.plan, call)

    def _prepare(self, args: Args, call: CallContext) -> tuple[Place, bytes | None, Change, WritePlan | None]:
        found = paths.judged(args.file_path, call)
        with paths.explaining("change", found.path):
            old = files.content_of(found.real)
        before = file_digest(old)
        if old and (known := seen.last_digest(call, found.real)) != before:
            raise _stale(found) if known else ToolError(f"Read {found.path} before you change it.")
        if old and self.replaces_all and (gap := seen.first_unread(call, found.real, before)) != seen.END:
            raise _partly_read(found, gap)
        _keep_secrets(old or b"", call)
        change = self.change(args, old)
        check_size(len(change.data))
        if change.data == old:
            return found, old, change, None
        return found, old, change, WritePlan.of(found.real, before, digest(change.data), _loggable(old, found, call))

    def _settle(self, args: Args, logged: Content, call: CallContext) -> str:
        plan = WritePlan.read(logged)
        with paths.explaining("check", plan.path):
            files.discard_draft(plan.path)
            now = file_digest(files.content_of(plan.path))
        if now == plan.before:
            raise NotApplied
        if now != plan.after:
            raise ToolError(f"{plan.path} is neither as it was before this call nor as the call would leave it.")
        _note_written(plan, call)
        try:
            return self.change(args, plan.old).report
        except ToolError:  # the logged copy has been masked or redacted
            return f"Changed {args.file_path}."


def check_size(size: int) -> None:
    if size > files.EDITABLE_BYTES_MAX:
        raise ToolError(f"The file would be over {files.EDITABLE_BYTES_MAX >> 20} MB, the most that this tool writes.")


def _apply(found: Place, old: bytes | None, data: bytes, call: CallContext) -> None:
    def guard() -> None:
        if call.cancelled.is_set():
            raise ToolError("The call was cancelled.")
        if files.content_of(found.real) != old:
            raise _stale(found)

    with paths.explaining("write", found.path):
        files.replace_bytes(paths.judged(found.path, call).real, data, guard)


def _note_written(plan: WritePlan, call: CallContext) -> None:
    """Records how much of the written file the model knows. An edit does not make the unread rest known."""
    whole = plan.before in (None, digest(b"")) or seen.first_unread(call, plan.path, plan.before) == seen.END
    seen.note(call, plan.path, plan.after, seen.WHOLE if whole else seen.NOTHING)


def _keep_secrets(old: bytes, call: CallContext) -> None:
    """Refuse to save a mask in a secret's place. A file that has the mask as its own text may be changed."""
    if MASK.encode() in call.call.block.content.data:
        text = Format.of(old).decode(old)
        if _has_secrets(text, call) or (MASK not in text and call.repeats_mask()):
            raise ToolError(prompts.MASK_IN_INPUT)


def _loggable(old: bytes | None, found: Place, call: CallContext) -> bytes | None:
    """The file's old content, unless logging it would undo a hook's rewrite or get a secret past the masking."""
    if old is None or any(span == REWRITTEN for _, *span in call.sightings(found.real)):
        return None
    try:
        old.decode()
    except UnicodeDecodeError:  # it would be logged as base64
        return None if _has_secrets(Format.of(old).decode(old), call) else old
    return old


def _has_secrets(text: str, call: CallContext) -> bool:
    return call.job.services.secrets.of(call.session_id).text(text) != text


def _stale(found: Place) -> ToolError:
    return ToolError(f"{found.path} has changed since you last read it, so it was left alone. Read it again.")


def _partly_read(found: Place, gap: seen.Position) -> ToolError:
    where = f"offset={gap[0]}" + (f" and column={gap[1]}" if gap[1] > 1 else "")
    return ToolError(
        f"You have read only part of {found.path}, and Write would discard the rest, so it was left alone. "
        f"Use Edit, or first read on from {where} to the end."
    )
