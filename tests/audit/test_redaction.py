import base64
import io
import json
import threading
import urllib.parse
from hashlib import sha256

import pytest
from audit.scenes import (
    BIG,
    OPTIONS,
    SECRET,
    b64,
    blobs,
    decoded_bytes,
    exported,
    first,
    problems,
    raw_bytes,
    turnlog,
)

from turnlog import Refused, SessionBusy, audit, messages, tool
from turnlog.audit.redaction.finder import Finder
from turnlog.audit.redaction.values import MARK, Rewriter
from turnlog.testing import Reply, Stall, call, thinking


def assert_gone(log, store, *texts):
    haystack = decoded_bytes(log) + raw_bytes(store)
    assert [text for text in texts if text.encode() in haystack] == []
    assert problems(log) == []


def end_of_lookup(log):
    """A read can finish before its response does."""
    return first(log, "s", "model_requested", request=3).seq - 1


@pytest.fixture
def leaky(api, engine):
    api.add("Hello.", [thinking("I need the key."), call("lookup", what="key")])
    api.add(
        [thinking(f"So it is {SECRET}."), call("Agent", prompt=f"Try {SECRET}.")],
        f"{SECRET} works.",
        f"It is {SECRET}.",
    )
    session = engine.session("s")
    session.run("Hi.")
    session.run("Find the key.")
    return session


def test_a_secret_goes_from_every_copy_and_the_session_carries_on(api, leaky, log, store):
    api.summary = f"The key is {SECRET}."
    leaky.run("/compact")
    leaky.fork(id="late")
    leaky.fork(end_of_lookup(log), id="early")
    (scratch := store / "scratch" / "s").mkdir(parents=True)
    (scratch / "s.jsonl").write_text(SECRET)
    digests = [sha256(request.body).hexdigest() for request in api.requests if SECRET.encode() in request.body]
    assert SECRET.encode() in decoded_bytes(log) and digests[0].encode() in raw_bytes(store)

    report = audit.redact(log, "early", SECRET, by="ann")

    assert_gone(log, store, SECRET, *digests)
    assert sorted(report.events) == ["early", "late", "s", "s~2"] and not report.remaining and not scratch.exists()
    verdict = audit.verify(log, "s")
    assert (verdict.requests, verdict.unprovable, report.unprovable["s"]) == (2, (3, 4, 5), [3, 4, 5])
    assert first(log, "s", "content_erased").by == "ann"
    api.script = "Carrying on."
    for id in ("s", "early", "late"):
        assert leaky.engine.session(id).run("And?").text == "Carrying on."
        assert MARK.encode() in api.requests[-1].body and SECRET.encode() not in api.requests[-1].body
    assert problems(log) == []


def test_the_commands_show_the_replacement(leaky, store):
    status, out, _ = turnlog(store, "redact", "s", "--text", SECRET)
    assert status == 0 and "no longer provable: request 3-4" in out and SECRET not in out
    assert f"the key is {MARK}, keep it safe" in turnlog(store, "show", "s")[1]
    assert f"It is {MARK}." in turnlog(store, "state", "s")[1]
    status, out, err = turnlog(store, "request", "s", 3)
    assert status == 1 and MARK in out and "not the bytes that were sent" in err
    assert turnlog(store, "request", "s", 2)[0] == 0
    assert "unprovable since a redaction: request 3-4" in turnlog(store, "verify", "s")[1]
    assert turnlog(store, "redact", "s", "--text", SECRET)[:2] == (0, "Found nothing to erase.\n")


def test_the_text_can_come_from_stdin_and_a_dry_run_changes_nothing(leaky, log, store, monkeypatch):
    heads = audit.heads(log)
    for flags in (["--dry-run"], []):
        assert audit.heads(log) == heads
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(f"\ufeff{SECRET}\r\n".encode())))
        assert "content in event" in turnlog(store, "redact", "s", *flags)[1]
    assert_gone(log, store, SECRET)


def test_redactions_repeat_and_later_forks_start_anywhere(api, leaky, log, other_log, store):
    finished = end_of_lookup(log)
    audit.redact(log, "s", SECRET)
    between = log.head("s").seq
    leaky.fork(finished, id="before-second")
    audit.redact(log, "s", "keep it safe")  # it stands only in a replacement now
    ids = ["s", "before-second", leaky.fork(finished).id, leaky.fork(between).id]
    ids.append(audit.fork(log, "before-second", finished, "grandchild"))
    assert_gone(log, store, SECRET, "keep it safe")
    api.script = "Carrying on."
    for id in ids:
        leaky.engine.session(id).run("And?")
        assert f"the key is {MARK}, {MARK}".encode() in api.requests[-1].body
    audit.import_session(other_log, exported(log, "grandchild"))
    assert problems(log) == problems(other_log) == []


def test_what_a_deleted_parent_keeps_for_its_fork_is_redacted(leaky, log, store):
    leaky.fork(id="f")
    audit.delete(log, "s")
    audit.redact(log, "f", SECRET)
    assert_gone(log, store, SECRET)


def test_the_halves_that_a_preview_leaves_go_with_the_blob(api, make_engine, log, store):
    @tool(read_only=True)
    def dump(before: int) -> str:
        """Dump."""
        return f"{BIG[:before]}{SECRET}{BIG}{SECRET}{BIG[: before // 3 - 8]}"

    api.add(*[call("dump", before=before) for before in range(630, 690, 5)], "Done.")
    make_engine(tools=[dump], result_chars_max=1000).session("s").run("Go.")
    cut = decoded_bytes(log).replace(SECRET.encode(), b"")
    assert SECRET[:10].encode() in cut and SECRET[-10:].encode() in cut
    audit.redact(log, "s", SECRET)
    assert_gone(log, store, SECRET[:4], SECRET[-6:])
    assert all(
        MARK.encode() in record.parts[0] for record in log.reader("s").records() if len(b"".join(record.parts)) > 20_000
    )
    assert len(blobs(log)) == 12


def test_a_text_that_is_split_over_blocks_and_responses_goes(api, engine, log, store):
    cut = Reply(f"It is {SECRET[:6]}", f"{SECRET[6:12]}", stop_reason="max_tokens")
    api.add(cut, f"{SECRET[12:18]}", "Noted.")
    session = engine.session("s", max_tokens=1000)
    session.run("Say it.")
    session.run(
        [
            {"type": "text", "text": f"Use {SECRET[:7]}"},
            {"type": "text", "text": f"{SECRET[7:14]}"},
            {"type": "text", "text": SECRET[14:18]},
        ]
    )
    audit.redact(log, "s", SECRET[:18])
    assert_gone(log, store, SECRET[:6], SECRET[6:12], SECRET[12:18], SECRET[7:14])


def test_a_files_old_content_and_its_hashes_go(api, make_engine, log, store, tmp_path):
    name = "Ann Leeds-Okafor"  # a token would be masked, and never logged
    versions = [b"caf\xe9 OWNER=%b one\n" % name.encode(), b"clean\n"]
    (path := tmp_path / "env").write_bytes(versions[0])
    (other := tmp_path / "other").write_text("untouched\n")
    api.add(call("Read", file_path=str(other)), call("Read", file_path=str(path)))
    api.add(call("Write", file_path=str(path), content="clean\n"), "Done.")
    make_engine(tools=["Read", "Write"], permission_mode="acceptEdits").session("s").run("Go.")
    hidden = [name, b64(versions[0]), sha256(versions[0]).hexdigest()]
    assert all(text.encode() in decoded_bytes(log) for text in hidden)
    audit.redact(log, "s", name)
    assert_gone(log, store, *hidden)
    assert base64.b64decode(first(log, "s", "write_planned").plan.value["base64"]) == b"caf\xe9 OWNER=[redacted] one\n"
    assert sha256(b"untouched\n").hexdigest().encode() in decoded_bytes(log)


def test_a_secret_in_the_options_leaves_the_requests_provable(api, engine, log, store):
    api.add("One.", "Two.")
    engine.session("s", context={SECRET: [SECRET]}).run("Go.")
    audit.redact(log, "s", SECRET)
    assert_gone(log, store, SECRET)
    assert audit.verify(log, "s").requests == 1
    assert engine.session("s").run("Again.").text == "Two."


def test_mail_and_a_waiting_approval_are_redacted_and_still_arrive(api, make_engine, log, store):
    api.add(call("lookup", what=SECRET), "Looked.", "Read it.")
    engine = make_engine(**OPTIONS, ask=["lookup"])
    engine.session("s").run("Go.")
    engine.close()
    log.post("s", messages.received(f"Use {SECRET} now."))
    assert audit.redact(log, "s", SECRET).inbox == {"s": 1}
    assert_gone(log, store, SECRET)
    session = make_engine(**OPTIONS, ask=["lookup"]).session("s")
    assert session.pending[0].input == {"what": MARK}
    session.approve(session.pending[0])
    assert api.wait_for(3).text == f"Use {MARK} now."


def test_a_text_in_an_envelope_is_reported(api, engine, log, store):
    api.add("Hello.")
    engine.session("s").run(f"I am {SECRET}", key=SECRET)
    engine.close()
    log.post("s", messages.received("Later.", key=SECRET))
    status, out, err = turnlog(store, "redact", "s", "--text", SECRET)
    assert (
        status == 1
        and "erased content" in out
        and "still stands in session s, its inbox and event 3" in err
        and SECRET not in err
    )


@pytest.mark.parametrize("word", ["text", "input", "allow", "default", "lookup", "toolu_", "result", "object"])
def test_a_word_of_the_format_does_not_break_the_session(api, session, log, word):
    assert audit.redact(log, "shop", word).remaining
    api.add("Carrying on.")
    assert session.run("And?").text == "Carrying on." and problems(log) == []


def test_any_events_content_can_go_and_the_session_carries_on(api, session, log):
    api.script = "Carrying on."
    erasable = [event.seq for event in log.events("shop") if event.type != "configured" and stored_content(log, event)]
    for seq in erasable[::-1]:
        audit.redact(log, "shop", events=[seq])
    assert len(erasable) > 12 and problems(log) == []
    assert session.run("And?").text == "Carrying on."
    assert not [text for text in (b"order 7", b"ledger", b"Thanks", b"Let me think") if text in api.requests[-1].body]
    with pytest.raises(Refused, match="rules"):
        audit.redact(log, "shop", events=[2])


def stored_content(log, event):
    return log.backend.rows("shop", [event.seq])[0].content and event.type != "model_requested"


def test_an_events_copies_go_and_its_neighbours_stay(api, make_engine, log, store):
    api.add(call("lookup", what="big"), f"It begins: {BIG[:200]}", "Fine.")
    session = make_engine(**OPTIONS, result_chars_max=1000).session("s")
    session.run("Show the books.")
    session.fork(id="f")
    assert turnlog(store, "redact", "s", "--event", first(log, "s", "tool_finished").seq)[0] == 0
    assert_gone(log, store, "of the ledger")
    assert blobs(log) == [] and session.state.last.text.value == f"It begins: {MARK}"
    session.run("And?")
    assert b"Show the books." in api.requests[-1].body


def test_the_whole_store_can_be_searched_past_a_running_session(api, leaky, engine, log, store):
    api.add("Noted.", Stall(until=threading.Event()), Stall(until=threading.Event()))
    engine.session("second").run(f"Remember {SECRET}")
    engine.session("busy").send("Nothing secret.")
    assert turnlog(store, "redact", "--all", "--text", SECRET)[0] == 0
    assert_gone(log, store, SECRET)
    engine.session("busy-too").send(SECRET)
    assert list(audit.redact(log, None, SECRET, wait_s=0.02).skipped) == ["busy-too"]
    with pytest.raises(SessionBusy, match=r"still running after 0\.02 s"):
        audit.redact(log, "busy-too", SECRET, wait_s=0.02)


@pytest.mark.parametrize("text", ["", "abc", "     ", "redact", "bad \udcff byte", "x" * 100_001], ids=range(6))
def test_a_text_that_cannot_be_erased_is_refused(log, text):
    with pytest.raises(Refused, match="the text to erase"):
        audit.redact(log, "s", text)


AWKWARD = 'pä"ss\\wörd/<7> &=42'


@pytest.mark.parametrize(
    "spell",
    [
        str,
        json.dumps,
        lambda text: json.dumps(json.dumps({"key": text}), ensure_ascii=False),
        lambda text: json.dumps(json.dumps(json.dumps(text))),
        repr,
        lambda text: repr(text.encode()),
        urllib.parse.quote_plus,
        lambda text: text.encode().hex(),
        *(lambda text, user=user: b64(f"{user}:{text}!".encode()) for user in ("a", "ab", "abc")),
    ],
)
def test_other_spellings_are_found_in_keys_and_values(spell):
    spelled = spell(AWKWARD)
    [(key, [value])] = Rewriter(Finder.of_text(AWKWARD)).value({f"k {spelled}": [f"a {spelled} z"]}).items()
    assert MARK in key and value.startswith("a ") and value.endswith(" z")
    assert len(value.replace(MARK, "")) <= 4 + len(spell("")) + 4


def test_media_numbers_and_numbered_lines():
    def without(text, value):
        return Rewriter(Finder.of_text(text)).value(value)

    pdf = {
        "type": "document",
        "source": {"type": "base64", "media_type": "application/pdf", "data": b64(b"%PDF hunter2")},
    }
    assert without("hunter2", pdf)["source"]["data"] == MARK and without("hunter3", pdf) == pdf
    assert without("4111111111111111", {"card": 4111111111111111, "n": 4111}) == {"card": MARK, "n": 4111}
    key = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\nk3Fz9w==\n-----END KEY-----"
    read = "".join(f"{number}\t{line}\n" for number, line in enumerate(key.splitlines()))
    assert without(key, read).replace(MARK, "").split() == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    ("text", "bystander"),
    [
        (SECRET, "sk-live-0000 is another key, and sk-live- is how they start"),
        ("password123", "the test will pass\nenter a password here"),
        (f"if x:\n{' ' * 24}return 'secret'", f"if y:\n{' ' * 32}pass"),
        ("Ann Lee", "Anne Leeds, and Ann L. [sic]"),
        ("postgres://app:pw@db-prod.internal.example.com/orders", "db-prod.internal.example.com/orders is down..."),
        ("12 Long Meadow Road\nSpringfield\nUnited States", "14 Long Meadow Road\nSpringfield\nUnited States"),
        ("ann@customers.example.com", "Write to\nbob@customers.example.com"),
    ],
)
def test_text_that_only_resembles_it_stays(text, bystander):
    assert Rewriter(Finder.of_text(text)).value(bystander) == bystander


@pytest.mark.parametrize(
    ("copy", "whole_only", "default", "pieces"),
    [
        (SECRET.upper(), MARK, MARK, MARK),
        (f"İİ {SECRET.title()}.", f"İİ {MARK}.", f"İİ {MARK}.", f"İİ {MARK}."),
        (f"{SECRET[:24]}… or ...{SECRET[-5:]}", None, f"{MARK}… or ...{MARK}", f"{MARK}… or ...{MARK}"),
        (f"{SECRET[:9]}\n[12 bytes truncated]\n{SECRET[-22:]}", None, *[f"{MARK}\n[12 bytes truncated]\n{MARK}"] * 2),
        (f"it starts {SECRET[:24]} and so on", None, None, f"it starts {MARK} and so on"),
        (f"{SECRET[:10]}\nnext", None, None, f"{MARK}\nnext"),
    ],
)
def test_how_much_of_a_copy_it_takes(copy, whole_only, default, pieces):
    found = [Rewriter(Finder.of_text(SECRET, pieces=reach)).value(copy) for reach in (False, None, True)]
    assert found == [whole_only or copy, default or copy, pieces]


def test_pieces_are_reported_and_go_only_on_request(api, engine, log, store):
    api.script = "Noted."
    engine.session("s").run(f"It is {SECRET.upper()}")
    engine.session("other").run(f"Mine is {SECRET[:22]}zzzz")
    status, out, _ = turnlog(store, "redact", "--all", "--text", SECRET)
    assert status == 0 and "other: left text that only overlaps it, in event 3" in out and "other: erased" not in out
    assert_gone(log, store, SECRET.upper())
    assert "other: erased" in turnlog(store, "redact", "--all", "--text", SECRET, "--pieces")[1]
    assert_gone(log, store, SECRET[:22])


@pytest.mark.parametrize("reach", [[], ["--pieces"]])
@pytest.mark.parametrize("layer", ["deny", "ask", "settings"])
def test_a_redaction_never_weakens_a_rule(api, make_engine, log, store, tmp_path, layer, reach):
    rules = [f"Bash(touch *{SECRET}*)"]
    options = {"settings": {"permissions": {"deny": rules}}} if layer == "settings" else {layer: rules}
    api.add("Noted.", call("Bash", command=f"touch {SECRET}"), "Refused.")
    with make_engine(tools=["Bash"], allow=["Bash"]) as engine:
        engine.session("s", context={"deny": SECRET}, **options).run(f"Keep off {SECRET}.")
    status, _, err = turnlog(store, "redact", "s", "--text", SECRET, *reach)
    assert status == 1 and "event 2: in a rule" in err
    assert log.state("s").config.context.value == {"deny": MARK}
    make_engine(tools=["Bash"], allow=["Bash"]).session("s").run("Go on.")
    assert f"Keep off {MARK}" in api.requests[1].body.decode() and not (tmp_path / SECRET).exists()
    assert not list(audit.show(log, "s", types=["tool_started"]))


def test_a_copy_in_a_sessions_stored_env_is_named(api, make_engine, store):
    api.add("Done.")
    make_engine().session("s", env={"PAYMENTS": SECRET}).run("Go.")
    status, out, err = turnlog(store, "redact", "s", "--text", SECRET)
    assert (status, out) == (1, "") and "stored env or headers of session s" in err
    assert turnlog(store, "redact", "s", "--text", "something else")[0] == 0
