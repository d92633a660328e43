"""One shell command, run so that it cannot begin before the log knows its process.

The shell starts with a fixed script, which waits for the command on its standard input. The command is sent once
`ProcessStarted` is on disk; if the engine dies first, the pipe closes without the final NUL and nothing runs.
"""

import asyncio
import os
import shutil
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import Interrupted, ToolError
from turnlog.actors.processes import Capture, Child
from turnlog.actors.worker import Job
from turnlog.events import types as ev
from turnlog.events.content import Content
from turnlog.events.errors import ConfigError
from turnlog.tools.builtin import sandbox

OUTPUT_BYTES_MAX = 4 << 20
_REPORT_BYTES_MAX = 1 << 16
# One line, so that errors carry the command's own line numbers. The real standard error is kept back for reports,
# each the directory and the running jobs between NULs. The second report is for a command that sets its own trap.
_SCRIPT = (
    "IFS= read -r -d '' __command || exit 125; printf '\\0' >&2; exec </dev/null 97>&2 2>&1; "
    "__report() { local s=$?; { builtin pwd -P; printf '\\0'; builtin jobs -rp; printf '\\0'; } >&97 || :; "
    "return $s; }; "
    "trap '{ __report; } 2>/dev/null' EXIT; "
    'eval "unset __command; $__command"; { __report; } 2>/dev/null'
)
# Nobody is there to answer, and an editor with a window of its own would wait for ever.
_UNATTENDED = {"GIT_EDITOR": "true", "EDITOR": "false", "VISUAL": "false", "GIT_TERMINAL_PROMPT": "0", "PAGER": "cat"}
# These would make a command do other than what the rules read in it.
_MISLEADING = ("CDPATH", "OLDPWD", "GLOBIGNORE", "SHELLOPTS", "BASHOPTS", "POSIXLY_CORRECT")


@dataclass(frozen=True, slots=True)
class Ending:
    code: int
    cwd: str | None  # where the shell was at the end, if it could say
    ended_leftovers: bool

    @property
    def status(self) -> str:
        if self.code >= 0:
            return f"Exit code {self.code}."
        return f"Ended by signal {-self.code} ({signal.strsignal(-self.code)})."


async def execute(command: str, cwd: str, timeout_s: float, output: Capture, call: CallContext) -> Ending:
    env = shell_environment(call.env, cwd)
    reports = Capture(_REPORT_BYTES_MAX)

    async def record(pid: int, identity: str) -> None:
        await call.record(ev.ProcessStarted(call=call.call.number, pid=pid, identity=identity, watch=watch))

    try:
        async with shell(_SCRIPT, cwd, env, output, call.job) as (argv, watch):
            child = Child(argv, cwd, env, output, reports)
            done = await child.run(command.encode() + b"\0", timeout_s, gate=record, end_leftovers=True)
    except (OSError, ValueError) as error:
        raise ToolError(f"The command was not run, because the shell could not start: {error}") from None
    if done.code is None:
        raise Interrupted(f"timed out after {timeout_s:g} s")
    complaint, began, rest = reports.data.partition(b"\0")
    if not began:
        raise ToolError(f"The command was not run, because the shell could not start: {os.fsdecode(complaint)}")
    directory, jobs, _ = [b"", b"", *rest.split(b"\0")][-3:]
    # A sandbox takes its processes with it, too soon for them to be seen from outside.
    leftovers = bool(jobs) if call.job.resources.sandbox else done.ended_leftovers
    return Ending(done.code, os.fsdecode(directory).removesuffix("\n") or None, leftovers)


def shell_environment(env: dict[str, str], cwd: str) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _MISLEADING} | _UNATTENDED | {"PWD": cwd}


@asynccontextmanager
async def shell(
    script: str, cwd: str, env: dict[str, str], output: Capture, job: Job
) -> AsyncIterator[tuple[list[str], Content | None]]:
    """Gives the arguments that run a script, in the sandbox if there is one, and the watch to log with its process.

    The sandbox's notes go to `output`.
    """
    argv, confinement = await job.services.threads.run(_prepare, script, cwd, env, job)
    try:
        yield argv, Content.of(confinement.watch) if confinement else None
    finally:
        if confinement:
            for note in await asyncio.shield(job.services.before_closing(confinement.close)):
                output.add(os.fsencode(f"\n{note}"))


def _prepare(script: str, cwd: str, env: dict[str, str], job: Job) -> tuple[list[str], sandbox.Confinement | None]:
    bash = shutil.which("bash") or shutil.which("bash", path=os.defpath)
    if bash is None:
        raise ToolError("The command was not run, because bash is not installed.")
    argv = [os.path.abspath(bash), "--norc", "-c", script, "bash"]
    if not job.resources.sandbox:
        return argv, None
    try:
        confinement = sandbox.Confinement(job.policy, cwd, env)
    except ConfigError as error:
        raise ToolError(f"The command was not run: {error}") from None
    return [*confinement.prefix, *argv], confinement
