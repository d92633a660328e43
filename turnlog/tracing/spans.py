"""Presents one loaded session's records as spans, with the log's own times.

A turn has one span for each stretch in which it runs. A stretch ends when the turn ends, parks or leaves the process,
so no span stays open for a day's wait. Its id is logged, and the next stretch links to it from whatever process.
"""

from collections.abc import Sequence
from contextvars import Context

from opentelemetry import context as otel
from opentelemetry import trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from turnlog.actors.handle import SessionHandle
from turnlog.events import types as ev
from turnlog.events.usage import Usage, total
from turnlog.propagation import traceparent_of
from turnlog.store.log import SUBAGENT_MARK
from turnlog.tracing import attributes
from turnlog.tracing.attributes import Attributes, Values
from turnlog.version import __version__
from turnlog.views import Approval, Call, Input, Reading, Record, Request, Wait

_NO_SPAN = trace.INVALID_SPAN


class SessionSpans:
    def __init__(
        self, provider: TracerProvider, platform: str, session: SessionHandle, parent: "SessionSpans | None"
    ) -> None:
        state, turn = session.state, session.state.turn
        self._tracer = provider.get_tracer("turnlog", __version__)
        self._session, self._parent, self._say = session, parent, Attributes(platform)
        self._reading = Reading.resuming(state)
        self._inputs = {queued.received.seq: queued.received for queued in state.queue}
        self._open: dict[Record, Span] = {}  # requests and calls
        self._stretch: Span | None = None
        self._stretch_seq, self._used = 0, Usage()
        self._turn = turn.started.turn if turn else 0
        self._sender = _span_of(turn.input.traceparent) if turn and turn.input else _NO_SPAN
        self._earlier = _span_of(turn.traceparent) if turn else _NO_SPAN  # the last stretch that has ended
        self._caller = otel.Context()  # of whoever submitted the commit in hand

    def take(self, events: Sequence[ev.Event], caller: Context | None) -> None:
        self._caller = caller.copy().run(otel.get_current) if caller else otel.Context()
        for event in events:
            if isinstance(event, ev.InputReceived):
                self._inputs[event.seq] = event
            elif isinstance(event, ev.TurnStarted):
                self._turn_started(event)
            for record in self._reading.take(event):
                self._changed(record, event)
            if isinstance(event, ev.TurnEnded):
                self._resume(event)
                self._end_stretch(event.at, self._say.turn_ended(event))
                self._turn = 0
            elif isinstance(event, ev.TurnParked):
                self._end_stretch(event.at, {"turnlog.turn.outcome": "parked", "turnlog.turn.parked_for": event.reason})
        if self._session.state.status == "running":
            self._resume(events[-1])

    def job_context(self, intent: ev.Event, caller: Context) -> Context:
        """Makes the span of the intent's request or call the current one, or else the turn's."""
        record: Record | None = None
        if isinstance(intent, ev.ModelRequested):
            record = self._reading.requests.get(intent.request)
        elif isinstance(intent, ev.ToolStarted | ev.TaskStarted):
            record = self._reading.calls.get(intent.call)
            if record and record not in self._open and not record.end_seq:  # a task that is taken up after a restart
                self._start_call(record, intent)
        own = self._open.get(record) if record else None
        span = own or self._stretch or self._earlier
        context = caller.copy()
        if span is not _NO_SPAN:
            context.run(lambda: otel.attach(trace.set_span_in_context(span)))
        return context

    def close(self) -> None:
        at = self._session.state.at
        for span in self._open.values():
            _end(span, at, {"error.type": "lost"})
        self._end_stretch(at, {"turnlog.turn.outcome": "suspended"})

    # The turn

    def _turn_started(self, event: ev.TurnStarted) -> None:
        input = self._inputs.pop(event.input, None)
        self._turn, self._earlier = event.turn, _NO_SPAN
        self._sender = _span_of(input.traceparent if input else "")
        # The live context also has the caller's trace state and baggage. Input that waited has only the logged ids.
        is_live = traceparent_of(trace.get_current_span(self._caller)) == traceparent_of(self._sender)
        parent = self._delegator() or (self._caller if is_live else _under(self._sender))
        span = self._start_stretch(event, parent, [], resumed=False)
        span.set_attributes(self._say.turn_input(input.blocks) if input else {})

    def _resume(self, event: ev.Event) -> None:
        """Starts a stretch if the turn has none, in the trace of whoever set it going, or else in a new one."""
        if self._turn and self._stretch is None:
            known = (span.get_span_context() for span in (self._earlier, self._sender))
            links = [Link(ids) for ids in known if ids.is_valid]
            self._start_stretch(event, self._delegator() or self._caller, links, resumed=True)

    def _delegator(self) -> otel.Context | None:
        """Returns the context of the call that made this subagent, if it is one."""
        if (parent := self._parent) is None:
            return None
        call = parent._reading.calls.get(int(self._session.id.rpartition(SUBAGENT_MARK)[2]))
        return _under(parent._open[call]) if call in parent._open else None

    def _start_stretch(self, event: ev.Event, parent: otel.Context, links: list[Link], *, resumed: bool) -> Span:
        name, values = self._say.turn(self._session.state, self._turn, resumed)
        self._stretch = span = self._start(name, values, event.at, parent, links=links)
        self._stretch_seq, self._used = event.seq, Usage()
        if (traceparent := traceparent_of(span)) and self._session.state.turn:
            self._session.report(ev.TurnTraced(turn=self._turn, traceparent=traceparent))
        return span

    def _end_stretch(self, at: float, values: Values) -> None:
        if span := self._stretch:
            self._stretch, self._earlier = None, span
            _end(span, at, attributes.usage(self._used) | values)

    # What happens in it

    def _changed(self, record: Record, event: ev.Event) -> None:
        ended = record.end_seq == event.seq
        match record:
            case Request() if record.seq == event.seq:
                if record.purpose != "side":
                    self._resume(event)
                self._open[record] = self._request_span(record, event)
            case Request() if ended:
                span = self._open.pop(record, None) or self._request_span(record, event)
                self._used = self._used.plus(total(record.usage))
                _end(span, record.end_at, self._say.request_ended(record))
            case Call():
                self._call_changed(record, event)
            case Wait() | Approval() if ended:
                name, values = attributes.wait(record)
                _end(self._start(name, values, record.at, self._parent_of(record.seq)), record.end_at, {})
            case Input() if ended:
                input = self._inputs.pop(record.seq, None)
                if input and input.traceparent and record.status == "delivered":  # it joins a turn that is under way
                    self._resume(event)
                    (self._stretch or _NO_SPAN).add_link(_span_of(input.traceparent).get_span_context())

    def _request_span(self, request: Request, event: ev.Event) -> Span:
        name, values = self._say.request(request, event)
        return self._start(name, values, request.at, self._parent_of(request.seq), SpanKind.CLIENT)

    def _call_changed(self, call: Call, event: ev.Event) -> None:
        if isinstance(event, ev.ToolStarted) and event.call == call.number:
            self._start_call(call, event)
        elif isinstance(event, ev.WorkLost) and call.phase == "lost":
            run = call.runs[-1]
            span = self._open.pop(call, None) or self._call_span(call, run.seq, run.at)
            _end(span, run.end_at, self._say.call_ended(call))
        elif call.end_seq == event.seq or (call.phase == "deferred" and call in self._open):
            if call not in self._open and call.outcome != "discarded":  # it was refused, or settled without a run
                self._start_call(call, event)
            if call in self._open:
                _end(self._open.pop(call), event.at, self._say.call_ended(call))

    def _start_call(self, call: Call, event: ev.Event) -> None:
        self._resume(event)
        self._open[call] = self._call_span(call, event.seq, event.at)

    def _call_span(self, call: Call, seq: int, at: float) -> Span:
        return self._start(*self._say.call(call, self._session.state), at, self._parent_of(seq))

    def _parent_of(self, seq: int) -> otel.Context:
        """Returns the context of the stretch in which event `seq` fell, for a span that began there."""
        began_earlier = seq < self._stretch_seq and self._earlier is not _NO_SPAN
        return _under(self._earlier if began_earlier or self._stretch is None else self._stretch)

    def _start(
        self, name: str, values: Values, at: float, parent: otel.Context, kind: SpanKind = SpanKind.INTERNAL,
        links: Sequence[Link] = (),
    ) -> Span:  # fmt: skip
        values = self._say.common(self._session.state) | _known(values)
        return self._tracer.start_span(name, parent, kind, values, links, int(at * 1e9))


def _end(span: Span, at: float, values: Values) -> None:
    span.set_attributes(_known(values))
    if error := values.get("error.type"):
        span.set_status(StatusCode.ERROR, error)
    span.end(int(at * 1e9))


def _known(values: Values) -> Values:
    return {name: value for name, value in values.items() if value is not None}


def _under(span: Span) -> otel.Context:
    return trace.set_span_in_context(span, otel.Context())


def _span_of(traceparent: str) -> Span:
    carrier = {"traceparent": traceparent}
    return trace.get_current_span(TraceContextTextMapPropagator().extract(carrier)) if traceparent else _NO_SPAN
