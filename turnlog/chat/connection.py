"""`Connection` shows the chat its session's events, whoever logs them, and passes on what the person does."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from turnlog.audit.subscription import Lagged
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
from turnlog.protocol.steps import Fold, Step
from turnlog.store import SessionBusy

POLL_S = 0.1  # for work that another process has left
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
        self._launch, self._session, self._engine = launch, launch.session, launch.engine
        self._transcript, self._spawn, self._give_back = transcript, spawn, give_back
        self._fold = Fold(self._engine.log, launch.state)
        self._subscription = self._session.subscribe(launch.state.seq, raw=True)
        self._preview: Config | None = None  # stands in until this process logs its own
        self._in_order = asyncio.Lock()
        self._opened = False
        self._tasks = 0  # of the person's, that wait their turn or run
        self._answered: set[int] = set()  # questions whose answers are on their way to the log
        self._tried_at = 0.0

    @property
    def state(self) -> State:
        state = self._fold.state
        return replace(state, logged_config=self._preview) if self._preview else state

    @property
    def acting(self) -> bool:
        return self._tasks > 0 or not self._opened

    @property
    def questions(self) -> list[ev.ApprovalRequested]:
        return [one for one in self.state.pending if one.kind != "result" and one.seq not in self._answered]

    async def open(self, previewed: Callable[[Config], None]) -> None:
        """Load the SDK and the session's settings, and carry on with what was left open. Raises what makes the chat
        useless. What the person does meanwhile waits for it."""
        await self._in_order.acquire()  # for good, if this fails
        if not self._launch.unfinished:
            await self._look_ahead()
        previewed(self.state.config)
        await self._engine.awarm_up(self._session)
        if self._launch.unfinished:
            overtakes = self.outbox and self.state.turn and self.state.status == "running"
            await self._attempt(self._overtake if overtakes else self._carry_on)
        self._in_order.release()
        self._opened = True

    async def follow(self, changed: Callable[[], None]) -> None:
        """Shows the session's news and sends what waits, until it is cancelled."""
        while True:
            await self._subscription.wait(POLL_S)
            heard = self._catch_up()
            if not (heard or self.acting or self._session.id in self._engine.loaded):
                await self._take_over()
            if not self.acting:
                self._do_what_waits()
            changed()
            await asyncio.sleep(FRAME_S if heard else 0)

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
            self._report(error)
        self._catch_up()

    def _catch_up(self) -> bool:
        """Shows all that the subscription has. False if there was nothing."""
        heard = False
        while True:
            try:
                self._absorb(items := self._subscription.take(0))
                heard |= bool(items)
            except TurnlogError as error:
                if not self.stalled:
                    self._report(error)
            if not self._subscription.ready:
                return heard

    def _absorb(self, items: Iterable[object]) -> None:
        transcript = self._transcript
        for item in items:
            if isinstance(item, TextDelta | ThinkingDelta | RawStreamEvent):
                transcript.hear(item)
            elif isinstance(item, ToolProgress):
                self.progress[item.id] = item.text.rpartition("\n")[2] or self.progress.get(item.id, "")
            elif not isinstance(item, Lagged):
                self._observe(self._fold.steps([item]))
            elif transcript.response:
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
        if self._transcript.response and self._session.id not in self._engine.loaded:
            self._transcript.response.pause()
        self._transcript.fail(f"{str(error)[:1].upper()}{str(error)[1:]}")
        self.stalled = not isinstance(error, SessionBusy) and self._session.id not in self._engine.loaded

    async def _take_over(self) -> None:
        """Carries on with work that waits in the log or the inbox, in case its owner has gone."""
        id = self._session.id
        try:
            inbox = await asyncio.to_thread(self._engine.log.backend.inbox, id)
        except TurnlogError as error:
            if not self.stalled:
                self._report(error)
            return
        due = time.monotonic() >= self._tried_at + TAKE_OVER_EVERY_S
        if (inbox or self._has_work()) and due and not (self.stalled or self.acting or id in self._engine.loaded):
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

    async def _overtake(self) -> None:
        """Ends a turn that a killed run left open, before its next step. The first prompt may be "Stop!"."""
        launch, unsent = self._launch, self.outbox.popleft()
        options: Json = launch.given | {"this_run": launch.this_run}
        session = self._engine.session(self._session.id, **options)
        try:
            async with aclosing(session.stream(unsent.text, when="now", interrupt=True)) as stream:
                await anext(stream, None)
        except SessionBusy:
            self.outbox.appendleft(unsent)
            await self._carry_on()
        except Exception:
            self._give_back(unsent.text)
            raise
        else:
            await asyncio.to_thread(launch.begin_own_turns)

    async def _carry_on(self) -> None:
        """Resumes the open turn by loading its session. It keeps its options, but its questions now come here."""
        launch = self._launch
        changes: Json = (
            {"this_run": launch.in_force | {"on_ask": launch.this_run["on_ask"]}} if launch.unfinished else {}
        )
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
        state = self.state
        return state.status == "running" or state.in_flight or 0 < (state.deadline or 0) <= self._engine.clock()

    def _logged_run(self) -> Json:
        return dict(own_options(self._fold.state).get("this_run", {}))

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
