"""The reading, held against what simulated sessions really did and against the reducer's own state."""

from collections import Counter

import pytest
from msgspec.structs import asdict

from turnlog import events as ev
from turnlog import views
from turnlog.events.usage import total
from turnlog.testing.simulator import simulate

SESSIONS = 120


@pytest.fixture(scope="module")
def histories():
    return [simulate(seed) for seed in range(SESSIONS)]


def states(history):
    state = ev.State()
    for event in history.events:
        before, state = state, ev.reduce(state, event)
        yield before, event, state


def of(kind, records):
    return [record for record in records if isinstance(record, kind)]


def test_calls_are_read_as_they_really_ran(histories):
    seen = Counter()
    for history in histories:
        calls = {call.number: call for call in of(views.Call, views.read(history.events))}
        assert sorted(calls) == list(range(1, history.state.calls + 1))
        got, answers, givers = {}, {}, {}
        for before, event, after in states(history):
            if isinstance(event, ev.ToolStarted) and event.basis != "stop":
                got[event.call] = after.call(event.call).input  # what the executor hands to the tool
            if isinstance(event, ev.CallResolved) and (call := before.resolvable(event.id)):
                givers.setdefault(call.number, event.by)
            if isinstance(event, ev.ApprovalAnswered) and event.behavior != "defer":
                question = before.approval(event.id).request
                if question.origin:
                    seen["a subagent's question"] += 1
                elif question.source == ev.DEFERRAL:
                    if event.behavior == "allow":
                        givers[question.call] = event.by
                    elif question.kind != "result":
                        answers[question.call] = (answers.get(question.call, [""])[0], event.by)
                else:
                    answers[question.call] = (event.by, "") if event.behavior == "allow" else ("", event.by)
        for number, call in calls.items():
            where = f"seed {history.seed}, call {number}"
            assert call.outcome, where
            assert call.input == (None if call.outcome == "invalid" else got.get(number)), where
            assert (call.approved_by, call.denied_by) == answers.get(number, ("", "")), where
            assert call.input == call.proposed_input or not call.ran or call.edited_by, where
            assert not (call.denied_by and call.outcome == "ok"), where
            if history.effects[number]:
                assert call.outcome in ("ok", "error", "unknown", "timeout"), where
            assert call.resolved_by in ("", givers.get(number)), where
            if call.deferred and call.outcome == "ok" and not call.late_result:
                assert call.resolved_by == givers[number], where
            seen.update([call.outcome, call.deferred, f"edited by {call.ran and call.edited_by}"])
    wanted = ("ok", "denied", "unknown", "discarded", "edited by hook", "edited by user", "a subagent's question")
    assert [kind for kind in (*wanted, *ev.DEFERRALS) if not seen[kind]] == []


def test_what_is_open_matches_the_state_after_every_event_and_final_records_never_change(histories):
    for history in histories:
        reading, final = views.Reading(), {}
        for _, event, state in states(history):
            for record in reading.take(event):
                assert record not in final, (history.seed, event.seq)
                if record.final:
                    final[record] = asdict(record)
            unanswered = [approval.request.id for approval in state.approvals if not approval.answer]
            assert list(reading.approvals) == unanswered, (history.seed, event.seq)
            timers = {one.name: one.due for one in of(views.Timer, reading.unfinished()) if one.status == "waiting"}
            assert timers == {one.name: one.due for one in state.schedules if one.due}, (history.seed, event.seq)
            assert bool(reading.turn) == bool(state.turn)
        assert all(asdict(record) == was for record, was in final.items())
        left = [record for record in reading.unfinished() if not isinstance(record, views.Timer)]
        assert all(call.runs and call.outcome not in ("ok", "error") for call in left)


def test_requests_turns_and_charges_add_up_to_the_ledger(histories):
    for history in histories:
        records, state = list(views.read(history.events)), history.state
        assert sorted(request.number for request in of(views.Request, records)) == list(range(1, state.requests + 1))
        assert [turn.turn for turn in of(views.Turn, records)] == list(range(1, state.turns + 1))
        children = {event.child: event.usage for event in history.events if isinstance(event, ev.SubagentSpent)}
        own = [charge.usage for charge in views.charges(records)]
        assert total([*own, *map(total, children.values())]) == total(state.ledger), history.seed
        asked = of(views.Approval, records)
        assert all(approval.relayed == bool(approval.question.origin) for approval in asked)


def test_messages_are_all_that_ever_joined_the_view_in_its_order(histories):
    for history in histories:
        joined = []
        for before, event, after in states(history):
            if isinstance(event, ev.ModelResponded | ev.ResponseKept):
                joined += ["".join(b.text for b in after.view.since(before.view.length) if b.origin == "model")]
            elif isinstance(event, ev.InputDelivered):
                joined += [history.events[event.input - 1].blocks[0].text]
        said = [m.text for m in views.messages(history.events) if m.role != "system" and m.status == "done"]
        assert [text for text in said if text and text[0] != "/"] == list(filter(None, joined)), history.seed


def test_a_reading_can_start_from_any_state(histories):
    def summary(records, after):
        calls = [call for call in of(views.Call, records) if call.request > after.requests]
        return sorted((call.number, call.seq, call.turn, call.outcome, call.approved_by) for call in calls)

    for history in histories:
        cut = len(history.events) // 2
        after = ev.fold(history.events[:cut])
        assert summary(views.read(history.events[cut:], after), after) == summary(views.read(history.events), after)
