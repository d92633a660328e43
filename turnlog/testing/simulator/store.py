"""The simulated store: logs, inboxes and locks in memory. It checks the invariants on each event that it takes."""

from collections.abc import Callable, Sequence
from itertools import count
from random import Random

from turnlog.events import types as ev
from turnlog.events.chain import GENESIS, Sealer, decode_envelope
from turnlog.events.content import Content, map_content
from turnlog.events.invariants import ALL, Checker, Violation
from turnlog.events.machine import Entry, Machine
from turnlog.events.reducer import fold
from turnlog.events.state import State
from turnlog.store import Batch, Head, snapshots
from turnlog.testing.simulator.commands import DenyRulesHold


class SessionLog:
    def __init__(self, id: str) -> None:
        self.id = id
        self.entries: list[Entry] = []
        self.inbox: dict[int, ev.Event] = {}
        self.owner: object = None
        self._checker = Checker((*ALL, DenyRulesHold))
        self._erased: set[int] = set()

    @property
    def state(self) -> State:
        return self.entries[-1].state if self.entries else State(session=self.id)

    @property
    def head(self) -> Head | None:
        if not self.entries:
            return None
        last = self.entries[-1].record
        return Head(session=self.id, seq=last.seq, hash=last.hash, family=self.id, created_at=0.0, updated_at=0.0)

    def holds(self, event: ev.Event) -> bool:
        return 0 < event.seq <= len(self.entries) and self.entries[event.seq - 1].event is event

    def extend(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            before = self.state
            self.entries.append(entry)
            self._checker.observe(before, entry.event, entry.state)
            if isinstance(entry.event, ev.ContentErased):
                self._erased.update(entry.event.erased)

    def read(self, random: Random) -> State:
        """Fold a snapshot and a tail of stored envelopes, as the real store does."""
        if not self.entries:
            return self.state
        cut = random.randrange(max(0, len(self.entries) - 100), len(self.entries))
        decoded = snapshots.decode(snapshots.encode(self.entries[cut].state, b""))
        assert decoded is not None
        state = fold((decode_envelope(entry.record.envelope)[2] for entry in self.entries[cut + 1 :]), decoded[1])
        if state != self.state:
            raise Violation(cut + 1, "a snapshot taken here, with the tail, differs from the live state")
        return map_content(state, self._loaded)

    def _loaded(self, content: Content) -> Content:
        data = None if content.seq in self._erased else self.entries[content.seq - 1].record.parts[content.slot]
        return Content(data, *content.reference())


class Store:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.logs: dict[str, SessionLog] = {}
        self._clock = clock
        self._sealed: dict[int, Entry] = {}  # by the identity of its record, which is all that a batch holds
        self._numbers = count(1)

    def log(self, id: str) -> SessionLog:
        if id not in self.logs:
            self.logs[id] = SessionLog(id)
        return self.logs[id]

    def machine(self, state: State, head: bytes) -> Machine:
        return _Recording(self._sealed, state, head, self._clock)

    def commit(self, writer: object, batch: Batch) -> Head:
        log = self.logs[batch.state.session]
        if log.owner is not writer:
            raise Violation(batch.state.seq, "a process wrote to a session that it does not own")
        if batch.previous != log.head:
            raise Violation(batch.state.seq, "a commit does not follow the log's last record")
        log.extend([self._sealed.pop(id(record)) for record in batch.records])
        for number in batch.consumed:
            if log.inbox.pop(number, None) is None:
                raise Violation(batch.state.seq, f"message {number} of the inbox was taken twice")
        assert log.head
        return log.head

    def post(self, session: str, event: ev.Event) -> None:
        self.logs[session].inbox[next(self._numbers)] = event

    def append(self, log: SessionLog, event: ev.Event, settle: bool = False) -> None:
        """Write as an audit command does, with no host."""
        machine = self.machine(log.state, log.head.hash if log.head else GENESIS)
        entries = [entry] if (entry := machine.offer(event)) else []
        log.extend([*entries, *(machine.settle() if settle else ())])


class _Recording(Machine):
    def __init__(self, sealed: dict[int, Entry], state: State, head: bytes, clock: Callable[[], float]) -> None:
        super().__init__(state, head, clock, Sealer(bytes))
        self._sealed = sealed

    def _append(self, event: ev.Event, *, at: float, decided: bool) -> Entry:
        entry = super()._append(event, at=at, decided=decided)
        self._sealed[id(entry.record)] = entry
        return entry
