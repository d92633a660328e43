"""Permission prompts and servers' forms."""

import json
import sys
import threading
import time

import pytest
from support import result_texts

from turnlog.chat import asking
from turnlog.chat.forms import Form
from turnlog.chat.paint import Painter
from turnlog.chat.questions import Answer, Unclear
from turnlog.events import types as ev
from turnlog.events.content import Content
from turnlog.store.log import os_user
from turnlog.testing import Stall, call

ASKS = "Allow this"


def test_the_whole_command_is_shown_with_the_reason_and_a_refusal_carries_its_words(serve, chat, tmp_path):
    command = "\n".join(["touch made # " + "x" * 150, *(f"echo {n}" for n in range(40)), "echo a\rb\u200b"])
    api = serve([call("Bash", command=command), "As you wish."])
    person = chat("--ask-tools", "Bash(touch *)", prompt="go", columns=60)
    text = person.shows(ASKS)
    quoted = "".join(
        row.replace("  │ ", "\n").replace("  ┆ ", "") for row in text.splitlines() if row[2:3] in ("│", "┆")
    )
    assert quoted[1:] == command.replace("\r", "\\r").replace("\u200b", "\\u200b")
    assert "It asks because the rule Bash(touch *) says to ask." in text
    assert "always" not in text  # no allow rule would outweigh that one
    person.say("a")
    person.shows("Type one of the letters")
    person.say("no, use make")
    person.shows("As you wish.")
    assert result_texts(api.requests[1]) == ["Permission denied. use make"]
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("flags", [(), ("--bare",)])
def test_always_saves_the_rule_and_applies_it_at_once(serve, chat, tmp_path, logged, flags):
    serve([call("Bash", command="touch made"), call("Bash", command="touch made"), "Done."])
    person = chat(*flags, prompt="go")
    person.shows("always allow Bash(touch made)")
    person.say("a")
    assert person.shows("Done.").count("wants to run") == 1
    saved = json.loads((tmp_path / ".claude/settings.local.json").read_text())
    assert saved == {"permissions": {"allow": ["Bash(touch made)"]}}
    assert [event.by for event in logged(ev.ApprovalAnswered)] == [os_user()]


def test_a_write_is_shown_in_full_with_where_it_really_goes(serve, chat, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    content = "".join(f"row {n}\n" for n in range(1, 61))
    serve([call("Write", file_path="link/a", content=content), call("Write", file_path="b", content="b"), "Done."])
    person = chat(prompt="go", columns=200)
    text = person.shows(ASKS)
    assert all(f"{n} + row {n}\n" in text for n in range(1, 61))
    assert f"leads to {tmp_path}/real/a." in text
    person.say("e")
    assert person.shows("Done.").count("+ row 1\n") == 1
    assert (tmp_path / "b").exists()


def test_keys_typed_ahead_answer_nothing(serve, chat, logged, monkeypatch):
    monkeypatch.setattr(asking, "QUIET_S", 60)
    monkeypatch.setattr(asking, "QUIET_IN_A_DRAFT_S", 60)
    go_on = threading.Event()
    serve([Stall(until=go_on, then=call("Bash", command="touch made"))])
    person = chat(prompt="go")
    person.type("y")
    person.shows("› y")
    go_on.set()
    person.shows("will be asked when you pause")
    person.type("\ry\r\x1b[Zyes")
    person.shows("› yes\n  That came too early")
    monkeypatch.setattr(asking, "QUIET_IN_A_DRAFT_S", 0.02)
    person.shows(ASKS)
    person.say("")  # the draft's "yes" is not what this Enter sends
    person.shows("Type one of the letters")
    assert logged(ev.ApprovalAnswered) == []
    person.type("\x1b")
    person.shows("! Interrupted.\n\n› yes")


def test_a_question_does_not_take_the_keyboard_from_someone_who_keeps_typing(serve, chat, monkeypatch):
    monkeypatch.setattr(asking, "QUIET_IN_A_DRAFT_S", 0.5)
    serve([call("Bash", command="touch made")])
    person = chat(prompt="go")
    person.type("y")
    while "wants to run" not in person.text:
        person.type("y")
        time.sleep(0.02)
    for _ in range(30):
        person.type("y")
        time.sleep(0.02)
    assert ASKS not in person.written


def test_an_earlier_question_is_asked_on_resume_and_goes_when_answered_elsewhere(serve, chat, make_engine):
    serve([call("Bash", command="touch one"), call("Bash", command="touch two"), "Done."])
    session = make_engine(tools=["Bash"]).session("s")
    [first] = session.run("go").pending
    person = chat("-r", "s")
    assert "│ touch one" in person.shows(ASKS)
    session.deny(first, "not that", by="ana")
    person.shows("Refused by ana.")
    person.shows("always allow Bash(touch two)")
    person.say("y")
    assert ASKS not in person.shows("● Bash(touch two)\n  └ (no output)\n\nDone.")


def test_a_server_is_answered_field_by_field(serve, chat, request):
    pytest.importorskip("mcp")
    shop = {"command": sys.executable, "args": [str(request.path.parents[1] / "mcp_servers" / "shop_server.py")]}
    serve([call("mcp__shop__ship"), "Shipped."])
    person = chat(
        "--mcp-config", json.dumps({"mcpServers": {"shop": shop}}), "--allowedTools", "mcp__shop", prompt="go"
    )
    assert "The MCP server shop asks\n  │ Where to?" in person.shows("Answer it?")
    person.type("y\rOslo\ry\r")
    person.shows("to Oslo, express True")


def form(field, required=True):
    schema = {"properties": {"x": field}, "required": ["x"] if required else []}
    asked = ev.ApprovalRequested(id="1", call=1, tool="t", input=Content.of({"message": "?", "schema": schema}))
    question = Form(asked, Painter(lambda: 80))
    assert question.take("y") is None
    return question


@pytest.mark.parametrize(
    ("field", "wrong", "right", "value"),
    [
        ({"type": "string", "maxLength": 3}, "long", "abc", "abc"),
        ({"type": "string"}, "", "no", "no"),
        ({"type": "integer", "minimum": 1}, "0", "7", 7),
        ({"type": "number"}, "nan", "0", 0.0),
        ({"type": "boolean", "default": False}, "maybe", "", False),
        ({"type": "string", "oneOf": [{"const": "r", "title": "Red"}]}, "2", "red", "r"),
        ({"type": "array", "items": {"enum": ["a", "b", "c"]}, "maxItems": 2}, "1,2,3", "c, 1", ["c", "a"]),
    ],
)
def test_a_field_takes_only_what_its_schema_allows(field, wrong, right, value):
    question = form(field)
    with pytest.raises(Unclear):
        question.take(wrong)
    assert question.take(right) == Answer(True, values={"x": value})


def test_an_optional_field_can_be_skipped():
    assert form({"type": "integer"}, required=False).take("") == Answer(True, values={})
