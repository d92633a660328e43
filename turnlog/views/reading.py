"""Folds a session's events into records. It keeps only those that can still change."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.state import State
from turnlog.events.usage import Usage, add
from turnlog.views.records import Approval, Call, Input, Record, Request, Run, Timer, Turn, Wait, WaitKind

_CALL_HOOKS = ("PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure")
_UNSETTLED = ("unknown", "timeout", "cancelled", "discarded")  # a call that started and ended so may still report

Handler = TypeVar("Handler", bound=Callable[..., None])
_HANDLERS: dict[type[ev.Event], Callable[["Reading", Any], None]] = {}


def _on(*kinds: type[ev.Event]) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


def read(events: Iterable[ev.Event], after: State | None = None) -> Iterator[Record]:
    """Yields each record once: when it is final, or at the end for those that are not. Sort by `seq` for log order."""
    reading = Reading(after)
    for event in events:
        for record in reading.take(event):
            if record.final:
                yield record
    yield from reading.unfinished()


class Reading:
    """One session's reading, from its first event or from the event that follows the state `after`.

    Whatever was open in `after` has no record, and the events about it are passed over. With `calls=False` there
    are no records of calls, and it can start anywhere without a state.
    """

    def __init__(self, after: State | None = None, *, calls: bool = True) -> None:
        self.session = after.session if after else ""
        self.turn: Turn | None = None
        self.calls: dict[int, Call] = {}
        self.requests: dict[int, Request] = {}
        self.approvals: dict[str, Approval] = {}
        self._reads_calls = calls
        self._inputs: dict[int, Input] = {}
        self._waits: dict[tuple[WaitKind, int], Wait] = {}
        self._timers: dict[str, Timer] = {}
        self._starting: dict[str, Timer] = {}  # they have fired, and their new session is owed
        self._fired = (0, "")  # the number of the input that the last firing brings, and its timer's name
        self._givers: dict[int, str] = {}  # by call: who gave a result that has not been used yet
        self._step: Request | None = None  # the latest main request
        self._changed: list[Record] = []
        self._at = after.at if after else 0.0  # of the event before
        self._turn = after.turn.started.turn if after and after.turn else 0
        self._calls_made = after.calls if after else 0
        # The main request that was in flight in `after`: its calls have no records, but they use up numbers.
        self._inherited = after.turn.attempt.request.request if after and after.turn and after.turn.attempt else 0
        self._edits: dict[int, ev.ApprovalAnswered] = {}  # by call: an approval with other input

    @classmethod
    def resuming(cls, state: State) -> "Reading":
        """Starts after `state`, with records of what is open in it. They know only what the state does."""
        reading, turn = cls(state), state.turn
        here: dict[str, Any] = {"session": state.session, "turn": reading._turn}
        for attempt in (turn and turn.attempt, *state.background):
            if attempt and attempt.in_flight:
                asked = attempt.request
                reading.requests[asked.request] = Request(
                    **here, seq=asked.seq, at=asked.at, number=asked.request, purpose=asked.purpose, model=asked.model
                )
        unfinished = [call for call in (turn.calls if turn else ()) if not call.finished]
        for call in (*unfinished, *(task.call for task in state.tasks)):
            reading.calls[call.number] = Call(
                **here, seq=state.seq, at=state.at, number=call.number, request=0, block=call.block,
                phase="background" if call.finished else "running" if call.phase == "running" else "proposed",
                runs=(Run(call.started.seq, call.started.at),) if call.started else (),
                edit=call.given_input, checked=call.check.input if call.check else None,
            )  # fmt: skip
        for event in (*state.pending, turn and turn.parked):
            if event:
                reading.take(event)
        reading._at = state.at
        return reading

    def take(self, event: ev.Event) -> list[Record]:
        """Returns the records that the event began or changed, each once.

        One has just begun if its `seq` is the event's, and has just ended if its `end_seq` is.
        """
        changed: list[Record] = []
        self._changed = changed
        if handler := _HANDLERS.get(type(event)):
            handler(self, event)
        self._at = event.at
        return changed if len(changed) < 2 else list(dict.fromkeys(changed))

    def unfinished(self) -> list[Record]:
        """Returns the records that are not final."""
        groups = (self._inputs, self.requests, self.calls, self.approvals, self._waits, self._timers, self._starting)
        return [*([self.turn] if self.turn else []), *(record for group in groups for record in group.values())]

    def call_of(self, event: ev.Event) -> int:
        """Gives the number of the call that an event is about, or 0. Ask before taking the event."""
        match event:
            case ev.ApprovalAnswered() | ev.ApproverAsked():
                approval = self.approvals.get(event.id)
                return approval.question.call if approval else 0
            case ev.CallResolved():
                call = self._resolved_call(event)
                return call.number if call else 0
            case ev.HookFinished():
                hook = self._waits.get(("hook", event.request))
                return hook.call if hook else 0
            case ev.HookRequested():
                return event.key if event.point in _CALL_HOOKS else 0
        return getattr(event, "call", 0)

    def _end(self, record: Record, event: ev.Event, at: float | None = None, *, final: bool = False) -> None:
        record.end_seq, record.end_at, record.final = event.seq, event.at if at is None else at, final
        self._changed.append(record)

    # The session

    @_on(ev.SessionStarted)
    def _started(self, event: ev.SessionStarted) -> None:
        self.session = event.session

    @_on(ev.SessionForked)
    def _forked(self, event: ev.SessionForked) -> None:
        """The parent keeps its waiting input, its questions and its timers."""
        self._lose_work(event)
        self.session = event.session
        self._withdraw(event, lambda question: True)
        for input in list(self._inputs):
            self._end_input(event, input, "returned")
        for name in [*self._timers, *self._starting]:
            self._end_timer(event, name, "cancelled")

    @_on(ev.WorkLost)
    def _lose_work(self, event: ev.WorkLost | ev.SessionForked) -> None:
        """Lost work ran at least until the event before this one. The time since then was nobody's."""
        estimates = dict(zip(event.requests, event.usage, strict=True)) if isinstance(event, ev.WorkLost) else {}
        for number, request in self.requests.items():
            if not request.outcome:
                request.outcome = "lost"
                self._charge(request, (estimates.get(number) or Usage(request.model, incomplete=1),))
                self._end(request, event, self._at)
        for call in self.calls.values():
            if call.phase == "running" and not call.outcome:
                call.phase, call.runs[-1].end_at = "lost", call.runs[-1].end_at or self._at
                self._changed.append(call)
        self._withdraw(event, lambda question: question.kind == "elicitation")
        self._end_waits(event, "hook", "preparation", "retry", at=self._at)

    # Input and turns

    @_on(ev.InputReceived)
    def _received(self, event: ev.InputReceived) -> None:
        self._inputs[event.seq] = input = Input(
            session=self.session, turn=0, seq=event.seq, at=event.at, blocks=event.blocks, by=event.by, key=event.key
        )
        input.timer = self._fired[1] if self._fired[0] == event.seq else ""
        self._changed.append(input)

    @_on(ev.MessagesSeeded)
    def _seeded(self, event: ev.MessagesSeeded) -> None:
        seed = Input(session=self.session, turn=0, seq=event.seq, at=event.at, blocks=event.blocks, status="seeded")
        self._end(seed, event, final=True)

    @_on(ev.InputDelivered, ev.InputReturned)
    def _input_taken(self, event: ev.InputDelivered | ev.InputReturned) -> None:
        self._end_input(event, event.input, "delivered" if isinstance(event, ev.InputDelivered) else "returned")

    def _end_input(self, event: ev.Event, seq: int, status: Any) -> None:
        if input := self._inputs.pop(seq, None):
            input.status, input.turn = status, self._turn
            self._end(input, event, final=True)

    @_on(ev.TurnStarted)
    def _turn_started(self, event: ev.TurnStarted) -> None:
        input, self._turn = self._inputs.get(event.input), event.turn
        by = input.by if input else ""
        self.turn = Turn(session=self.session, turn=event.turn, seq=event.seq, at=event.at, started=event, by=by)
        self._changed.append(self.turn)
        if event.command:  # the engine answers it, and no model sees it
            self._end_input(event, event.input, "delivered")

    @_on(ev.TurnEnded)
    def _turn_ended(self, event: ev.TurnEnded) -> None:
        self._end_step()
        self._withdraw(event, lambda question: True)
        for kind, key in [place for place, wait in self._waits.items() if not wait.outlives_turn]:
            self._end_wait(event, kind, key)
        if turn := self.turn:
            turn.ended = event
            self._end_input(event, turn.started.input, "returned")
            self._end(turn, event, final=True)
        self.turn, self._turn = None, 0

    # Requests

    @_on(ev.ModelRequested, ev.CompactionRequested, ev.SideRequested)
    def _requested(self, event: ev.ModelRequested) -> None:
        purpose = event.purpose
        self.requests[event.request] = request = Request(
            session=self.session, turn=self._turn, seq=event.seq, at=event.at,
            number=event.request, purpose=purpose, model=event.model,
        )  # fmt: skip
        if purpose == "main":
            self._end_step()
            self._step = request
        if self._waits and purpose != "side":
            self._end_waits(event, "retry", "parked")
        self._changed.append(request)

    def _end_step(self) -> None:
        """Makes the step's request and calls final. Until the next step, they could be discarded or rewritten."""
        if step := self._step:
            self._step = None
            self._finalise_request(step.number)
            for call in step.calls:
                self._finalise_call(call)

    def _finalise_request(self, number: int) -> None:
        if request := self.requests.pop(number, None):
            request.final = True
            self._changed.append(request)

    @_on(ev.SummaryStaged, ev.SummaryFailed, ev.SideFinished)
    def _background_used(self, event: ev.SummaryStaged | ev.SummaryFailed | ev.SideFinished) -> None:
        self._finalise_request(event.request)

    @_on(ev.BlocksReceived)
    def _blocks_received(self, event: ev.BlocksReceived | ev.ModelResponded) -> None:
        request = self.requests.get(event.request)
        if request:
            request.blocks += event.blocks
            self._changed.append(request)
        if event.request == self._inherited:
            self._calls_made += sum(block.kind == "tool_use" for block in event.blocks)
        elif request and request is self._step and self._reads_calls:
            for block in event.blocks:
                if block.kind == "tool_use":
                    self._proposed(event, request, block)

    @_on(ev.ModelResponded)
    def _responded(self, event: ev.ModelResponded) -> None:
        self._blocks_received(event)
        if request := self.requests.get(event.request):
            request.outcome, request.reply = "ok", event
            request.kept = request is self._step and event.stop_reason in ev.ORDINARY_STOPS
            self._charge(request, event.usage)
            self._end(request, event)
            if event.withdrawn:
                request.blocks = tuple(block for at, block in enumerate(request.blocks) if at not in event.withdrawn)
                self._discard(event, [call for call in request.calls if call.block not in request.blocks])

    @_on(ev.ModelFailed)
    def _failed(self, event: ev.ModelFailed) -> None:
        if request := self.requests.get(event.request):
            request.outcome, request.failure, request.blocks = "failed", event, request.blocks + event.blocks
            self._charge(request, event.usage)
            self._end(request, event)

    def _charge(self, request: Request, usage: tuple[Usage, ...]) -> None:
        request.usage = usage
        if self.turn:
            self.turn.usage = add(self.turn.usage, usage) if self.turn.usage else usage

    @_on(ev.ResponseKept)
    def _kept(self, event: ev.ResponseKept) -> None:
        if request := self.requests.get(event.request):
            request.kept = True
            self._changed.append(request)
            if event.text_only:
                request.blocks = tuple(block for block in request.blocks if block.kind == "text")
                self._discard(event, request.calls)

    @_on(ev.ResponseDiscarded)
    def _discarded(self, event: ev.ResponseDiscarded) -> None:
        if request := self.requests.get(event.request):
            request.kept, request.discarded = False, event.reason
            self._changed.append(request)
            self._discard(event, request.calls)
            if request is not self._step:
                self._finalise_request(event.request)

    # Calls

    def _proposed(self, event: ev.Event, request: Request, block: Block) -> None:
        self._calls_made = number = self._calls_made + 1
        self.calls[number] = call = Call(
            session=self.session, turn=self._turn, seq=event.seq, at=event.at,
            number=number, request=request.number, block=block,
        )  # fmt: skip
        request.calls += (call,)
        self._changed.append(call)

    def _discard(self, event: ev.Event, calls: Iterable[Call]) -> None:
        for call in calls:
            call.discarded = True
            self._changed.append(call)
            if not call.outcome:
                self._end_call(event, call, "discarded")

    def _end_call(self, event: ev.Event, call: Call, outcome: str) -> None:
        call.outcome = outcome
        if call.runs and not call.runs[-1].end_at:
            call.runs[-1].end_at = event.at
        self._end(call, event)
        if self.approvals:
            self._withdraw(event, lambda question: question.call == call.number)

    def _finalise_call(self, call: Call) -> None:
        in_step = self._step is not None and self._step.number == call.request
        may_report = call.runs and call.outcome in _UNSETTLED and call.deferred not in ("question", "plan")
        if call.outcome and not (in_step or call.final or may_report):
            call.final = True
            del self.calls[call.number]
            self._givers.pop(call.number, None)
            self._changed.append(call)

    def _call(self, number: int) -> Call | None:
        """Finds a call, and reports it as changed."""
        if call := self.calls.get(number):
            self._changed.append(call)
        return call

    @_on(ev.CheckRequested)
    def _check_requested(self, event: ev.CheckRequested) -> None:
        answer = self._edits.pop(event.call, None)
        if call := self._call(event.call):
            call.checked = None
            if event.input:
                call.edit, call.editor = event.input, answer.by if answer and answer.input == event.input else "hook"

    @_on(ev.CallChecked)
    def _checked(self, event: ev.CallChecked) -> None:
        if call := self._call(event.call):
            call.checked = event.input

    @_on(ev.CallReopened)
    def _reopened(self, event: ev.CallReopened) -> None:
        if call := self._call(event.call):
            call.checked = None

    @_on(ev.ToolStarted)
    def _tool_started(self, event: ev.ToolStarted) -> None:
        if call := self._call(event.call):
            call.phase, call.runs = "running", (*call.runs, Run(event.seq, event.at))
            if event.basis != "stop":  # that try only stops a subagent, and nothing decided it
                call.key, call.read_only, call.started_with = event.key, event.read_only, call.checked or call.edit
                call.basis, call.rule = event.basis, event.rule
        if self.approvals:  # a change of rules can overtake the call's own question
            self._withdraw(event, lambda question: question.call == event.call and not question.source)
        if self._waits:
            self._end_waits(event, "parked")

    @_on(ev.ToolFinished)
    def _tool_finished(self, event: ev.ToolFinished) -> None:
        if call := self._call(event.call):
            call.result = event.result
            if event.outcome == "denied" and not call.deferred:
                call.basis, call.rule = event.basis, event.rule
            if event.detached:
                call.phase, call.runs[-1].end_at = "background", event.at
                self._withdraw(event, lambda question: question.call == event.call)
            else:
                self._end_call(event, call, event.outcome)

    @_on(ev.TaskFinished)
    def _task_finished(self, event: ev.TaskFinished) -> None:
        if call := self.calls.get(event.call):
            self._end_call(event, call, event.outcome)
            self._finalise_call(call)

    @_on(ev.LateResult)
    def _late_result(self, event: ev.LateResult) -> None:
        call = self.calls.get(event.call)
        if call and call.outcome in _UNSETTLED and event.outcome in ("ok", "error"):
            call.outcome, call.late_result = event.outcome, event.result
            self._changed.append(call)
            self._finalise_call(call)

    @_on(ev.CallDeferred)
    def _deferred(self, event: ev.CallDeferred) -> None:
        if call := self._call(event.call):
            call.phase, call.deferred = "deferred", event.kind
            call.runs[-1].end_at = call.runs[-1].end_at or event.at

    def _resolved_call(self, event: ev.CallResolved) -> Call | None:
        """Finds the call as `State.resolvable` does, since not every server's ids are unique."""
        named = [call for call in self.calls.values() if call.id == event.id and call.runs and not event.origin]
        return next((call for call in named if not call.outcome), named[-1] if named else None)

    @_on(ev.CallResolved)
    def _resolved(self, event: ev.CallResolved) -> None:
        if call := self._resolved_call(event):
            self._givers[call.number] = event.by

    @_on(ev.ResultAccepted)
    def _accepted(self, event: ev.ResultAccepted) -> None:
        call = self.calls.get(event.call)
        if call and call.outcome in ("", *_UNSETTLED):  # otherwise its tool gave a result of its own first
            call.resolved_by = self._givers.pop(call.number, call.resolved_by)
            call.phase = call.phase if call.outcome else "running"
            self._changed.append(call)

    @_on(ev.ResultsReplaced)
    def _results_replaced(self, event: ev.ResultsReplaced) -> None:
        for number, result in event.results if event.reason == "hook" else ():
            if call := self._call(number):
                call.result = result

    @_on(ev.SubagentSpent)
    def _subagent_spent(self, event: ev.SubagentSpent) -> None:
        if call := self._call(event.call):
            call.subagent = event.child

    # Approvals

    @_on(ev.ApprovalRequested)
    def _asked(self, event: ev.ApprovalRequested) -> None:
        call = self.calls.get(event.call)
        relayed = bool(call and call.subagent and event.source) or event.source.startswith(f"{self.session}~")
        self.approvals[event.id] = approval = Approval(
            session=self.session, turn=self._turn, seq=event.seq, at=event.at, question=event, relayed=relayed
        )
        self._changed.append(approval)
        if call and not event.source:
            call.phase = "waiting"
            self._changed.append(call)

    @_on(ev.ApprovalAnswered)
    def _answered(self, event: ev.ApprovalAnswered) -> None:
        if event.behavior == "defer" or (approval := self.approvals.pop(event.id, None)) is None:
            return
        approval.answer, question = event, approval.question
        self._end(approval, event, final=True)
        if not question.source and (call := self._call(question.call)):
            call.phase = "proposed"
            call.approved_by, call.denied_by = (event.by, "") if event.behavior == "allow" else ("", event.by)
            if event.behavior == "allow" and event.input:
                self._edits[call.number] = event
        elif question.source == ev.DEFERRAL and (call := self._call(question.call)):
            if event.behavior == "allow":
                call.resolved_by = event.by
            elif question.kind != "result":
                call.denied_by = event.by

    def _withdraw(self, event: ev.Event, which: Callable[[ev.ApprovalRequested], bool]) -> None:
        for id in [id for id, approval in self.approvals.items() if which(approval.question)]:
            self._end(self.approvals.pop(id), event, final=True)

    # Timers

    @_on(ev.ScheduleSet)
    def _timer_set(self, event: ev.ScheduleSet) -> None:
        name = event.name or f"at-{event.seq}"
        self._end_timer(event, name, "replaced", starting=False)
        self._begin_timer(event, name, event, event.due)

    def _begin_timer(self, event: ev.Event, name: str, terms: ev.ScheduleSet, due: float) -> None:
        self._timers[name] = timer = Timer(
            session=self.session, turn=self._turn, seq=event.seq, at=event.at, name=name, due=due, terms=terms
        )
        self._changed.append(timer)

    def _end_timer(self, event: ev.Event, name: str, status: Any, *, starting: bool = True) -> None:
        for timer in (self._timers.pop(name, None), self._starting.pop(name, None) if starting else None):
            if timer:
                timer.status = status
                self._end(timer, event, final=True)

    @_on(ev.ScheduleCancelled)
    def _timer_cancelled(self, event: ev.ScheduleCancelled) -> None:
        self._end_timer(event, event.name, "cancelled")

    @_on(ev.ScheduleFired)
    def _timer_fired(self, event: ev.ScheduleFired) -> None:
        self._fired = event.seq + 1, event.name
        if timer := self._timers.pop(event.name, None):
            timer.status = "fired"
            self._end(timer, event, final=not timer.terms.fresh)
            if timer.terms.fresh:
                self._starting[event.name] = timer
            if event.next_due:
                self._begin_timer(event, timer.name, timer.terms, event.next_due)

    @_on(ev.RunStarted)
    def _run_started(self, event: ev.RunStarted) -> None:
        if timer := self._starting.pop(event.name, None):
            timer.status, timer.run_session, timer.final = "fired" if event.session else "skipped", event.session, True
            self._changed.append(timer)

    # Other waits

    def _begin_wait(self, event: ev.Event, kind: WaitKind, key: int, name: str, call: int = 0) -> None:
        self._end_wait(event, kind, key)
        self._waits[kind, key] = wait = Wait(
            session=self.session, turn=self._turn, seq=event.seq, at=event.at, kind=kind, name=name, call=call
        )
        self._changed.append(wait)

    def _end_wait(self, event: ev.Event, kind: WaitKind, key: int, at: float | None = None) -> None:
        if wait := self._waits.pop((kind, key), None):
            self._end(wait, event, at, final=True)

    def _end_waits(self, event: ev.Event, *kinds: WaitKind, at: float | None = None) -> None:
        for kind, key in [place for place in self._waits if place[0] in kinds]:
            self._end_wait(event, kind, key, at)

    @_on(ev.HookRequested, ev.PreparationRequested, ev.RetryScheduled, ev.TurnParked)
    def _wait_began(self, event: ev.Event) -> None:
        match event:
            case ev.HookRequested():
                self._begin_wait(event, "hook", event.seq, event.point, self.call_of(event))
                self._waits["hook", event.seq].outlives_turn = not event.awaited
            case ev.PreparationRequested():
                self._begin_wait(event, "preparation", event.input, f"input {event.input}")
            case ev.RetryScheduled():
                self._begin_wait(event, "retry", event.seq, event.failure)
            case ev.TurnParked() if event.reason not in ev.ANSWERABLE:  # each question is a record of its own
                self._begin_wait(event, "parked", event.seq, event.reason)

    @_on(ev.HookFinished)
    def _hook_finished(self, event: ev.HookFinished) -> None:
        self._end_wait(event, "hook", event.request)

    @_on(ev.InputPrepared)
    def _prepared(self, event: ev.InputPrepared) -> None:
        self._end_wait(event, "preparation", event.input)
