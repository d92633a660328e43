"""turnlog at its defaults, through its public interface. Variants: `async`, `sync` (a plain function as the tool)."""

import asyncio

from common import MAX_TOKENS, MODE, MODEL, PROMPT, STATE, SYSTEM, VARIANT, do_work, run_sessions, time_replay

from turnlog import Engine, TextDelta, open_log, tool
from turnlog.events import fold


@tool
async def work(i: int) -> str:
    """Do one unit of work."""
    return do_work(i)


async def main() -> None:
    tools = [tool(name="work", description=work.description)(do_work) if VARIANT == "sync" else work]
    async with Engine(STATE, model=MODEL, max_tokens=MAX_TOKENS, system_prompt=SYSTEM, tools=tools) as engine:

        async def session(id) -> int:
            deltas = 0
            async for item in engine.session(str(id)).astream(PROMPT):
                deltas += isinstance(item, TextDelta)
            return deltas

        await run_sessions(session)


if MODE == "replay":
    with open_log(STATE) as log:
        [head] = log.sessions()
        time_replay(lambda: fold(log.events(head.session, content=VARIANT == "content")).seq)
else:
    asyncio.run(main())
