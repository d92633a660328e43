"""One loaded session. It feeds events to the machine, and lets nothing act on them until they are committed.

It can unload once nothing is uncommitted, no job is running, and it is idle or parked. It can also be made to:

    shut_down(grace) ─► draining ─► cancelling ─► done    draining: only work that is worth finishing goes on
    a fault ──────────────────────► cancelling            cancelling: jobs get `CANCEL_WAIT_S` to end
                                                          done: `WorkLost` is being committed
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from typing import Literal

from turnlog.actors.feeds import Item, Quiescent
from turnlog.actors.handle import Events, Receipt
from turnlog.actors.model.estimates import work_lost
from turnlog.actors.resources import SessionResources
from turnlog.actors.runtime import dispatch
from turnlog.actors.runtime.effects import Advanced, Cancel, Dispatch, Effect, Reply, SetAlarm
from turnlog.actors.runtime.messages import Alarm, Finished, Inbox, Submit
from turnlog.actors.worker import Cancellation
from turnlog.events import types as ev
from turnlog.events.errors import IllegalEvent, Refused
from turnlog.events.machine import Entry, Machine
from turnlog.events.usage import total
from turnlog.store import Batch, Head

CANCEL_WAIT_S = 3.0  # for cancelled jobs to end, when the session is leaving


@dataclass(slots=True)
class _Uncommitted:
    entries: list[Entry] = field(default_factory=list)
    consumed: list[int] = field(default_factory=list)  # messages of the inbox
    replies: list[tuple[object, list[ev.Event]]] = field(default_factory=list)  # tickets, and what each logged
    submission: bool = False  # it holds a `Submit`
    caller: Context | None = None  # of that `Submit`
    delay_s: float = 0.0  # for which an alarm is set
    overdue: bool = False


class LoadedSession:
    def __init__(
        self, machine: Machine, head: Head | None, emit: Callable[[Effect], None], job_ids: Iterator[int]
    ) -> None:
        self.machine = machine
        self.state = machine.state  # as last committed
        self.resources: list[SessionResources] = []  # the last is current; jobs may still be using the others
        self.news: list[Item] = []  # committed, and not yet published
        self.leaving: Literal["draining", "cancelling", "done"] | None = None
        self.error: BaseException | None = None
        self.shut = False  # it was told to leave, so nothing but a caller may bring it back
        self.tickets_owed: list[object] = []  # of what it will never commit
        self._head, self._emit, self._job_ids = head, emit, job_ids
        self._pending = _Uncommitted()
        self._syncing: _Uncommitted | None = None
        self._jobs: dict[int, Entry] = {}
        self._cancelled: dict[int, Cancellation] = {}
        self._deadline: float | None = None
        self._caller: Context | None = None  # of the open turn
        self._senders: dict[int, Context] = {}  # of the inputs that wait

    @property
    def takes_submissions(self) -> bool:
        """One at a time, so that each is resolved from what the last logged, and finds the inbox as that left it."""
        return not (self.leaving or self._pending.submission or (self._syncing and self._syncing.submission))

    @property
    def has_batch(self) -> bool:
        return not self._syncing and bool(self._pending.entries or self._pending.consumed)

    @property
    def can_unload(self) -> bool:
        return not (self._syncing or self.has_batch or self._jobs) and bool(
            self.leaving or self.machine.state.status != "running"
        )

    # What comes in

    def submit(self, request: Submit, prelude: Sequence[ev.Event], inbox: Inbox) -> None:
        self._pending.submission, self._pending.caller = True, request.caller
        self._pending.replies.append((request.ticket, logged := list[ev.Event]()))
        self._caller = self._caller or request.caller
        for event in prelude:
            self._offer(event)
        self._take_inbox(inbox)  # it was acknowledged first
        self._offer_for(request.ticket, request.events, logged)
        if request.caller is not None:
            self._senders |= {event.seq: request.caller for event in logged if isinstance(event, ev.InputReceived)}
        self._settle()

    def report(self, event: ev.Event, ticket: object) -> None:
        self._pending.replies.append((ticket, logged := list[ev.Event]()))
        if not (self.error or self.leaving == "done"):
            self._offer_for(ticket, [event], logged)
            self._settle()

    def finished(self, message: Finished) -> None:
        known, cancelled = self._jobs.pop(message.job, None), self._cancelled.pop(message.job, None)
        if known is None or cancelled == "abandon" or self.error:
            return
        if message.error:
            raise message.error
        for event in message.outcome:
            with suppress(Refused):  # an approver's answer that someone else's overtook
                self._offer(event)
        self._settle()

    def ring(self, alarm: Alarm) -> None:
        if alarm.kind == "deadline" and alarm.at == self._deadline:
            self.report(ev.TimePassed(at=max(alarm.at, self.machine.clock())), None)
        elif alarm.kind == "commit":
            self._pending.overdue = bool(self._pending.delay_s)
        elif alarm.kind == "grace" and self.leaving == "draining":
            self._cancel_all("abandon")
        elif alarm.kind == "cancel" and self.leaving == "cancelling":  # what has not ended by now never will
            self._jobs.clear()

    def shut_down(self, grace_s: float) -> None:
        self.shut = True
        if self.leaving not in (None, "draining"):
            return
        if not grace_s:
            self._cancel_all("abandon")
            return
        self.leaving = "draining"
        for job, entry in self._jobs.items():
            if not dispatch.worth_finishing(entry.event, self.machine.state):
                self._cancel(job, "abandon")
        self._emit(SetAlarm(Alarm(self.state.session, "grace"), grace_s))

    def fail(self, error: BaseException) -> None:
        """Forget whatever was not committed. The host loads the session again from its log."""
        self.tickets_owed += [ticket for ticket, _ in self._pending.replies]
        self.error, self._pending = self.error or error, _Uncommitted()
        if self.leaving in (None, "draining"):
            self._cancel_all("stop")

    def _take_inbox(self, inbox: Inbox) -> None:
        full = False
        for number, event in inbox:
            is_input = isinstance(event, ev.InputReceived)
            if full and is_input:
                continue
            try:
                self._offer(event)
            except Refused:
                if is_input:  # it has been acknowledged, so it waits in the inbox for room
                    full = True
                    continue
            self._pending.consumed.append(number)

    def _offer_for(self, ticket: object, events: Events, logged: list[ev.Event]) -> None:
        """An offer changes nothing unless it succeeds, so only the ticket's holder need hear of a failure."""
        try:
            for item in events:
                for event in (item,) if isinstance(item, ev.Event) else item(self.machine.state):
                    logged += [entry.event] if (entry := self._offer(event)) else []
        except Exception as error:
            if ticket is None:
                raise
            self._pending.replies.pop()
            self._emit(
                Reply(ticket, error if isinstance(error, Refused) else Refused(f"it cannot be logged: {error!r}"))
            )

    def _offer(self, event: ev.Event) -> Entry | None:
        if entry := self.machine.offer(event):
            self._pending.entries.append(entry)
        return entry

    def _settle(self) -> None:
        if not self.leaving or (self.leaving == "draining" and self.machine.state.status == "idle"):
            self._pending.entries += (decided := self.machine.settle())
            for entry in () if self.leaving else decided:
                if type(entry.event) is ev.CheckRequested:  # a check only looks, so it need not wait for the disk
                    self._dispatch(entry)

    # Commit, then act

    def wrap_up(self) -> None:
        """After a run of messages: answer what needs no commit, and see whether leaving is complete."""
        if self._syncing or self._pending.entries:
            return
        if not self.has_batch:
            done, self._pending = self._pending, _Uncommitted()
            self._reply(done)
        if self._jobs or self.error:
            return
        if self.leaving in ("draining", "cancelling"):
            self.leaving = "done"
            self._offer(work_lost(self.machine.state, "shutdown", self.resources[-1].prices))
        elif not (self.has_batch or self.can_unload or self._set_alarm()):
            raise IllegalEvent("the turn is waiting, but for nothing")

    def wants_commit(self) -> bool:
        """Whether it has a batch that cannot wait for more. If the batch can, an alarm bounds the wait."""
        pending = self._pending
        if not self.has_batch or self.leaving or pending.overdue or pending.submission:
            return self.has_batch
        if any(ticket is not None for ticket, _ in pending.replies):
            return True
        delay_s = dispatch.commit_delay((entry.event for entry in pending.entries), self.machine.state)
        if delay_s and delay_s != pending.delay_s:
            pending.delay_s = delay_s
            self._emit(SetAlarm(Alarm(self.state.session, "commit"), delay_s))
        return not delay_s

    def take_batch(self) -> Batch:
        self._syncing, self._pending = self._pending, _Uncommitted()
        records = [entry.record for entry in self._syncing.entries]
        charges = _charges(self._syncing.entries) if self.machine.state.logged_labels else ()
        return Batch(self._head, records, self.machine.state, self._syncing.consumed, charges=charges)

    def committed(self, result: Head | Exception) -> None:
        done, self._syncing = self._syncing or _Uncommitted(), None
        if isinstance(result, Exception):
            self.tickets_owed += [ticket for ticket, _ in done.replies]
            raise result
        self._head = result
        if done.entries:
            self.state = state = done.entries[-1].state
            items: list[Item] = [entry.event for entry in done.entries]
            items += [] if state.status == "running" else [Quiescent(state)]
            self.news += items
            self._emit(Advanced(state, items, done.caller))
            self._set_alarm()
        self._reply(done)
        for entry in () if self.error else done.entries:
            self._act_on(entry)

    def _reply(self, done: _Uncommitted) -> None:
        for ticket, logged in done.replies:
            if ticket is not None:
                self._emit(Reply(ticket, Receipt(logged, self.state)))

    def _act_on(self, entry: Entry) -> None:
        event = entry.event
        if isinstance(event, ev.TurnStarted):
            self._caller = self._senders.pop(event.input, self._caller)
        elif isinstance(event, ev.InputDelivered | ev.InputReturned):
            self._senders.pop(event.input, None)
        for job, running in self._jobs.items():
            if running.event.seq < event.seq and dispatch.cancels(event, entry.state, running.event):
                self._cancel(job, "stop")
        if type(event) not in dispatch.WORKER_OF or type(event) is ev.CheckRequested:
            return
        if not self.leaving or (self.leaving == "draining" and dispatch.worth_finishing(event, entry.state)):
            self._dispatch(entry)

    def _dispatch(self, entry: Entry) -> None:
        self._jobs[job := next(self._job_ids)] = entry
        self._emit(Dispatch(job, entry, self.resources[-1], self._caller))

    def _cancel(self, job: int, how: Cancellation) -> None:
        entry = self._jobs[job]
        if job not in self._cancelled:
            self._cancelled[job] = how
            self._emit(Cancel(job, entry, how))
        elif how == "abandon" and dispatch.is_delegation(entry.event, entry.state):
            self._cancelled[job] = how  # its subagent is leaving too, so the stopping is done again on resume

    def _cancel_all(self, how: Cancellation) -> None:
        self.leaving = "cancelling"
        for job in self._jobs:
            self._cancel(job, how)
        self._emit(SetAlarm(Alarm(self.state.session, "cancel"), CANCEL_WAIT_S))

    def _set_alarm(self) -> bool:
        """Whether the session has a deadline. A log's time never runs back, so a clock that did delays nothing."""
        deadline = self.state.deadline
        if deadline and deadline != self._deadline:
            delay_s = deadline - max(self.machine.clock(), self.state.at)
            self._emit(SetAlarm(Alarm(self.state.session, "deadline", deadline), delay_s))
        self._deadline = deadline
        return deadline is not None


def _charges(entries: Sequence[Entry]) -> list[tuple[float, int]]:
    """Lists what the session's own requests cost. A subagent's count in its own commits."""
    billed = (ev.ModelResponded, ev.ModelFailed, ev.WorkLost)
    outcomes = (entry.event for entry in entries if isinstance(entry.event, billed))
    return [(outcome.at, cost) for outcome in outcomes if (cost := total(outcome.usage).nanodollars)]
