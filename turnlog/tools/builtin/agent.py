"""Agent: a subagent is a session of its own, whose id comes from the call that made it.

So running the call again after a crash finds the child where it was. The call carries the child's bill, doubts
and questions up to the parent's log, and an interrupt down.
"""

import asyncio
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import Inspection, Interrupted, StructTool, ToolError
from turnlog.actors.feeds import Feed
from turnlog.events import types as ev
from turnlog.events.blocks import text_block
from turnlog.events.content import Json, copied
from turnlog.events.errors import Refused, TurnlogError
from turnlog.events.permissions import Reach
from turnlog.events.rules import calls, doubts, hooks, tree
from turnlog.events.settings import ToolSpec
from turnlog.events.signals import SubagentEvent
from turnlog.events.state import State
from turnlog.events.usage import total
from turnlog.store import Log

DEFAULT_AGENT = "general-purpose"
STOP_WAIT_S = 2.5
CHANGES_LISTED = 50


class AgentInput(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    description: Annotated[str, Meta(description="The task in a few words.")] = ""
    prompt: Annotated[str, Meta(pattern=r"\S", description="The whole task. The agent sees nothing else of yours.")]
    subagent_type: str = DEFAULT_AGENT
    model: Annotated[str, Meta(max_length=200)] = ""
    run_in_background: Annotated[bool, Meta(description="Carry on meanwhile; its report comes as a notice.")] = False


class Agent(StructTool[AgentInput]):
    Input = AgentInput
    spec = ToolSpec("Agent", "builtin", idempotent=True, inspects=True, delegates=True)

    def __init__(self, kinds: Mapping[str, str]) -> None:
        self._kinds = kinds
        self.description = (
            "Hand a self-contained task to a subagent, which works in a context of its own and returns one report. "
            "Several calls in one message run side by side. The kinds:\n"
        ) + "\n".join(f"- {name}: {purpose}" for name, purpose in kinds.items())

    async def inspect(self, args: AgentInput, call: CallContext) -> Inspection:
        if args.subagent_type not in self._kinds:
            raise ToolError(f"There is no agent {args.subagent_type!r}. The kinds are: {', '.join(self._kinds)}.")
        return Inspection(Reach(subject=args.subagent_type))

    async def run(self, args: AgentInput, call: CallContext) -> str:
        if not args.run_in_background or call.state.open_turn.stopping:
            return await self.run_task(args, call)
        call.detach()
        return f"The agent is working as background task {call.call.number}. Its report will come as a notice."

    async def run_task(self, args: AgentInput, call: CallContext) -> str:
        return await _Child(args, call).run()


class _Child:
    def __init__(self, args: AgentInput, call: CallContext) -> None:
        self.id = call.job.session.subagent_id(call.call.number)
        self._args, self._call, self._parent = args, call, call.job.session
        self._feed = Feed()
        self._state = State()
        self._reported: object = None
        self._changes: list[str] = []
        call.partial_output = self._account

    async def run(self) -> str:
        self._parent.feeds.add(self.id, self._feed)
        try:
            if self._call.state.open_turn.stopping:  # it was left open by a crash
                await self._stop()
                raise Interrupted("was cancelled")
            if refusal := tree.delegation_refusal(self._parent.tree.states, self._parent.id, self._call.call):
                raise ToolError(refusal)
            return await self._see_through()
        except asyncio.CancelledError as cancelled:
            if cancelled.args == ("stop",):
                await self._stop()
            raise
        finally:
            self._parent.feeds.remove(self.id, self._feed)

    async def _see_through(self) -> str:
        await self._submit(self._opening, overrides={"subagent": self._brief()})
        await self._unpark()  # the budget that it met before a restart may have been raised since
        while self._state.status != "idle":
            parked = self._state.turn and self._state.turn.parked
            if parked and parked.reason in ev.ANSWERABLE:
                await self._relay(self._state.pending[0])
            elif parked and parked.reason == "budget":
                await self._park_parent(parked)
            else:
                await self._listen()
        await self._listen(0)
        ended = self._state.last
        if ended is None or ended.is_error:
            await self._read_changes()
            cause = f"{ended.reason}: {ended.text.value}" if ended else "it never started"
            raise ToolError(f"The subagent failed ({cause})\n{self._account()}")
        report = ended.text.value if ended.text.value.strip() else self._last_words()
        return f"{report or '(The subagent gave no report.)'}\n\n[subagent session: {self.id}]"

    def _brief(self) -> Json:
        args, state = self._args, self._call.state
        brief: Json = {"type": args.subagent_type, "model": args.model, "background": args.run_in_background}
        if denials := calls.turn_denials(state):
            brief["deny"] = [rule.text for rule in denials]
        if budget := state.settings.max_budget_usd:
            children = state.turn.children if state.turn else ()
            own = next((child.usage for child in children if child.child == self.id), ())
            brief["budget"] = max(budget - (total(state.ledger).nanodollars - total(own).nanodollars) / 1e9, 1e-9)
        return brief

    def _opening(self, state: State) -> list[ev.Event]:
        if state.keys:
            return []
        task = ev.InputReceived(blocks=(text_block(self._args.prompt, "input"),), key="task", by=self._call.session_id)
        started = hooks.fire(state, "SubagentStart", self._args.subagent_type, dict)
        return [*doubts.news_for(state, self._parent.state), *started, task]

    async def _submit(self, event: ev.Event | Callable[[State], list[ev.Event]], overrides: Json | None = None) -> None:
        receipt = await self._parent.submit_to_subagent(self._call.call.number, [event], overrides)
        await self._learn(receipt.state)

    async def _listen(self, timeout_s: float | None = None) -> None:
        items, heard = await self._feed.atake(timeout_s), list[SubagentEvent]()
        for item in items:
            if isinstance(item, Exception):
                await self._read_changes()
                raise ToolError(f"The subagent failed ({item})\n{self._account()}")
            if isinstance(item, ev.Event | SubagentEvent):
                heard.append(
                    item if isinstance(item, SubagentEvent) else SubagentEvent(self.id, self._call.call_id, item)
                )
        self._parent.publish(heard)
        await self._learn(self._parent.tree.states.get(self.id, self._state))

    async def _learn(self, state: State) -> None:
        self._state = state
        for shared in doubts.news_for(self._parent.state, state):
            await self._parent.record(shared)
        denials = state.turn.denials if state.turn else state.last.denials if state.last else ()
        news = (state.ledger, denials, state.subagents, state.turn is None and state.seq)  # its end is news too
        if news != self._reported:
            self._reported = news
            head = await self._call.in_thread(self._call.job.services.log.head, self.id)
            spent = ev.SubagentSpent(
                call=self._call.call.number,
                child=self.id,
                usage=state.ledger,
                denials=denials,
                subagents=state.subagents,
                child_seq=head.seq,
                child_hash=head.hash,
            )
            await self._parent.record(copied(spent))

    async def _relay(self, question: ev.ApprovalRequested) -> None:
        await self._listen(0)
        ours = replace(copied(question), call=self._call.call.number, origin=question.origin or self.id, at=0.0)
        answer = await self._call.ask(replace(ours, source=f"{self.id}:{question.seq}"))
        with suppress(Refused):  # a change of rules has settled it meanwhile
            await self._submit(replace(copied(answer), id=question.id, interrupt=False, at=0.0))

    async def _park_parent(self, parked: ev.TurnParked) -> None:
        """The parent has the same labels, so it parks too. Whatever restarts it restarts the subagent."""
        await self._listen(0)
        await self._parent.record(ev.TurnParked(reason="budget", until=parked.until))
        while _waits_for_budget(self._parent.state):
            await self._parent.changed()
        await self._unpark()

    async def _unpark(self) -> None:
        if _waits_for_budget(self._state):
            await self._submit(ev.TurnUnparked(by=self._call.session_id))

    async def _stop(self) -> None:
        with suppress(TurnlogError, ToolError, TimeoutError):
            async with asyncio.timeout(STOP_WAIT_S):
                await self._submit(ev.InterruptRequested(by=self._call.session_id))
                while self._state.status != "idle":
                    await self._listen()
        await self._read_changes()

    async def _read_changes(self) -> None:
        """With no report, the parent would take the task for not begun, and have a payment made again."""
        with suppress(TurnlogError):
            self._changes = await self._call.in_thread(list, _changes_by(self._call.job.services.log, self.id))

    def _last_words(self) -> str:
        """Returns the last run of text that the model wrote, which citations may have split into several blocks."""
        runs = groupby(reversed(self._state.view), lambda block: block.origin == "model" and block.kind == "text")
        texts = ("".join(block.text for block in reversed(list(run))) for is_text, run in runs if is_text)
        return next(filter(str.strip, texts), "")

    def _account(self) -> str:
        said, changes = self._last_words(), self._changes[-CHANGES_LISTED:]
        lines = ["Its last words:", said] if said else []
        if changes:
            some = f" (the last {len(changes)} of {len(self._changes)})" if len(self._changes) > len(changes) else ""
            lines += [f"It had made these changing calls{some}, so do not have them made twice:", *changes]
        return "\n".join([*lines, f"[subagent session: {self.id}]"])


def _changes_by(log: Log, session: str) -> Iterator[str]:
    """Describes each changing call that the session or its subagents began."""
    from turnlog.views import reading, records

    made = [record for record in reading.read(log.events(session)) if isinstance(record, records.Call)]
    for call in sorted(made, key=lambda call: call.seq):
        if call.subagent:
            yield from _changes_by(log, call.subagent)
        elif call.ran and not call.read_only:
            yield f"- {call.tool} {json.dumps(call.input, ensure_ascii=False):.300}: {call.outcome or 'unknown'}"


def _waits_for_budget(state: State) -> bool:
    return bool(state.turn and state.turn.parked and state.turn.parked.reason == "budget")
