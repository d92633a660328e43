"""The driver: the actor that steps the host, and carries out its effects. It decides nothing."""

import asyncio
import importlib
import os
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from contextvars import Context
from typing import Any

import pykka

from turnlog.actors import logs
from turnlog.actors.feeds import Feeds, Item
from turnlog.actors.handle import Receipt, SessionHandle
from turnlog.actors.loop import LoopActor
from turnlog.actors.model.client import ModelClient
from turnlog.actors.runtime import dispatch
from turnlog.actors.runtime import effects as fx
from turnlog.actors.runtime import messages as msg
from turnlog.actors.runtime.committer import Committer
from turnlog.actors.runtime.host import Host
from turnlog.actors.runtime.loader import Loader
from turnlog.actors.services import Services
from turnlog.actors.worker import Cancel, Job
from turnlog.events.state import State
from turnlog.store import Conflict, StoreError
from turnlog.store.backend import Put

FLUSH_EVERY = 256  # messages, so that an inbox that is never empty holds up no commit
PROBE_BYTES = 256 << 10  # too many for the scraps of room in a full store
PROBE_EVERY_S = 1.0
_PROBE_RECORD = "write-probe"


class Driver(LoopActor):
    def __init__(
        self,
        host: Host,
        loader: Loader,
        services: Services,
        model: ModelClient,
        feeds: Feeds,
        make_handle: Callable[[State], SessionHandle],
        unloaded: Callable[[fx.Unloaded], None],
    ) -> None:
        super().__init__()
        self.live: dict[str, SessionHandle] = {}
        self.observers: list[Callable[[str, Sequence[Item]], None]] = []  # they see every commit, and must not block
        self.write_failure: StoreError | None = None  # why the last commit stored nothing
        self._host, self._loader, self._services, self._model, self._feeds = host, loader, services, model, feeds
        self._make_handle, self._unloaded = make_handle, unloaded
        self._loop = asyncio.get_running_loop()
        self._committer = Committer.start(services.log, self.tell)
        self._workers: dict[str, pykka.ActorRef[Any]] = {}
        self._alarms: dict[tuple[str, str], asyncio.TimerHandle] = {}
        self._unflushed = 0
        self._probe_at = 0.0

    def tell(self, message: msg.Message) -> None:
        """From any thread. Once the driver has stopped, nobody is waiting for the news."""
        with suppress(pykka.ActorDeadError):
            self.actor_ref.tell(message)

    def on_receive(self, message: msg.Message) -> None:
        effects = self._host.step(message)
        self._unflushed += 1
        if isinstance(message, msg.Committed):
            self._note_health(message.results)
        elif self.actor_inbox.empty() or self._unflushed >= FLUSH_EVERY:
            self._unflushed = 0
            effects += self._host.step(msg.Flush())
        for effect in effects:
            try:
                self._perform(effect)
            except BaseException as error:  # the other effects are still owed, perhaps to other sessions
                self.supervise(effect, error)

    def supervise(self, message: object, error: BaseException) -> None:
        if isinstance(message, fx.Dispatch):
            self.tell(msg.Finished(message.entry.state.session, message.job, (), error))
        else:
            logs.logger().error("internal error", during=type(message).__name__, exc_info=error)

    def _perform(self, effect: fx.Effect) -> None:
        match effect:
            case fx.Commit():
                self._committer.tell(effect)
            case fx.Advanced(state, items, caller):
                self.live[state.session].advance(state)
                self._services.tracer.committed(state.session, items, caller)
                logs.committed(state.session, items)
                for observer in self.observers:
                    observer(state.session, items)
            case fx.Dispatch():
                self._dispatch(effect)
            case fx.Publish(session, items):
                self._feeds.publish(session, items)
            case fx.Reply(asyncio.Future() as reply, result):
                _resolve(reply, result)
            case fx.Cancel(job, entry, how):
                self._worker(dispatch.WORKER_OF[type(entry.event)]).tell(Cancel(job, how))
            case fx.Load():
                self._read(self._loader.load(effect))
            case fx.Refresh():
                self._read(self._loader.refresh(effect))
            case fx.Opened(state):
                self.live[state.session] = self._make_handle(state)
                self._services.tracer.opened(self.live[state.session])
            case fx.SetAlarm(alarm, delay_s):
                self._clear_alarm(alarm.session, alarm.kind)
                self._alarms[alarm.session, alarm.kind] = self._loop.call_later(max(delay_s, 0.0), self._ring, alarm)
            case fx.Dispose(resources):
                resources.release()
            case fx.Release(root):
                self._services.log.release(root)
            case fx.Unloaded(state):
                for kind in ("deadline", "commit", "grace", "cancel"):
                    self._clear_alarm(state.session, kind)
                self.live.pop(state.session).close()
                self._services.tracer.unloaded(state.session)
                self._unloaded(effect)

    def _dispatch(self, order: fx.Dispatch) -> None:
        entry, caller = order.entry, order.caller or Context()
        session, worker = self.live[entry.state.session], dispatch.WORKER_OF[type(entry.event)]
        caller = self._services.tracer.job_context(session.id, entry.event, caller)
        own = order.resources.own_of(worker)
        job = Job(
            order.job, entry.event, entry.state, entry.body, order.resources, own, session, self._services, caller
        )
        self._worker(worker).tell(job)

    def _worker(self, name: str) -> pykka.ActorRef[Any]:
        if name not in self._workers:
            module, _, actor = dispatch.WORKERS[name].partition(":")
            ports = [self._model] if name in dispatch.MODEL_WORKERS else []
            self._workers[name] = getattr(importlib.import_module(module), actor).start(*ports)
        return self._workers[name]

    def _read(self, reading: Coroutine[Any, Any, msg.Message]) -> None:
        async def read() -> None:
            self.tell(await reading)

        self._services.spawn(read())

    def _ring(self, alarm: msg.Alarm) -> None:
        del self._alarms[alarm.session, alarm.kind]
        self.tell(alarm)

    def _clear_alarm(self, session: str, kind: str) -> None:
        if timer := self._alarms.pop((session, kind), None):
            timer.cancel()

    def _note_health(self, results: Sequence[object]) -> None:
        failures = [result for result in results if isinstance(result, StoreError) and not isinstance(result, Conflict)]
        self.write_failure = failures[0] if len(failures) == len(results) else None

    async def check_writes(self) -> None:
        """Raises the last commit's failure, unless a trial write shows that the store has recovered since."""
        backend, failure = self._services.log.backend, self.write_failure

        def probe() -> bool:
            data = os.urandom(PROBE_BYTES)
            written = backend.update([Put(_PROBE_RECORD, data, backend.get(_PROBE_RECORD))])
            return written and backend.update([Put(_PROBE_RECORD, None, data)])

        if failure and self._loop.time() >= self._probe_at:
            self._probe_at = self._loop.time() + PROBE_EVERY_S
            if await self._services.threads.run(probe) and self.write_failure is failure:
                self.write_failure = None
        if self.write_failure:
            raise StoreError(str(self.write_failure))

    def on_stop(self) -> None:
        for timer in self._alarms.values():
            timer.cancel()
        for actor in (*self._workers.values(), self._committer):
            actor.stop(block=False)


def _resolve(reply: "asyncio.Future[Receipt]", result: Receipt | BaseException) -> None:
    if reply.done():  # its caller has given up
        return
    if isinstance(result, BaseException):
        reply.set_exception(result)
    else:
        reply.set_result(result)
