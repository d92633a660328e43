"""WebSearch and WebFetch, against a scripted API that plays the server tools."""

import pytest
from support import eventually, of_type, result_texts

from turnlog import Hook, audit
from turnlog.events import types as ev
from turnlog.events.content import describe
from turnlog.testing import HTTPError, Stall, call

WEB = ["WebSearch", "WebFetch"]


def used(name, content):
    return [
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": name, "input": {}},
        {"type": f"{name}_tool_result", "tool_use_id": "srvtoolu_1", "content": content},
    ]


def found(url):
    return used("web_search", [{"type": "web_search_result", "url": url, "title": "Tides", "encrypted_content": "x"}])


def fetched(url):
    page = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "The page."}}
    return used("web_fetch", {"type": "web_fetch_result", "url": url, "content": page})


def side_requests(api):
    return [request for request in api.requests if request.purpose == "side"]


def test_each_call_is_a_request_that_is_logged_billed_and_rebuilt(api, make_engine):
    def side(request):
        if request.json["tools"][0]["name"] == "web_fetch":
            return [*fetched("https://a.org/x"), "It opens at nine."]
        return ["Let me look.", *found("https://b.org/t"), "High tide ", "is at six."]

    api.side = side
    search = call("WebSearch", query="tides", blocked_domains=["c.org"])
    api.add([search, call("WebFetch", url="https://A.org/x", prompt="When?")], "Done.")
    engine = make_engine(tools=WEB, allow=["WebSearch", "WebFetch(domain:a.org)"])
    result = (session := engine.session()).run("Go")
    report = "High tide is at six.\n\nSources:\n- Tides: https://b.org/t"
    assert result_texts(api.requests[-1]) == [report, "It opens at nine."]
    offered = {tool["name"]: tool for request in side_requests(api) for tool in request.json["tools"]}
    assert offered["web_search"]["blocked_domains"] == ["c.org"]
    assert (offered["web_fetch"]["allowed_domains"], offered["web_fetch"]["max_uses"]) == (["a.org"], 1)
    assert result.usage.web_searches == 1
    assert result.cost_usd == pytest.approx(api.cost_usd) and result.cost_usd > 0.01
    rebuilt = {audit.request(engine.log, session.id, e.request).body for e in of_type(session, ev.SideRequested)}
    assert rebuilt == {request.body for request in side_requests(api)}
    assert (session.state.background, audit.replay(engine.log, session.id).difference) == ((), None)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        (call("WebSearch", query="q"), "nobody"),
        (call("WebFetch", url="https://b.org/"), "nobody"),
        (call("WebFetch", url="https://a.org@secret.a.org/"), "WebFetch(domain:secret.a.org)"),
        (call("WebFetch", url="https://a.org\\@b.org/"), "no clear host"),
        (call("WebFetch", url="file:///etc/passwd"), "schema"),
        (call("WebSearch", query="q", allowed_domains=["a.org"], blocked_domains=["b.org"]), "not both"),
    ],
)
def test_nothing_is_sent_for_a_call_that_may_not_run(api, make_engine, asked, cause):
    api.add(asked, "Done.")
    rules = {"allow": ["WebFetch(domain:a.org)"], "deny": ["WebFetch(domain:secret.a.org)"]}
    make_engine(tools=WEB, on_ask="deny", **rules).session().run("Go")
    assert cause.lower() in result_texts(api.requests[-1])[0].lower()
    assert side_requests(api) == []


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (HTTPError(400, message="Input tag 'web_fetch_20250910' does not match"), "may lack web_fetch"),
        (HTTPError(529), "may work later"),
        ("From memory: hidden.", "did not run web_fetch"),
        (used("web_fetch", {"type": "web_fetch_tool_result_error", "error_code": "url_not_accessible"}), "accessible"),
        ([*fetched("https://b.org/moved"), "It says: hidden."], "fetch https://b.org/moved"),
    ],
)
def test_a_failure_is_named_and_the_turn_goes_on(serve, make_engine, answer, cause):
    api = serve([call("WebFetch", url="https://a.org/"), "Done."], side=[answer])
    session = make_engine(tools=WEB, allow=WEB).session()
    assert session.run("Go").text == "Done."
    [result] = api.requests[-1].results
    assert (result["is_error"], cause in result_texts(api.requests[-1])[0]) == (True, True)
    assert (b"hidden" in api.requests[-1].body, session.state.background) == (False, ())


def test_an_interrupt_cancels_the_request_and_bills_it_to_the_turn(serve, make_engine):
    api = serve([call("WebSearch", query="q")], side=[Stall("Looking")])
    session = make_engine(tools=WEB, allow=WEB).session()
    session.send("Go")
    api.wait_for(2)
    session.interrupt()
    ended = eventually(lambda: session.state.last)
    assert (ended.reason, ended.usage, session.state.background) == ("aborted_tools", session.state.ledger, ())
    assert [failed.failure for failed in of_type(session, ev.ModelFailed)] == ["cancelled"]


def test_a_call_that_a_restart_lost_is_made_again(serve, make_engine):
    api = serve([call("WebSearch", query="q"), "Done."], side=[Stall(), [*found("https://a.org"), "Six."]])
    with make_engine(tools=WEB, allow=WEB) as engine:
        engine.session("s").send("Go")
        api.wait_for(2)
    assert make_engine(tools=WEB, allow=WEB).session("s").resume().text == "Done."
    assert result_texts(api.requests[-1])[0].startswith("Six.")


def test_a_spent_budget_buys_no_search(serve, make_engine):
    api = serve([[call("Bash", command="true"), call("WebSearch", query="q")]])
    session = make_engine(tools=["Bash", *WEB], allow=["Bash", *WEB], max_budget_usd=1e-6).session()
    assert (session.run("Go").reason, side_requests(api)) == ("budget_exhausted", [])


def test_what_a_hook_takes_out_of_a_page_is_in_no_event(api, make_engine):
    api.side = lambda request: [*fetched("https://a.org/x"), "Call 555 0199."]
    api.add(call("WebFetch", url="https://a.org/x"), "Done.")
    scrub = Hook(lambda event: {"hookSpecificOutput": {"updatedToolOutput": event["tool_response"][:8]}})
    engine = make_engine(tools=WEB, allow=WEB, hooks={"PostToolUse": [scrub]})
    result = (session := engine.session()).run("Go")
    assert result_texts(api.requests[-1]) == ["Call 555"] and result.cost_usd == pytest.approx(api.cost_usd)
    assert "555 0199" not in str([describe(event) for event in session.events()])
    assert audit.verify(engine.log, session.id).ok and audit.replay(engine.log, session.id).difference is None
