"""Calls that were given up, and whose threads run on. A later change must not be overtaken by one."""

import asyncio
from contextlib import suppress
from typing import Any

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.output import as_result, explain
from turnlog.actors.executor.tool import Defer, ToolError
from turnlog.actors.hooks.held import hooks_for
from turnlog.actors.threads import UserCodeExited
from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import result_block

_POLL_S = 0.02
# Shared by the engines of a process, since a thread outlives the engine that started it.
_changing: set[CallContext] = set()


class Stragglers:
    def __init__(self) -> None:
        self._unreported: set[CallContext] = set()  # this engine's own, async ones included

    def add(self, running: "asyncio.Future[Any]", context: CallContext) -> None:
        if context.changing:
            self._unreported.add(context)
            _changing.add(context)
        running.add_done_callback(lambda _: self._ended(running, context))

    def _ended(self, running: "asyncio.Future[Any]", context: CallContext) -> None:
        self._unreported.discard(context)
        _changing.discard(context)
        outcome: ev.Outcome
        try:
            outcome, result = "ok", as_result(context.call_id, running.result(), context.masker)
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
        if not (self._unreported or _changing):
            return
        _changing.difference_update([one for one in _changing.copy() if not self._is_running(one)])
        nonce = context.job.session.root_state.nonce
        ours = [one for one in self._unreported | _changing.copy() if one.job.session.root_state.nonce == nonce]
        with suppress(TimeoutError):
            async with asyncio.timeout(context.state.settings.late_call_wait_s):
                while any(map(self._is_running, ours)):
                    await asyncio.sleep(_POLL_S)
        # The model is told once, or a thread that never ends would stop the session for good.
        if stuck := [one for one in ours if one in self._unreported or (one in _changing and one.thread_is_busy)]:
            self._unreported.difference_update(stuck)
            _changing.difference_update(stuck)
            raise ToolError(prompts.still_running(stuck[0].call.block.name))

    def _is_running(self, context: CallContext) -> bool:
        return context in self._unreported or context.thread_is_busy
