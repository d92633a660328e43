import threading
import time

import pytest
from audit.scenes import OPTIONS, exported, lookup, refund

from turnlog import Refused, ToolContext, tool
from turnlog.testing import RecordingMismatch, Stall, call, rerun


@pytest.fixture
def recording(session, log, tmp_path):
    (file := tmp_path / "shop.jsonl").write_bytes(b"".join(exported(log, "shop")))
    return file


def test_unchanged_tools_and_prompts_pass(api, recording, store):
    sent = len(api.requests)
    assert [result.text for result in rerun(recording, **OPTIONS)] == ["Refunded.", "You are welcome."]
    assert len(rerun(store, "shop", **OPTIONS)) == 2 and len(api.requests) == sent


def test_a_changed_tool_is_shown_at_its_first_request(recording):
    @tool
    def refund(order: int) -> str:
        """Refund an order."""
        return f"refunded {order + 1}"

    options = OPTIONS | {"tools": [lookup, refund, "Agent"]}
    with pytest.raises(RecordingMismatch) as mismatch:
        rerun(recording, **options)
    lines = str(mismatch.value).splitlines()
    assert lines[0] == "request 3 of session shop differs from the recording:"
    assert [line for line in lines[3:] if line[0] in "+-"] == [
        "-messages[4].content[0].content: refunded 7",
        "+messages[4].content[0].content: refunded 8",
    ]
    assert rerun(recording, ignore=[r"refunded \d+"], **options)


def test_a_changed_prompt_and_a_run_that_stops_early_fail(recording):
    with pytest.raises(RecordingMismatch, match=r"(?s)request 1 .*\+system\[0\]\.text: You run a bank\."):
        rerun(recording, **OPTIONS | {"system_prompt": "You run a bank."})
    with pytest.raises(RecordingMismatch, match=r"was recorded, and never made\. The run ended with budget_exhausted"):
        rerun(recording, **OPTIONS, max_budget_usd=0.0001)


def test_the_date_the_context_approvals_and_compaction_are_repeated(api, make_engine, log):
    @tool(read_only=True)
    def whoami(context: ToolContext) -> str:
        """Who asks."""
        return f"{context.context} {context.idempotency_key}"

    options = {"tools": [whoami, refund], "ask": ["refund"], "slash_commands": True}
    api.add(call("whoami"), call("refund", order=1), call("refund", order=2), "Done.", "Yes.")
    session = make_engine(**options, clock=lambda: time.time() - 9e5).session("s", context="tenant-1")
    session.approve(session.run("Go.").pending[0])
    session.deny(session.resume().pending[0], "Not twice.")
    session.resume()
    session.run("/compact")
    session.run("Sure?")
    assert rerun(log, **options)[-1].text == "Yes."


def test_file_tools_work_in_todays_folder(api, make_engine, log, tmp_path, tmp_path_factory):
    options, today = {"tools": ["Write"], "permission_mode": "acceptEdits"}, tmp_path_factory.mktemp("today")
    api.add(call("Write", file_path=str(tmp_path / "a.txt"), content="one"), "Done.")
    make_engine(**options).session("s").run("Write.")
    (tmp_path / "a.txt").unlink()
    rerun(log, **options, cwd=today)
    assert (today / "a.txt").read_text() == "one" and not (tmp_path / "a.txt").exists()


def test_a_recording_with_an_interrupt_is_refused(api, make_engine, log):
    api.add(Stall(until=threading.Event()))
    session = make_engine().session("s")
    session.send("Go.")
    api.wait_for(1)
    session.interrupt()
    with pytest.raises(Refused, match="cannot be repeated"):
        rerun(log)
