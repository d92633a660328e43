"""Strands with file sessions. Its default sliding window is off, so it keeps all history too."""

import asyncio
from uuid import UUID

from common import MAX_TOKENS, MODEL, PROMPT, STATE, SYSTEM, do_work, run_sessions
from strands import Agent, tool
from strands.agent.conversation_manager import NullConversationManager
from strands.models.anthropic import AnthropicModel
from strands.session import FileSessionManager

model = AnthropicModel(model_id=MODEL, max_tokens=MAX_TOKENS)


@tool
async def work(i: int) -> str:
    """Do one unit of work."""
    return do_work(i)


async def session(id_: UUID) -> int:
    agent = Agent(
        model=model,
        tools=[work],
        system_prompt=SYSTEM,
        callback_handler=None,
        conversation_manager=NullConversationManager(),
        session_manager=FileSessionManager(str(id_), str(STATE)),
    )
    deltas = 0
    async for event in agent.stream_async(PROMPT):
        deltas += "data" in event
    return deltas


asyncio.run(run_sessions(session))
