"""What is shown, and what the keys do."""

import json
import threading
from pathlib import Path

import pytest
from support import eventually

from turnlog import ConfigError, Engine
from turnlog.chat import chat as chat_module
from turnlog.chat import connection
from turnlog.cli import main
from turnlog.events import types as ev
from turnlog.events.permissions import policy_of
from turnlog.store import StoreError, open_log
from turnlog.store.log import Log
from turnlog.testing import Cut, HTTPError, Reply, Stall, call, thinking

UP, SHIFT_TAB, ESC, CTRL_C, CTRL_Q = "\x1b[A", "\x1b[Z", "\x1b", "\x03", "\x11"


def test_a_turn_is_shown_in_order_and_the_chat_says_how_to_go_on(serve, chat, tmp_path, store, logged):
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    todos = [{"content": "Read", "status": "completed"}, {"content": "Fix", "status": "in_progress"}]
    serve(
        [
            [thinking("Hmm."), "I will **look**.", call("Read", file_path="a.txt")],
            call("TodoWrite", todos=todos),
            call("Edit", file_path="a.txt", old_string="two", new_string="2"),
            Cut(after="Half an ans"),
            "Done.",
        ]
    )
    person = chat("--permission-mode", "acceptEdits", prompt="fix it", columns=200)
    assert "claude-sonnet-5-6 · acceptEdits mode · context " in person.shows("Done.")
    eventually(lambda: logged(ev.TurnEnded) and "Esc interrupts" not in person.text)  # words are shown as they stream
    assert person.leave() == 0
    assert [line for line in person.text.splitlines() if line][1:] == [
        *["› fix it", "∴ Hmm.", "I will look.", "● Read(a.txt)", "  └ 2 lines"],
        *["● TodoWrite", "  └ [x] Read", "    [>] Fix"],
        *["● Edit(a.txt)", "  └ 1 line added, 1 line removed", "    1   one", "    2 - two", "    2 + 2"],
        *["Half an ans", "! The response above is withdrawn (the stream ended early)."],
        *["! The request failed (the stream ended early). Retry 1 of 10 in 0.0 s.", "Done."],
        *["To go on:", f"  turnlog --resume s --store {store}"],
    ]
    assert "\x1b[31m- two" in person.written
    assert "\x1b[32m+ 2" in person.written


def test_leaving_goes_by_the_log_when_the_screen_is_behind_it(serve, chat, logged, monkeypatch):
    go_on = threading.Event()
    serve([Stall(until=go_on, then="Done.")])
    hooks = {"SessionEnd": [{"matcher": "prompt_input_exit", "hooks": [{"type": "command", "command": "touch left"}]}]}
    person = chat("--settings", json.dumps({"hooks": hooks}), prompt="go")
    person.shows("Esc interrupts")
    monkeypatch.setattr(connection.Connection, "_absorb", lambda *_: None)
    go_on.set()
    eventually(lambda: logged(ev.TurnEnded))
    assert person.leave() == 0
    assert "To go on:" in person.text
    assert Path("left").exists()


def test_escape_sequences_from_a_model_or_a_tool_stay_text(serve, chat):
    attack = "\x1b]0;owned\x07\x1b[2J"
    serve([[thinking(attack), attack, call("Bash", command=f"printf '{attack}'")], HTTPError(400, message=attack)])
    person = chat("--allowedTools", "Bash", prompt="go")
    assert person.shows("API error 400").count("\\x1b]0;owned\\x07\\x1b[2J") == 5
    assert attack[:4] not in person.written


def test_subagents_background_tasks_warnings_and_compaction_are_announced(serve, chat):
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": "echo oops >&2; exit 1"}]}]}
    background = call("Bash", command="echo later", run_in_background=True)
    replies = [call("Agent", description="Survey", prompt="look"), call("Glob", pattern="*"), "Nothing.", background]
    serve([*replies, "Done.", "Done."])
    person = chat("--allowedTools", "Bash", "--settings", json.dumps({"hooks": hooks, "odd": 1}), prompt="go")
    person.shows("oops")
    text = person.shows("Background task 2 finished.\n    later")
    assert "  Survey: ● Glob(*)\n\n● Agent(Survey)\n  └ Nothing.\n" in text
    assert (text.count("does not act on odd"), text.count("exited with code 1")) == (1, 1)
    person.say("/compact")
    person.shows("Compacted the conversation")


def test_typing_while_it_works_joins_the_turn_or_waits_for_the_next(serve, chat, logged):
    go_on = threading.Event()
    api = serve([Stall(after="Working", until=go_on, then=call("Glob", pattern="*")), "First.", "Second."])
    person = chat(prompt="go")
    person.shows("Esc interrupts")
    person.type(f"afterwards{CTRL_Q}also this\r")
    person.shows("next turn › afterwards\n  next step › also this")
    go_on.set()
    person.shows("› also this\n\nFirst.\n\n› afterwards\n\nSecond.")
    assert ["also this" in request.text for request in api.requests] == [False, True, False]


@pytest.mark.parametrize("key", [ESC, CTRL_C])
def test_an_interrupt_keeps_what_was_said_and_what_is_being_typed(serve, chat, logged, key):
    serve([Stall(after="So far so good", mid_block=True)])
    person = chat(prompt="go")
    person.shows("So far so good")
    person.type(f"draft{key}")
    person.shows("So far so good\n\n! Interrupted.\n\n› draft")
    assert logged(ev.TurnEnded)[0].reason == "aborted_streaming"


def test_ctrl_c_clears_the_draft_and_then_leaves_with_nothing_stored(chat, store):
    person = chat()
    person.type(f"draft{CTRL_C}")
    person.shows("›\n  Press Ctrl-C again to leave.")
    person.type(CTRL_C)
    assert person.status.result(20) == 0
    with open_log(store) as log:
        assert list(log.sessions()) == []


def test_a_paste_and_line_breaks_make_one_message(serve, chat):
    api = serve(["Ok."])
    chat().type("\x1b[200~one\r\ntwo\r\x1b[201~three\\\rfour\x1b\rfive\r")
    assert api.wait_for(1).text.endswith("one\ntwo\nthree\nfour\nfive")


def test_commands_and_paths_are_completed(chat, tmp_path):
    (tmp_path / ".claude/commands").mkdir(parents=True)
    (tmp_path / ".claude/commands/ship.md").write_text("---\ndescription: Ship it\n---\nShip.")
    (tmp_path / "my notes.md").touch()
    person = chat()
    person.shows("default mode")
    person.type("/sh")
    person.shows("/ship  Ship it")
    person.type("\x15see @m")
    person.shows("my notes.md")
    person.type("\t")
    person.shows("› see @my\\ notes.md")
    person.say("\x15/help")
    assert "/keys" in person.shows("/ship     Ship it")


def test_a_mode_that_is_only_passed_through_never_applies(serve, chat, logged, monkeypatch):
    monkeypatch.setattr(chat_module, "MODE_WAIT_S", 60)
    serve(["Ok."])
    person = chat()
    person.shows("default mode")
    person.type(SHIFT_TAB)
    person.shows("acceptEdits mode")
    person.say(f"{SHIFT_TAB}go")
    assert "plan mode" in person.shows("Ok.")
    assert {policy_of(event.config.policy).mode for event in logged(ev.Configured)} == {"plan"}


def test_history_and_the_recent_conversation_come_from_the_log_as_redacted(serve, chat, store):
    serve(lambda request: "Noted.")
    with Engine(store) as engine:
        for prompt in ("first", "second", "third", "my pin is 43217"):
            engine.session("s").run(prompt)
    assert main(["redact", "s", "--store", str(store), "--text", "43217"]) == 0
    person = chat("-r", "s")
    text = person.shows("› my pin is")
    assert "has what came before" in text
    assert ("› first" in text, "› second\n\nNoted." in text) == (False, True)
    eventually(lambda: person.type(UP) or "› first" in person.text)
    assert "43217" not in person.written


def test_a_turn_that_is_busy_elsewhere_is_followed_and_then_taken_over(serve, chat, make_engine):
    api = serve([["Over there.", call("Glob", pattern="*")], Stall(), "Finished here.", "And yours."])
    elsewhere = make_engine(tools=["Glob"])
    elsewhere.session("s", this_run={"permission_mode": "bypassPermissions"}).send("go")
    api.wait_for(2)
    person = chat("-r", "s", prompt="mine")
    assert "Over there." in person.shows("This session is busy: ")
    person.shows("not sent yet › mine")
    elsewhere.close(0)
    assert "default mode" in person.shows("Finished here.\n\n› mine\n\nAnd yours.")


def test_a_first_prompt_ends_an_abandoned_turn_before_it_acts(serve, chat, make_engine, tmp_path):
    api = serve([Stall(), call("Bash", command="touch paid")])
    elsewhere = make_engine(tools=["Bash"])
    elsewhere.session("s", this_run={"permission_mode": "bypassPermissions"}).send("go")
    api.wait_for(1)
    elsewhere.close(0)
    chat("-r", "s", prompt="Stop!").shows("│ touch paid")
    assert "Stop!" in api.requests[1].text
    assert not (tmp_path / "paid").exists()


def test_a_conversation_that_began_elsewhere_is_shown(chat, make_engine):
    said = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "**Hi**"}]
    make_engine().session("s", messages=said).configure()
    chat("-r", "s").shows("› Hello\n\nHi")


def test_enter_restarts_a_turn_that_waits_for_a_rate_limit(serve, chat):
    serve([HTTPError(429, headers={"retry-after": "7200"}), "Done."])
    person = chat("--set", "park_on_rate_limit=true", prompt="go")
    assert "Rate limited until" in person.shows("Enter tries again now")
    person.say("")
    person.shows("Done.")


def test_text_comes_out_whole_and_once_when_deltas_are_lost(serve, chat, monkeypatch):
    monkeypatch.setattr("turnlog.audit.subscription.ITEMS_MAX", 5)
    lines = [f"Line number {n}" for n in range(40)]
    serve([Reply("\n".join(lines), delay=0.001)])
    text = chat(prompt="go").shows(lines[-1])
    assert [line for line in text.splitlines() if "number" in line] == lines


def test_without_a_key_nothing_is_started(chat, store, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    person = chat(prompt="hello")
    with pytest.raises(ConfigError, match="no API key is set"):
        person.status.result(20)
    assert "Not sent: hello" in person.text
    with open_log(store) as log:
        assert list(log.sessions()) == []


def test_a_failing_store_loses_neither_the_input_nor_the_turn(serve, chat, monkeypatch):
    go_on, full, commit = threading.Event(), threading.Event(), Log.commit

    def commit_if_there_is_room(log, batches):
        if full.is_set():
            raise StoreError("the disk is full")
        return commit(log, batches)

    monkeypatch.setattr(Log, "commit", commit_if_there_is_room)
    api = serve([Stall(until=go_on, then="Lost."), "Kept."])
    full.set()
    person = chat(prompt="go")
    person.shows("✗ The disk is full\n\n› go")
    full.clear()
    person.say("")
    api.wait_for(1)
    full.set()
    go_on.set()
    person.shows("Enter tries again")
    full.clear()
    person.say("")
    person.shows("is withdrawn (its process ended).\n\nKept.")


def test_without_a_terminal_it_points_to_print_mode(capsys):
    assert main([]) == 1
    assert "needs a terminal, and stdin is not one: use -p" in capsys.readouterr().err
