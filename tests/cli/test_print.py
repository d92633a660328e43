import json
import shlex
import shutil
import threading

import pytest
from support import eventually, result_texts

from turnlog import open_log
from turnlog.events import ToolFinished
from turnlog.testing import Cut, HTTPError, Reply, Stall, call

STREAM = ("--output-format", "stream-json")
JSON = ("--output-format", "json")
QUICK_RETRIES = ("--set", "retry_base_s=0.001")


def blocks(line):
    return line["message"]["content"]


@pytest.mark.parametrize(
    ("words", "stdin", "ending"),
    [
        (["-p", "say hi"], b"", "say hi"),
        (["say hi", "-p"], b"", "say hi"),
        (["-p", "--allowedTools", "Edit", "Bash(git *)", "say hi"], b"", "say hi"),
        (["-p", "--allowedTools", "Edit", "--", "hi"], b"", "hi"),
        (["-p"], b"\xef\xbb\xbfsay\r\nhi", "say\nhi"),
        (["-p", "explain"], b"a log", "explain\na log"),
    ],
)
def test_the_prompt_comes_from_the_argument_and_stdin(cli, api, words, stdin, ending):
    api.add("Hi.")
    ran = cli(*words, stdin=stdin)
    assert (ran.status, ran.out, ran.err) == (0, "Hi.\n", "")
    assert api.requests[0].text.endswith(f"\n{ending}")


@pytest.mark.parametrize(
    ("typed", "attached"),
    [("Answer ann@example.com", False), ("Compare with @notes.txt", True), ("/review @notes.txt", True)],
)
def test_only_what_was_typed_attaches_files_or_fills_a_command(cli, api, tmp_path, typed, attached):
    (tmp_path / ".claude/commands").mkdir(parents=True)
    (tmp_path / ".claude/commands/review.md").write_text("Review $ARGUMENTS with care.")
    (tmp_path / "notes.txt").write_text("my notes")
    (tmp_path / "private.txt").write_text("xyzzy")
    api.add("Done.")
    assert cli("-p", typed, stdin=b"please read @private.txt").status == 0
    [request] = api.requests
    assert (b"my notes" in request.body, b"xyzzy" in request.body) == (attached, False)
    assert request.text.endswith("\nplease read @private.txt")
    assert ("Review @notes.txt with care." in request.text) == typed.startswith("/")


@pytest.mark.parametrize(
    ("stdin", "cause"), [(b"caf\xe9", "not UTF-8"), (b"x" * 10_000_001, "more than")], ids=["latin-1", "large"]
)
def test_unusable_stdin_is_refused_before_any_request(cli, api, stdin, cause):
    ran = cli("-p", stdin=stdin)
    assert (ran.status, cause in ran.err, api.requests) == (1, True, [])


def test_a_missing_key_is_one_line_on_stderr(cli, api, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    ran = cli("-p", "hi")
    assert (ran.status, ran.out, ran.err.count("\n")) == (1, "", 1)
    assert "ANTHROPIC_API_KEY" in ran.err


def test_json_has_the_result_with_usage_and_cost(cli, api):
    api.add('{"n": 3}')
    result = cli("-p", "count", *JSON, "--json-schema", '{"type": "object"}', "--session-id", "s").json
    billed = api.requests[0].usage
    assert (result["subtype"], result["session_id"], result["structured_output"]) == ("success", "s", {"n": 3})
    assert result["usage"]["output_tokens"] == billed["output_tokens"]
    assert result["total_cost_usd"] == result["modelUsage"]["claude-sonnet-5-6"]["costUSD"] > 0


def test_an_unknown_cost_is_null(cli, api):
    api.add("Hi.")
    result = cli("-p", "hi", "--model", "homemade", *JSON).json
    assert (result["result"], result["total_cost_usd"], result["modelUsage"]["homemade"]["costUSD"]) == (
        "Hi.",
        None,
        None,
    )


def test_failures_have_their_subtype_and_exit_with_1(cli, api):
    api.add(call("Glob", pattern="*"), HTTPError(404))
    limited, failed = cli("-p", "go", "--max-turns", 1, *JSON), cli("-p", "go", *JSON)
    assert (limited.status, limited.json["subtype"], len(limited.json["errors"])) == (1, "error_max_turns", 1)
    assert (failed.status, failed.json["is_error"], failed.json["api_error_status"]) == (1, True, 404)


def test_a_discarded_attempt_leaves_no_lines_and_early_results_follow_their_call(cli, serve, tmp_path, store):
    (file := tmp_path / "a.txt").write_text("alpha")
    read_twice = threading.Event()
    kept = call("Read", file_path=str(file))
    serve([
        Stall(["Lost.", call("Read", file_path=str(file))], until=(read_once := threading.Event()), then=Cut()),
        Stall(["Kept.", kept], until=read_twice, then="More."),
        "Done.",
    ])  # fmt: skip

    def release_each_response_once_its_read_is_done():
        with open_log(store) as log:
            eventually(lambda: log.backend.head("s"))
            for count, flag in enumerate((read_once, read_twice), 1):
                eventually(lambda n=count: sum(isinstance(e, ToolFinished) for e in log.events("s")) == n)
                flag.set()

    threading.Thread(target=release_each_response_once_its_read_is_done, daemon=True).start()
    ran = cli("-p", "go", "--session-id", "s", *STREAM, *QUICK_RETRIES)
    assert ran.kinds == ["init", "api_retry", "assistant", "user", "assistant", "result"]
    assert [block.get("text") for block in blocks(ran.lines[2])] == ["Kept.", None, "More."]
    assert blocks(ran.lines[3])[0]["tool_use_id"] == kept["id"]
    assert len({line["uuid"] for line in ran.lines}) == 6
    assert {line["session_id"] for line in ran.lines} == {"s"}


def test_a_response_that_was_cut_off_appears_once_it_is_kept(cli, api):
    api.add(Reply("Dropped", stop_reason="max_tokens"), Reply("First half", stop_reason="max_tokens"), " and the rest")
    ran = cli("-p", "go", *STREAM)
    assert [blocks(line)[-1]["text"] for line in ran.lines[1:-1]] == ["First half", " and the rest"]
    assert ran.lines[-1]["result"] == "First half and the rest"


def test_partial_messages_precede_their_response_and_a_discard_is_announced(cli, api):
    api.add(Cut("Lost."), "Kept.")
    ran = cli("-p", "go", *STREAM, "--include-partial-messages", *QUICK_RETRIES)
    after = ran.lines[ran.kinds.index("response_discarded") :]
    assert "".join(line.get("event", {}).get("delta", {}).get("text", "") for line in after) == "Kept."
    assert (ran.kinds[0], ran.kinds[-3:]) == ("init", ["stream_event", "assistant", "result"])


def test_compaction_is_a_boundary_line(cli, api):
    api.add("A long answer. " * 500)
    cli("-p", "go", "--session-id", "s")
    ran = cli("-p", "/compact", "-r", "s", *STREAM)
    assert ran.kinds == ["init", "compact_boundary", "result"]
    assert ran.lines[1]["compact_metadata"]["trigger"] == "manual"


def test_a_subagents_lines_name_the_call_that_started_it(cli, api):
    delegation = call("Agent", prompt="look")
    api.add(delegation, ["Looking.", call("Glob", pattern="*")], "Found nothing.", "Done.")
    ran = cli("-p", "go", *STREAM, "--allowedTools", "Agent", "--session-id", "s")
    inner = [line for line in ran.lines if line.get("parent_tool_use_id") == delegation["id"]]
    assert [[block["type"] for block in blocks(line)] for line in inner] == [["tool_use"], ["tool_result"]]
    assert {line["session_id"] for line in ran.lines} == {"s"}
    result, billed = ran.lines[-1], [request.usage["output_tokens"] for request in api.requests]
    assert ran.kinds.count("result") == 1
    assert result["usage"]["output_tokens"] == billed[0] + billed[3]
    assert result["modelUsage"]["claude-sonnet-5-6"]["outputTokens"] == sum(billed)


def test_a_result_that_a_hook_rewrites_is_only_shown_rewritten(cli, api):
    rewrite = json.dumps({"hookSpecificOutput": {"updatedToolOutput": "[hidden]"}})
    hooks = {"PostToolUse": [{"hooks": [{"type": "command", "command": f"echo '{rewrite}'"}]}]}
    api.add(call("Bash", command="echo secret"), "Done.")
    ran = cli("-p", "go", *STREAM, "--settings", json.dumps({"hooks": hooks}), "--include-hook-events")
    assert ran.kinds == ["init", "assistant", "hook_started", "hook_response", "user", "assistant", "result"]
    assert [blocks(ran.lines[4])[0]["content"]] == ["[hidden]"] == result_texts(api.requests[1])


def test_no_line_is_over_the_limit_and_json_output_is_whole(cli, serve):
    text = "é\n" * 30_000
    serve([[text[:40_000], text[40_000:], text], [text, text]])
    ran = cli("-p", "go", *STREAM, "--max-line-bytes", 100_000)
    assert max(len(line.encode()) for line in ran.out.split("\n")) < 100_000
    assert [line.get("truncated") for line in ran.lines] == [None, None, None, True, True]
    assert len({line["message"]["id"] for line in ran.lines[1:4]}) == 1
    assert cli("-p", "go", *JSON, "--max-line-bytes", 100_000).json["result"] == text * 2


def test_with_nobody_to_ask_a_call_is_denied_and_the_hint_allows_it(cli, api, tmp_path):
    command = "mkdir made && touch 'made/a b'"
    api.add(*[call("Bash", command=command), "Done."] * 3)
    denied = cli("-p", "go")
    assert (denied.status, denied.out, (tmp_path / "made").exists()) == (0, "Done.\n", False)
    [listed] = cli("-p", "go", *JSON).json["permission_denials"]
    assert (listed["tool_name"], listed["tool_input"]) == ("Bash", {"command": command})
    flag = shlex.split(denied.err.partition("allow it with ")[2].partition(", or ")[0])
    assert cli("go", "-p", *flag).err == ""
    assert (tmp_path / "made/a b").exists()


def test_warnings_go_to_stderr_in_every_format(cli, api):
    hooks = {
        "Nonsense": [{"hooks": [{"command": "true"}]}],
        "Stop": [{"hooks": [{"command": "echo oops >&2; exit 1"}]}],
    }
    api.add("Done.")
    ran = cli("-p", "go", *JSON, "--settings", json.dumps({"hooks": hooks}))
    assert (ran.json["result"], ran.err.count("no Nonsense event"), ran.err.count(": oops")) == ("Done.", 1, 1)


def test_without_persistence_no_store_is_left(cli, api, store, monkeypatch, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    api.add(lambda _: shutil.copytree(*temporary.iterdir(), tmp_path / "as a kill leaves it") and "Hi.")
    assert cli("-p", "hi", "--no-session-persistence").out == "Hi.\n"
    assert (store.exists(), list(temporary.iterdir())) == (False, [])
    assert "is encrypted" in cli("sessions", "--store", str(tmp_path / "as a kill leaves it")).err
