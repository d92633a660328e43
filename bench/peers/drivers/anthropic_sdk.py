"""The SDK's beta tool runner. Variants: `thread` (its default), `full` (send all history)."""

import asyncio
from uuid import UUID

from anthropic import AsyncAnthropic, beta_async_tool, omit
from common import MAX_TOKENS, MODEL, PROMPT, SYSTEM, VARIANT, do_work, run_sessions

client = AsyncAnthropic()


@beta_async_tool
async def work(i: int) -> str:
    """Do one unit of work."""
    return do_work(i)


async def session(_: UUID) -> int:
    runner = client.beta.messages.tool_runner(
        model=MODEL,
        max_tokens=MAX_TOKENS,
        system=SYSTEM,
        tools=[work],
        messages=[{"role": "user", "content": PROMPT}],
        stream=True,
        thread=omit if VARIANT == "thread" else False,
    )
    deltas = 0
    async for stream in runner:
        async for event in stream:
            deltas += event.type == "text"
    return deltas


asyncio.run(run_sessions(session))
