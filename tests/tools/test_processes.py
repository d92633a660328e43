import asyncio
import os
import random
import subprocess
import sys
import time

import pytest
import uvloop
from support import alive

from turnlog.actors.processes import Capture, groups, reap, run
from turnlog.actors.processes.pipes import FLOOD_BYTES_PER_S
from turnlog.events.types import ProcessStarted


@pytest.fixture
def sh(tmp_path):
    def start(script, timeout_s=20, **options):
        return run(["sh", "-c", script], cwd=str(tmp_path), env=os.environ, timeout_s=timeout_s, **options)

    return start


def test_a_large_input_may_be_read_or_ignored(sh):
    payload = random.Random(1).randbytes(1_000_000)
    done = uvloop.run(sh("cat; echo problem >&2; exit 2", stdin=payload))
    assert (done.code, done.stdout.data, done.stderr.data) == (2, payload, b"problem\n")
    assert uvloop.run(sh("exit 0", stdin=payload)).code == 0
    assert uvloop.run(sh("sleep 300", 0.05, stdin=payload)).timed_out


def test_a_child_is_finished_when_it_exits_and_what_it_left_stays(sh, pid_in):
    done = uvloop.run(sh("sleep 300 & echo $! > pid; echo ok >&2"))
    assert done.stderr.text() == "ok\n" and alive(pid_in("pid"))


def test_a_program_that_cannot_start_raises_and_leaks_nothing(tmp_path):
    async def attempt():
        before = os.listdir("/dev/fd")
        with pytest.raises(FileNotFoundError):
            await run([str(tmp_path / "missing")], cwd="/", env={}, timeout_s=20)
        await asyncio.sleep(0.02)
        assert len(os.listdir("/dev/fd")) <= len(before)

    uvloop.run(attempt())


@pytest.mark.parametrize("launch_s", [0, 0.2])
def test_a_cancelled_child_can_clean_up(sh, tmp_path, monkeypatch, launch_s):
    """It may be well under way before the thread that launched it has its id."""
    launch = subprocess.Popen

    def launch_slowly(*args, **options):
        process = launch(*args, **options)
        time.sleep(launch_s)
        return process

    monkeypatch.setattr(subprocess, "Popen", launch_slowly)

    async def cancel():
        task = asyncio.create_task(sh("trap 'touch tidied; exit' TERM; sleep 300 & touch ready; wait"))
        while not (tmp_path / "ready").exists():
            await asyncio.sleep(0.005)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    uvloop.run(cancel())
    assert (tmp_path / "tidied").exists()


def test_a_cancel_reaches_a_descendant_in_a_session_of_its_own(sh, pid_in):
    async def cancel():
        code = "import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(300)"
        task = asyncio.create_task(sh(f"{sys.executable} -Sc '{code}' > pid; :"))
        pid = await asyncio.to_thread(pid_in, "pid")
        task.cancel()
        await asyncio.wait([task])
        return pid

    assert not alive(uvloop.run(cancel()))


def test_a_flood_is_slowed_and_mostly_dropped(sh):
    began = time.monotonic()
    output = uvloop.run(sh("yes", 0.2, output_bytes_max=1000)).stdout
    assert output.total - output.dropped == 1000
    assert output.total < (time.monotonic() - began) * FLOOD_BYTES_PER_S * 1.5 + (3 << 20)


def test_a_capture_gives_any_stretch_that_it_kept():
    capture = Capture(8)
    for piece in (b"ab", b"cdefg", b"hijklmnop"):
        capture.add(piece)
    assert capture.text() == "abcd\n[Output truncated: 8 bytes were not kept.]\nmnop"
    assert (capture.text(1, 3), capture.text(13), capture.text(16)) == ("bc", "nop", "")
    assert capture.text(10) == "\n[Output truncated: 2 bytes were not kept.]\nmnop"


@pytest.mark.parametrize("leader_exits", [False, True])
def test_reaping_spares_all_but_the_recorded_group(tmp_path, pid_in, leader_exits):
    script = "sleep 300 & echo $! > pid; read line"
    env = os.environ | {groups.MARK_VARIABLE: "ours"}
    with subprocess.Popen(["sh", "-c", script], cwd=tmp_path, env=env, stdin=-1, start_new_session=True) as leader:
        child, identity = pid_in("pid"), groups.identify(leader.pid, "ours")
        space, birth, mark = identity.split("/")
        if leader_exits:
            leader.communicate()
        for other in (f"another-host/{birth}/{mark}", f"{space}/1.00/an-earlier-holder-of-the-id", ""):
            assert reap([ProcessStarted(call=1, pid=leader.pid, identity=other)]) == ()
        assert alive(child)
        assert reap([ProcessStarted(call=1, pid=leader.pid, identity=identity)]) == (leader.pid,)
        assert not alive(child) and not alive(leader.pid)
