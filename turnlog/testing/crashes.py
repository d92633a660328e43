"""Crash testing: run a scripted conversation with the real tools once for each moment at which it can be cut."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from turnlog.actors.hooks.approver import Pending
from turnlog.audit.formatting import format_event
from turnlog.audit.history import tree
from turnlog.engine import Engine
from turnlog.events import prompts
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError, TurnlogError
from turnlog.results import Result
from turnlog.session import Session
from turnlog.testing.harness import Harness, Point
from turnlog.testing.invariants import check_invariants
from turnlog.testing.server.blocks import as_blocks
from turnlog.testing.server.request import Request
from turnlog.testing.server.script import Answer, Reply, new_id
from turnlog.testing.server.server import Responder, ScriptedAPI

SESSION = "crash-test"
EVENTS_BEFORE, EVENTS_AFTER = 4, 8
ANSWERS_MAX = 1000  # in one turn
_UNSTEADY = "blocks_received"  # how a response is split depends on timing
_REPEAT = "toolu_repeat"


class CrashTestFailed(AssertionError):
    """`point` is the cut after which the check failed, or None if it failed with no crash."""

    def __init__(self, message: str, point: Point | None) -> None:
        super().__init__(message)
        self.point = point


def approve(session: Session, pending: Pending) -> None:
    if pending.kind not in ("permission", "plan"):
        raise ConfigError(f"{pending.tool} waits for a {pending.kind}: give answer=, a function that supplies it")
    session.approve(pending, by="approver")


def crash_test(
    make_engine: Callable[..., Engine],
    inputs: str | Sequence[str],
    script: Sequence[Answer | Responder] | Responder,
    *,
    check: Callable[[Session], object],
    reset: Callable[[], object],
    answer: Callable[[Session, Pending], object] = approve,
    session: Mapping[str, Any] | None = None,
    repeat_unknown: bool = True,
) -> list[Point]:
    """Crash before and after every commit, and before every line of every tool's function. Returns those points.

    Each time it calls `reset`, runs up to the point, crashes, finishes the run on a new engine, and calls `check`.

    make_engine: passes the options that it gets, such as `store` and `client`, on to `Engine`.
    inputs: what the user says, a turn for each.
    script: the model's replies in order, or a function of the request that keeps no state.
    check: asserts what must be true of the outside world. Returning False fails too.
    reset: puts the outside world back as it was before the run.
    answer: deals with a call that waits. By default it is approved.
    session: options for `engine.session`, such as `labels`.
    repeat_unknown: the model makes a call again when a crash has left its outcome unknown, as a real one may.
    """
    __tracebackhide__ = True
    with ScriptedAPI(ScriptedModel(script, repeat_unknown), keep=False) as api, api.blocking_client() as client:
        said = [inputs] if isinstance(inputs, str) else list(inputs)
        if not said:
            raise ConfigError("inputs is empty, so there is no run to crash")
        scenario = _Scenario(make_engine, client, said, check, reset, answer, session or {})
        points = scenario.survey()
        return [point for point in points if scenario.cut(point)]


class ScriptedModel:
    """Answers by the conversation so far, since a request that a crash has lost is made again."""

    def __init__(self, script: Sequence[Answer | Responder] | Responder, repeats: bool) -> None:
        self._script, self._repeats = script, repeats
        for reply in () if callable(script) else script:
            if not (callable(reply) or isinstance(reply, str | dict | list | tuple | Reply)):
                raise ConfigError(f"a crash test's script holds replies, and {reply!r:.80} is a fault")

    def __call__(self, request: Request) -> Answer:
        replies = [as_blocks(message["content"]) for message in request.messages if message["role"] == "assistant"]
        unknown = {result["tool_use_id"] for result in request.results if _is_unknown(result)}
        if unknown and self._repeats:
            return [block | {"id": new_id(_REPEAT)} for block in replies[-1] if block.get("id") in unknown]
        if callable(self._script):
            return self._script(request)
        step = sum(not any(block.get("id", "").startswith(_REPEAT) for block in reply) for reply in replies)
        if step >= len(self._script):
            raise ConfigError(f"the script has {len(self._script)} replies, and the model was asked for one more")
        reply = self._script[step]
        return reply(request) if callable(reply) else reply


def _is_unknown(result: Json) -> bool:
    return any(prompts.OUTCOME_UNKNOWN in part.get("text", "") for part in as_blocks(result.get("content")))


@dataclass
class _Scenario:
    make_engine: Callable[..., Engine]
    client: object
    inputs: list[str]
    check: Callable[[Session], object]
    reset: Callable[[], object]
    answer: Callable[[Session, Pending], object]
    options: Mapping[str, Any]

    def survey(self) -> list[Point]:
        """Runs with no crash, and lists the points that the run passes."""
        __tracebackhide__ = True
        points: list[Point] = []

        def note(names: Sequence[Point]) -> bool:
            # Which events share a commit can depend on timing, so a cut is named by the event nearest to it.
            steady = [name for name in names if name.what != _UNSTEADY] or names
            points.append(steady[-1 if names[0].when == "after" else 0])
            return False

        self._run(note, None)
        return points

    def cut(self, point: Point) -> bool:
        __tracebackhide__ = True
        crashed = self._run(lambda names: point in names, point)
        if not crashed and point.what != _UNSTEADY:
            problem = f"The run never came {point} again. Does reset put back all that the tools depend on?"
            raise CrashTestFailed(problem, point)
        return crashed

    def _run(self, crashes_at: Callable[[Sequence[Point]], bool], point: Point | None) -> bool:
        __tracebackhide__ = True
        self.reset()
        with (
            tempfile.TemporaryDirectory(prefix="turnlog-") as store,
            closing(Harness(self.make_engine, store, client=self.client)) as harness,
        ):
            harness.crashes_at, harness.cuts_lines = crashes_at, point is None or point.when == "in"
            try:
                session, results = self._converse(harness.engine)
            except TurnlogError:
                if not harness.crashed:
                    raise
            crashed, logged = harness.crashed, None
            if crashed:
                harness.restart()
                harness.cuts_lines = False
                session = harness.engine.session(SESSION)
                logged = session.state.seq
            try:
                if crashed:
                    session, results = self._converse(harness.engine)
                self._judge(session, results)
            except Exception as error:
                raise CrashTestFailed(_report(point, error, session, logged), point) from error
            return crashed

    def _converse(self, engine: Engine) -> tuple[Session, list[Result]]:
        """Sends each input under a key, as a careful client does, so the same code finishes a run that has crashed."""
        session, results = engine.session(SESSION, **self.options), []
        for number, said in enumerate(self.inputs):
            result = session.run(said, key=f"input-{number}", by="user")
            for _ in range(ANSWERS_MAX):
                if not result.pending:
                    break
                self.answer(session, result.pending[0])
                result = session.resume()
            results.append(result)
        return session, results

    def _judge(self, session: Session, results: list[Result]) -> None:
        __tracebackhide__ = True
        for result in results:
            if result.reason in ("api_error", "engine_error", "parked"):
                raise AssertionError(f"a turn ended as {result.reason}: {result.text}")
        log = session.engine.log
        for head in tree(log, SESSION):
            check_invariants(log.events(head.session))
        if self.check(session) is False:
            raise AssertionError("check returned False")


def _report(point: Point | None, error: Exception, session: Session, logged: int | None) -> str:
    """Names the cut, and shows the events around it: `logged` is the last one before the crash."""
    events = session.events()
    lines = [f"{event.seq:>5}  {event.type}  {format_event(event, 60)}" for event in events]
    if logged is None:
        shown = lines[-EVENTS_BEFORE - EVENTS_AFTER :]
    else:
        before, after = lines[max(0, logged - EVENTS_BEFORE) : logged], lines[logged : logged + EVENTS_AFTER]
        shown = [*before, f"       --- crash {point} ---", *after]
    when = "With no crash" if logged is None else f"After a crash {point}"
    return "\n".join([f"{when}: {type(error).__name__}: {error}", "", *shown])
