import threading

import pytest
from daemon.serving import ADMIN, TOKEN, served
from support import eventually
from views.scenes import edited_and_delegated, tamper_with_subagent

from turnlog import Hook, audit, tool
from turnlog.daemon import create_app
from turnlog.testing import HTTPError, Stall, StreamError, call, thinking

pytestmark = pytest.mark.browser
Keys = pytest.importorskip("selenium.webdriver").Keys
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
used = set()


def markup(field):
    used.add(field)
    return f'</script><!--<i class="forged" onclick="1">{field}</i>"\'&amp;<img src=x onerror="document.title=1">'


def assert_all_is_text(browser):
    assert browser.texts(".forged, i, img[src=x], [onclick], [onerror]") == []
    assert browser.complaints() == [] and "cannot be shown" not in browser.text()


def test_the_report_shows_a_session_with_markup_in_every_field_as_text(api, make_engine, browser, tmp_path):
    used.clear()

    @tool(name="act", description=markup("description"), needs_approval=True)
    def act(what: str) -> str:
        return markup("result") + " swordfish-1234"

    def guard(payload):
        return {"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": markup("hook")}}

    api.summary = markup("summary")
    api.add(
        StreamError(after=markup("discarded"), message=markup("error")),
        [thinking(markup("thinking")), markup("answer"), call("act", what=markup("argument"))],
        [call("act", what="again"), call("Write", file_path=markup("path").replace("/", ""), content=markup("file"))],
        call("Agent", prompt=markup("task"), description=markup("errand")),
        markup("report"),
        call("Bash", command=f"echo {markup('command')!r}\u202e"),
        HTTPError(400, message=markup("refusal")),
    )
    engine = make_engine(
        tools=[act, "Write", "Agent", "Bash"],
        allow=["Write"],
        deny=["Bash(echo *)", f"Read({markup('rule')})"],
        system_prompt=markup("system"),
        hooks={"PostToolUse": [Hook(guard, matcher="act")]},
        app_version=markup("version"),
    )
    session = engine.session("s", context={"c": 0, markup("context"): {"b": 0}})
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
    asked = session.run([{"type": "text", "text": markup("input")}, picture], by=markup("author"), key=markup("key"))
    session.approve(asked.pending[0], by=markup("approver"))
    session.deny(session.resume().pending[0], markup("denial"), by="bob")
    assert session.resume().reason == "api_error"
    session.run("/compact")
    audit.redact(engine.log, "s", "swordfish-1234", by=markup("eraser"))
    page = tmp_path / "report.html"
    page.write_text(html := audit.report(engine.log, "s"))
    assert "swordfish" not in html

    browser.open(page.as_uri())
    assert "Verified" in browser.text(".verdict") and "unprovable" in browser.text(".verdict")
    decisions = [f"approved by {markup('approver')}", "denied by bob", "rule Write", "needs no approval"]
    assert browser.texts(".decision") == [*decisions, "rule Bash(echo *)"]
    assert markup("discarded") in browser.text(".discarded") and browser.texts(".added") == [f"+{markup('file')}"]
    assert "\\u{202e}" in browser.text(".call") and "\u202e" not in browser.text()
    assert len(browser.texts(".boundary")) == 2 and browser.texts(".call.erased")
    assert browser.run(
        "return [document.querySelector('img').naturalWidth, performance.getEntriesByType('resource').length]"
    ) == [1, 0]
    assert browser.run("return document.querySelector('.cuts').getBoundingClientRect().height") > 0

    browser.element("button", "What the model saw", 2).send_keys(Keys.ENTER)
    browser.open_everything()
    assert markup("result") in browser.text("dialog .new") and markup("system") in browser.text("dialog .prompt")
    assert markup("denial") not in browser.text("dialog")
    browser.press(Keys.ESCAPE)
    shown = browser.text()
    browser.element("[role=tab]").send_keys(Keys.ARROW_RIGHT)
    eventually(lambda: "approval: act" in browser.text(".timeline"))
    browser.press(Keys.ARROW_RIGHT)
    browser.open_everything()
    browser.run(
        "for (const more of document.querySelectorAll('.more')) if (/^Show all/.test(more.textContent)) more.click()"
    )
    shown += browser.text()
    assert_all_is_text(browser)
    browser.element(".plot").send_keys(Keys.HOME, Keys.ENTER)
    assert "Request 2" in browser.run("return document.activeElement.textContent")

    browser.element(".child a").send_keys(Keys.ENTER)
    eventually(lambda: markup("report") in browser.text(".conversation") and "Subagent of s" in browser.text())
    assert {field for field in used if f">{field}<" not in shown + browser.text()} == set()
    assert_all_is_text(browser)


def test_the_daemons_page_follows_and_steers_a_session(api, make_engine, browser):
    release = threading.Event()
    api.add(
        Stall(after=markup("delta"), mid_block=True, until=release, then=call("act", what=markup("argument"))),
        call("act", what="again"),
        Stall(),
    )
    engine = make_engine(tools=[tool(name="act", needs_approval=True)(lambda what: "Acted.")])
    with served(create_app(engine, tokens=ADMIN)) as daemon:
        browser.open(daemon.url)
        browser.press("wrong", Keys.ENTER)
        eventually(lambda: "did not accept" in browser.text("[role=alert]"))
        browser.complaints()
        browser.press(TOKEN, Keys.ENTER)
        browser.until("button", "New session").send_keys(Keys.ENTER)
        eventually(lambda: browser.texts("textarea:focus"))
        browser.press("<i>Act</i> swordfish-1234", Keys.ENTER)
        eventually(lambda: "</script>" in browser.text(".draft"))
        assert "Interrupt" in browser.text(".dock button:not([hidden])")
        release.set()

        eventually(lambda: markup("argument") in browser.text(".question"))
        eventually(lambda: "waiting" in browser.text("nav"))
        assert browser.text(".conversation").count(markup("delta")) == 1
        browser.element(".question button", "Approve").send_keys(Keys.ENTER)
        eventually(lambda: "again" in browser.text(".question"))
        browser.element(".question input").send_keys("Once is enough.", Keys.TAB, Keys.ENTER)
        assert "Once is enough." in api.wait_for(3).text
        browser.element("button", "Interrupt").click()
        eventually(lambda: "Interrupted by ann" in browser.text() and "idle" in browser.text(".crumbs"))
        assert browser.texts(".decision") == ["approved by ann", "denied by ann"]
        browser.element("button", "Verify now").click()
        eventually(lambda: "Verified" in browser.text(".verdict"))

        audit.redact(engine.log, engine.sessions()[0].session, "swordfish-1234")
        eventually(lambda: "erased content" in browser.text() and "swordfish" not in browser.text("body"))
        assert TOKEN not in browser.window.current_url
        assert_all_is_text(browser)


def test_a_calls_row_says_what_ran_and_who_decided_and_a_verdict_covers_subagents(api, make_engine, browser, tmp_path):
    engine = edited_and_delegated(api, make_engine)
    tamper_with_subagent(engine.log)
    (path := tmp_path / "report.html").write_text(audit.report(engine.log, "s"))
    browser.open(path.as_uri())
    assert browser.texts(".call .gist") == ["echo dry run", "Clean up"]
    assert browser.texts(".decision") == ["approved by ann, input changed by ann", "needs no approval"]
    assert (
        browser.texts(".state") == ["done", "done"]
        and browser.text(".proposal") == "The model proposed deploy --env prod"
    )
    assert "Verification failed" in browser.text(".verdict") and "s~2" in browser.text(".verdict")


def test_the_comparison_shows_both_runs_as_text_and_marks_where_they_part(api, make_engine, browser, tmp_path):
    engine = make_engine(tools=[tool(name="act")(lambda what: markup("result"))])
    same = call("act", what="same")
    api.add(same, call("act", what=markup("old")), markup("was"), same, call("act", what=markup("new")), markup("is"))
    engine.session("s").run(markup("input"))
    (page := tmp_path / "compared.html").write_text(audit.comparison_page(audit.compare(engine.log, "s", engine)))

    browser.open(page.as_uri())
    browser.open_everything()
    recorded, now = browser.texts(".run")
    assert markup("was") in recorded and markup("result") in recorded and markup("is") in now
    assert [">old<" in text for text in browser.texts(".differs")] == [True, False]
    assert markup("input") in browser.text(".said")
    assert_all_is_text(browser)
