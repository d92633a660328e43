"""The simulated actors. A job is a generator: each step yields an event, or None while it is only passing time."""

import base64
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from random import Random

from msgspec.structs import replace

from turnlog.events import types as ev
from turnlog.events.blocks import Block, notice, result_block, text_block
from turnlog.events.content import Content, Json
from turnlog.events.machine import Entry
from turnlog.events.rules import hooks
from turnlog.events.rules.deferrals import is_error
from turnlog.events.settings import HookPoint
from turnlog.events.state import Call, State
from turnlog.testing.simulator.agent import Agent
from turnlog.testing.simulator.commands import reach_for
from turnlog.testing.simulator.model import Model, bill

Outcome = ev.Event | tuple[ev.Event, ...] | None
DEFERRING: dict[str, ev.Deferral] = {"export": "result", "ask": "question", "plan": "plan"}
Steps = Iterator[Outcome]


class Workers:
    def __init__(self, random: Random, model: Model, committed: Callable[[], State]) -> None:
        self.effects: Counter[int] = Counter()  # by call: how often it has changed the world
        self.deferring = DEFERRING
        self._random, self._model, self._committed = random, model, committed
        self._child_steps: Counter[int] = Counter()

    def start(self, entry: Entry, agent: Agent) -> Steps:
        event = entry.event
        match event:
            case ev.ModelRequested():
                if event.request % 5 == 1 and (turn := entry.state.turn):
                    yield ev.TurnTraced(turn=turn.started.turn, traceparent=f"00-{event.seq:032x}-{event.seq:016x}-01")
                yield from self._model.respond(entry, event, agent)
            case ev.ToolStarted() | ev.TaskStarted():
                for step in self._run(entry.state, event):
                    yield self._held(entry.state, step) if isinstance(step, ev.ToolFinished | ev.TaskFinished) else step
            case ev.HookRequested() | ev.PreparationRequested():
                if self._random.random() < 0.3:
                    owner = event.seq if isinstance(event, ev.HookRequested) else event.input
                    yield ev.ProcessStarted(call=0, pid=event.seq, identity="simulated", owner=owner)
                yield self._hooks(event) if isinstance(event, ev.HookRequested) else self._answer(entry.state, event)
            case _:
                yield self._answer(entry.state, event)

    def cancelled(self, entry: Entry) -> Outcome:
        event = entry.event
        match event:
            case ev.ModelRequested():
                return self._model.failed(event, "cancelled")
            case ev.ToolStarted() | ev.ReconcileRequested():
                harmless = isinstance(event, ev.ToolStarted) and event.read_only
                return self._finished(call_of(entry.state, event.call), "cancelled" if harmless else "unknown")
            case ev.TaskStarted():
                return ev.TaskFinished(call=event.call, outcome="unknown", notice=notice("Stopped."))
            case ev.HookRequested(held=held) if held:
                return ev.HookFinished(request=event.seq, decision="block", failed=True), held
        return None

    def _run(self, state: State, event: ev.ToolStarted | ev.TaskStarted) -> Steps:
        random, call = self._random, call_of(state, event.call)
        spec = state.spec(call)
        if isinstance(event, ev.ToolStarted) and spec and spec.name in ("Bash", "Agent") and random.random() < 0.3:
            yield self._finished(call, "ok", detached=not state.open_turn.stopping)
            return
        if spec and spec.delegates and not state.open_turn.stopping:
            yield from self._delegate(state, call)
        elif spec and spec.name == "Bash":
            watch = Content.of({}) if call.number % 2 else None
            yield ev.ProcessStarted(call=call.number, pid=call.number, identity="simulated", watch=watch)
        elif spec and spec.name == "look" and call.number % 3 == 0:
            yield from self._search(state, call)
        if spec and not spec.repeatable:
            self.effects[call.number] += 1
            yield None
        if isinstance(event, ev.ToolStarted) and spec and spec.name in self.deferring and random.random() < 0.6:
            yield ev.CallDeferred(
                call=call.number, kind=self.deferring[spec.name], timeout_s=random.choice((0.0, 30.0))
            )
        elif isinstance(event, ev.TaskStarted):
            yield ev.TaskFinished(call=call.number, outcome="ok", notice=notice("It finished.", "task"))
        else:
            yield self._finished(call, "error" if random.random() < 0.1 else "ok")

    def _search(self, state: State, call: Call) -> Steps:
        """Logs a side request and waits for its outcome, as a web tool does."""
        model, asked = state.settings.side_model, (text_block("Search.", "notice"),)
        yield ev.SideRequested(request=0, model=model, max_tokens=1000, upto=0, extra=asked, call=call.number)
        while not any(one.request.call == call.number and one.outcome for one in self._committed().background):
            yield None

    def _delegate(self, state: State, call: Call) -> Steps:
        """The child has a log of its own, so it carries on from where it was."""
        number, child = call.number, f"{state.session}~{call.number}"
        while self._child_steps[number] < 2:
            self._child_steps[number] += 1
            steps = self._child_steps[number]
            yield ev.SubagentSpent(call=number, child=child, usage=bill("claude-haiku-5-5", 100 * steps, 10 * steps))
        if number % 2 == 0:  # one of the child's charges has an unknown outcome, and another was repeated with success
            block = Block.of({"type": "tool_use", "id": child, "name": "charge", "input": {"n": 1}}, "model")
            ended = tuple(doubt.key for doubt in state.doubts[:1])
            yield ev.DoubtsShared(doubts=(ev.SharedDoubt(block, None, child, state.at),), ended=ended)
        if number % 4 == 1:  # the child has met a budget
            yield ev.TurnParked(reason="budget", until=self._committed().at + 4000.0)
            while (turn := self._committed().turn) and turn.parked and turn.parked.reason == "budget":
                yield None
        if number % 3 == 0:
            id = f"child_{number}"
            yield ev.ApprovalRequested(id=id, call=number, tool="Bash", input=Content.of({}), origin=child, source=id)
            while (approval := self._committed().approval(id)) is None or approval.answer is None:
                yield None

    def _finished(self, call: Call, outcome: ev.Outcome, detached: bool = False) -> ev.ToolFinished:
        random = self._random
        output: str | list[Json] = random.choice(("ok", "ok", "", "line\n" * 200, "line\n" * 900, "line\n" * 9000))
        if random.random() < 0.08:
            output = [image(random.choice((50, 50, 2500, 9000)))]
        return ev.ToolFinished(
            call=call.number,
            tool=call.block.name,
            outcome=outcome,
            result=result_block(call.block.id, output, is_error=outcome != "ok"),
            traces=ev.ToolEffects(todos=Content.of(["finish"])) if random.random() < 0.05 else None,
            detached=detached,
        )

    def _answer(self, state: State, event: ev.Event) -> ev.Event | None:
        random = self._random
        match event:
            case ev.CheckRequested() if random.random() < 0.05:
                return ev.CallChecked(call=event.call, problem=Content.of("The input does not fit."))
            case ev.CheckRequested():
                return ev.CallChecked(call=event.call, reach=reach_for(state.call(event.call)))
            case ev.ReconcileRequested() if self.effects[event.call]:
                return self._finished(call_of(state, event.call), "ok")
            case ev.ReconcileRequested():
                return ev.CallReopened(call=event.call, why="not_applied")
            case ev.ResultAccepted():
                call = state.call(event.call)
                outcome: ev.Outcome = "error" if is_error(event.result) else "ok"
                tool = call.block.name if call else "export"
                return ev.ToolFinished(call=event.call, tool=tool, outcome=outcome, result=event.result)
            case ev.RunRequested():
                return ev.RunStarted(name=event.name, session=event.session)
            case ev.ReapRequested():
                return ev.OrphansReaped(
                    notices=tuple(notice("A file was renamed.") for one in state.orphans if one.watch)
                )
            case ev.ApproverAsked():
                return ev.ApprovalAnswered(
                    id=event.id, behavior=random.choice(("allow", "deny", "defer")), by="approver"
                )
            case ev.PreparationRequested() if random.random() < 0.05:
                return ev.InputPrepared(input=event.input, problem=Content.of("There is no such command."))
            case ev.PreparationRequested():
                rules = text_block(random.choice(("Be brief.", "Be kind.")), "instructions", "file")
                deny = Content.of([{"text": "Bash"}]) if random.random() < 0.1 else None
                return ev.InputPrepared(input=event.input, instructions=(rules,), deny=deny)
            case ev.SideFinished(kind="extract_memories" | "consolidate_memories"):
                return ev.MemoryWritten(request=event.request, notes=Content.of({"note.md": "A memory."}))
            case ev.LookupRequested(kind="relevant"):
                return ev.NoticesQueued(blocks=(notice("A memory."),))
            case ev.LookupRequested():
                return ev.LookupFinished(kind=event.kind, blocks=event.query)
        return None

    def _held(self, state: State, ending: ev.ToolFinished | ev.TaskFinished) -> ev.Event:
        """Ask for the hooks that must see the output first, if there are any."""
        call = call_of(state, ending.call)
        due = hooks.after_output(state, call.block.name, ending.outcome)
        if not due or (isinstance(ending, ev.TaskFinished) and call.block.name != "Bash"):
            return ending
        point: HookPoint = "PostToolUse" if ending.outcome == "ok" else "PostToolUseFailure"
        return ev.HookRequested(point=point, key=call.number, hooks=due, payload=Content.of({}), held=ending)

    def _hooks(self, request: ev.HookRequested) -> tuple[ev.Event, ...]:
        verdict = self._hook(request)
        if request.background:
            return (ev.HookFinished(request=request.seq, context=verdict.context),)
        later = (replace(request, at=0.0, held=None, background=True),) * (self._random.random() < 0.15)
        return (replace(verdict, updated=None), request.held, *later) if request.held else (verdict, *later)

    def _hook(self, request: ev.HookRequested) -> ev.HookFinished:
        random = self._random
        updated = {"n": 3} if request.point in ("PreToolUse", "PermissionRequest") else "Rewritten."
        return ev.HookFinished(
            request=request.seq,
            decision=random.choice(("", "", "", "", "", "allow", "ask", "defer", "block")),
            stop=random.random() < 0.02,
            updated=Content.of(updated) if random.random() < 0.15 else None,
            context=(notice("From a hook.", "hook"),) * (random.random() < 0.2),
        )


def call_of(state: State, number: int) -> Call:
    task = state.task(number)
    call = task.call if task else state.call(number)
    assert call is not None
    return call


def image(edge_px: int) -> Json:
    """Enough of a PNG to be measured."""
    header = b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sIIBBBBBI", 13, b"IHDR", edge_px, 40, 8, 0, 0, 0, 0, 0)
    data = base64.b64encode(header + struct.pack(">I4sI", 0, b"IEND", 0)).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
