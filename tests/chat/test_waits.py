"""The model's questions and plans, deferred calls and timers, in the chat."""

import io
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest
from support import result_texts

from turnlog import Defer, tool
from turnlog.chat.deferrals import Questions
from turnlog.chat.paint import Painter
from turnlog.chat.questions import Answer, Unclear
from turnlog.cli import main
from turnlog.events import types as ev
from turnlog.events.content import Content
from turnlog.testing import call


@pytest.fixture(autouse=True)
def empty_stdin(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))


def question(text, *labels, several=False):
    options = [{"label": label, "description": f"about {label}"} for label in labels]
    return {"question": text, "options": options, "multiSelect": several}


def test_questions_are_answered_by_option_by_several_and_in_words(serve, chat):
    asked = [
        question("Colour?", "Red", "Blue\x1b[2J"),
        question("Sizes?", "S", "M", "L", several=True),
        question("Why?"),
    ]
    api = serve([call("AskUserQuestion", questions=asked), "Noted."])
    person = chat(prompt="go")
    assert "2. Blue\\x1b[2J: about Blue" in person.shows("(1 of 3) Colour?")
    for line, following in (("1", "(2 of 3)"), ("3, 1", "(3 of 3)"), ("no reason", "Noted.")):
        person.say(line)
        person.shows(following)
    assert result_texts(api.requests[1]) == [
        'The user answered: {"Colour?": "Red", "Sizes?": "L, S", "Why?": "no reason"}'
    ]


@pytest.mark.parametrize(
    ("labels", "line", "answer"),
    [
        (("Red", "Blue"), "1 2", Unclear),
        (("Red", "Blue"), "3", Unclear),
        (("Red", "Blue"), " ", Unclear),
        (("Red", "Blue"), "2 greens", "2 greens"),
        (("2", "4"), "2", "2"),
        (("2", "4"), "B", "4"),
        ((), "42", "42"),
        ((), "/skip", None),
    ],
)
def test_what_a_line_answers(labels, line, answer):
    given = {"questions": [question("Which?", *labels)]}
    asking = Questions(ev.ApprovalRequested(id="x", call=1, tool="t", input=Content.of(given)), Painter(lambda: 80))
    if answer is Unclear:
        with pytest.raises(Unclear):
            asking.take(line)
    else:
        expected = Answer(True, values=given | {"answers": {"Which?": answer}}) if answer else Answer(False)
        assert asking.take(line) == expected


def test_a_plan_is_refused_with_words_and_then_agreed_for_good(serve, chat, tmp_path):
    plans = [call("ExitPlanMode", plan=plan) for plan in ("Rewrite it all.", "Add one file.")]
    writes = [call("Write", file_path=name, content="x") for name in ("one", "two")]
    api = serve([*plans, writes[0], "Added.", writes[1], "Added again."])
    person = chat("--permission-mode", "plan", prompt="go")
    assert "│ Rewrite it all." in person.shows("Go ahead with this plan?")
    person.say("n smaller, please")
    person.shows("│ Add one file.")
    assert "plan mode" in person.shows("Go ahead with this plan?").splitlines()[-1]
    person.say("e")
    person.shows("Added.")
    person.say("another")
    assert "acceptEdits mode" in person.shows("Added again.")
    assert result_texts(api.requests[1])[0].endswith("plan mode goes on. smaller, please")
    assert (tmp_path / "one").exists() and (tmp_path / "two").exists()


def test_a_deferred_call_is_shown_as_a_wait_and_not_asked_about(serve, chat, make_engine):
    @tool
    def export() -> str:
        raise Defer(3600)

    serve([call("export"), "It has 12 rows."])
    session = make_engine(tools=[export], on_ask="park").session("s")
    [pending] = session.run("Export.").pending
    person = chat("-r", "s")
    assert f"turnlog resolve s {pending.id}" in person.shows("Waiting for its result")
    session.resolve(pending, "12 rows", by="the exporter")
    assert "Result from the exporter." in person.shows("It has 12 rows.")


def test_timers_are_listed_and_fire_while_the_chat_is_open(serve, chat, store):
    serve(["Hello.", "No news."])
    person = chat(prompt="hi")
    person.shows("Hello.")
    assert person.leave() == 0
    assert main(["schedule", "s", "nightly", "Close the books.", "--cron", "0 3 * * *", "--store", str(store)]) == 0
    person = chat("-r", "s")
    assert "Close the books." in person.shows("timer nightly")
    at = datetime.now(UTC) + timedelta(seconds=0.3)
    assert main(["send", "s", "Any news?", "--at", at.isoformat(), "--store", str(store)]) == 0
    assert "Any news?  (timer at-" in person.shows("No news.")
    assert time.time() >= at.timestamp()


@pytest.mark.parametrize(
    ("made", "flags", "advice"),
    [
        (call("AskUserQuestion", questions=[question("Which?")]), [], "waits for an answer: run `turnlog resolve s"),
        (
            call("ExitPlanMode", plan="Do it."),
            ["--permission-mode", "plan"],
            "waits for approval: run `turnlog approve s",
        ),
    ],
)
def test_the_command_line_names_the_command_for_each_wait(
    serve, store, tmp_path, monkeypatch, capfd, made, flags, advice
):
    serve([made])
    monkeypatch.chdir(tmp_path)
    main(["-p", "go", "--session-id", "s", "--store", str(store), "--on-ask", "park", *flags])
    assert advice in capfd.readouterr().err
