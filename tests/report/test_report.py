"""What the page holds, read as its scripts read it."""

import json
import re

import pytest
from audit.scenes import overwrite

from turnlog import audit, tool
from turnlog.audit.reporting import diffs
from turnlog.cli import main
from turnlog.testing import StreamError, call

fetch = tool(name="fetch", read_only=True)(lambda page: f"Page {page}. " + "text " * 400)


def data_of(html):
    return json.loads(re.search(r'id="data">(.*?)</script>', html, re.DOTALL)[1])


def seen_in_each_request(records):
    contents, blocks, main = [], [], []
    for record in records:
        contents += record.get("contents", [])
        blocks += record.get("blocks", [])
        if saw := record.get("saw"):
            seen = main[: saw["keep"]] + saw["add"]
            main = seen if record["event"]["type"] == "model_requested" else main
            yield [contents[blocks[index]["content"]["c"]] for index in seen]


def blocks_sent(request):
    blocks = (block for message in request.messages for block in message["content"])
    return [{name: value for name, value in block.items() if name != "cache_control"} for block in blocks]


def test_what_the_model_saw_is_what_the_server_was_sent(serve, make_engine):
    steps = [["\n", call("fetch", page=str(number))] for number in range(24)]
    api = serve([*steps[:3], StreamError(after="Half"), *steps[3:], "Done.", "Anew."], think=True, window=8000)
    engine = make_engine(tools=[fetch], context_window=8000, max_tokens=500, side_work=["batch_summary"])
    session = engine.session("s")
    assert [session.run(text).is_error for text in ("Read them all.", "/compact", "Again.")] == [False] * 3
    assert {request.purpose for request in api.requests} == {"main", "summary", "side"}
    seen = list(seen_in_each_request(data_of(audit.report(engine.log, "s"))["sessions"][0]["records"]))
    rebuilt = [json.loads(request.body) for request in audit.requests(engine.log, "s")]
    assert len(seen) == len(rebuilt) >= len(api.requests)
    for request in api.requests:
        assert seen[rebuilt.index(request.json)] == blocks_sent(request)


def test_the_page_grows_with_the_log_and_not_with_its_square(serve, make_engine):
    api, engine, sizes = serve(keep=False), make_engine(tools=[fetch]), []
    for steps in (0, 30, 60):
        api.add(*[call("fetch", page=str(number)) for number in range(steps)], "Done.")
        engine.session(f"s{steps}").run("Go")
        html = audit.report(engine.log, f"s{steps}")
        sizes.append(len(html))
    assert html.count("Page 7. ") == 1
    assert (sizes[2] - sizes[0]) / (sizes[1] - sizes[0]) == pytest.approx(2, abs=0.1)


def test_a_fork_brings_the_subagents_that_it_inherited(api, make_engine):
    api.add(call("Agent", prompt="Look."), "Looked.", "Done.")
    engine = make_engine(tools=["Agent"])
    engine.session("s").run("Go")
    engine.session("s").fork(id="branch")
    assert [session["id"] for session in data_of(audit.report(engine.log, "branch"))["sessions"]] == ["branch", "s~1"]


def test_an_edit_is_shown_against_the_file_without_the_rest_of_it(api, make_engine, tmp_path):
    (tmp_path / "list").write_text("".join(f"item {number}\n" for number in range(1, 100)))
    edit = call("Edit", file_path="list", old_string="item 50\n", new_string="fifty\n")
    api.add(call("Read", file_path="list", limit=1), edit, "Done.")
    engine = make_engine(tools=["Read", "Edit"], allow=["Edit"])
    engine.session("s").run("Go")
    html = audit.report(engine.log, "s")
    shown = [record["diffs"]["2"] for record in data_of(html)["sessions"][0]["records"] if record.get("diffs")]
    assert shown == ["-item 50\n+fifty", "@@ -48 +48 @@\n item 48\n item 49\n-item 50\n+fifty\n item 51\n item 52"]
    assert "item 90" not in html


def test_diffs_of_odd_and_huge_input():
    assert diffs.proposed("Edit", {"old_string": 1}) == diffs.proposed("Write", None) == ""
    assert diffs.proposed("Write", {"content": "a\nb\n"}) == "+a\n+b"
    huge = diffs.proposed("Edit", {"old_string": "a\nb\n" * 50_000, "new_string": "b\na\nc\n" * 50_000})
    assert (huge.count("-"), huge.count("+")) == (100_000, 150_000)


def test_the_command_writes_a_private_file_and_fails_on_a_damaged_log(
    api, make_engine, store, tmp_path, monkeypatch, capsys
):
    api.add("Hello.")
    engine = make_engine()
    engine.session("s").run("Hi")
    monkeypatch.chdir(tmp_path)
    assert main(["report", "s", "--store", str(store)]) == 0
    assert capsys.readouterr().out == "s.html\n" and (tmp_path / "s.html").stat().st_mode & 0o077 == 0
    assert main(["report", "absent", "--store", str(store)]) == 1 and not (tmp_path / "absent.html").exists()

    last = [record.seq for record in engine.log.reader("s").records() if record.parts][-1]
    overwrite(engine.log, "s", last, None, "contents")
    capsys.readouterr()
    assert main(["report", "s", "-o", "-", "--store", str(store)]) == 1
    out, err = capsys.readouterr()
    [session] = data_of(out)["sessions"]
    assert "verification failed" in err and "missing" in session["verdict"]["problem"]
    assert len(session["records"]) == session["verdict"]["bad_event"] - 1 > 3


def test_the_figures_count_what_the_reading_does_and_a_fork_counts_only_its_own(api, make_engine):
    api.add(StreamError(after="Half"), call("Bash", command="rm x"), "Denied.", call("fetch", page="1"), "Read.")
    engine = make_engine(tools=[fetch, "Bash"], deny=["Bash(rm *)"])
    engine.session("s").run("Go")
    engine.session("s").fork(id="branch").run("Again")

    def tally(id):
        records = data_of(audit.report(engine.log, id))["sessions"][0]["records"]
        totals = {name: total for record in records for name, total in record.get("tally", {}).items()}
        return {name: total for name, total in totals.items() if total}

    assert tally("s") == {"turns": 1, "requests": 3, "discarded": 1, "calls": 1, "denied": 1}
    assert tally("branch") == {"turns": 1, "requests": 2, "calls": 1}
