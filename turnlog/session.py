"""A handle on one session. It holds nothing but an id: the session itself is its log."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Protocol, Unpack

from turnlog import answers, control, messages, waits
from turnlog.actors.handle import Events, Receipt
from turnlog.actors.hooks.approver import Allow, Deny, Pending
from turnlog.actors.runtime import Runtime
from turnlog.audit.history import History, outstanding
from turnlog.audit.subscription import Subscription, Subscriptions
from turnlog.config.keywords import SessionKeywords
from turnlog.config.loading import overrides_for_copy
from turnlog.config.resolver import Resolver
from turnlog.events import types as ev
from turnlog.events.content import Json
from turnlog.events.errors import Refused
from turnlog.events.labels import Labels, as_content
from turnlog.events.settings import Config
from turnlog.events.state import State
from turnlog.lifecycle import LifecycleHooks
from turnlog.messages import Input, When
from turnlog.results import Result
from turnlog.store import Log
from turnlog.store.log import SUBAGENT_MARK, os_user, root_of
from turnlog.stream import Caller, Stream

if TYPE_CHECKING:
    from turnlog.views import Message

_ENDINGS = (ev.TurnStarted, ev.TurnEnded, ev.InputReturned)


class EnginePort(Caller, Protocol):
    """The part of an `Engine` that is reached through a session."""

    log: Log
    clock: Callable[[], float]
    ids: Callable[[], str]
    runtime: Runtime
    resolver: Resolver
    lifecycle: LifecycleHooks
    subscriptions: Subscriptions

    def session(self, id: str | None = None) -> "Session": ...

    def close(self) -> None: ...


class Session:
    def __init__(
        self, engine: EnginePort, id: str, overrides: Json, seed: ev.MessagesSeeded | None, labels: Labels
    ) -> None:
        self.engine = engine
        self.id = id
        self._overrides, self._seed = overrides or None, seed  # until they are logged
        self._this_run: Json = overrides.get("this_run", {})
        self._labels = labels  # checked at each submission, in case someone else creates the session first

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    def run(self, content: Input, *, when: When = "next", key: str = "", by: str = "") -> Result:
        """Give input, and wait for the turn that answers it to end or park."""
        return self._stream([_input(content, when, key, by)], only=_ENDINGS).finish()

    async def arun(self, content: Input, *, when: When = "next", key: str = "", by: str = "") -> Result:
        return await self._stream([_input(content, when, key, by)], only=_ENDINGS).afinish()

    def stream(
        self, content: Input | None = None, *, when: When = "next", key: str = "", by: str = "", raw: bool = False,
        force: bool = False, interrupt: bool = False, after: int | None = None,
    ) -> Stream:  # fmt: skip
        """As `run`, or without content as `resume`, but item by item.

        `raw` adds the API's own stream events. `interrupt` ends any open turn first, in the same commit.
        With `after`, it starts with the events since that one.
        """
        events: list[ev.Event] = [ev.InterruptRequested(by=_author(by))] if interrupt else []
        events += _resumption(force) if content is None else [_input(content, when, key, by)]
        return self._stream(events, raw=raw, after=after)

    astream = stream

    def subscribe(self, after: int = 0, *, raw: bool = False) -> Subscription:
        """Follow the session from event `after` on, whichever process runs it. It starts nothing; close it."""
        return self.engine.subscriptions.open(self.id, after, raw=raw)

    def resume(self, *, force: bool = False) -> Result:
        """Finish what a crash, a shutdown or an approval left open. If nothing is, the last turn's result.

        `force` also restarts a turn that is parked for a rate limit, or for crashing its process.
        """
        return self._stream(_resumption(force), only=_ENDINGS).finish()

    async def aresume(self, *, force: bool = False) -> Result:
        return await self._stream(_resumption(force), only=_ENDINGS).afinish()

    def send(
        self, content: Input, *, when: When = "next", key: str = "", by: str = "", at: datetime | None = None
    ) -> bool:
        """Queue input, for now or for the time `at`, and return once it is on disk. False if `key` has been seen."""
        return self.engine.call(self._send(_input(content, when, key, by), at))

    async def asend(
        self, content: Input, *, when: When = "next", key: str = "", by: str = "", at: datetime | None = None
    ) -> bool:
        return await self.engine.acall(self._send(_input(content, when, key, by), at))

    def schedule(
        self, name: str, content: Input, *, cron: str, tz: str = "UTC", fresh: bool = False, by: str = ""
    ) -> None:
        """Give this input at each time that `cron` names; with `fresh`, to a new session each time."""
        self.engine.call(self._schedule(name, _input(content, "next", "", by), cron, tz, fresh))

    async def aschedule(
        self, name: str, content: Input, *, cron: str, tz: str = "UTC", fresh: bool = False, by: str = ""
    ) -> None:
        await self.engine.acall(self._schedule(name, _input(content, "next", "", by), cron, tz, fresh))

    def unschedule(self, name: str, *, by: str = "") -> bool:
        """Cancel a timer. False if there is none of that name."""
        return self.engine.call(self._unschedule(name, by))

    async def aunschedule(self, name: str, *, by: str = "") -> bool:
        return await self.engine.acall(self._unschedule(name, by))

    def resolve(self, call: str | Pending, result: object = None, *, error: str | None = None, by: str = "") -> None:
        """Give a deferred call its result, once. `resume` waits for the rest of the turn."""
        self.engine.call(self._resolve(call, result, error, by))

    async def aresolve(
        self, call: str | Pending, result: object = None, *, error: str | None = None, by: str = ""
    ) -> None:
        await self.engine.acall(self._resolve(call, result, error, by))

    async def adeliver(self, event: ev.Event) -> bool:
        """Log a ready-made input, answer or request, and act on it. False if it was a repeat or meant nothing."""
        return await self.engine.acall(self._deliver(event))

    def post(self, event: ev.Event) -> bool:
        """Leaves the event in the inbox, for whoever runs the session next. It is checked as by `adeliver`."""
        return control.post(self.engine.runtime, self.id, event, labels=self._labels)

    def interrupt(self, *, by: str = "") -> bool:
        """End the open turn. False if there is none."""
        return self.engine.call(self._interrupt(by))

    async def ainterrupt(self, *, by: str = "") -> bool:
        return await self.engine.acall(self._interrupt(by))

    def approve(self, call: str | Pending, *, input: Json | None = None, by: str = "") -> None:
        """Let a waiting call run, with `input` in place of the model's if given. `resume` waits for the rest."""
        self.engine.call(self._answer(call, Allow(input, _author(by))))

    async def aapprove(self, call: str | Pending, *, input: Json | None = None, by: str = "") -> None:
        await self.engine.acall(self._answer(call, Allow(input, _author(by))))

    def deny(self, call: str | Pending, message: str = "", *, interrupt: bool = False, by: str = "") -> None:
        self.engine.call(self._answer(call, Deny(message, interrupt, _author(by))))

    async def adeny(self, call: str | Pending, message: str = "", *, interrupt: bool = False, by: str = "") -> None:
        await self.engine.acall(self._answer(call, Deny(message, interrupt, _author(by))))

    def configure(self, **options: Unpack[SessionKeywords]) -> State:
        """Change this session's own options at once, creating it if need be. They outlive the process."""
        return self.engine.call(self._configure(self.engine.resolver.own_options(options)))

    async def aconfigure(self, **options: Unpack[SessionKeywords]) -> State:
        return await self.engine.acall(self._configure(self.engine.resolver.own_options(options)))

    def lasting_options(self) -> Json:
        """Returns this session's own options, with the private values that its log leaves out."""
        return overrides_for_copy(self.engine.runtime.services, self.state)

    async def apreview(self) -> Config:
        """What its next turn would run under. Nothing is logged."""
        return await self.engine.acall(self._preview())

    def fork(self, at: int | None = None, *, id: str | None = None) -> "Session":
        """A new session that shares this one's log up to event `at`."""
        from turnlog.audit.forks import fork

        engine = self.engine
        return engine.session(fork(engine.log, self.id, at, id or engine.ids(), clock=engine.clock))

    def close(self, reason: str = "other") -> None:
        """Run the SessionEnd hooks and end its MCP servers. The session can be used again."""
        self.engine.call(self.engine.lifecycle.end(self.engine.runtime, self.id, reason))

    async def aend(self, reason: str = "other") -> None:
        """As `close`, for async code."""
        await self.engine.acall(self.engine.lifecycle.end(self.engine.runtime, self.id, reason))

    @property
    def exists(self) -> bool:
        return self.engine.log.backend.head(self.id) is not None

    @property
    def state(self) -> State:
        """The fold of the log."""
        if not self.exists:
            return State(session=self.id, logged_labels=as_content(self._labels))
        return History(self.engine.log, self.id).state()

    @property
    def labels(self) -> dict[str, str]:
        """The labels that it was created with, or will be."""
        return self.engine.log.backend.labels(self.id) if self.exists else dict(self._labels)

    @property
    def pending(self) -> tuple[Pending, ...]:
        """The questions that wait for an answer, its subagents' included."""
        state = self._with_inbox()
        return tuple(Pending.of(self.id, request, state) for request in state.pending)

    @property
    def schedules(self) -> tuple[waits.Schedule, ...]:
        """Its timers, the soonest first."""
        return waits.schedules_of(self._with_inbox())

    def _with_inbox(self) -> State:
        return outstanding(self.engine.log, self.id) if self.exists else State(session=self.id)

    def messages(self) -> "list[Message]":
        """The conversation as a person would see it: all that was said, with each call and what came of it."""
        from turnlog import views

        return views.messages(History(self.engine.log, self.id).events()) if self.exists else []

    def events(self, after: int = 0) -> list[ev.Event]:
        """Erased content reads as its replacement. For a log too long to hold, `audit.show` is an iterator."""
        return list(History(self.engine.log, self.id).events(after)) if self.exists else []

    def _stream(
        self, events: Sequence[ev.Event], *, only: tuple[type, ...] = (), raw: bool = False, after: int | None = None
    ) -> Stream:
        def subscribe() -> Subscription:  # the turn runs here, so there is nothing to poll for
            return self.engine.subscriptions.open(self.id, after, only=only, raw=raw, poll_s=None)

        async def submit() -> tuple[Receipt, Any]:
            receipt = await self._submit(events)
            return receipt, self.engine.resolver.output_type(receipt.state)

        key = next((event.key for event in events if isinstance(event, ev.InputReceived)), "")
        return Stream(self.engine, subscribe, submit, self.interrupt, key)

    def _new_options(self) -> Json | None:
        """Another process may have used the session meanwhile, so each load is reminded of this one's `this_run`."""
        if self._this_run and self.id not in self.engine.runtime.live:
            return {"standing": self._this_run} | (self._overrides or {})
        return self._overrides

    def _opening(self) -> Events:
        if SUBAGENT_MARK in self.id:
            raise Refused(f"session {self.id} is a subagent's: act on {root_of(self.id)}")
        seed = self._seed
        return [
            lambda state: [seed] if seed and not (state.view.length or state.turns) else [],
            self.engine.lifecycle.start,
        ]

    async def _submit(self, events: Sequence[ev.Event]) -> Receipt:
        runtime, opening = self.engine.runtime, self._opening()
        has_input = any(isinstance(event, ev.InputReceived) for event in events)
        if not has_input and self.id not in runtime.live and await control.is_at_rest(runtime, self.id):
            return Receipt((), await runtime.services.threads.run(lambda: self.state))
        receipt = await runtime.submit(
            self.id, [*opening, *events], overrides=self._new_options(), create=has_input, labels=self._labels
        )
        self._overrides = self._seed = None
        for event in events:
            await control.check_repeat(runtime, self.id, event, receipt)
        return receipt

    async def _deliver(self, event: ev.Event) -> bool:
        runtime, opening = self.engine.runtime, self._opening()
        delivered = await control.deliver(runtime, self.id, event, opening, self._new_options(), self._labels)
        self._overrides = self._seed = None
        return delivered

    async def _send(self, input: ev.InputReceived, at: datetime | None) -> bool:
        return await self._deliver(input if at is None else waits.timed(input, at))

    async def _schedule(self, name: str, input: ev.InputReceived, cron: str, tz: str, fresh: bool) -> None:
        await self._deliver(waits.recurring(input, name, cron, tz, fresh, self.engine.clock()))

    async def _unschedule(self, name: str, by: str) -> bool:
        return await self._deliver(ev.ScheduleCancelled(name=waits.schedule_name(name), by=_author(by)))

    async def _resolve(self, call: str | Pending, result: object, error: str | None, by: str) -> None:
        runtime, id = self.engine.runtime, call.id if isinstance(call, Pending) else call
        event = await runtime.services.threads.run(
            waits.resolution, self.engine.log, self.id, id, result, error, _author(by)
        )
        await (self.engine.session(root_of(self.id)) if event.origin else self)._deliver(event)

    async def _interrupt(self, by: str) -> bool:
        self._opening()
        return await control.interrupt(self.engine.runtime, self.id, _author(by))

    async def _answer(self, call: str | Pending, verdict: Allow | Deny) -> None:
        answer = verdict.answer(call.id if isinstance(call, Pending) else messages.label(call, "call"))
        if answer.input or not (isinstance(call, Pending) and call.kind == "permission"):
            await self.engine.runtime.services.threads.run(answers.check_input, self.engine.log, self.id, answer)
        await self._deliver(answer)

    async def _preview(self) -> Config:
        runtime = self.engine.runtime
        if handle := runtime.live.get(self.id):
            return handle.state.config
        state = await runtime.services.threads.run(lambda: self.state)
        new = self._new_options() or {}
        resolve = self.engine.resolver.resolve
        resources = await resolve(runtime.services, runtime.model, state, new, "open", preview=True)
        resources.release()
        return resources.config

    async def _configure(self, options: Json) -> State:
        runtime, opening = self.engine.runtime, self._opening()
        overrides = (self._new_options() or {}) | options
        receipt = await runtime.submit(self.id, opening, overrides=overrides, create=True, labels=self._labels)
        self._overrides = self._seed = None
        self._this_run = options.get("this_run", {k: v for k, v in self._this_run.items() if k not in options})
        for child in sorted(id for id in runtime.live if id.startswith(self.id + SUBAGENT_MARK)):
            await runtime.submit(child, overrides={}, load=False)
        return receipt.state


def _author(by: str) -> str:
    return messages.label(by, "by") or os_user()


def _input(content: Input, when: When, key: str, by: str) -> ev.InputReceived:
    return messages.received(content, when, key, _author(by))


def _resumption(force: bool) -> list[ev.Event]:
    return [ev.TurnUnparked(by=os_user())] if force else []
