"""Sessions that a careless reader misstates."""

from audit.scenes import overwrite
from msgspec.structs import replace

from turnlog.store.backend import Append
from turnlog.testing import call


def edited_and_delegated(api, make_engine):
    """In the session "s", ann approves a call with other input, and bob denies the call of a subagent that succeeds."""
    api.add(call("Bash", command="deploy --env prod"), call("Agent", description="Clean up", prompt="Clean up."))
    api.add(call("Bash", command="rm -rf build"), "I was not allowed to.", "Done.")
    engine = make_engine(tools=["Bash", "Agent"])
    session = engine.session("s")
    session.approve(session.run("Ship it.", by="eve").pending[0], input={"command": "echo dry run"}, by="ann")
    session.deny(session.resume().pending[0], by="bob")
    assert session.resume().text == "Done."
    return engine


def damage_subagent(log):
    """Its head no longer vouches for its last record."""
    head = log.head("s~2")
    assert log.backend.append([Append(head.hash, replace(head, hash=bytes(32)), ())]) == [True]


def tamper_with_subagent(log):
    """Takes away its task's text. Every hash still matches, so its parent's log shows nothing."""
    overwrite(log, "s~2", 3, None, "contents")
