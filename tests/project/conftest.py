import json
import os
from pathlib import Path

import pytest

from turnlog.events.permissions import policy_of
from turnlog.testing import call


class Project:
    """A working folder, and a session in it that reads its files."""

    def __init__(self, root, api, make_engine):
        self.root, self.api, self._make_engine = root, api, make_engine
        self.home = Path(os.environ["HOME"])
        self.session = None

    def write(self, name, content):
        path = self.root / os.path.expanduser(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content, indent=2) if isinstance(content, dict) else content
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def open(self, id=None, **options):
        if self.session:
            self.session.engine.close(0)
        defaults = {"cwd": self.root, "setting_sources": ["user", "project", "local"], "on_ask": "deny"}
        tools = ["Read", "Write", "Bash", "Skill", "Agent"]
        defaults |= {"tools": tools, "tell_date": False, "trust_project": True}
        self.session = self._make_engine(**defaults | options).session(id)
        return self.session

    def say(self, text="hello", *replies):
        """Runs a turn, and returns what was new in its last request."""
        self.api.add(*replies, "Done.")
        result = (self.session or self.open()).run(text)
        assert result.reason == "completed", result.text
        return [request for request in self.api.requests if request.purpose == "main"][-1].text

    def use(self, tool, **arguments):
        return self.say("go on", call(tool, **arguments))

    def refusal(self, text):
        before = len(self.api.requests)
        result = (self.session or self.open()).run(text)
        assert (result.reason, len(self.api.requests)) == ("prompt_blocked", before)
        return result.text

    @property
    def config(self):
        return (self.session or self.open()).configure().config

    @property
    def policy(self):
        return policy_of(self.config.policy)

    def rules(self, behavior):
        return [rule.text for rule in getattr(self.policy, behavior)]

    def inventory(self, name):
        inventory = self.config.inventory
        return inventory.value.get(name, []) if inventory else []

    @property
    def warnings(self):
        return "\n".join(self.inventory("warnings"))


@pytest.fixture
def project(api, make_engine, tmp_path):
    (tmp_path / "repo" / ".git").mkdir(parents=True)
    return Project(tmp_path / "repo", api, make_engine)


@pytest.fixture(params=["utf-8-sig", "utf-16", "crlf"])
def resaved(request):
    """Text as Windows programs save it."""
    return lambda text: text.replace("\n", "\r\n").encode("utf-8" if request.param == "crlf" else request.param)
