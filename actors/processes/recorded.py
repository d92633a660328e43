"""Commands that cannot begin before the log knows their process, so that a resume can end them after a crash."""

import asyncio
from collections.abc import Mapping, Sequence

from turnlog.actors.processes.capture import Capture
from turnlog.actors.processes.child import Child, Exit
from turnlog.actors.worker import Job
from turnlog.events import types as ev
from turnlog.events.content import Content

# The first line of input is sent once the process is on record. If the engine dies first, nothing runs.
_GATE = ("/bin/sh", "-c", 'read -r __gate || exit 125; exec "$@"', "sh")


async def run_recorded(
    job: Job,
    argv: Sequence[str],
    cwd: str,
    env: Mapping[str, str],
    stdout: Capture,
    stderr: Capture | None,
    *,
    timeout_s: float,
    stdin: bytes = b"",
    end_leftovers: bool = False,
    watch: Content | None = None,
) -> Exit:
    """Run a program for a hook, an input's preparation or a call."""
    intent = job.event
    call = intent.call if isinstance(intent, ev.ToolStarted) else 0
    owner = 0 if call else intent.input if isinstance(intent, ev.PreparationRequested) else intent.seq

    async def record(pid: int, identity: str) -> None:
        started = ev.ProcessStarted(call=call, pid=pid, identity=identity, owner=owner, watch=watch)
        if not await job.session.record(started):
            raise asyncio.CancelledError

    child = Child([*_GATE, *argv], cwd, env, stdout, stderr)
    return await child.run(b"\n" + stdin, timeout_s, gate=record, end_leftovers=end_leftovers)
