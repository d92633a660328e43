"""`Engine`: a store, a set of tools and options, and the actors that run sessions with them."""

import asyncio
import concurrent.futures
import os
import threading
import time
import uuid
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Self, TypeVar, Unpack

from turnlog import messages as inputs
from turnlog.actors.hooks.hook import hooks_from
from turnlog.actors.loop import LoopThread
from turnlog.actors.model.client import ModelClient
from turnlog.actors.resources import NoCredentials, SessionResources
from turnlog.actors.runtime import Runtime
from turnlog.actors.services import Services
from turnlog.audit.subscription import Subscriptions
from turnlog.budgets import Budgets, checked_budgets
from turnlog.config.keywords import EngineKeywords, SessionKeywords
from turnlog.config.resolver import Resolver, ToolLike
from turnlog.events.budgets import Budget
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError, EngineClosed, TurnlogError
from turnlog.events.labels import Labels, checked_labels, require_labels
from turnlog.events.state import State
from turnlog.lifecycle import LifecycleHooks
from turnlog.session import Session
from turnlog.store import Head, Key, Location, Log, open_log
from turnlog.store.log import check_id
from turnlog.tracing import EngineTracer

T = TypeVar("T")
CLOSE_GRACE_S = 3.0
_DORMANT = ContextVar("dormant", default=False)


@contextmanager
def dormant() -> Iterator[None]:
    """Engines that are made inside it ignore `recover` and `budgets`, so that loading a program changes no store."""
    token = _DORMANT.set(True)
    try:
        yield
    finally:
        _DORMANT.reset(token)


class Engine:
    """Runs sessions. `options` are those of `turnlog.config.options.Options`; docs/options.md lists them.

    tools: functions, and the names of built-in tools. Nothing else is offered.
    approver: called with a `Pending` for each call that needs approval.
    client: a configured anthropic SDK client, blocking or async.
    key: the store's master key: the path of its file, or its bytes. By default, `TURNLOG_KEY_FILE` names it.
    budgets: what each value of a label may spend. They are added to the store's, which every process obeys.
    tracer_provider: an OpenTelemetry provider; by default the global one, if it has been set.
    recover: carry on with every session in the store that has work and no owner, as the daemon does.
    inherit: a reopened session keeps the options that it was logged with, in place of this engine's.
    """

    def __init__(
        self,
        store: Location | Log = None,
        *,
        tools: Sequence[ToolLike] = (),
        hooks: Mapping[str, Any] | None = None,
        approver: Callable[..., Any] | None = None,
        summariser: Callable[..., Any] | None = None,
        client: Any = None,
        clock: Callable[[], float] = time.time,
        ids: Callable[[], str] = lambda: str(uuid.uuid4()),
        inherit: bool = False,
        recover: bool = False,
        budgets: Sequence[Budget] = (),
        tracer_provider: Any = None,
        requests_max: int = 1000,
        key: Key = None,
        store_bytes_max: int | None = None,
        **options: Unpack[EngineKeywords],
    ) -> None:
        if requests_max < 1:
            raise ConfigError("requests_max must be 1 or more")
        self.resolver = Resolver(options, tools, hooks_from(hooks), approver, summariser, inherit)
        self.tracer, budgets = EngineTracer(tracer_provider), checked_budgets(budgets)
        self.log = store if isinstance(store, Log) else open_log(store, key=key, bytes_max=store_bytes_max)
        self.clock, self.ids, self.lifecycle = clock, ids, LifecycleHooks()
        self._owns_log = self.log is not store
        self.budgets = Budgets(self.log, clock)
        if budgets and not _DORMANT.get():
            self.budgets.declare(budgets)
        self._closing, self._scheduling = threading.Lock(), threading.Lock()
        self._closed, self._pid = False, os.getpid()
        self._thread = LoopThread("turnlog")

        async def start() -> Runtime:
            services = Services(self.log, clock, self.tracer)
            model = ModelClient(client, services.threads, services.secrets, requests_max)
            self.tracer.platform = model.platform
            return Runtime(
                services,
                lambda *args: self.resolver.resolve(services, model, *args),
                model,
                ids,
                partial(self.resolver.options_like, services),
            )

        self.runtime: Runtime = self.call(start())
        self.secrets = self.runtime.services.secrets  # the values that are masked, and kept from child processes
        self.subscriptions = Subscriptions(self.log, self.runtime.feeds, self.runtime.live)
        self.budgets.attach(self.runtime, self._thread.loop.call_soon_threadsafe)
        if recover and not _DORMANT.get():
            self._thread.loop.call_soon_threadsafe(self.runtime.recovery.sweep)

    def session(
        self, id: str | None = None, *, messages: Sequence[Mapping[str, Any]] | None = None,
        labels: Labels | None = None, **options: Unpack[SessionKeywords],
    ) -> Session:  # fmt: skip
        """Open a session, or create it with its first input. `options` are its own, and outlive the process.

        A new session starts from `messages`, if they are given, and gets `labels`. One that exists must have them.
        """
        id = check_id(self.ids() if id is None else id)
        if (labels := checked_labels(labels)) and (head := self.log.backend.head(id)) and not head.deleted_by:
            require_labels(id, self.log.backend.labels(id), labels)
        self.budgets.note_labels(labels)
        overrides = self.resolver.own_options(options) if options else {}
        return Session(self, id, overrides, inputs.seeded(messages) if messages else None, labels)

    def sessions(self, *, labels: Labels | None = None) -> list[Head]:
        """Lists the sessions that have all of `labels`, newest first, without subagents."""
        return sorted(self.log.roots(labels), key=lambda head: -head.updated_at)

    @property
    def loaded(self) -> Collection[str]:
        """A live view of the ids of the sessions and subagents that this engine is running."""
        return self.runtime.live.keys()

    def observe(self, observer: Callable[[str, Sequence[object]], None]) -> None:
        """Call `observer` on the actors' loop with each commit's session and events. It must not block."""
        self.runtime.observers.append(observer)

    def host_mcp_servers(self, send: Callable[[str, Json], Awaitable[Json | None]]) -> None:
        """Reach MCP servers of type "sdk" through `send(server, message)`. Call it before a session loads."""
        from turnlog.tools.mcp import register_sdk_transport

        register_sdk_transport(self.runtime.services, send)

    async def asweep(self, every_s: float | None) -> None:
        """From now on, carry on with every turn in the store that has no owner. None stops that."""

        async def switch() -> None:
            recovery = self.runtime.recovery
            recovery.stop_sweeping() if every_s is None else recovery.sweep(every_s)

        await self.acall(switch())

    async def acheck_health(self) -> None:
        """Raises unless the actors answer and the store can be read and written."""

        async def look() -> None:
            await self.runtime.services.threads.run(self.log.backend.head, "healthz")
            await self.runtime.check_writes()

        await self.acall(look())

    async def adefault_resources(self) -> SessionResources:
        """Resolves what a new session with no options of its own would get. Nothing is logged or left running."""

        async def resolve(blank: State) -> SessionResources:
            resources = await self.resolver.resolve(
                self.runtime.services, self.runtime.model, blank, {}, "open", preview=True
            )
            resources.release()
            await self.lifecycle.end(self.runtime, blank.session, "other")
            return resources

        return await self.acall(resolve(State(session=f"probe-{os.urandom(8).hex()}")))

    async def awarm_up(self, session: Session | None = None) -> None:
        """Load the SDK now. Raises if the session, or else a new one, would have no credentials."""
        try:
            await self.acall(self.runtime.model.warm_up())
        except NoCredentials:
            found = (await (session or self.session()).apreview()).inventory
            await self.acall(self.runtime.model.warm_up(has_key_helper=bool(found and "key_helper" in found.value)))

    def close(self, grace_s: float = CLOSE_GRACE_S) -> None:
        """Stop, leaving open turns resumable. Changing calls and hooks that are running get `grace_s` to finish."""
        if os.getpid() != self._pid:  # its sessions and its locks are still the parent process's
            return
        with self._closing:
            if self._closed:
                return
            try:
                self.call(self._shut_down(grace_s))
            finally:
                with self._scheduling:
                    self._closed = True
                self.runtime.services.user_code.close()
                self._thread.stop()
                self.runtime.services.threads.close()
                self.subscriptions.close()
                if self._owns_log:
                    self.log.close()

    async def aclose(self, grace_s: float = CLOSE_GRACE_S) -> None:
        await asyncio.to_thread(self.close, grace_s)

    async def _shut_down(self, grace_s: float) -> None:
        await self.lifecycle.end_all(self.runtime)
        await self.runtime.close(grace_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        self.runtime.services.user_code.loop = asyncio.get_running_loop()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the actors' loop, and wait for it."""
        try:
            return self._schedule(work).result()
        except concurrent.futures.CancelledError:
            raise EngineClosed from None

    async def acall(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return await asyncio.wrap_future(self._schedule(work))
        except asyncio.CancelledError:
            if (caller := asyncio.current_task()) and not caller.cancelling():
                raise EngineClosed from None
            raise

    def _schedule(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        if os.getpid() != self._pid:
            work.close()
            raise TurnlogError("an engine's threads do not survive a fork: make a new Engine in the child process")
        with self._scheduling:  # whatever gets in before the loop is told to stop is cancelled by it
            if self._closed:
                work.close()
                raise EngineClosed
            return asyncio.run_coroutine_threadsafe(work, self._thread.loop)

    def check_may_block(self) -> None:
        """Waiting for a turn on the loop that runs its async tools would wait for ever."""
        if self.runtime.services.user_code.is_current_loop():
            raise TurnlogError("in an async tool or hook, or under `async with`, await arun, astream or aresume")
