import json
import os
import threading

import pytest
from audit.scenes import OPTIONS, SECRET, first, turnlog
from msgspec.structs import replace

from turnlog import audit
from turnlog.events import decider, prompts
from turnlog.events.chain import GENESIS, Sealer
from turnlog.events.content import Content, map_content
from turnlog.events.rules import responses
from turnlog.events.types import ModelSwitched
from turnlog.store import Batch
from turnlog.testing import Reply, Stall, call, simulate


def test_todays_rules_decide_as_the_record_did(api, session, log, store):
    sent = len(api.requests)
    decided = sum(event.decided for id in ("shop", "shop~4") for event in log.events(id))
    assert turnlog(store, "replay", "shop") == (0, f"No difference: {decided} decisions in 2 sessions.\n", "")
    assert len(api.requests) == sent


def test_shutdowns_approvals_and_a_fork_at_any_event_replay_cleanly(api, make_engine, log):
    api.add(Stall(call("lookup", what="a"), until=threading.Event()), call("refund", order=1), "Done.")
    engine = make_engine(**OPTIONS, ask=["refund"])
    engine.session("s").send("Go.")
    api.wait_for(1)
    engine.close(0)
    session = make_engine(**OPTIONS, ask=["refund"], max_turns=9).session("s")
    session.approve(session.resume().pending[0])
    assert session.resume().text == "Done."
    forks = [audit.fork(log, "s", at, f"at-{at}") for at in range(1, log.head("s").seq + 1)]
    assert [audit.replay(log, id).difference for id in ("s", *forks)] == [None] * (len(forks) + 1)


def test_simulated_crashes_and_races_replay_cleanly(log):
    for seed in range(25):
        history, previous, records = simulate(seed), GENESIS, []
        for event in history.events:
            fresh = map_content(event, lambda c, seq=event.seq: Content.encoded(c.data) if c.seq == seq else c)
            records.append(Sealer(os.urandom).seal(fresh, previous)[0])
            previous = records[-1].hash
        log.append(Batch(None, records, replace(history.state, session=f"s{seed}")))
        assert audit.replay(log, f"s{seed}").difference is None, seed


def test_a_changed_rule_shows_at_its_first_decision(api, engine, log, monkeypatch):
    api.add(Reply("Half", stop_reason="max_tokens"), Reply("Half", stop_reason="max_tokens"), " done.")
    engine.session("s").run("Go.")
    monkeypatch.setattr(prompts, "CONTINUE", "Go on.")
    assert audit.replay(log, "s").difference is None  # other words are no other decision
    monkeypatch.setattr(responses, "_cut_off", lambda state, attempt, discarded: (ModelSwitched(model="other"),))
    difference = audit.replay(log, "s").difference
    assert (difference.seq, difference.replayed.type) == (first(log, "s", "response_discarded").seq, "model_switched")


def test_a_rule_that_acts_where_the_record_waited_shows(session, log, monkeypatch):
    def switch(state):
        return (ModelSwitched(model="other"),) if state.turn.attempt and not state.turn.model else None

    monkeypatch.setattr(decider, "_TURN", (switch, *decider._TURN))
    difference = audit.replay(log, "shop").difference
    assert (difference.seq, difference.recorded) == (first(log, "shop", "model_requested").seq + 1, None)


@pytest.mark.parametrize(
    ("flags", "summary"),
    [
        (["--disallowedTools", "refund"], 'call 3, refund({"order":7}), would have been denied (rule: refund)'),
        (["--disallowedTools", "lookup"], 'call 1, lookup({"what":"order 7"}), would have been denied'),
        (["--ask-tools", "refund"], 'call 3, refund({"order":7}), would have been held for approval'),
        (["--max-turns", "2"], "request 3 would not have been made (max_turns"),
        (["--max-budget-usd", "0.0001"], "request 2 would not have been made (budget_exhausted"),
    ],
)
def test_flags_answer_what_would_have_been_stopped(session, store, flags, summary):
    status, out, _ = turnlog(store, "replay", "shop", "--json", *flags)
    difference = json.loads(out)["difference"]
    assert (status, difference["session"]) == (1, "shop") and difference["summary"].startswith(summary)


def test_a_subagents_call_can_be_the_one(api, engine, log):
    api.add(call("Agent", prompt="Refund it."), call("refund", order=1), "Did.", "Done.")
    engine.session("s").run("Go.")
    assert audit.replay(log, "s", {"deny": ["refund"]}).difference.session == "s~1"


def test_flags_that_change_no_act_make_no_difference(session, store):
    flags = ["--allowedTools", "refund", "lookup", "--disallowedTools", "Bash", "--max-budget-usd", "50"]
    assert turnlog(store, "replay", "shop", *flags)[0] == 0
    assert "cannot suppose another system_prompt" in turnlog(store, "replay", "shop", "--system-prompt", "x")[2]


def test_a_redacted_session_replays(api, engine, log):
    api.add(call("lookup", what="key"), f"It is {SECRET}.", "Yes.")
    session = engine.session("s")
    session.run("The key?")
    audit.redact(log, "s", SECRET)
    session.run("Sure?")
    assert audit.replay(log, "s").difference is None
