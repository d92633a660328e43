"""Runs a user's engine on a real store, and crashes it in place at a chosen commit or line of a tool.

From the moment of a crash the store takes no more writes, so nothing more is dispatched. The store is then as a
killed process would have left it, and the outside world can still be an object in the test's memory.
"""

import copy
import inspect
import logging
import os
import sys
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType
from typing import Any, Literal, NamedTuple

import msgspec

from turnlog.actors import logs
from turnlog.actors.executor.tool import Tool
from turnlog.actors.resources import SessionResources
from turnlog.engine import Engine, dormant
from turnlog.events.chain import decode_envelope
from turnlog.events.errors import ConfigError
from turnlog.events.settings import ToolSpec
from turnlog.events.types import Event
from turnlog.store import Backend, Batch, Head, Log, StoreError, open_log
from turnlog.tools.functions import FunctionTool

LINE_VISITS_MAX = 2  # in one call, so that a loop does not add a point for each of its rounds
TOOLS_WAIT_S = 30.0
_CRASHED = "the process has crashed, in a test"


class Point(NamedTuple):
    """A moment at which a run can be cut. It is named by what happens there, since commits are grouped by timing."""

    when: Literal["before", "after", "in"]
    what: str  # the type of an event that is committed; or a tool and its line
    nth: int  # how often the run has come here, from 1

    def __str__(self) -> str:
        place = f"in {self.what}" if self.when == "in" else f"{self.when} the commit of {self.what}"
        return f"{place} (#{self.nth})"


class Crash(BaseException):
    """Ends a tool's function in the middle. It is not an `Exception`, so that the tool does not handle it."""


class Harness:
    """Starts one engine after another on the same store."""

    def __init__(self, make_engine: Callable[..., Engine], store: str | os.PathLike[str], **options: Any) -> None:
        self.crashes_at: Callable[[Sequence[Point]], bool] | None = None  # it gets all the names of one moment
        self.cuts_lines = False
        self.revisions: Counter[str] = Counter()  # by tool: added to its version, as a deployment would
        self.crashed = False
        self._make_engine, self._store, self._options = make_engine, store, options
        self._seen: Counter[tuple[str, str]] = Counter()
        self._running = 0
        self._changed = threading.Condition()
        self.engine = self._start()

    def restart(self) -> None:
        """Crash the engine if it has not crashed, and start the next."""
        self.crashes_at = None if self.crashed else self.crashes_at  # a crash that has yet to come stays due
        self.crashed = True
        self.close()
        self.crashed = False
        self.engine = self._start()

    def close(self) -> None:
        self.engine.close(0)
        with self._changed:  # a thread cannot be killed, so it must end before the next engine looks at the world
            ended = self._changed.wait_for(lambda: not self._running, TOOLS_WAIT_S)
        self.engine.log.close()
        if not ended:
            raise TimeoutError(f"a tool was still running {TOOLS_WAIT_S:g} s after its engine had stopped")

    def _start(self) -> Engine:
        log = _CrashingLog(open_log(self._store).backend, self)
        try:
            with dormant():
                engine = self._make_engine(store=log, **self._options)
        except BaseException:
            log.close()
            raise
        if not (isinstance(engine, Engine) and engine.log is log):
            log.close()
            if isinstance(engine, Engine):
                engine.close(0)
            raise ConfigError("make_engine must return an Engine that is made with the options it is given")
        resolve = engine.resolver.resolve

        def watched(resources: SessionResources) -> SessionResources:
            tools = {name: self._watched(tool) for name, tool in resources.tools.items()}
            config = msgspec.structs.replace(resources.config, tools=tuple(map(self._revised, resources.config.tools)))
            derive = resources.for_subagent
            for_subagent = derive and (lambda *args: watched(derive(*args)))
            return replace(resources, config=config, tools=tools, for_subagent=for_subagent)

        async def instrumented(*args: Any, **kwargs: Any) -> SessionResources:
            return watched(await resolve(*args, **kwargs))

        engine.resolver.resolve = instrumented  # type: ignore[method-assign]
        return engine

    def _revised(self, spec: ToolSpec) -> ToolSpec:
        revision = self.revisions[spec.name]
        return msgspec.structs.replace(spec, version=f"{spec.version}+{revision}") if revision else spec

    def reach(self, when: Literal["before", "after", "in"], names: Sequence[str]) -> bool:
        """Counts a moment of the run, and says whether the engine has crashed, now or earlier."""
        with self._changed:
            points = []
            for name in names:
                self._seen[when, name] += 1
                points.append(Point(when, name, self._seen[when, name]))
            if points and self.crashes_at and not self.crashed:
                self.crashed = self.crashes_at(points)
            return self.crashed

    def _watched(self, tool: Tool) -> Tool:
        if not isinstance(tool, FunctionTool):
            return tool

        def call(*args: Any, **kwargs: Any) -> Any:
            with self._in_call(tool):
                result = tool.function(*args, **kwargs)
            return finish(result) if inspect.isawaitable(result) else result

        async def finish(result: Awaitable[Any]) -> Any:
            with self._in_call(tool):
                return await result

        watched = copy.copy(tool)
        watched.function = call
        return watched

    @contextmanager
    def _in_call(self, tool: FunctionTool[..., Any]) -> Iterator[None]:
        with self._changed:
            if self.crashed:
                raise Crash
            self._running += 1
        if self.cuts_lines:
            self._trace(tool)
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _trace(self, tool: FunctionTool[..., Any]) -> None:
        """Traces the tool's own lines. What they call stands for another system, which does not crash with us."""
        function = inspect.unwrap(getattr(tool.function, "func", tool.function))
        code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
        earlier, visits = sys.gettrace(), Counter[tuple[FrameType, int]]()  # async tools share their thread

        def on_line(frame: FrameType, event: str, _: object) -> Any:
            if event == "line":
                visits[frame, frame.f_lineno] += 1
                place = f"{tool.spec.name}, before {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
                if self.reach("in", [place] * (visits[frame, frame.f_lineno] <= LINE_VISITS_MAX)):
                    raise Crash
            return on_line

        def on_call(frame: FrameType, event: Any, argument: object) -> Any:
            if frame.f_code is code:
                return frame.f_trace or on_line
            return earlier(frame, event, argument) if earlier else None

        sys.settrace(on_call)  # the thread is the engine's, and ends with it


class _CrashingLog(Log):
    def __init__(self, backend: Backend, harness: Harness) -> None:
        super().__init__(backend)
        self._harness = harness

    def commit(self, batches: Sequence[Batch]) -> list[Head | StoreError]:
        types = [decode_envelope(record.envelope)[2].type for batch in batches for record in batch.records]
        if not self._harness.reach("before", types):
            results = super().commit(batches)
            if not self._harness.reach("after", types):
                return results
        return [StoreError(_CRASHED)] * len(batches)

    def post(self, session: str, event: Event) -> None:
        if self._harness.crashed:
            raise StoreError(_CRASHED)
        super().post(session, event)


def _is_not_our_crash(record: logging.LogRecord) -> bool:
    return getattr(record, "error", None) != _CRASHED


logs.standard.addFilter(_is_not_our_crash)
