"""What is true of every log. Each invariant watches the fold, keeps its own tally, and needs no content."""

from collections.abc import Iterable

from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.errors import TurnlogError
from turnlog.events.state import State
from turnlog.events.usage import Usage, total
from turnlog.events.view import View


class Violation(TurnlogError, AssertionError):
    def __init__(self, seq: int, problem: str) -> None:
        super().__init__(f"event {seq}: {problem}")
        self.seq = seq
        self.problem = problem


class Invariant:
    def observe(self, before: State, event: ev.Event, after: State) -> str | None:
        """What is wrong, if anything."""
        raise NotImplementedError


class CallsAnsweredOnce(Invariant):
    """Whenever the view is sent, or the turn ends, each call has one result, first in the next message."""

    def __init__(self) -> None:
        self._epoch, self._checked, self._role = -1, 0, ""
        self._owed: list[str] = []
        self._finished: set[int] = set()

    def observe(self, before: State, event: ev.Event, after: State) -> str | None:
        if isinstance(event, ev.ToolFinished):
            if event.call in self._finished:
                return f"call {event.call} has a second result"
            self._finished.add(event.call)
        elif type(event) in (ev.ModelRequested, ev.TurnEnded):
            self._finished.clear()
            if after.epoch != self._epoch:
                self._epoch, self._checked, self._role, self._owed = after.epoch, 0, "", []
            blocks, self._checked = after.view.since(self._checked), after.view.length
            problem = next(filter(None, map(self._take, blocks)), None)
            return problem or (f"the call {self._owed[0]} has no result" if self._owed else None)
        return None

    def _take(self, block: Block) -> str | None:
        follows, self._role = self._role, block.role
        if block.kind == "tool_result":
            if block.id not in self._owed:
                return f"the result for {block.id} answers no open call"
            self._owed.remove(block.id)
        elif self._owed and (block.role == "user" or follows == "user"):
            return f"the call {self._owed[0]} is not answered first in the next message"
        elif block.kind == "tool_use":
            self._owed.append(block.id)
        return None


class ChangesStartOnce(Invariant):
    """A changing call starts only after its stop reason, and again only if it is known to have had no effect.
    Once it has started, no rule says that it did not run."""

    def __init__(self) -> None:
        self._started: dict[int, ev.ToolStarted] = {}

    def observe(self, before: State, event: ev.Event, after: State) -> str | None:
        if isinstance(event, ev.ToolStarted):
            earlier, self._started[event.call] = self._started.get(event.call), event
            if earlier and not all(start.read_only or start.idempotent for start in (earlier, event)):
                return f"the changing call {event.call} started twice"
            if not event.read_only and before.open_turn.attempt:
                return f"the changing call {event.call} started before its response was final"
        elif isinstance(event, ev.CallReopened) and event.why == "not_applied":
            self._started.pop(event.call, None)
        elif isinstance(event, ev.ToolFinished):
            earlier = self._started.pop(event.call, None)
            reported = any(run.request.held and run.request.key == event.call for run in before.hooks)
            if earlier and not earlier.read_only and event.decided and event.outcome != "unknown" and not reported:
                return f"the changing call {event.call} may have acted, but is said not to have run"
        return None


class OrphansEndFirst(Invariant):
    """No call, hook or inline command starts while a dead owner's hook or inline command may still be running."""

    def observe(self, before: State, event: ev.Event, after: State) -> str | None:
        starts = before.orphans and isinstance(event, ev.ToolStarted | ev.HookRequested | ev.PreparationRequested)
        if starts and event.decided and any(orphan.owner for orphan in before.orphans):
            return "work started beside a process that a crash left running"
        return None


class CallsKeepTheirTool(Invariant):
    """A call starts only under the version of its tool that the model saw when it made the call."""

    def __init__(self) -> None:
        self._versions: dict[int, str] = {}

    def observe(self, before: State, event: ev.Event, after: State) -> str | None:
        if after.calls > before.calls and after.turn:
            self._versions = {call.number: spec.version for call in after.turn.calls if (spec := after.spec(call))}
        elif isinstance(event, ev.ToolStarted) and event.call in self._versions:
            spec = after.config.tool(event.tool)
            if spec is None or spec.version != self._versions[event.call]:
                return f"call {event.call} started under another version of {event.tool}"
        return None


class ResultsUsedOnce(Invariant):
    """A result from outside is used once, by its call or as a notice, and none is left when the session is idle."""

    def __init__(self) -> None:
        self._unused: set[str] = set()

    def observe(self, before: State, event: ev.Event, after: State) -> str | None:
        if isinstance(event, ev.CallResolved):
            if any(waiting.resolved.id == event.id for waiting in before.results):
                return f"call {event.id} was resolved twice"
            self._unused.add(event.id)
        elif isinstance(event, ev.SessionForked):
            self._unused.clear()
        elif isinstance(event, ev.ApprovalAnswered | ev.ResultAccepted | ev.LateResult) and event.result:
            self._unused.discard(event.result.id)
        if self._unused and after.status == "idle":
            return f"the result for {min(self._unused)} never reached the model"
        if isinstance(event, ev.TurnParked) and event.reason in ev.ANSWERABLE:
            deferred = {call.block.id for call in after.open_turn.calls if call.phase == "deferred"}
            if ignored := deferred & self._unused:
                return f"the turn parked for the result of {min(ignored)}, which has come"
        return None


class TimersFireOnce(Invariant):
    """A timer fires when it is due, once for each time, and never while its last run is open."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._runs: dict[int, str] = {}  # by the input that a firing brought

    def observe(self, before: State, event: ev.Event, after: State) -> str | None:
        if isinstance(event, ev.ScheduleSet):
            self._due[event.name or f"at-{event.seq}"] = event.due
        elif isinstance(event, ev.ScheduleCancelled):
            self._due.pop(event.name, None)
            self._runs = {input: name for input, name in self._runs.items() if name != event.name}
        elif isinstance(event, ev.SessionForked):
            self._due, self._runs = {}, {}
        elif isinstance(event, ev.ScheduleFired):
            open = {queued.received.seq for queued in before.queue} | {before.turn and before.turn.started.input}
            self._runs = {input: name for input, name in self._runs.items() if input in open}
            if self._due.pop(event.name, None) != event.due or event.at < event.due:
                return f"the timer {event.name} fired when it was not due"
            if event.name in self._runs.values():
                return f"two runs of {event.name} overlap"
            if event.next_due:
                if event.next_due <= before.at:
                    return f"the timer {event.name} is due again at once"
                self._due[event.name], self._runs[event.seq + 1] = event.next_due, event.name
        return None


class InputDeliveredOnce(Invariant):
    """Each input is delivered or returned once, never ahead of an earlier one of its kind, and never dropped."""

    def __init__(self) -> None:
        self._waiting: dict[int, str] = {}

    def observe(self, before: State, event: ev.Event, after: State) -> str | None:
        if isinstance(event, ev.InputReceived):
            self._waiting[event.seq] = event.when
        elif isinstance(event, ev.SessionForked):
            self._waiting.clear()
        elif isinstance(event, ev.InputDelivered | ev.InputReturned):
            when = self._waiting.pop(event.input, None)
            if when is None:
                return f"input {event.input} is not waiting"
            if overtaken := [seq for seq, kind in self._waiting.items() if kind == when and seq < event.input]:
                return f"input {event.input} overtook input {overtaken[0]}"
        elif isinstance(event, ev.TurnEnded):
            started = before.open_turn.started
            if started.command:
                self._waiting.pop(started.input, None)
            if dropped := self._waiting.keys() - {queued.received.seq for queued in after.queue}:
                return f"input {min(dropped)} was dropped"
        return None


class CostAddsUp(Invariant):
    """The bill never falls, and is the sum of every response's and every subagent's."""

    def __init__(self) -> None:
        self._sum = Usage()
        self._children: dict[str, Usage] = {}

    def observe(self, before: State, event: ev.Event, after: State) -> str | None:
        if isinstance(event, ev.ModelResponded | ev.ModelFailed | ev.WorkLost):
            self._sum = self._sum.plus(total(event.usage))
        elif isinstance(event, ev.SubagentSpent):
            spent = total(event.usage)
            self._sum = self._sum.plus(spent).plus(self._children.get(event.child, Usage()), -1)
            self._children[event.child] = spent
        elif isinstance(event, ev.SessionForked):
            self._sum, self._children = Usage(), {}
            return None
        elif after.ledger is before.ledger:
            return None
        billed = total(after.ledger)
        if billed.nanodollars < total(before.ledger).nanodollars:
            return "the cost fell"
        if (billed.nanodollars, billed.output_tokens) != (self._sum.nanodollars, self._sum.output_tokens):
            return "the cost is not the sum of its parts"
        return None


class HistoryOnlyGrows(Invariant):
    """Between boundaries each request extends the last, under the same system prompt and tools."""

    def __init__(self) -> None:
        self._sent: View | None = None
        self._prompt: object = None

    def observe(self, before: State, event: ev.Event, after: State) -> str | None:
        if isinstance(event, ev.HistoryRewritten | ev.ContentErased):
            self._sent = None
        elif type(event) is ev.ModelRequested:
            view, sent = after.view, self._sent
            prompt = (after.config.system, after.config.definitions, after.recall_offered)
            changed, self._sent, self._prompt = prompt != self._prompt, view, prompt
            if sent is None:
                return None
            whole = len(sent.chunks)
            rest = view.since(sent.length - len(sent.tail))[: len(sent.tail)]
            if changed or view.chunks[:whole] != sent.chunks or tuple(rest) != sent.tail:
                return "this request does not extend the last, and no boundary lies between them"
        return None


class TurnsEndOnce(Invariant):
    """Turns are numbered in order, and each ends with one result before the next begins. Parked, it starts nothing."""

    def __init__(self) -> None:
        self._turn, self._open = 0, False

    def observe(self, before: State, event: ev.Event, after: State) -> str | None:
        if isinstance(event, ev.TurnStarted):
            if self._open or event.turn != self._turn + 1:
                return f"turn {event.turn} started out of order"
            self._turn, self._open = event.turn, True
        elif isinstance(event, ev.TurnEnded):
            if not self._open or event.turn != self._turn:
                return f"turn {event.turn} has a second result"
            self._open = False
        elif isinstance(event, ev.TurnParked) and event.reason in ev.ANSWERABLE and not after.pending:
            return "the turn parked for an answer that nobody has been asked for"
        elif isinstance(event, ev.ToolStarted) or (isinstance(event, ev.ModelRequested) and event.purpose == "main"):
            turn = after.open_turn
            if turn.parked and not turn.stopping:
                return f"the turn went on while parked ({turn.parked.reason})"
        return None


ALL = (
    CallsAnsweredOnce,
    ChangesStartOnce,
    CallsKeepTheirTool,
    ResultsUsedOnce,
    TimersFireOnce,
    OrphansEndFirst,
    InputDeliveredOnce,
    CostAddsUp,
    HistoryOnlyGrows,
    TurnsEndOnce,
)


class Checker:
    def __init__(self, invariants: Iterable[type[Invariant]] = ALL) -> None:
        self._observers = [invariant().observe for invariant in invariants]

    def observe(self, before: State, event: ev.Event, after: State) -> None:
        for observe in self._observers:
            if problem := observe(before, event, after):
                raise Violation(event.seq, problem)
