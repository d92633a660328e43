"""An operator's jobs on the daemon's page, in real browsers."""

import pytest
from daemon.serving import ADMIN, TOKEN, served
from report.browser import ENTER, TAB
from report.scenes import TOOLS, every_condition, script
from support import eventually

from turnlog import audit
from turnlog.daemon import Principal, create_app
from turnlog.testing import Stall, call, thinking

pytestmark = pytest.mark.browser
ROLES = {"uma": ["user"], "abe": ["approver"], "ida": ["auditor", "callback"]}
TOKENS = ADMIN | {Principal(name, roles): f"the-token-of-{name}" for name, roles in ROLES.items()}
MARKDOWN = "## Found\n- [docs](https://x.example/a)\n  ```sh\n  ls\n  ```\n\n| n |\n|---|\n| 7 |\n\n> ![p](/healthz)"


@pytest.fixture
def engine(api, make_engine):
    api.script = script
    return make_engine(tools=[*TOOLS, "Bash"], allow=["Bash"])


@pytest.fixture
def daemon(engine):
    with served(create_app(engine, tokens=TOKENS)) as client:
        yield client


def test_finding_what_needs_attention_and_reading_a_damaged_log(engine, daemon, browser, tmp_path):
    def shows(*ids):
        eventually(lambda: browser.texts(".sessions code") == list(ids))

    seq, events = every_condition(engine), engine.log.head("broken").seq
    browser.sign_in(daemon.url, TOKEN)
    shows("broken", "doubtful", "waiting", "failed", "fine")
    assert browser.texts(".sessions .badge") == ["damaged", "outcome unknown", "waiting", "failed"]
    browser.element("option", "Outcome unknown").click()
    shows("doubtful")
    browser.window.refresh()
    shows("doubtful")
    browser.element("button", "Clear the filters").click()
    browser.element("[aria-label=Search]").send_keys("globex")
    shows("failed")
    browser.open(f"{daemon.url}?label=tenant=acme&from=2020-01-01#/costs")
    shows("fine")
    assert f"${engine.log.head('fine').cost_usd:.4f}" in browser.until("tbody tr", "acme").text
    browser.until(".today", " today")

    (report := tmp_path / "report.html").write_text(audit.report(engine.log, "broken"))
    for address in (f"{daemon.url}?to=2020-01-01#broken", report.as_uri()):
        browser.open(address)
        browser.until(".cut", f"cut after event {seq - 1}, and {events - seq + 1} of its {events} events")
        assert browser.texts(".crumbs .badge") == ["damaged"] and "Whole costunknown" in browser.text(".figures")
        assert browser.texts(".state") == ["the rest is unreadable"] and not browser.texts("textarea, .sessions a")
        year = str(browser.run("return new Date().getFullYear()"))
        assert year in browser.text(".input .facts") and year in browser.text(".call .when")
        assert browser.complaints() == []


def test_each_role_answers_what_is_its_to_answer(api, engine, daemon, browser):
    def switch_to(name):
        browser.element("button", "Sign out").click()
        browser.press(f"the-token-of-{name}" if name in ROLES else TOKEN, ENTER)

    for id, text in {"refund": "Refund it", "ask": "Ask me", "deploy": "Delegate it"}.items():
        engine.session(id, labels={"turnlog/owner": "uma"}).run(text, by="uma")
    engine.session("plan", permission_mode="plan").run("Plan it")
    browser.sign_in(daemon.url, "the-token-of-abe")
    browser.until(".inbox", "You can answer 2")
    assert browser.texts(".count") == ["4"] and browser.texts(".screens a") == ["Inbox4"]
    assert browser.texts(".description") == ["Give the money back.", "Start the deployment."]
    assert browser.texts(".markdown .title") == ["Steps"] and browser.texts(".age") == ["waiting under a minute"] * 4
    approve = browser.element("button", "Approve")
    assert browser.in_view(approve)
    eventually(browser.element(".overflow").is_displayed)
    below = browser.element(".question", "Which?").rect
    approve.click()
    browser.until(".count", "3")
    assert browser.element(".question", "Which?").rect == below
    browser.element("button", "accept edits").click()
    assert daemon.until("plan")["options"]["permission_mode"] == "acceptEdits"

    switch_to("ida")
    browser.until(".inbox", "You can answer 1")
    browser.element(".question .composer input").send_keys("12 hosts")
    browser.element("button", "Give the result").click()
    daemon.until("deploy")
    assert any(request.text.endswith("12 hosts") for request in api.requests)
    browser.until("a", "Ask me").click()
    browser.until(".dock .cannot", "for the session's user")
    assert not browser.texts("textarea, .schedules summary, .holds summary")

    switch_to("uma")
    browser.until("label", "Blue").click()
    browser.element("button", "Answer").click()
    browser.until(".decision", "answered by uma")
    assert '{"Which?": "Blue"}' in eventually(lambda: "Which?" in api.requests[-1].text and api.requests[-1].text)
    assert "Verify" not in browser.text(".verdict") and not browser.texts(".holds")
    browser.element("summary", "Set a schedule").click()
    browser.until(".schedules input").send_keys("nightly", TAB, "Close the books.", TAB, "0 3 29 2 *", ENTER)
    browser.until(".schedules .entry button", "Cancel").click()
    browser.until(".conversation", "uma cancelled the schedule nightly")

    switch_to("ann")
    browser.until("summary", "Place a hold").click()
    browser.until(".holds input").send_keys("Case 14", ENTER)
    browser.until(".holds .entry", "Case 14")
    assert [(hold.session, hold.by) for hold in audit.list_holds(engine.log)] == [("ask", "ann")]
    browser.element("a", "Holds").click()
    browser.run("window.confirm = () => true")
    browser.until(".screen.holds button", "Release").click()
    browser.until(".screen.holds", "None.")
    assert audit.list_holds(engine.log) == [] and browser.complaints() == []


def test_a_reader_keeps_their_place_through_a_reload_and_a_lost_daemon(api, engine, browser):
    def top():
        return round(browser.run("return arguments[0].getBoundingClientRect().top", browser.until(".input", "Say 9.")))

    api.script = lambda request: MARKDOWN
    for number in range(20):
        engine.session("s").run(f"Say {number}.")
    browser.resize(390, 700)
    with served(create_app(engine, tokens=ADMIN)) as daemon:
        browser.sign_in(f"{daemon.url}#s", TOKEN)
        assert browser.in_view(browser.until(".rule", "Turn 20")) and not browser.element(".drawer").is_displayed()
        assert browser.texts(".markdown :is(.title, .link, pre, td)")[:5] == [
            "Found", "docs (https://x.example/a)", "ls", "7", "Image: p (/healthz)",
        ]  # fmt: skip
        assert not browser.texts(".markdown :is(a, img)")
        browser.element("textarea").send_keys("Not sent yet")
        browser.run("arguments[0].scrollIntoView({block: 'center'})", browser.element(".input", "Say 9."))
        place = top()
        browser.element("[role=tab]", "Events").click()
        browser.window.refresh()
        assert browser.until("[aria-selected=true]").text == "Events"
        browser.element("[role=tab]", "Conversation").click()
        assert abs(top() - place) <= 1 and browser.element("textarea").get_property("value") == "Not sent yet"

    browser.element("button", "Send").click()
    browser.until(".connection", f"The daemon at 127.0.0.1:{daemon.base_url.port} has not answered")
    engine.session("s").run("Meanwhile")
    with served(create_app(engine, tokens=ADMIN), port=daemon.base_url.port):
        browser.until(".input", "Meanwhile")
        assert browser.text(".connection, .foot .note").strip() == "" and abs(top() - place) <= 1
        browser.element("button", "Latest").click()
        eventually(lambda: browser.in_view(browser.until(".rule", "Turn 21")))
        browser.element("button", "Sessions").click()
        assert browser.in_view(browser.until(".sessions a"))


def test_thinking_a_commands_output_and_events_are_live(api, engine, daemon, browser, tmp_path):
    command = call("Bash", command="echo first line; until [ -e go ]; do sleep 0.05; done")
    replies = [command, Stall(after=thinking("Let me see"), mid_block=True)]
    api.script = lambda request: replies.pop(0)
    daemon.create("s")
    browser.sign_in(f"{daemon.url}#s", TOKEN)
    browser.until("textarea").send_keys("Go", ENTER)
    browser.until(".progress", "first line")
    browser.element("[role=tab]", "Events").click()
    (tmp_path / "go").touch()
    browser.until(".event", "tool_finished")
    browser.until(".draft.thinking", "Let me")
    assert not browser.texts(".progress") and browser.complaints() == []
