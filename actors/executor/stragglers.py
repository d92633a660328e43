"""Calls that were given up, and whose threads run on. A later change must not be overtaken by one."""

import asyncio
from typing import Any

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.output import as_result, explain
from turnlog.actors.executor.tool import Defer, ToolError
from turnlog.actors.hooks.held import hooks_for
from turnlog.actors.threads import UserCodeExited
from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import result_block
from turnlog.store.log import root_of


class Stragglers:
    def __init__(self) -> None:
        self._changing: dict[asyncio.Future[Any], CallContext] = {}

    def add(self, running: "asyncio.Future[Any]", context: CallContext) -> None:
        if context.changing:
            self._changing[running] = context
        running.add_done_callback(lambda _: self._ended(running, context))

    def _ended(self, running: "asyncio.Future[Any]", context: CallContext) -> None:
        self._changing.pop(running, None)
        outcome: ev.Outcome
        try:
            outcome, result = "ok", as_result(context.call_id, running.result())
        except UserCodeExited:  # it obeyed the cancellation, and has nothing to add
            return
        except Defer:  # its result is still to come, through `resolve`
            return
        except Exception as error:
            outcome = "error" if isinstance(error, ToolError) or not context.changing else "unknown"
            result = result_block(context.call_id, explain(error), is_error=True)
        call = context.call
        if context.state.config.hooks and hooks_for(context.job, call, outcome):  # its hooks have had their turn
            result = result_block(call.block.id, prompts.withheld(outcome), is_error=outcome != "ok")
        late = ev.LateResult(call=call.number, tool=call.block.name, outcome=outcome, result=result)
        context.job.session.report_late(late)

    async def wait(self, context: CallContext) -> None:
        """Hold a changing call until those of its session have ended. Raises `ToolError` if they take too long."""
        root = root_of(context.session_id)
        ours = [running for running, earlier in self._changing.items() if root_of(earlier.session_id) == root]
        if not ours:
            return
        _, stuck = await asyncio.wait(ours, timeout=context.state.settings.late_call_wait_s)
        # The model is told once, or a thread that never ends would stop the session for good.
        if earlier := [self._changing.pop(running) for running in stuck if running in self._changing]:
            raise ToolError(prompts.still_running(earlier[0].call.block.name))
