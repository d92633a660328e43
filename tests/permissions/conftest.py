import os

import pytest

from turnlog.events.permissions import Policy, Reach, Rule, judge
from turnlog.events.settings import ToolSpec
from turnlog.tools.paths import place, with_links
from turnlog.tools.shell import command_reach

FILES = (
    "project/README.md project/.env project/src/a.py project/src/b.py project/src/deep/.env project/secrets/key "
    "project/build/out.o project/.git/HEAD project/.git/config project/.git/objects/x outside/notes.txt "
    "outside/sub/x store/data.mdb home/.ssh/id home/.bashrc"
)
LINKS = {
    "project/to_env": ".env",
    "project/to_outside": "../outside/sub",
    "project/to_store": "../store",
    "project/loop": "loop",
    "to_project": "project",
}


class World:
    """A project, a home, a store and a folder outside them all."""

    BASH = ToolSpec("Bash", "builtin", inspects=True)
    READ = ToolSpec("Read", "builtin", read_only=True, inspects=True)
    EDIT = ToolSpec("Edit", "builtin", inspects=True)

    def __init__(self, root):
        self.root = root
        for name in FILES.split():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text("text\n")
        for name, target in LINKS.items():
            os.symlink(target, root / name)
        self.cwd, self.home, self.store = (str(root / name) for name in ("project", "home", "store"))

    def policy(self, allow=(), ask=(), deny=(), **more):
        rules = {"allow": allow, "ask": ask, "deny": deny}
        rules = {kind: tuple(r if isinstance(r, Rule) else Rule(r) for r in given) for kind, given in rules.items()}
        where = {"cwd": self.cwd, "home": self.home, "folders": (self.cwd,), "hidden": (self.store,)}
        return with_links(Policy(**rules, **(where | more)))

    def place(self, path):
        return place(path, self.cwd, self.home)

    def reach(self, command):
        return command_reach(command, self.cwd, self.home)

    def bash(self, command, hook="", **policy):
        return judge(self.policy(**policy), self.BASH, self.reach(command), hook)

    def read(self, path, hook="", **policy):
        return judge(self.policy(**policy), self.READ, Reach(reads=(self.place(path),)), hook)

    def edit(self, path, hook="", **policy):
        return judge(self.policy(**policy), self.EDIT, Reach(edits=(self.place(path),)), hook)

    def otherwise(self, expected, commands, **policy):
        """The commands that get another answer than `expected`, so that a failure shows them all."""
        verdicts = {command: self.bash(command, **policy) for command in commands}
        return {command: verdict for command, verdict in verdicts.items() if verdict.behavior != expected}


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """Shared, so not to be changed."""
    return World(tmp_path_factory.mktemp("world").resolve())


@pytest.fixture
def own_world(tmp_path):
    return World(tmp_path.resolve())
