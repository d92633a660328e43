import json
import subprocess
import sys
import threading
from itertools import count

import pytest
from audit.scenes import OPTIONS, first, turnlog
from support import TURNLOG

from turnlog import ConfigError, audit
from turnlog.events.usage import total
from turnlog.testing import Reply, Stall, call


def test_every_request_is_rebuilt_to_the_byte(api, session, log, store):
    rebuilt = [each.body for id in ("shop", "shop~4") for each in audit.requests(log, id)]
    assert sorted(rebuilt) == sorted(request.body for request in api.requests)
    assert turnlog(store, "request", "shop", 2) == (0, api.requests[1].body.decode(), "")
    assert turnlog(store, "request", "shop", 7) == (
        1,
        "",
        "turnlog: session shop has made 6 requests, so there is no request 7\n",
    )


def test_a_summary_counts_as_a_request(api, session, log):
    session.run("/compact")
    rebuilt = audit.request(log, "shop", 7)
    assert (rebuilt.purpose, rebuilt.body) == ("summary", api.requests[-1].body)


def test_the_state_at_an_event(session, log, store):
    started = first(log, "shop", "tool_started", tool="refund").seq
    assert "running: refund" in turnlog(store, "state", "shop", "--at", started)[1]
    now = json.loads(turnlog(store, "state", "shop", "--json")[1])
    assert (now["status"], now["view"][-1]["content"]["text"]) == ("idle", "You are welcome.")
    assert "no event 999" in turnlog(store, "state", "shop", "--at", 999)[2]


def test_show_filters_by_type_tool_and_range(session, log, store):
    def shown(*flags):
        return [json.loads(line) for line in turnlog(store, "show", "shop", "--json", *flags)[1].splitlines()]

    assert [event["seq"] for event in shown("--from", 3, "--to", 5)] == [3, 4, 5]
    assert [event["turn"] for event in shown("--type", "TurnEnded")] == [1, 2]
    about_refund = shown("--tool", "refund")
    assert [event["type"] for event in about_refund[1:]] == ["tool_started", "tool_finished"]
    assert shown("--tool", "refund", "--from", about_refund[-1]["seq"]) == about_refund[-1:]
    assert "call_checked" in [event["type"] for event in shown("--tool", "Agent")]
    assert "did you mean turn_ended" in turnlog(store, "show", "shop", "--type", "turn_end")[2]


def test_logged_text_cannot_act_on_the_terminal(api, engine, store):
    api.add("\x1b[2J\x9b31m\u202egone\nfake line")
    engine.session("s").run("\x1b]0;title\x07")
    for words in (["show", "s", "--full"], ["show", "s", "--json"], ["state", "s"], ["sessions"], ["sessions", "gone"]):
        out = turnlog(store, *words)[1]
        assert out and not {"\x1b", "\x07", "\x9b", "\u202e"} & set(out) and "\nfake" not in out


def test_another_process_follows_a_live_session(api, session, store):
    command = [*TURNLOG, "show", "shop", "--store", store, "--follow", "--type", "turn_ended"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert "turn=1" in follower.stdout.readline() and "turn=2" in follower.stdout.readline()
            api.add("Still here.")
            session.run("Hello?")
            assert "Still here." in follower.stdout.readline()
        finally:
            follower.kill()


def test_sessions_are_listed_newest_first_and_searched(api, session, engine, store):
    api.add('Grüße, "friend".')
    engine.session("other").run("Say hello.")

    def listed(*flags):
        return json.loads(turnlog(store, "sessions", "--json", *flags)[1])

    assert [(each["session"], each["title"]) for each in listed()] == [
        ("other", "Say hello."),
        ("shop", "Refund order 7."),
    ]
    assert [each["session"] for each in listed("--search", 'GRÜßE, "f')] == ["other"]
    assert [each["match"]["session"] for each in listed("check the stock")] == ["shop"]
    assert listed("stock has shipped")[0]["match"]["session"] == "shop~4"
    assert listed("tool_use_id") == listed("You run a shop") == listed("--status", "parked") == []


def test_each_charge_counts_once_however_it_is_grouped(api, session, log, store):
    api.add(Reply("Forked.", usage={"input_tokens": 1000, "output_tokens": 10}))
    branch = session.fork(id="branch")
    branch.run("And?")
    billed = total(session.state.ledger).plus(total(branch.state.ledger))
    for by in ("session", "model", "subagent", "day"):
        assert audit.cost(log, by=by).total == billed
    assert audit.cost(log).rows["branch"].input_tokens == 1000
    assert audit.cost(log, "shop", by="subagent").rows["shop~4"] == total(log.state("shop~4").ledger)
    assert json.loads(turnlog(store, "cost", "shop", "--json")[1])["total"]["cost_usd"] == session.state.cost_usd > 0


def test_costs_by_day_and_a_lost_response(api, make_engine, log, store):
    now = [86_400.0 * 20_800]
    engine = make_engine(clock=lambda: now[0])
    api.add("One.", Stall(until=threading.Event()))
    engine.session("s").run("Go.")
    now[0] += 86_400
    engine.session("s").send("Again.")
    api.wait_for(2)
    engine.close(0)
    rows = audit.cost(log, by="day").rows
    assert [(day, usage.incomplete) for day, usage in rows.items()] == [("2026-12-13", 0), ("2026-12-14", 1)]
    assert list(audit.cost(log, by="day", since=now[0]).rows) == ["2026-12-14"]
    assert "1 response ended before the usage came" in turnlog(store, "cost")[1]


def test_a_model_with_no_price_costs_unknown_and_not_zero(api, make_engine, store):
    api.add("Hello.")
    make_engine(model="home-made", context_window=100_000).session("s").run("Go.")
    for words in (["show", "s"], ["state", "s"], ["cost"], ["sessions"]):
        out = turnlog(store, *words)[1]
        assert "unknown" in out and "$0" not in out


def test_a_profile_accounts_for_all_of_a_turn(api, make_engine, log, store):
    ticks = count(1_800_000_000)
    api.add([call("lookup", what="a"), call("lookup", what="b")], call("refund", order=1), "Done.")
    make_engine(**OPTIONS, clock=lambda: float(next(ticks))).session("s").run("Go.")
    [profile] = audit.profile(log, "s")
    assert sorted(span.name for span in profile.spans if span.kind == "tool") == ["lookup", "lookup", "refund"]
    assert profile.by_kind["model"] == log.state("s").last.model_s
    assert 0 < profile.other_s < profile.duration_s <= sum(profile.by_kind.values()) + profile.other_s
    assert "turn 1 (completed)" in turnlog(store, "show", "s", "--profile")[1]


def test_no_command_loads_the_sdk_or_the_runtime(session, store):
    code = """if 1:
        import sys
        from turnlog.cli import main
        for line in ("sessions", "show shop", "state shop", "cost", "request shop 1", "verify", "replay shop",
                     "export shop", "fork shop --id f", "redact shop --text Thanks", "delete f"):
            assert main([*line.split(), "--store", sys.argv[1]]) == 0, line
        assert not {"anthropic", "asyncio", "pykka"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", code, store], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("command", ["show", "state", "cost", "verify", "replay", "export", "fork", "delete"])
def test_an_unknown_session_is_named(log, store, command):
    status, out, err = turnlog(store, command, "nobody")
    assert (status, out) == (1, "") and "there is no session nobody" in err


def test_a_path_in_place_of_a_log_or_an_open_file_is_named(log, store):
    parameters = {name: getattr(getattr(audit, name), "__annotations__", {}) for name in dir(audit)}
    takers = [name for name, found in parameters.items() if "log" in found and name.islower()]
    assert len(takers) > 25
    for name in takers:
        with pytest.raises(ConfigError, match=f"audit.{name} takes a Log, not a str"):
            getattr(audit, name)(str(store), "shop")
    for read in (audit.verify_export, lambda given: audit.import_session(log, given)):
        with pytest.raises(ConfigError, match='opened with "rb"'):
            read("shop.jsonl")
