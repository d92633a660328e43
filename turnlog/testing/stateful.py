"""A Hypothesis state machine over a real engine, a real store and the test server.

Each rule does one thing that a user, an operator or fate might, and then waits until every session is idle or parked.
The clock moves only when a rule moves it. So a failing run can be repeated, and shrinks to a few steps.
"""

import asyncio
import tempfile
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, ClassVar, Literal

from turnlog import audit
from turnlog.actors.hooks.approver import Pending
from turnlog.engine import Engine
from turnlog.events import types as ev
from turnlog.events.content import Json, contents_of
from turnlog.events.errors import ConfigError, TurnlogError
from turnlog.messages import When
from turnlog.session import Session
from turnlog.testing.arguments import arguments, examples
from turnlog.testing.crashes import ScriptedModel
from turnlog.testing.harness import Harness
from turnlog.testing.invariants import check_invariants
from turnlog.testing.server.request import Request
from turnlog.testing.server.script import Answer, Stall, call
from turnlog.testing.server.server import ScriptedAPI
from turnlog.tools.functions import FunctionTool

# isort: split
from hypothesis import strategies as st  # by now, `arguments` has said what to install if it is missing
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

START = 1_800_000_000.0
SETTLE_S = 60.0
FORKS_MAX = 2
_SECONDS = st.sampled_from([1, 61, 3_601, 90_000, 40 * 86_400])
_CRASH_EVENTS = (
    "tool_finished", "tool_started", "model_responded", "input_received", "turn_ended", "approval_requested",
    "approval_answered", "call_deferred", "call_resolved", "schedule_fired", "work_lost",
)  # fmt: skip
Calls = Sequence[Sequence[tuple[str, Json]]]  # for each of the model's replies, the tools that it calls


def _drawn(strategy: Callable[["EngineMachine"], st.SearchStrategy[Any]]) -> st.SearchStrategy[Any]:
    return st.runner().flatmap(strategy)


def _one_of(choices: Callable[["EngineMachine"], Any]) -> st.SearchStrategy[Any]:
    return _drawn(lambda machine: st.sampled_from(list(choices(machine))))


_ANY_SESSION = _one_of(lambda machine: dict.fromkeys([*machine.sessions, *machine.ids]))
_SESSION = _one_of(lambda machine: machine.ids)
_CALLS = _drawn(lambda machine: machine.calls)


class EngineMachine(RuleBasedStateMachine):
    """Subclass it, define `make_engine`, and add rules and invariants of your own. Your tools really run.

    sessions: the ids to use, each with its options for `engine.session`.
    inputs: by tool, what the model may call it with. For other functions, arguments are drawn from the schema.
        Built-in and MCP tools are called only if they are listed.
    repeat_unknown: the model makes a call again when a crash has left its outcome unknown.
    """

    sessions: ClassVar[Mapping[str, Mapping[str, Any]]] = {"a": {}, "b": {}}
    inputs: ClassVar[Mapping[str, Sequence[Json]]] = {}
    repeat_unknown: ClassVar[bool] = True

    def __init__(self) -> None:
        super().__init__()
        self.now = START
        self.ids: list[str] = []  # of the sessions that exist
        self._stack = ExitStack()
        self._replies: deque[Answer] = deque()
        self._answered: dict[bytes, Answer] = {}  # a request that a crash has lost gets the same reply again
        self._stalled = threading.Event()
        self._stall: str | None = None
        self._said = 0
        self._pending: dict[str, Sequence[Pending]] = {}
        self._acknowledged: dict[str, str] = {}  # from a message's key to its session
        self._redacted: set[str] = set()
        self._checked: dict[str, bytes] = {}  # by session: its head when it was last checked

    def make_engine(self, **options: Any) -> Engine:
        """Returns an engine that is made with these options, among them `store`, `client` and `clock`."""
        raise NotImplementedError("define make_engine(self, **options) in your subclass")

    # For rules and invariants

    @property
    def engine(self) -> Engine:
        """The present one. It is another after each restart."""
        return self._harness.engine

    def session(self, id: str) -> Session:
        return self.engine.session(id, **({} if id in self.ids else self.sessions.get(id, {})))

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Wrap what a rule does to the engine. It then recovers from any crash, waits, and checks the logs."""
        try:
            yield
        except TurnlogError:
            if not self._harness.crashed:
                raise
        self.now += 1
        while not self._settle():
            self._harness.restart()
        self._pending = {id: self.session(id).pending for id in self.ids}
        self._check_logs()

    def waiting(self, *kinds: str) -> dict[str, Pending]:
        """Names each question that waits, such as "a 0 refund": its session, its place there, and its tool."""
        asked = ((id, place, one) for id, pending in self._pending.items() for place, one in enumerate(pending))
        return {f"{id} {place} {one.tool}": one for id, place, one in asked if one.kind in kinds}

    # Rules

    @rule(session=_ANY_SESSION, calls=_CALLS, when=st.sampled_from(["next", "now"]))
    def send(self, session: str, calls: Calls, when: When) -> None:
        self._script(calls)
        with self.acting():
            key = self._next_message()
            self.session(session).send(f"Here is {key}.", when=when, key=self._key(key), by="user")
            self._acknowledged[key] = session

    @rule(session=_ANY_SESSION, calls=_CALLS, seconds=_SECONDS)
    def send_later(self, session: str, calls: Calls, seconds: int) -> None:
        self._script(calls)
        with self.acting():
            at = datetime.fromtimestamp(self.now + seconds, UTC)
            self.session(session).send(f"Here is {self._next_message()}.", at=at, by="user")

    @precondition(lambda self: self.waiting("permission", "plan"))
    @rule(
        call=_one_of(lambda machine: machine.waiting("permission", "plan")), allow=st.sampled_from([True, True, False])
    )
    def approve(self, call: str, allow: bool) -> None:
        pending = self.waiting("permission", "plan")[call]
        with self.acting():
            session = self.session(pending.session)
            session.approve(pending, by="approver") if allow else session.deny(pending, "No.", by="approver")

    @precondition(lambda self: self.waiting("result"))
    @rule(call=_one_of(lambda machine: machine.waiting("result")), error=st.booleans())
    def resolve(self, call: str, error: bool) -> None:
        pending = self.waiting("result")[call]
        with self.acting():
            session = self.session(pending.session)
            session.resolve(pending, error="It failed.") if error else session.resolve(pending, "It is done.")

    @precondition(lambda self: self.ids)
    @rule(session=_SESSION)
    def interrupt(self, session: str) -> None:
        """End a parked turn. In an idle session, begin one, and end it while the model is responding."""
        with self.acting():
            if self.session(session).state.status == "idle":
                self._begin_stalled_turn(session)
            self.session(session).interrupt(by="user")

    @precondition(lambda self: self.ids)
    @rule(seconds=_SECONDS)
    def advance_clock(self, seconds: int) -> None:
        with self.acting():
            self.now += seconds

    @precondition(lambda self: not self._harness.crashes_at)
    @rule(when=st.sampled_from(["before", "after"]), event=st.sampled_from(_CRASH_EVENTS))
    def crash(self, when: Literal["before", "after"], event: str) -> None:
        """Crash at the next commit of such an event, in whichever later step that is."""
        self._harness.crashes_at = lambda points: any(point[:2] == (when, event) for point in points)

    @precondition(lambda self: self.ids)
    @rule()
    def restart(self) -> None:
        with self.acting():
            self._harness.restart()

    @precondition(lambda self: self.ids and self._functions)
    @rule(tool=_one_of(lambda machine: machine._functions))
    def deploy(self, tool: str) -> None:
        """Restart with a new version of a tool."""
        self._harness.revisions[tool] += 1
        self.restart()

    @precondition(lambda self: self.ids and sum(id.startswith("fork-") for id in self.ids) < FORKS_MAX)
    @rule(session=_SESSION, events_back=st.integers(0, 20))
    def fork(self, session: str, events_back: int) -> None:
        with self.acting():
            source = self.session(session)
            source.fork(max(2, source.state.seq - events_back), id=f"fork-{len(self.ids)}")

    @precondition(lambda self: self._acknowledged.keys() - self._redacted)
    @rule(text=_one_of(lambda machine: [key for key in machine._acknowledged if key not in machine._redacted]))
    def redact(self, text: str) -> None:
        with self.acting():
            audit.redact(self.engine.log, self._acknowledged[text], text, by="auditor", clock=lambda: self.now)
            self._redacted.add(text)

    # What must hold after every step

    def _check_logs(self) -> None:
        """Checks that each log is valid, verifies, replays, has all that was acknowledged, and nothing redacted."""
        log = self.engine.log
        for id in self.ids:
            if self._checked.get(id) == (head := log.head(id).hash):
                continue
            self._checked[id], events = head, self.session(id).events()
            check_invariants(events)
            verdict, difference = audit.verify(log, id), audit.replay(log, id).difference
            assert verdict.ok, f"session {id} fails verification at event {verdict.bad_event}: {verdict.problem}"
            assert difference is None or difference.redacted, f"session {id} replays otherwise: {difference}"
            logged = Counter(event.key for event in events if isinstance(event, ev.InputReceived))
            for text in (text for text, session in self._acknowledged.items() if session == id):
                assert logged[self._key(text)] == 1, f"{text} was acknowledged, and is not logged exactly once"
            stored = b"".join(content.data for content in contents_of(events) if content.available)
            for text in self._redacted:
                assert text.encode() not in stored, f"session {id} still holds {text}, which was redacted"
        assert not self._api.refused, f"the API would refuse a request: {self._api.refused[0].error}"

    def teardown(self) -> None:
        self._stack.close()

    # The world

    @cached_property
    def _api(self) -> ScriptedAPI:
        return self._stack.enter_context(ScriptedAPI(ScriptedModel(self._reply, self.repeat_unknown), think=True))

    @cached_property
    def _harness(self) -> Harness:
        """It is made on first use, so that `make_engine` can rely on all of a subclass's `__init__`."""
        store = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="turnlog-"))
        client = self._stack.enter_context(self._api.blocking_client())
        harness = Harness(self.make_engine, store, client=client, clock=lambda: self.now)
        self._stack.callback(harness.close)
        return harness

    @cached_property
    def _functions(self) -> dict[str, FunctionTool[..., Any]]:
        tools = self.engine.call(self.engine.adefault_resources()).tools
        for name in self.inputs.keys() - tools.keys():
            raise ConfigError(f"inputs names {name}, which is not one of the tools")
        return {name: tool for name, tool in tools.items() if isinstance(tool, FunctionTool)}

    @cached_property
    def calls(self) -> st.SearchStrategy[Calls]:
        """The strategy for what the model calls after a message."""
        inputs = {name: st.sampled_from(given) for name, given in self.inputs.items()}
        for name in self._functions.keys() - inputs.keys():
            examples(self._functions[name])  # it raises for a tool that would otherwise never be called
            inputs[name] = arguments(self._functions[name])
        one = st.one_of([st.tuples(st.just(name), input) for name, input in sorted(inputs.items())])
        return st.lists(st.lists(one, min_size=1, max_size=2), max_size=3)

    def _script(self, calls: Calls) -> None:
        self._replies += ([call(name, **input) for name, input in reply] for reply in calls)

    def _reply(self, request: Request) -> Answer:
        if self._stall and self._stall in request.text:
            self._stalled.set()
            return Stall("Let me see.")
        if request.body not in self._answered:
            self._answered[request.body] = self._replies.popleft() if self._replies else "Done."
        return self._answered[request.body]

    def _begin_stalled_turn(self, session: str) -> None:
        self._stalled.clear()
        self._stall = self._next_message()
        try:
            self.session(session).send(f"Here is {self._stall}.", by="user")
            while session in self.engine.loaded and not self._stalled.wait(0.005):
                pass
        finally:
            self._stall = None  # after a crash, the request is made again and must be answered

    def _next_message(self) -> str:
        self._said += 1
        return f"message-{self._said:04}"

    @staticmethod
    def _key(text: str) -> str:
        return text.replace("message", "key")  # a key is never erased, so it must not hold the text

    def _settle(self) -> bool:
        """Carries on with each session that has work, one at a time. False if the engine has crashed."""
        engine = self.engine

        async def settle(id: str) -> None:
            async with asyncio.timeout(SETTLE_S):
                while not self._harness.crashed:
                    if handle := engine.runtime.live.get(id):
                        await asyncio.shield(handle.left)
                    elif has_work(id):
                        await engine.runtime.submit(id)
                    else:
                        return

        def has_work(id: str) -> bool:
            head = engine.log.head(id)
            return head.status == "running" or 0 < head.wake_at <= self.now or bool(engine.log.inbox(id))

        self.ids = sorted(head.session for head in engine.sessions())
        try:
            for id in sorted(self.ids, key=lambda id: id not in engine.loaded):
                engine.call(settle(id))
        except TurnlogError:
            if not self._harness.crashed:
                raise
        return not self._harness.crashed
