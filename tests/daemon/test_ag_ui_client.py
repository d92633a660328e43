"""`@ag-ui/client`, as npm has it, against the daemon."""

import json
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from daemon.serving import TOKEN

from turnlog import tool
from turnlog.testing import Stall, StreamError, call

pytestmark = pytest.mark.npm
refund = tool(name="refund", needs_approval=True)(lambda order: f"Refunded {order}.")


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = shutil.copytree(Path(__file__).with_name("npm"), tmp_path_factory.mktemp("npm") / "client")
    subprocess.run(["npm", "install", "--ignore-scripts", "--no-audit"], cwd=folder, check=True)
    return folder


@pytest.fixture
def release():
    return threading.Event()


@pytest.fixture
def story(packages, start, release):
    """Gives what the story reported on its way, and its messages' text. Its first report sets `release`."""

    def run(name):
        daemon = start(tools=[refund, "AskUserQuestion"], retry_base_s=0.001)
        command = ["node", packages / "stories.mjs", name, daemon.url, TOKEN]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                first = process.stdout.readline()
                release.set()
                rest, errors = process.stdout.read(), process.stderr.read()
                assert process.wait() == 0, errors[-3000:]
            finally:
                process.kill()
        *reports, ending = map(json.loads, (first + rest).splitlines())
        streamed, loaded = ([(m["id"], m["role"], m.get("content")) for m in ending[key]] for key in ending)
        assert streamed == loaded
        return reports, [content for *_, content in streamed if content]

    return run


def test_streamed_text_can_be_withdrawn(api, story, release):
    api.add(Stall("A false start", until=release, then=StreamError()), "The answer.", "More of it.")
    assert story("withdrawn") == (["false start"], ["Hi", "The answer.", "More", "More of it."])


def test_questions_and_approvals_are_interrupts(api, story):
    asking = call("AskUserQuestion", questions=[{"question": "Which order?"}])
    api.add(["Let me ask.", asking], call("refund", order="7"), call("refund", order="9"), "Done.")
    reasons, (_, _, answered, refunded, denied, last) = story("interrupts")
    assert (reasons, refunded, last) == (["input_required", "tool_call"], "Refunded 8.", "Done.")
    assert '"Which order?": "7"' in answered and "Refunded" not in denied


def test_a_client_reconnects_in_the_middle_of_an_answer(api, story, release):
    api.add(Stall(["One. ", "Two and"], mid_block=True, until=release, then=" three."))
    assert story("reconnect") == (["joined"], ["Hi", "One. Two and three."])
    assert len(api.requests) == 1
