"""create_agent on SQLite, durability="sync". It uses the beta DeltaChannel, its leaner form."""

import asyncio
from typing import Annotated, Any
from uuid import UUID

from common import MAX_TOKENS, MODEL, PROMPT, STATE, SYSTEM, do_work, run_sessions
from langchain.agents import AgentState, create_agent
from langchain.tools import tool
from langchain_anthropic import ChatAnthropic
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph.message import _messages_delta_reducer


class DeltaState(AgentState[Any]):
    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer)]


@tool
async def work(i: int) -> str:
    """Do one unit of work."""
    return do_work(i)


async def main() -> None:
    async with AsyncSqliteSaver.from_conn_string(str(STATE / "checkpoints.db")) as saver:
        agent = create_agent(
            ChatAnthropic(model=MODEL, max_tokens=MAX_TOKENS),
            [work],
            system_prompt=SYSTEM,
            checkpointer=saver,
            state_schema=DeltaState,
        )

        async def session(id_: UUID) -> int:
            deltas = 0
            async for chunk, meta in agent.astream(
                {"messages": [{"role": "user", "content": PROMPT}]},
                {"configurable": {"thread_id": str(id_)}},
                stream_mode="messages",
                durability="sync",
            ):
                deltas += meta["langgraph_node"] == "model" and bool(chunk.text)
            return deltas

        await run_sessions(session)


asyncio.run(main())
