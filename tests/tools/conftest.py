from dataclasses import dataclass

import psutil
import pytest
from support import eventually

from turnlog.events.blocks import parts_of
from turnlog.testing import call

TOOLS = ["Read", "Write", "Edit", "Bash", "TaskOutput", "TaskStop", "Glob", "Grep", "TodoWrite"]


@dataclass
class Answer:
    """A tool result, as the model got it."""

    parts: list
    is_error: bool

    @property
    def text(self):
        return "\n".join(part["text"] for part in self.parts if part["type"] == "text")


class Agent:
    """Makes the scripted model call tools in one session, a turn at a time."""

    def __init__(self, api, session):
        self.api, self.session = api, session

    def step(self, *calls):
        self.api.script = [list(calls), *["Done."] * 3]
        before = len(self.api.requests)
        assert self.session.run("Go on.").reason == "completed"
        return [Answer(parts_of(r), r.get("is_error", False)) for r in self.api.requests[before + 1].results]

    def ok(self, tool, /, **input):
        [answer] = self.step(call(tool, **input))
        assert not answer.is_error, answer.text
        return answer.text

    def fails(self, tool, /, **input):
        [answer] = self.step(call(tool, **input))
        assert answer.is_error, answer.text
        return answer.text


@pytest.fixture
def make_agent(api, make_engine):
    def make(id=None, *, engine=None, **options):
        engine = engine or make_engine(**{"tools": TOOLS, "allow": ["Write", "Edit", "Bash", "TaskStop"]} | options)
        return Agent(api, engine.session(id))

    return make


@pytest.fixture
def agent(make_agent):
    return make_agent()


@pytest.fixture
def pid_in(tmp_path):
    """Waits for a command to write a process id to a file. If the test leaves that process running, it is killed."""
    seen = []

    def wait(name):
        path = tmp_path / name
        pid = int(eventually(lambda: path.exists() and path.read_text()))
        if psutil.pid_exists(pid):
            seen.append(psutil.Process(pid))
        return pid

    yield wait
    for process in seen:
        if process.is_running():
            process.kill()
