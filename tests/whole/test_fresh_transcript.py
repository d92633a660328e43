"""A transcript that today's Claude Code has just written, under the Agent SDK, is imported and carried on."""

import asyncio
from pathlib import Path

import pytest

from turnlog.cli import main
from turnlog.testing import call

pytestmark = pytest.mark.clients
sdk = pytest.importorskip("claude_agent_sdk")


def test_it_keeps_its_parallel_calls_and_resumes(serve, make_engine, store, tmp_path, capsys):
    for name in ("a", "b"):
        (tmp_path / name).write_text(f"inside {name}")
    reads = [call("Read", file_path=str(tmp_path / name)) for name in ("a", "b")]
    api = serve(lambda request: "Both read." if b'"tool_result"' in request.body else reads, think=True)
    quiet = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    options = sdk.ClaudeAgentOptions(model="claude-sonnet-5-6", cwd=tmp_path, tools=["Read"], env=quiet)

    async def converse():
        return [message async for message in sdk.query(prompt="Read both", options=options)]

    assert asyncio.run(converse())[-1].result == "Both read."
    [transcript] = Path.home().glob(".claude/projects/*/*.jsonl")
    assert main(["import", str(transcript), "--store", str(store)]) == 0
    assert not make_engine().session(capsys.readouterr().out.strip()).run("Go on").is_error
    sent = api.requests[-1].body
    assert all(words in sent for words in (b"Read both", b"inside a", b"inside b", b"Both read.", b"Go on"))
