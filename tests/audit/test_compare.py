"""`compare` finds where a new model parts from a recording, and nothing acts meanwhile."""

import json
import sys
import threading

import pytest

from turnlog import Allow, ConfigError, Defer, Deny, ToolError, UnknownSession, audit, tool
from turnlog.cli import main
from turnlog.testing import Cut, HTTPError, Reply, Stall, call

LOOK, OTHER, REFUND = call("look", order="7"), call("look", order="8"), call("refund", order="7", cents=500)


@pytest.fixture
def acts():
    return []


@pytest.fixture
def shop(make_engine, acts):
    @tool(read_only=True)
    def look(order: str) -> dict:
        acts.append("look")
        if order != "7":
            raise ToolError("No such order.")
        return {"cents": 500}

    @tool(needs_approval=lambda cents: cents > 100)
    def refund(order: str, cents: int) -> str:
        acts.append("refund")
        return f"Refunded {cents}."

    @tool
    def export() -> str:
        acts.append("export")
        raise Defer

    def approver(pending):
        acts.append("approver")
        return {"7": Allow(), "8": Deny("Not that one."), "9": Allow({"order": "9", "cents": 1})}.get(
            pending.input["order"]
        )

    return lambda **options: make_engine(**{"tools": [look, refund, export], "approver": approver} | options)


@pytest.fixture
def compare(shop, api, acts):
    """Records one script, and compares another with it."""

    def run(recorded, now, *, engine=None, **options):
        engine = engine or shop()
        api.add(*recorded)
        engine.session("s").run("Refund order 7.", by="ann")
        cursor = engine.log.cursor()
        acts.clear()
        api.add(*now)
        [result] = audit.compare(engine.log, "s", engine, **options)
        assert acts == [] and engine.log.cursor() == cursor
        return result

    return run


def test_the_model_gets_the_recorded_results_under_the_new_prompt(compare, api):
    script = [[LOOK, OTHER], REFUND, call("refund", order="8", cents=200), call("refund", order="9", cents=200)]
    result = compare([*script, "Done."], [*script, "All done."], system_prompt="Be brief.", model="haiku")
    assert (result.verdict, result.recorded_answer, result.answer) == ("same", "Done.", "All done.")
    recorded, now = api.requests[:5], api.requests[5:]

    def results(requests):
        return [(r["content"], r.get("is_error")) for request in requests for r in request.results]

    assert results(now) == results(recorded) and len(results(now)) == 5
    assert "Be brief." in now[0].json["system"][0]["text"] and "haiku" in now[0].model
    assert result.recorded_cost_usd == pytest.approx(sum(request.cost_usd for request in recorded))
    assert result.cost_usd == pytest.approx(sum(request.cost_usd for request in now))


@pytest.mark.parametrize(
    ("now", "options", "summary"),
    [
        ([LOOK, OTHER, call("refund", order="7", cents=50), "x"], {}, '"cents":50}) in place of refund('),
        ([LOOK, OTHER, "x"], {}, "it no longer calls refund("),
        ([LOOK, OTHER, REFUND, REFUND, "x"], {}, "it now also calls refund("),
        ([LOOK, REFUND, OTHER, "x"], {}, 'in place of look({"order":"8"})'),
        ([LOOK, OTHER, REFUND, "x"], {"deny": ["refund"]}, "was denied; in the recording it needed approval"),
        ([LOOK, OTHER, REFUND, "x"], {"ask": ["look"]}, "needed approval; in the recording it was allowed unasked"),
        ([LOOK, OTHER, REFUND], {"max_turns": 3}, "the turn now ends as max_turns"),
        ([OTHER, LOOK, REFUND, "x"], {}, None),
        ([LOOK, OTHER, Cut(REFUND), REFUND, "x"], {}, None),
    ],
)
def test_the_first_difference(compare, now, options, summary):
    result = compare([LOOK, OTHER, REFUND, "Done."], now, **options)
    assert result.verdict == ("different" if summary else "same") and not result.problem
    assert summary in result.difference.summary if summary else "Refunded 500." in result.turns[0].now.calls[-1].result


def test_a_call_with_no_recorded_result_gets_an_error_and_a_loop_is_stopped(compare, api):
    result = compare(["No."], [call("look", order=str(number)) for number in range(12)])
    assert api.requests[-1].results[0]["is_error"] and "was not run" in api.requests[-1].text
    assert (result.verdict, result.turns[0].now.ending) == ("different", "max_turns")


@pytest.mark.parametrize("waits", [call("export"), call("refund", order="10", cents=200)], ids=["result", "approval"])
def test_a_parked_session_is_compared_as_far_as_it_goes(compare, waits):
    result = compare([waits], [waits])
    assert (result.verdict, result.turns[0].now.ending) == ("same", "open")


def test_hooks_answer_from_the_recording_unless_they_are_to_run(compare, shop, api, acts):
    def guard(payload):
        acts.append("hook")
        if payload["tool_name"] == "look":
            return {"decision": "block", "reason": "Private."}
        return {"hookSpecificOutput": {"permissionDecision": "allow", "updatedInput": {"order": "7", "cents": 9}}}

    script = [LOOK, REFUND, "Done."]
    result = compare(script, script, engine=shop(hooks={"PreToolUse": [guard]}))
    assert result.verdict == "same" and result.turns[0].now == result.turns[0].recorded

    api.add(*script)
    engine = shop(hooks={"PreToolUse": [lambda payload: acts.append("new hook")]})
    [result] = audit.compare(engine.log, "s", engine, run_hooks=True)
    assert "allowed unasked; in the recording it was denied" in result.difference.summary
    assert acts == ["new hook"] * 2


def test_built_in_tools_and_subagents_do_not_act(compare, make_engine, tmp_path):
    engine = make_engine(tools=["Bash", "Agent"], allow=["Bash"])
    bash, agent = call("Bash", command="echo once >> ran; cat ran"), call("Agent", prompt="Look.")
    result = compare([bash, agent, "A report.", "Done."], [bash, agent, "Done."], engine=engine)
    assert result.verdict == "same" and (tmp_path / "ran").read_text() == "once\n"
    assert result.turns[0].now.calls[1].result.startswith("A report.")


def test_a_subagents_changing_call_leaves_the_comparison_incomplete(compare, make_engine):
    engine, agent = make_engine(tools=["Bash", "Agent"], allow=["Bash"]), call("Agent", prompt="Pay.")
    result = compare([agent, call("Bash", command="touch paid"), "Paid.", "Done."], [agent, "Done."], engine=engine)
    assert result.verdict == "incomplete" and "s~1 called Bash" in result.problem


def test_later_turns_steering_and_the_date_are_as_recorded(shop, api):
    engine = shop(clock=lambda: 1_700_000_000.0)
    session = engine.session("s", messages=[{"role": "user", "content": "Earlier."}], system_prompt="Its own.")
    api.add(Stall(until=(steered := threading.Event()), then=LOOK), "One.", Stall("Two"), "Three.")
    session.send("First.")
    api.wait_for(1)
    session.send("And hurry.", when="now")
    steered.set()
    session.resume()
    session.send("Second.")
    api.wait_for(3)
    session.interrupt()
    session.run("Third.")

    api.add(LOOK, "One.", OTHER, "Three.")
    [result] = audit.compare(engine.log, "s", shop())
    assert result.verdict == "same" and [turn.now.answer for turn in result.turns[::2]] == ["One.", "Three."]
    assert [request.text for request in api.requests[4:6]] == [request.text for request in api.requests[:2]]
    assert "2023" in api.requests[4].text and "Its own." in api.requests[4].json["system"][0]["text"]


def test_sessions_run_at_once_and_stop_at_the_budget(shop, api):
    engine, ids, seen = shop(), ["a", "b", "c"], []
    api.script = "Done."
    for id in ids:
        engine.session(id).run("Hello.")

    all_here = threading.Event()
    api.script = lambda request: (len(api.requests) == 6 and all_here.set()) or Stall(until=all_here, then="Done.")
    results = audit.compare(engine.log, ids, engine, progress=lambda _, *figures: seen.append(figures))
    assert [result.verdict for result in results] == ["same"] * 3 and seen[-1] == (3, 3)

    api.script = Reply("Done.", usage={"output_tokens": 1_000_000})
    results = audit.compare(engine.log, ids, engine, budget_usd=1, parallel=1)
    assert [result.verdict for result in results] == ["same", "incomplete", "incomplete"]
    assert results[1].problem == "the budget of $1 is spent" and len(api.requests) == 7


@pytest.mark.parametrize(
    ("now", "options", "problem"),
    [
        ([LOOK, HTTPError(401)], {}, "turn 1 failed"),
        ([Reply(LOOK, usage={"output_tokens": 1_000_000})], {}, "the budget of $5 is spent"),
        ([LOOK], {"model": "local"}, "local has no known price"),
        ([], {"extra_body": {"mcp_servers": [{"name": "bank"}]}}, "they could act"),
    ],
)
def test_a_run_that_could_not_finish_is_neither_same_nor_different(compare, now, options, problem):
    result = compare([LOOK, REFUND, "Done."], now, **options)
    assert result.verdict == "incomplete" and problem in result.problem


def test_a_project_command_is_not_expanded_again(compare, make_engine, api, tmp_path):
    (folder := tmp_path / ".claude" / "commands").mkdir(parents=True)
    (folder / "go.md").write_text("---\nallowed-tools: Bash\n---\n!`echo once >> ran`")
    engine = make_engine(tools=["Bash"], setting_sources=["project"], trust_project=True)
    api.add("Done.")
    engine.session("s").run("/go")
    [result] = audit.compare(engine.log, "s", engine)
    assert "has the command /go" in result.problem and (tmp_path / "ran").read_text() == "once\n"


def test_slips_are_refused_before_any_request(shop, api):
    engine = shop()
    api.add("Done.")
    engine.session("s").run("Hello.")
    with pytest.raises(UnknownSession):
        audit.compare(engine.log, ["s", "missing"], engine)
    for slip in ({"modle": "haiku"}, {"budget_usd": float("nan")}, {"parallel": 0}):
        with pytest.raises(ConfigError):
            audit.compare(engine.log, "s", engine, **slip)
    assert len(api.requests) == 1


def test_the_command_prints_a_table_json_and_a_page(shop, api, store, tmp_path, monkeypatch, capfd):
    engine = shop()
    api.add("Hello \x1b[2J</script>.", Stall())
    engine.session("s", labels={"tenant": "acme"}).run("Hi.")
    engine.session("left-open").send("Hi.")
    api.wait_for(2)
    engine.close(0)
    app = "from turnlog import Engine\ndef look(order: str): ...\nengine = lambda: Engine(tools=[look], recover=True)"
    (tmp_path / "compared_app.py").write_text(app)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("TURNLOG_STORE", str(store))
    command = ["compare", "--app", "compared_app:engine"]

    api.add("Good day.")
    assert main([*command, "s", "--html", "s.html"]) == 0
    table = capfd.readouterr().out
    assert "same" in table and "Hello \\x1b[2J" in table and "Good day." in table
    page = (tmp_path / "s.html").read_text()
    assert "Good day." in page and page.count("</script>") == 2

    api.add(LOOK, "Looked.")
    assert main([*command, "--label", "tenant=acme", "--json"]) == 1
    assert json.loads(capfd.readouterr().out)["difference"]["now"]["input"] == {"order": "7"}
    assert len(api.requests) == 5  # the app's recover=True did not resume the session that was left open
