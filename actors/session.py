"""The session actor: it feeds events to the machine, commits what comes out, and only then lets anything act.

It unloads once nothing is uncommitted, no job is running, and the session is idle or parked. It can also be made to:

    Shutdown(grace) ─► draining ─► cancelling ─► done        draining: only work that is worth finishing goes on
    a fault ──────────────────► cancelling                cancelling: jobs get `CANCEL_WAIT_S` to end
                                                          done: `WorkLost` is being committed
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from turnlog.actors import dispatch, logs
from turnlog.actors.feeds import Item, Quiescent
from turnlog.actors.handle import Receipt, SessionHandle, Shutdown, Submit
from turnlog.actors.loop import LoopActor
from turnlog.actors.resources import SessionResources
from turnlog.actors.worker import Cancel, Finished, Job
from turnlog.events import types as ev
from turnlog.events.errors import IllegalEvent, Refused
from turnlog.events.machine import Entry, Machine
from turnlog.store import Batch, Head

CANCEL_WAIT_S = 3.0  # for cancelled jobs to end, when the session is leaving


@dataclass(frozen=True, slots=True)
class _Committed:
    result: Head | Exception


class _OutOfTime:
    pass


@dataclass(slots=True)
class _Pending:
    entries: list[Entry] = field(default_factory=list)
    consumed: list[int] = field(default_factory=list)
    replies: list[tuple["asyncio.Future[Receipt]", list[ev.Event]]] = field(default_factory=list)


class SessionActor(LoopActor):
    def __init__(self, link: SessionHandle, machine: Machine, head: Head | None, resources: SessionResources) -> None:
        super().__init__()
        self._link, self._runtime = link, link.runtime
        self._machine, self._head = machine, head
        self._equipment = [resources]  # the last is current; jobs may still be using the others
        self._pending = _Pending()
        self._syncing: _Pending | None = None
        self._jobs: list[Job] = []
        self._news: list[Item] = []  # committed, and not yet published
        self._mail_seen: set[int] = set()
        self._timer: tuple[float, asyncio.TimerHandle] | None = None
        self._leaving: Literal["draining", "cancelling", "done"] | None = None
        self._countdown: asyncio.TimerHandle | None = None
        self._error: BaseException | None = None

    def on_receive(self, message: object) -> None:
        if isinstance(message, Finished):
            self._finished(message)
        elif isinstance(message, _Committed):
            self._committed(message.result)
        elif isinstance(message, Submit):
            self._submitted(message)
        elif isinstance(message, Shutdown):
            self._leave(message.grace_s)
        elif isinstance(message, _OutOfTime) and self._leaving == "draining":
            self._cancel_all("abandon")
        elif isinstance(message, _OutOfTime):  # what has not ended by now never will
            self._jobs.clear()
        self._move_on()
        self._publish()

    def supervise(self, message: object, error: BaseException) -> None:
        """Whatever was not committed is forgotten. The runtime reloads the session from its log."""
        self._error, self._pending = self._error or error, _Pending()
        self._link.accepting = False
        if self._leaving not in ("cancelling", "done"):
            self._cancel_all("stop")
        self._move_on()
        self._publish()

    def _publish(self) -> None:
        news, self._news = self._news, []
        self._runtime.feeds.publish(self._link.state.session, news)

    def _finished(self, message: Finished) -> None:
        job = message.job
        if job in self._jobs:
            self._jobs.remove(job)
        if job.cancelled == "abandon" or self._error:
            return
        if message.error:
            raise message.error
        if message.outcome:
            for event in message.outcome if isinstance(message.outcome, tuple) else (message.outcome,):
                with suppress(Refused):  # an approver's answer that someone else's overtook
                    self._offer(event)
            self._settle()

    def _submitted(self, message: Submit) -> None:
        if message.resources:
            self._equipment.append(message.resources)
        if self._error or self._leaving == "done":
            return
        for event in message.prelude:
            self._offer(event)
        self._take_mail(message.mail)
        logged = []
        try:
            for item in message.events:
                for event in (item,) if isinstance(item, ev.Event) else item(self._machine.state):
                    logged += [entry.event] if (entry := self._offer(event)) else []
            if message.reply:
                self._pending.replies.append((message.reply, logged))
        except Exception as error:  # an offer changes nothing unless it succeeds, so only its caller need hear
            if message.reply is None:
                raise
            if not message.reply.done():
                refusal = error if isinstance(error, Refused) else Refused(f"it cannot be logged: {error!r}")
                message.reply.set_exception(refusal)
        self._settle()

    def _take_mail(self, mail: Sequence[tuple[int, ev.Event]]) -> None:
        full = False
        for number, event in mail:
            is_input = isinstance(event, ev.InputReceived)
            if number in self._mail_seen or (full and is_input):
                continue
            try:
                self._offer(event)
            except Refused:
                if is_input:  # it has been acknowledged, so it waits in the inbox for room
                    full = True
                    continue
            self._mail_seen.add(number)
            self._pending.consumed.append(number)

    def _offer(self, event: ev.Event) -> Entry | None:
        if entry := self._machine.offer(event):
            self._pending.entries.append(entry)
        return entry

    def _settle(self) -> None:
        state = self._machine.state
        if not self._leaving or (self._leaving == "draining" and state.status == "idle"):
            self._pending.entries += self._machine.settle()

    def _committed(self, result: Head | Exception) -> None:
        done, self._syncing = self._syncing, None
        if isinstance(result, Exception):
            raise result
        if done:
            self._head = result
            self._announce(done)

    def _announce(self, done: _Pending) -> None:
        if done.entries:
            state = done.entries[-1].state
            self._link.advance(state)
            items: list[Item] = [entry.event for entry in done.entries]
            items += [] if state.status == "running" else [Quiescent(state)]
            self._news += items
            for observer in self._runtime.observers:
                observer(state.session, items)
            self._set_timer(state.deadline)
        for reply, events in done.replies:
            if not reply.done():
                reply.set_result(Receipt(events, self._link.state))
        for entry in () if self._error else done.entries:
            self._act_on(entry)

    def _act_on(self, entry: Entry) -> None:
        event = entry.event
        for job in self._jobs:
            if dispatch.cancels(event, entry.state, job.event):
                self._cancel(job, "stop")
        if worker := dispatch.WORKER_OF.get(type(event)):
            if self._leaving and not (self._leaving == "draining" and dispatch.worth_finishing(event, entry.state)):
                return
            job = Job(event, entry.state, entry.body, self._equipment[-1], self._link)
            self._runtime.worker(worker).tell(job)
            self._jobs.append(job)
        if logs.standard.isEnabledFor(logging.DEBUG):
            logs.logger().debug("committed", session=entry.state.session, seq=event.seq, type=event.type)

    def _cancel(self, job: Job, how: Literal["stop", "abandon"]) -> None:
        if job.cancelled == "stop" and how == "abandon" and dispatch.is_delegation(job.event, job.state):
            job.cancelled = how  # its subagent is leaving too, so the stopping is done again on resume
        elif not job.cancelled:
            job.cancelled = how
            self._runtime.worker(dispatch.WORKER_OF[type(job.event)]).tell(Cancel(job))

    def _set_timer(self, deadline: float | None) -> None:
        if self._timer and self._timer[0] != deadline:
            self._timer[1].cancel()
            self._timer = None
        if deadline and not self._timer:
            self._timer = (
                deadline,
                self._runtime.scheduler.at(deadline, lambda event: self._link.tell(Submit([event]))),
            )

    def _move_on(self) -> None:
        """After each message: commit what is ready, and leave once nothing more can happen."""
        if self._syncing or not self.actor_inbox.empty():
            return
        pending, state = self._pending, self._machine.state
        if pending.replies and not (pending.entries or pending.consumed):
            self._announce(pending)
            self._pending = pending = _Pending()
        if not self._jobs and self._leaving in ("draining", "cancelling") and not (pending.entries or self._error):
            self._leaving = "done"
            self._offer(ev.WorkLost(cause="shutdown"))
            state = self._machine.state
        if pending.entries or pending.consumed:
            self._syncing, self._pending = pending, _Pending()
            batch = Batch(self._head, [entry.record for entry in pending.entries], state, pending.consumed)
            self._runtime.journal.commit(batch, lambda result: self._link.tell(_Committed(result)))
        elif not self._jobs and (self._leaving or state.status != "running"):
            self._unload()
        elif not (self._jobs or self._timer):
            raise IllegalEvent("the turn is waiting, but for nothing")

    def _leave(self, grace_s: float) -> None:
        if self._leaving in (None, "draining"):
            self._link.accepting = False
            if not grace_s:
                self._cancel_all("abandon")
                return
            self._leaving = "draining"
            for job in self._jobs:
                if not dispatch.worth_finishing(job.event, self._machine.state):
                    self._cancel(job, "abandon")
            self._count_down(grace_s)

    def _cancel_all(self, how: Literal["stop", "abandon"]) -> None:
        self._leaving = "cancelling"
        for job in self._jobs:
            self._cancel(job, how)
        self._count_down(CANCEL_WAIT_S)

    def _count_down(self, delay_s: float) -> None:
        if self._countdown:
            self._countdown.cancel()
        self._countdown = asyncio.get_running_loop().call_later(delay_s, self._link.tell, _OutOfTime())

    def _unload(self) -> None:
        self._set_timer(None)
        if self._countdown:
            self._countdown.cancel()
        self._link.ref, self._link.accepting = None, False
        self.stop_now()
        news, self._news = self._news, []
        self._runtime.unloaded(self._link, self._machine, self._head, self._equipment, self._error, news)
