"""One AG-UI run: it delivers the client's input and answers, and then follows the session."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress

import msgspec
from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from pydantic import ValidationError

from turnlog.answers import check_input
from turnlog.audit.subscription import Lagged, Update
from turnlog.daemon import listing
from turnlog.daemon.access import Access
from turnlog.daemon.ag_ui import translation
from turnlog.daemon.ag_ui.shapes import RunInput
from turnlog.daemon.ag_ui.transcript import Events, Transcript
from turnlog.daemon.problems import forbidden, invalid, refusal_means
from turnlog.daemon.routes import Routes
from turnlog.events import types as ev
from turnlog.events.errors import Refused, TurnlogError
from turnlog.events.signals import TextDelta
from turnlog.events.state import State
from turnlog.views.records import value_of

_ENCODER = EventEncoder()
_CANCELLED = ("aborted_streaming", "aborted_tools")


class Run:
    def __init__(self, routes: Routes, access: Access, body: RunInput) -> None:
        try:
            self._input = ag.RunAgentInput.model_validate(msgspec.to_builtins(body))
        except ValidationError as error:
            first = error.errors()[0]
            raise invalid(f"bad body at {'.'.join(map(str, first['loc'])):.100}: {first['msg']:.300}") from None
        self._routes, self._access, self._log = routes, access, routes.engine.log
        self._session, self._new = body.thread_id, translation.new_messages(self._input.messages)
        self._transcript = Transcript()
        self._start = 0  # the last event that the opening snapshot covers
        self._seen = 0
        self._exists = False
        self._working = False  # the events so far show that it cannot be at rest
        self._lagged = False
        self._announced: object = None  # the last wait that the client was told of

    async def submit(self) -> None:
        """Checks all that the client gave, and then delivers it. Whatever an earlier try delivered is a no-op."""
        routes, access, id = self._routes, self._access, self._session
        with refusal_means(400, "invalid_request"):
            inputs = [access.input(translation.input_of(one), key=translation.KEY_PREFIX + one.id) for one in self._new]
        head = await routes.read(self._log.backend.head, id)
        self._start = head.seq if head else 0
        for answer in await routes.read(self._answers) if head and self._input.resume else ():
            with suppress(Refused):  # it has expired, or another has just answered: the run shows what came of it
                await routes.runner.deliver(id, answer, access.scope)
        for input in inputs:
            with refusal_means(429, "queue_full"):
                await routes.runner.deliver(id, input, access.labels_for({}))
        self._exists = bool(head or inputs)
        if head:  # it may have been deleted, or made by another since the gateway looked
            await routes.read(access.check_session, self._log, id, may_be_new=False)

    def _answers(self) -> list[ev.ApprovalAnswered]:
        self._access.check_session(self._log, self._session, may_be_new=False)
        state = self._log.with_inbox(self._session, content=False)
        kinds, answers = {request.id: request.kind for request in state.pending}, []
        for entry in self._input.resume or ():
            if kind := kinds.get(entry.interrupt_id):
                if why := self._access.why_not_answer(self._log, state, kind):
                    raise forbidden(why)
                answers.append(translation.answer_of(entry, kind, self._access.by))
                with refusal_means(400, "invalid_request"):
                    check_input(self._log, self._session, answers[-1])
        return answers

    async def chunks(self) -> AsyncIterator[bytes]:
        """Streams the run. A client that goes away leaves the turn running, and a later run picks it up."""
        read, id, version = self._routes.read, self._input.run_id, ag.PROTOCOL_VERSION
        yield self._encoded([ag.RunStartedEvent(thread_id=self._session, run_id=id, protocol_version=version)])
        if not self._start:
            yield self._encoded(self._transcript.snapshot(self._new))
        if not self._exists:
            yield self._encoded([self._finished()])
            return
        try:
            with self._routes.streams.subscribed(self._session, 0) as subscription:
                while True:
                    await subscription.wait()
                    seen = self._seen
                    if subscription.behind:
                        chunk = await read(lambda: self._encoded(self._events(subscription.take(0))))
                    else:
                        chunk = self._encoded(self._events(subscription.take(0)))
                    if chunk:
                        yield chunk
                    may_rest = self._seen > seen and self._seen >= self._start and not self._working
                    if may_rest and (last := await read(self._at_rest)):
                        yield self._encoded([last])
                        if not isinstance(last, ag.CustomEvent):
                            return
        except TurnlogError as error:
            problem = self._access.problem(error)
            yield self._encoded([ag.RunErrorEvent(message=str(problem), code=problem.type)])

    def _events(self, items: Sequence[Update]) -> Events:
        transcript = self._transcript
        for item in items:
            if isinstance(item, ev.Event):
                transcript.take(item)
                self._seen = item.seq
                if isinstance(item, ev.ModelRequested):
                    self._working, self._lagged = self._working or item.purpose == "main", False
                elif isinstance(item, ev.TurnEnded | ev.TurnParked):
                    self._working = False
                if item.seq == self._start:
                    yield from transcript.snapshot(self._new)
            elif isinstance(item, Lagged):  # deltas are lost, so the rest of this response must come from the log
                self._lagged = True
            elif isinstance(item, TextDelta) and self._seen >= self._start and not self._lagged:
                yield from transcript.changes()
                yield from transcript.hear(item)
        if self._seen >= self._start:
            yield from transcript.changes()

    def _at_rest(self) -> ag.BaseEvent | None:
        """Gives the run's last event, or news of a wait that the caller cannot end, or None. It blocks."""
        state = self._log.with_inbox(self._session, content=False)
        if state.seq != self._seen or state.status == "running":
            return None
        return self._parked(state) if state.turn else self._ended()

    def _parked(self, state: State) -> ag.BaseEvent | None:
        waiting = listing.approvals(self._log, self._session).approvals
        if own := [
            translation.interrupt_of(one)
            for one in waiting
            if one.kind != "result" and not self._access.why_not_answer(self._log, state, one.kind)
        ]:
            return self._finished(ag.RunFinishedInterruptOutcome(interrupts=own))
        # A client must answer each interrupt before it can run again, so the run stays open for others' answers.
        parked = state.open_turn.parked
        news = {"parkedFor": parked and parked.reason, "toolCallIds": [one.tool_use_id for one in waiting]}
        if news == self._announced:
            return None
        self._announced = news
        return ag.CustomEvent(name="turnlog.waiting", value=news)

    def _ended(self) -> ag.BaseEvent:
        ended = (turn := self._transcript.last_turn) and turn.ended
        if not ended or ended.seq <= self._start:
            return self._finished()
        if ended.reason in _CANCELLED:
            return self._finished(ag.RunFinishedCancelledOutcome())
        if ended.is_error:
            return ag.RunErrorEvent(message=value_of(ended.text) or ended.reason, code=ended.reason)
        return self._finished(result=value_of(ended.output))

    def _finished(self, outcome: ag.RunFinishedOutcome | None = None, result: object = None) -> ag.BaseEvent:
        return ag.RunFinishedEvent(thread_id=self._session, run_id=self._input.run_id, outcome=outcome, result=result)

    def _encoded(self, events: Iterable[ag.BaseEvent]) -> bytes:
        return self._routes.engine.secrets.mask("".join(map(_ENCODER.encode, events)).encode())
