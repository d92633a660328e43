"""Finding and ending all that a child started, while its owner lives and after its owner has died.

A child leads a session of its own, and the session is what counts as its group here: `timeout` and shells with
job control move to new process groups, but stay in the session. Every function blocks.
"""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import psutil

from turnlog.events.types import ProcessStarted
from turnlog.store.pids import pid_space

MARK_VARIABLE = "TURNLOG_PROCESS"  # a random value that a child's descendants inherit
TERM_GRACE_S = 0.4
KILL_WAIT_S = 0.3
_POLL_S = 0.005


def members(leader: int) -> list[psutil.Process]:
    """Lists the running processes in the leader's session."""
    found = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid and os.getsid(pid) == leader and _lives(process := psutil.Process(pid)):
                found.append(process)
    return found


def lingers(leader: int, wait_s: float) -> bool:
    """Whether any member is still running after `wait_s`."""
    return not _gone(members(leader), wait_s)


def end(leader: int) -> None:
    """SIGTERM, a moment to clean up, then SIGKILL."""
    doomed = _with_descendants(members(leader))
    _send(doomed, signal.SIGTERM)
    _gone(doomed, TERM_GRACE_S)
    deadline = time.monotonic() + KILL_WAIT_S
    while (doomed := [*members(leader), *filter(_lives, doomed)]) and time.monotonic() < deadline:
        kill_group(leader)  # one step for the kernel, so no fork can outrun it
        _send(doomed, signal.SIGKILL)
        time.sleep(_POLL_S)


def kill_group(leader: int) -> None:
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)


def identify(pid: int, mark: str) -> str:
    return f"{pid_space()}/{_birth(pid)}/{mark}"


def reap(orphans: Sequence[ProcessStarted]) -> tuple[int, ...]:
    """End the groups that a dead owner left running, and return their ids."""
    running = tuple(orphan.pid for orphan in orphans if _still_runs(orphan))
    for leader in running:
        end(leader)
    return running


def _still_runs(orphan: ProcessStarted) -> bool:
    """Says whether the orphan's session still runs. Its id is not reused while it has a member, so one is proof."""
    space, _, rest = orphan.identity.partition("/")
    birth, _, mark = rest.partition("/")
    if space != pid_space():
        return False
    for process in members(orphan.pid):
        with suppress(OSError, psutil.Error):
            if process.pid == orphan.pid and birth and _birth(process.pid) == birth:
                return True
            if process.environ().get(MARK_VARIABLE) == mark:
                return True
    return False


def _birth(pid: int) -> str:
    try:
        created = psutil.Process(pid).create_time()
    except psutil.Error:
        return ""
    return f"{created - psutil.boot_time():.2f}" if psutil.LINUX else f"{created:.6f}"  # Linux's dates drift


def _with_descendants(processes: list[psutil.Process]) -> list[psutil.Process]:
    """Adds the descendants of these processes, even those that began sessions of their own."""
    if not processes:
        return []
    children: defaultdict[int, list[psutil.Process]] = defaultdict(list)
    for pid in set(psutil.pids()) - {process.pid for process in processes}:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            children[process.ppid()].append(process)
    found = list(processes)
    for process in found:  # it grows as it is walked
        found += children.pop(process.pid, ())
    return found


def _send(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)  # psutil first checks that the id has not been reused


def _lives(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _gone(processes: list[psutil.Process], wait_s: float) -> bool:
    deadline = time.monotonic() + wait_s
    while (processes := list(filter(_lives, processes))) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    return not processes
