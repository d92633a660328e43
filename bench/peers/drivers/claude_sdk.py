"""Claude Agent SDK with an in-process MCP tool, no built-in tools, and its JSONL transcript."""

import asyncio
from typing import Any
from uuid import UUID

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, StreamEvent, create_sdk_mcp_server, tool
from common import MODE, MODEL, PROMPT, STATE, SYSTEM, do_work, run_sessions


@tool("work", "Do one unit of work.", {"i": int})
async def work(args: dict[str, Any]) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": do_work(args["i"])}]}


async def session(id_: UUID) -> int:
    env = {"CLAUDE_CONFIG_DIR": str(STATE)}
    options = ClaudeAgentOptions(
        model=MODEL,
        system_prompt=SYSTEM,
        tools=[],
        mcp_servers={"bench": create_sdk_mcp_server("bench", tools=[work])},
        allowed_tools=["mcp__bench__work"],
        strict_mcp_config=True,
        setting_sources=[],
        skills=[],
        include_partial_messages=True,
        session_id=str(id_) if MODE == "run" else None,
        resume=None if MODE == "run" else str(id_),
        env=env,
    )
    deltas = 0
    async with ClaudeSDKClient(options) as client:
        await client.query(PROMPT)
        async for message in client.receive_response():
            if isinstance(message, StreamEvent):
                deltas += message.event.get("delta", {}).get("type") == "text_delta"
    return deltas


asyncio.run(run_sessions(session))
