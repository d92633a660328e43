"""Bash: a command in the foreground, or as a task in the background."""

import asyncio
import os
from functools import partial
from typing import Annotated

import msgspec
from msgspec import Meta

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import Inspection, StructTool, ToolError
from turnlog.actors.processes import Capture
from turnlog.events.content import clean
from turnlog.events.permissions import Reach
from turnlog.events.permissions.paths import inside
from turnlog.events.rules import hooks
from turnlog.events.settings import ToolSpec
from turnlog.tools.builtin import background, paths, seen
from turnlog.tools.builtin.command import OUTPUT_BYTES_MAX, Ending, execute

TIMEOUT_MS = 120_000
TIMEOUT_MS_MAX = 600_000
BACKGROUND_MS_MAX = 24 * 3_600_000
BACKGROUND_COMMANDS_MAX = 16
PROGRESS_EVERY_S = 0.5
_PROGRESS_BYTES = 16 << 10
_PROGRESS_LINES = 12
_LEFTOVERS = "[Processes that the command left running were ended. Use run_in_background to keep one going.]"
_SANDBOXED = "[Commands run in a sandbox: no network, no denied files, and writes only in the working folders.]"


class BashInput(msgspec.Struct, forbid_unknown_fields=True):
    command: Annotated[str, Meta(min_length=1)]
    timeout: Annotated[
        float, Meta(ge=0, description=f"In milliseconds: {TIMEOUT_MS} unless given, at most {TIMEOUT_MS_MAX}.")
    ] = 0
    description: Annotated[str, Meta(description="What it does, in a few words, for the user.")] = ""
    run_in_background: Annotated[
        bool, Meta(description="Return at once with a task id, and no timeout unless given. A notice tells of its end.")
    ] = False


class Bash(StructTool[BashInput]):
    Input = BashInput
    spec = ToolSpec("Bash", "builtin", inspects=True)
    description = (
        "Run a bash command, and get its output and errors together. The directory carries over to the next "
        "command; variables do not. There is no terminal and no input, so nothing interactive works. Whatever is "
        "still running when the command returns is ended: start servers and long jobs with run_in_background, "
        "not with &."
    )

    async def inspect(self, args: BashInput, call: CallContext) -> Inspection:
        if "\0" in args.command:
            raise ToolError("The command contains a NUL character, which a shell cannot be given.")
        return Inspection(await call.in_thread(_reach, args.command, call))

    async def run(self, args: BashInput, call: CallContext) -> str:
        cwd, notes = await _directory(call)
        if args.run_in_background:
            return "\n".join([_detach(call), *notes])
        output = Capture(OUTPUT_BYTES_MAX, call.masker)
        call.partial_output = lambda: output.text(stop=output.settled)
        timeout_s = min(args.timeout or TIMEOUT_MS, TIMEOUT_MS_MAX) / 1000
        reporting = asyncio.create_task(_report_progress(output, call))
        try:
            ending = await execute(args.command, cwd, timeout_s, output, call)
        finally:
            reporting.cancel()
        if ending.cwd != cwd and not (ending.cwd and clean(ending.cwd) == ending.cwd and _allowed(ending.cwd, call)):
            notes += await _go_back(cwd, ending, call)
        elif ending.cwd != cwd:
            call.shell_cwd = ending.cwd
        return _conclude(output.text(), ending, notes, call)

    async def run_task(self, args: BashInput, call: CallContext) -> str:
        output, link = background.output_of(call, call.call.number), call.job.session
        call.partial_output = lambda: output.for_notice(link.state)
        cwd, _ = await _directory(call)
        timeout_s = min(args.timeout or BACKGROUND_MS_MAX, BACKGROUND_MS_MAX) / 1000
        ending = await execute(args.command, cwd, timeout_s, output.capture, call)
        return _conclude(output.for_notice(link.state), ending, [] if ending.code else [ending.status], call)


async def _report_progress(output: Capture, call: CallContext) -> None:
    """Tells subscribers the last lines of output, with secrets masked, unless a hook must see the output first."""
    seen_bytes = 0
    while True:
        await asyncio.sleep(PROGRESS_EVERY_S)
        if output.total > seen_bytes and not hooks.after_output(call.state, call.call.block.name, "error"):
            seen_bytes, start = output.total, max(0, output.total - _PROGRESS_BYTES)
            whole = output.text(start).split("\n")[bool(start) : -1]  # a part of a line may be a part of a secret
            masked = call.masker.text("\n".join(whole))
            call.progress("\n".join(masked.split("\n")[-_PROGRESS_LINES:]))


def _reach(command: str, call: CallContext) -> Reach:
    from turnlog.tools.builtin.sweeps import with_guarded_files
    from turnlog.tools.shell import command_reach

    reach = command_reach(command, _usable_directory(call)[0], call.policy.home, partial(seen.knows_whole, call))
    return with_guarded_files(reach, call.policy)


def _allowed(real: str, call: CallContext) -> bool:
    policy = call.policy
    hidden = any(inside(real, folder) for folder in policy.hidden)
    return not hidden and any(inside(real, folder) for folder in policy.folders)


def _usable_directory(call: CallContext) -> tuple[str, str]:
    """Returns the folder to run in, and the shell's last one if that can no longer be used. Blocks."""
    kept = call.state.workspace.shell_cwd
    last: str = kept.value if kept and kept.available else ""
    if last and os.path.isdir(last) and os.path.realpath(last) == last and _allowed(last, call):
        return last, ""
    return os.path.realpath(call.cwd), last


async def _directory(call: CallContext) -> tuple[str, list[str]]:
    cwd, lost = await call.in_thread(_usable_directory, call)
    if not lost or lost == cwd:
        return cwd, []
    call.shell_cwd = cwd
    moved = f"The shell's directory, {lost}, is gone or outside the working folders, so it is now {cwd}."
    reach = paths.judged_reach(call)
    if reach.opaque or any(part.effect != "reads" for part in reach.parts):  # think of `rm -r *`
        raise ToolError(f"{moved} The command was not run, since it was meant for the other one.")
    return cwd, [f"[{moved}]"]


async def _go_back(started_in: str, ending: Ending, call: CallContext) -> list[str]:
    """Moves the shell back after it ended outside the working folders, or in one that is gone."""
    if ending.cwd is None and await call.in_thread(os.path.isdir, started_in):
        return []
    call.shell_cwd = await call.in_thread(os.path.realpath, call.cwd)
    why = f"it cannot stay in {ending.cwd}, outside the working folders" if ending.cwd else "its directory is gone"
    return [f"[The shell is back in {call.shell_cwd}: {why}.]"]


def _detach(call: CallContext) -> str:
    if (running := sum(not task.delegates for task in call.state.tasks)) >= BACKGROUND_COMMANDS_MAX:
        raise ToolError(f"{running} commands are running in the background, which is the limit. Stop one first.")
    call.detach()
    return f"The command is running as background task {call.call.number}. A notice will come when it ends."


def _conclude(output: str, ending: Ending, notes: list[str], call: CallContext) -> str:
    lines = [output.rstrip("\n"), *notes, _LEFTOVERS if ending.ended_leftovers else ""]
    if ending.code:
        raise ToolError("\n".join(filter(None, [*lines, _SANDBOXED * call.job.resources.sandbox, ending.status])))
    return "\n".join(filter(None, lines))
