"""Runs one recording's inputs again, in a runtime of its own that borrows the engine's options and model client."""

import copy
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace as replace_fields
from typing import Any, Protocol, TypeVar, cast

from msgspec.structs import replace

from turnlog.actors.executor.context import CallContext
from turnlog.actors.feeds import Feed, Item, Quiescent
from turnlog.actors.handle import Events
from turnlog.actors.model.client import ModelClient
from turnlog.actors.resources import SessionResources
from turnlog.actors.runtime import Runtime
from turnlog.actors.services import Services
from turnlog.audit.comparing.recording import Exchange, Recording, exchanges
from turnlog.audit.comparing.standins import StandIns
from turnlog.config import private
from turnlog.config.options import merged
from turnlog.config.resolver import Resolver
from turnlog.events import types as ev
from turnlog.events.content import Json, copied
from turnlog.events.errors import Refused, TurnlogError
from turnlog.events.rules import hooks
from turnlog.events.state import State
from turnlog.events.usage import Usage
from turnlog.store import Log
from turnlog.store.temporary import temporary_log
from turnlog.views import Call, Input, Reading, Record, Request
from turnlog.views.records import value_of

T = TypeVar("T")
SPARE_STEPS = 10  # a turn may take twice its recorded steps and these, so a model that loops is stopped
_FAILURES = ("api_error", "engine_error")


class EnginePort(Protocol):
    """The part of an `Engine` that a comparison borrows."""

    ids: Callable[[], str]
    resolver: Resolver
    runtime: Runtime

    def call(self, work: Coroutine[Any, Any, T]) -> T: ...


class SharedBudget:
    """What all the trials of a comparison may spend. When it runs out, it stops them."""

    def __init__(self, usd: float | None) -> None:
        self._usd, self._nanodollars, self._why = usd, 0, ""
        self._feeds: set[Feed] = set()
        self._lock = threading.Lock()

    def charge(self, usage: Usage) -> None:
        self._nanodollars += usage.nanodollars
        if self._usd is not None and usage.unpriced:
            self.stop(f"the budget cannot be kept, since {usage.model} has no known price: give prices, or no budget")
        elif self._usd is not None and self._nanodollars >= self._usd * 1e9:
            self.stop(f"the budget of ${self._usd:g} is spent")

    def stop(self, why: str) -> None:
        with self._lock:
            self._why = self._why or why
            for feed in self._feeds:
                feed.push([Refused(self._why)])

    def check(self) -> None:
        if self._why:
            raise Refused(self._why)

    def watch(self, feed: Feed, watching: bool) -> None:
        """Adds or removes a feed that gets an error when the trials are to stop."""
        with self._lock:
            (self._feeds.add if watching else self._feeds.discard)(feed)


class Trial:
    def __init__(self, engine: EnginePort, recording: Recording, options: Json, budget: SharedBudget, run_hooks: bool):
        self.problem = ""
        self._engine, self._recording, self._options, self._budget = engine, recording, options, budget
        self._run_hooks = run_hooks
        self._stand_ins = StandIns(recording, self._steer)
        self._reading, self._records = Reading(), list[Record]()
        self._feed = Feed(only=(ev.TurnEnded,))
        self._state = State()
        self._turns_before: list[int] = []  # for each recorded turn that has been begun again
        self._waiting: list[Input] = []  # of the recorded turn, not yet given
        self._exchange = recording.exchanges[0]
        self._offset_s = 0.0

    def run(self) -> list[list[Exchange]]:
        """Returns the turn or turns that each recorded one took this time. It blocks."""
        try:
            self._budget.check()
            with temporary_log(named=self._run_hooks) as log:
                self._engine.call(self._run(log))
        except TurnlogError as error:
            self.problem = str(error)
        made = exchanges(self._records)
        bounds = zip(self._turns_before, [*self._turns_before[1:], len(made)], strict=False)
        return [made[first:last] for first, last in bounds if first < last]

    async def _run(self, log: Log) -> None:
        engine, services = self._engine, Services(log, lambda: time.time() + self._offset_s)
        theirs = engine.runtime.services
        services.secrets, services.user_code.loop = theirs.secrets, theirs.user_code.loop
        model = cast(ModelClient, _Borrowed(engine.runtime.model))
        self._runtime = Runtime(services, self._resolve, model, engine.ids, lambda _: {})  # it has no schedules
        self._runtime.observers.append(self._observe)
        self._runtime.feeds.add(self._recording.session, self._feed)
        self._budget.watch(self._feed, True)
        try:
            for exchange in self._recording.exchanges:
                await self._repeat(exchange)
        finally:
            self._budget.watch(self._feed, False)
            await self._runtime.close(0)
            await services.threads.run(services.user_code.close)
            services.threads.close()

    async def _repeat(self, exchange: Exchange) -> None:
        """Input that came as the turn ran is given with the result that it followed, or else after the turn."""
        self._budget.check()
        if self._state.turn:
            raise Refused(f"the run is parked, so turn {exchange.turn.turn} cannot begin")
        self._exchange, self._stand_ins.turn = exchange, exchange.turn.turn
        self._offset_s = exchange.turn.at - time.time()  # the model is told the date
        self._waiting = sorted(exchange.inputs, key=lambda input: input.end_seq)
        self._turns_before.append(self._state.turns)
        events: Events = [] if self._state.seq else [copied(event) for event in self._recording.seed]
        while self._waiting and not self._state.turn:
            await self._submit([*events, *self._take_inputs(self._waiting[0].end_seq)])
            events = []
            if (last := self._state.last) and not self._state.turn and last.reason in _FAILURES:
                raise Refused(f"turn {exchange.turn.turn} failed: {value_of(last.text)}")

    def _take_inputs(self, seq: int) -> list[ev.InputReceived]:
        """Returns those that the recorded model saw first in the request that follows event `seq`."""
        upto = next((request.seq for request in self._exchange.requests if request.seq > seq), float("inf"))
        due = [input for input in self._waiting if input.end_seq < upto]
        del self._waiting[: len(due)]
        return [self._again(input) for input in due]

    def _again(self, input: Input) -> ev.InputReceived:
        """Copies a recorded input. Only the engine's own slash commands stay commands, so no project's is expanded."""
        received = copied(self._recording.received[input.seq])
        harmless = bool(self._exchange.turn.started.command) or not _first_word(input).startswith("/")
        return replace(received, at=0.0, key="", typed=received.typed and harmless)

    async def _steer(self, recorded: Call, context: CallContext) -> None:
        for input in self._take_inputs(recorded.seq) if recorded.turn == self._exchange.turn.turn else ():
            await context.record(input)

    async def _submit(self, events: Events) -> None:
        """Returns when the session is idle or parked."""
        overrides = merged(await self._runtime.services.threads.run(self._own_options), self._options)
        recording, opening = self._recording, [] if self._state.seq else [_session_start]
        receipt = await self._runtime.submit(
            recording.session, [*opening, *events], overrides=overrides, create=True, labels=recording.labels
        )
        while True:
            for item in await self._feed.atake():
                if isinstance(item, Quiescent) and item.state.seq >= receipt.state.seq:
                    self._state = item.state
                    return
                # The response that spends the last of the budget may be the one that ends the turn.
                if isinstance(item, Exception) and not self._has_ended():
                    raise item

    def _own_options(self) -> Json:
        """Returns the options that the recorded turn had from its session, as one layer. It blocks."""
        recording, source = self._recording, copy.copy(self._runtime.services)
        source.log = recording.log
        own = private.restored(source, recording.session, recording.overrides[self._exchange.turn.turn])
        lasting = {name: value for name, value in own.items() if name not in ("this_run", "run", "kept")}
        return merged(lasting, own.get("this_run", {}))

    def _has_ended(self) -> bool:
        handle = self._runtime.live.get(self._recording.session)
        return self._reading.turn is None and (handle is None or handle.state.status == "idle")

    async def _resolve(self, state: State, overrides: Json, _why: str) -> SessionResources:
        services, model = self._runtime.services, self._runtime.model
        real = await self._engine.resolver.resolve(services, model, state, overrides, "open", preview=True)
        if problem := self._why_it_would_act(real):
            real.release()
            raise Refused(problem)
        resources, exchange = self._stand_ins.replacing(real, run_hooks=self._run_hooks), self._exchange
        steps = 2 * exchange.steps + SPARE_STEPS if exchange.ending == "completed" else max(exchange.steps, 1)
        settings = resources.config.settings
        settings = replace(settings, max_turns=min(steps, settings.max_turns or steps))
        return replace_fields(resources, config=replace(resources.config, settings=settings))

    def _why_it_would_act(self, resources: SessionResources) -> str:
        if "mcp_servers" in (value_of(resources.config.extra_body) or {}):
            return "the API would call the MCP servers in extra_body itself, and they could act"
        commands = {f"/{name}".lower() for name in value_of(resources.config.commands) or {}}
        for input in self._exchange.inputs:
            if self._recording.received[input.seq].typed and (word := _first_word(input)) in commands:
                return f"turn {input.turn} has the command {word}, and expanding it could run shell commands"
        return ""

    def _observe(self, _session: str, items: Sequence[Item]) -> None:
        """Reads each commit, before any of its work is dispatched."""
        for event in (item for item in items if isinstance(item, ev.Event)):
            for record in self._reading.take(event):
                if record.seq == event.seq:
                    self._records.append(record)
                if isinstance(record, Call) and record.discarded:
                    self._stand_ins.discarded(record)
                elif isinstance(record, Call) and record.seq == event.seq:
                    self._stand_ins.proposed(record)
                elif isinstance(record, Request) and record.end_seq == event.seq:
                    for usage in record.usage:
                        self._budget.charge(usage)


def _session_start(state: State) -> tuple[ev.Event, ...]:
    return hooks.fire(state, "SessionStart", "startup", lambda: {"source": "startup"})


def _first_word(input: Input) -> str:
    return "".join(input.blocks[0].text.split(maxsplit=1)[:1]).lower()


class _Borrowed:
    """The engine's model client, which a trial's runtime uses and must not close."""

    def __init__(self, client: ModelClient) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    async def close(self) -> None:
        """The engine closes it."""
