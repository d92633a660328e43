"""OpenHands SDK with persistence_dir; no built-in tools, visualizer or stuck detection."""

import asyncio
import os
from collections.abc import Sequence
from typing import Any, Self
from uuid import UUID

from common import MAX_TOKENS, MODE, MODEL, PROMPT, STATE, SYSTEM, do_work, run_sessions, time_replay
from openhands.sdk import LLM, Action, Agent, Conversation, Observation, Tool, ToolDefinition, register_tool
from openhands.sdk.tool import ToolExecutor


class WorkAction(Action):
    i: int


class WorkObservation(Observation):
    pass


class WorkExecutor(ToolExecutor[WorkAction, WorkObservation]):
    def __call__(self, action: WorkAction, conversation: object = None) -> WorkObservation:
        return WorkObservation.from_text(do_work(action.i))


class WorkTool(ToolDefinition[WorkAction, WorkObservation]):
    @classmethod
    def create(cls, conv_state: object = None, **_: Any) -> Sequence[Self]:
        types = {"action_type": WorkAction, "observation_type": WorkObservation}
        return [cls(description="Do one unit of work.", executor=WorkExecutor(), **types)]


async def session(id_: UUID) -> int:
    deltas = 0

    def on_token(chunk: Any) -> None:
        nonlocal deltas
        deltas += bool(chunk.choices and chunk.choices[0].delta.content)

    llm = LLM(
        model=f"anthropic/{MODEL}",
        base_url=os.environ["ANTHROPIC_BASE_URL"],
        api_key=os.environ["ANTHROPIC_API_KEY"],
        max_output_tokens=MAX_TOKENS,
        stream=True,
    )
    conversation = Conversation(
        Agent(llm=llm, tools=[Tool(name="work")], include_default_tools=[], system_prompt=SYSTEM),
        workspace=os.getcwd(),
        persistence_dir=STATE,
        conversation_id=id_,
        token_callbacks=[on_token],
        max_iteration_per_run=10_000,
        stuck_detection=False,
        visualizer=None,
        delete_on_close=False,
    )
    conversation.send_message(PROMPT)
    await conversation.arun()
    conversation.close()
    return deltas


register_tool("work", WorkTool)
if MODE == "replay":
    from openhands.sdk.conversation.event_store import EventLog
    from openhands.sdk.io import LocalFileStore

    [folder] = STATE.glob("*/events")
    time_replay(lambda: sum(1 for _ in EventLog(LocalFileStore(str(folder.parent)))))
else:
    asyncio.run(run_sessions(session))
