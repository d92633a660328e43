"""The chat's line to its session: it follows the log whoever writes it, and passes on what the person does."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from turnlog.actors.feeds import Feed, Item, Lagged
from turnlog.chat.questions import Answer
from turnlog.chat.transcript import Transcript
from turnlog.cli.launch import Launch, own_options
from turnlog.events import types as ev
from turnlog.events.content import Json
from turnlog.events.errors import TurnlogError
from turnlog.events.permissions import policy_of
from turnlog.events.settings import Config
from turnlog.events.signals import RawStreamEvent, TextDelta, ThinkingDelta, ToolProgress
from turnlog.events.state import State
from turnlog.messages import When
from turnlog.protocol.follower import Follower, Step
from turnlog.store import SessionBusy

POLL_S = 0.1  # for what other processes log
FRAME_S = 0.03  # deltas gather for this long between two drawings
TAKE_OVER_EVERY_S = 1.0  # tries at a turn that another process runs, in case it has died

Work = Callable[[], Awaitable[object]]


@dataclass(frozen=True, slots=True)
class Unsent:
    text: str
    when: When


class Connection:
    def __init__(
        self,
        launch: Launch,
        transcript: Transcript,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
        give_back: Callable[[str], None],
    ) -> None:
        self.outbox: deque[Unsent] = deque()
        self.progress: dict[str, str] = {}  # of running calls, by their ids
        self.stalled = False  # the open turn cannot go on here until the person tries again
        self.sending = False
        self.wanted_mode = ""  # on its way to the log
        self.owner = ""  # the other process that runs the turn
        self._launch, self._session, self._engine = launch, launch.session, launch.session.engine
        self._transcript, self._spawn, self._give_back = transcript, spawn, give_back
        self._follower = Follower(self._engine.log, self._session.id, launch.state)
        self._feed = Feed(raw=True)
        self._preview: Config | None = None  # stands in until this process logs its own
        self._in_order = asyncio.Lock()
        self._opened = False
        self._tasks = 0  # of the person's, that wait their turn or run
        self._answered: set[int] = set()  # questions whose answers are on their way to the log
        self._tried_at = 0.0
        self._engine.runtime.feeds.add(self._session.id, self._feed)

    @property
    def state(self) -> State:
        state = self._follower.state
        return replace(state, logged_config=self._preview) if self._preview else state

    @property
    def acting(self) -> bool:
        return self._tasks > 0 or not self._opened

    @property
    def questions(self) -> list[ev.ApprovalRequested]:
        return [request for request in self.state.pending if request.seq not in self._answered]

    async def open(self, previewed: Callable[[Config], None]) -> None:
        """Load the SDK and the session's settings, and carry on with what was left open. Raises what makes the chat
        useless. What the person does meanwhile waits for it."""
        await self._in_order.acquire()  # for good, if this fails
        if not self._launch.unfinished:
            await self._look_ahead()
        previewed(self.state.config)
        await self._engine.awarm_up(self._session)
        if self._launch.unfinished:
            await self._attempt(self._carry_on)
        self._in_order.release()
        self._opened = True

    async def follow(self, changed: Callable[[], None]) -> None:
        """Until cancelled."""
        while True:
            if items := await self._feed.atake(POLL_S):
                self._absorb(items)
            elif not self.acting and self._session.id not in self._engine.runtime.live:
                await self._look_at_log()
            if not self.acting:
                self._do_what_waits()
            changed()
            await asyncio.sleep(FRAME_S if items else 0)

    def send(self, text: str, when: When) -> None:
        self.outbox.append(Unsent(text, when))
        self._do(self._send_outbox)

    def interrupt(self) -> None:
        while self.outbox:
            self._give_back(self.outbox.pop().text)
        self.stalled = False
        self._do(self._session.ainterrupt)

    def try_again(self) -> None:
        self.stalled = False
        self._do(self._carry_on)
        if (turn := self.state.turn) and turn.parked:
            self._spawn(self._attempt(lambda: self._session.aresume(force=True)))

    def set_mode(self, mode: str) -> None:
        async def switch() -> None:
            try:
                await self._configure(permission_mode=mode)
            finally:
                self.wanted_mode = "" if self.wanted_mode == mode else self.wanted_mode

        self.wanted_mode = mode
        self._do(switch)

    def answer(self, request: ev.ApprovalRequested, answer: Answer) -> None:
        self._answered = {asked.seq for asked in self.state.pending if asked.seq in self._answered} | {request.seq}
        self._do(lambda: self._answer(request, answer))

    async def settled(self) -> None:
        """Wait for all that the person has done to be on disk."""
        while self._tasks:
            await asyncio.sleep(FRAME_S)

    def _do(self, work: Work) -> None:
        async def in_turn() -> None:
            async with self._in_order:
                await self._attempt(work)
            self._tasks -= 1

        self._tasks += 1
        self._spawn(in_turn())

    async def _attempt(self, work: Work) -> None:
        try:
            await work()
        except (TurnlogError, OSError) as error:
            self._absorb([error])
        self._feed.push([])  # `follow` must wake before its items are taken from under it
        self._absorb(self._feed.take(0))

    def _absorb(self, items: Iterable[Item]) -> None:
        transcript = self._transcript
        for item in items:
            if isinstance(item, TextDelta | ThinkingDelta | RawStreamEvent):
                transcript.hear(item)
            elif isinstance(item, ToolProgress):
                self.progress[item.id] = item.text or self.progress.get(item.id, "")
            elif isinstance(item, Exception):
                self._report(item)
            else:
                self._observe(self._follower.follow([item]))
                if isinstance(item, Lagged) and transcript.response:
                    transcript.response.deaf = True

    def _observe(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self._transcript.observe(step)
            if step.parent_id is None and isinstance(step.event, ev.Configured | ev.TurnStarted):
                self._preview = None
            if step.parent_id is None and isinstance(step.event, ev.TurnStarted | ev.TurnEnded):
                self.stalled = False
            elif step.parent_id is None and isinstance(step.event, ev.ToolFinished):
                self.progress.pop(step.event.result.id, None)
        if not self._has_work():
            self.owner = ""

    def _report(self, error: Exception) -> None:
        if self._transcript.response and self._session.id not in self._engine.runtime.live:
            self._transcript.response.pause()
        self._transcript.fail(f"{str(error)[:1].upper()}{str(error)[1:]}")
        self.stalled = not isinstance(error, SessionBusy) and self._session.id not in self._engine.runtime.live

    async def _look_at_log(self) -> None:
        """Nothing runs here, so any news is another process's."""
        backend, id = self._engine.log.backend, self._session.id
        try:
            head, mail = await asyncio.to_thread(lambda: (backend.head(id), backend.inbox(id)))
            if self.acting or id in self._engine.runtime.live:
                return
            if head and head.seq > self.state.seq:
                self._observe(self._follower.catch_up())
        except TurnlogError as error:
            if not self.stalled:
                self._report(error)
            return
        due = time.monotonic() >= self._tried_at + TAKE_OVER_EVERY_S
        if (mail or self._has_work()) and due and not self.stalled:
            self._do(self._carry_on)

    def _do_what_waits(self) -> None:
        if self.outbox and not self._must_hold():
            self._do(self._send_outbox)
        elif self.state.status != "idle" or self.stalled or self._preview:
            return
        elif self._launch.unfinished and not self._tried_at:
            self._tried_at = time.monotonic()  # once; after that, the next input sees to it
            self._do(self._begin_own_turns)
        elif not self._launch.unfinished and self._logged_run() != self._launch.this_run and not self.state.in_flight:
            self._do(self._look_ahead)

    async def _look_ahead(self) -> None:
        """The log's settings may be another run's, or there may be none yet."""
        self._preview = await self._session.apreview()
        self._transcript.warn_of(self._preview)

    async def _carry_on(self) -> None:
        """Loading the session is all that it takes. The turn keeps its options, but now there is someone to ask."""
        launch = self._launch
        changes = {"this_run": launch.in_force | {"on_ask": launch.this_run["on_ask"]}} if launch.unfinished else {}
        try:
            await self._session.aconfigure(**changes)
        except SessionBusy as busy:
            if not self.owner:
                self._transcript.note(
                    f"This session is busy: {busy.owner or 'another process'} runs it. Following it here."
                )
            self.owner, self._tried_at = busy.owner or "another process", time.monotonic()
        else:
            if self.owner and self.state.status == "running":
                self._transcript.note("The other process has let go, so the turn goes on here.")
            self.owner, self._tried_at = "", 0.0

    def _has_work(self) -> bool:
        return self.state.status == "running" or self.state.in_flight

    def _logged_run(self) -> Json:
        return dict(own_options(self._follower.state).get("this_run", {}))

    def _must_hold(self) -> bool:
        """The person's input is not to run under the options of another run, such as its bypass."""
        return self.state.status != "idle" and self._logged_run() != self._launch.this_run

    async def _begin_own_turns(self) -> None:
        if self._launch.unfinished and self.state.status == "idle":
            try:
                await asyncio.to_thread(self._launch.begin_own_turns)
            except TurnlogError:
                self._launch.unfinished = True
                raise

    async def _send_outbox(self) -> None:
        while self.outbox and not self._must_hold():
            unsent, self.sending = self.outbox.popleft(), True
            try:
                await self._begin_own_turns()
                await self._session.asend(unsent.text, when=unsent.when)
            except Exception:
                self._give_back(unsent.text)
                raise
            finally:
                self.sending = False
            self.stalled = False

    async def _configure(self, **options: Any) -> None:
        await self._begin_own_turns()
        await self._session.aconfigure(**self._launch.changing(**options))
        self._preview = None

    async def _answer(self, request: ev.ApprovalRequested, answer: Answer) -> None:
        """The answer comes first, so that the log says who gave it."""
        try:
            if answer.allow:
                await self._session.aapprove(request.id, input=answer.values)
            else:
                await self._session.adeny(request.id, answer.message)
        except TurnlogError:
            self._answered.discard(request.seq)
            raise
        if answer.mode:
            await self._configure(permission_mode=answer.mode)
        if answer.rules:
            await self._always_allow(answer.rules)

    async def _always_allow(self, rules: tuple[str, ...]) -> None:
        from turnlog.project import save_rule

        cwd = policy_of(self.state.config.policy).cwd
        try:
            paths = [await asyncio.to_thread(save_rule, cwd, rule) for rule in rules]
            self._transcript.note(f"Saved {', '.join(rules)} in {paths[0].removeprefix(cwd + '/')}.")
        except (TurnlogError, OSError) as error:
            self._transcript.warn(f"The rule holds for this session only, since it could not be saved: {error}")
        state = await self._session.aconfigure()
        in_force = {rule.text for rule in policy_of(state.config.policy).allow}
        if missing := [rule for rule in rules if rule not in in_force]:  # such as with --bare, which reads no files
            await self._session.aconfigure(allow=[*own_options(state).get("allow", ()), *missing])
