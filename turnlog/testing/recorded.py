"""A recorded session as a regression test that needs no key.

The recorded responses are served again, to a real engine with today's tools and prompts. While each request equals
the recorded one, the model would have had no reason to answer otherwise.
"""

import difflib
import json
import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from hashlib import sha256
from itertools import groupby, islice
from typing import Any

from turnlog import audit
from turnlog.actors.hooks.approver import Allow, Deny, Pending
from turnlog.audit.formatting import clip
from turnlog.audit.history import History, tree
from turnlog.engine import Engine
from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.content import Json, encode
from turnlog.events.errors import Refused
from turnlog.events.permissions import policy_of
from turnlog.events.usage import total
from turnlog.messages import TypedWithData
from turnlog.results import Result
from turnlog.store import Log, open_log
from turnlog.store.temporary import temporary_log
from turnlog.testing.server.blocks import SIGNATURE_FIELDS
from turnlog.testing.server.request import Request
from turnlog.testing.server.script import Answer, Cut, HTTPError, Reply, StreamError
from turnlog.testing.server.server import ScriptedAPI

_DIFF_LINES_MAX = 60
_LINE_CHARS_MAX = 400
_UNREPEATABLE = ("aborted_streaming", "aborted_tools", "forked", "engine_error")
_DELIVERY_KEYS = ("cache_control", "eager_input_streaming")
_STOP = HTTPError(400, message="The run has left its recording", headers={"x-should-retry": "false"})


class RecordingMismatch(AssertionError):
    pass


def rerun(
    recording: Log | str | os.PathLike[str],
    session: str | None = None,
    *,
    ignore: Iterable[str | re.Pattern[str]] = (),
    **options: Any,
) -> list[Result]:
    """Give a recorded session's input to `Engine(**options)`, whose tools really run, and return each turn's result.

    `recording` is an export or a store. Text that a pattern of `ignore` matches may differ. The recorded working
    folder is read as today's. Raises `RecordingMismatch` at the first request that differs, or that is never made.
    """
    __tracebackhide__ = True
    with ExitStack() as stack:
        log, session = _open(stack, recording, session)
        tape = _Tape(log, session, os.path.abspath(options.get("cwd") or os.getcwd()), ignore)
        api = ScriptedAPI(tape.answer, summary=tape.answer, side=tape.answer, window=tape.window, keep=False)
        stack.enter_context(api)
        ours: Json = {"client": api.client(), "clock": tape.clock, "ids": lambda: tape.nonce, "retry_base_s": 0.001}
        defaults: Json = {"approver": tape.approve}
        engine = Engine(stack.enter_context(temporary_log()), **defaults | options | ours)
        live = stack.enter_context(engine).session(session, messages=tape.seed, **tape.session_options)
        results = []
        for at, content in tape.inputs:
            tape.set_clock(at)
            results.append(live.run(content))
            refused = next((f"the API would refuse a request: {request.error}" for request in api.refused), "")
            if problem := tape.problem or refused:
                raise RecordingMismatch(problem)
        if unmade := tape.first_unmade():
            ending = f"{results[-1].reason}: {clip(results[-1].text, _LINE_CHARS_MAX)}"
            raise RecordingMismatch(f"{unmade} was recorded, and never made. The run ended with {ending}")
        return results


def _open(stack: ExitStack, recording: Log | str | os.PathLike[str], session: str | None) -> tuple[Log, str]:
    if isinstance(recording, Log):
        log = recording
    elif os.path.isfile(recording):
        with open(recording, "rb") as file:
            audit.import_session(log := stack.enter_context(temporary_log()), file)
    else:
        log = stack.enter_context(open_log(recording, create=False))
    if session is None:
        roots = [head.session for head in islice(log.roots(), 2)]
        if len(roots) != 1:
            raise Refused("the recording does not hold exactly one session, so name one")
        session = roots[0]
    return log, session


@dataclass(frozen=True)
class _Exchange:
    session: str
    number: int
    fingerprint: bytes
    answer: Answer

    def __str__(self) -> str:
        return f"request {self.number} of session {self.session}"


class _Tape:
    def __init__(self, log: Log, session: str, cwd: str, ignore: Iterable[str | re.Pattern[str]]) -> None:
        self.problem = ""
        self.inputs: list[tuple[float, Any]] = []
        self.seed: list[Json] = []
        self.window: int | None = None
        self._log, self._offset_s = log, 0.0
        self._ignore = [re.compile(pattern) for pattern in ([ignore] if isinstance(ignore, str) else ignore)]
        self._verdicts: dict[str, Allow | Deny] = {}
        self._due: dict[tuple[str, str], deque[_Exchange]] = {}  # by session and purpose: those may overtake each other
        state = audit.state(log, session)
        self.nonce = state.nonce
        self.session_options = {"context": state.config.context.value} if state.config.context else {}
        old, new = (encode(folder)[1:-1] for folder in (policy_of(state.config.policy).cwd, cwd))
        self._folders = (re.compile(rb"%b(?![\w-]|\.\w)" % re.escape(old)), new) if old not in (b"/", new) else None
        for head in tree(log, session):
            self._read(History(log, head), is_root=head.session == session)
        if not self.inputs:
            raise Refused(f"session {session} has no turn to run again")

    def _read(self, history: History, *, is_root: bool) -> None:
        session = history.head.session
        answers: dict[int, Answer] = {}
        streamed: dict[int, tuple[Block, ...]] = {}
        received: dict[int, ev.InputReceived] = {}
        for event in history.events():
            match event:
                case ev.BlocksReceived():
                    streamed[event.request] = streamed.get(event.request, ()) + event.blocks
                case ev.ModelResponded():
                    answers[event.request] = self._reply(streamed.pop(event.request, ()) + event.blocks, event)
                case ev.ModelFailed() if event.failure not in ("cancelled", "label_budget"):
                    answers[event.request] = _fault(event)
                case ev.ModelDescribed():
                    self.window = event.limits.window
                case ev.ApprovalAnswered(behavior="allow"):
                    self._verdicts[event.id] = Allow(self._moved(event.input.data) if event.input else None, event.by)
                case ev.ApprovalAnswered(behavior="deny"):
                    self._verdicts[event.id] = Deny(event.message.value if event.message else "", by=event.by)
                case ev.MessagesSeeded():
                    turns = groupby(event.blocks, key=lambda block: block.role)
                    self.seed = [{"role": role, "content": self._values(blocks)} for role, blocks in turns]
                case ev.InputReceived() if is_root:
                    received[event.seq] = event
                case ev.TurnStarted() if is_root:
                    blocks = self._values((given := received.pop(event.input)).blocks)
                    self.inputs.append((event.at, TypedWithData(blocks) if given.typed else blocks))
                case ev.TurnEnded() if event.reason in _UNREPEATABLE or len(event.inputs) > 1:
                    what = f"ended as {event.reason}" if event.reason in _UNREPEATABLE else "took input as it ran"
                    raise Refused(f"turn {event.turn} of session {session} {what}, and that timing cannot be repeated")
        for sent in audit.requests(self._log, session):
            if sent.number in answers:  # not if its process died, and it was made again
                exchange = _Exchange(session, sent.number, _hash(self._recorded(sent.body)), answers[sent.number])
                self._due.setdefault((session, sent.purpose), deque()).append(exchange)

    def _reply(self, blocks: Iterable[Block], event: ev.ModelResponded) -> Reply:
        """The server signs thinking afresh. The recorded usage makes budgets and compaction act where they did."""
        used = total(event.usage)
        usage = {
            "input_tokens": used.input_tokens,
            "output_tokens": used.output_tokens,
            "cache_read_input_tokens": used.cache_read_tokens,
            "cache_creation_input_tokens": used.cache_write_tokens,
        }
        return Reply(list(map(_unsigned, self._values(blocks))), stop_reason=event.stop_reason, usage=usage)

    def _values(self, blocks: Iterable[Block]) -> list[Json]:
        return [self._moved(block.content.data) for block in blocks]

    def _moved(self, data: bytes) -> Any:
        folders = self._folders
        return json.loads(folders[0].sub(lambda _: folders[1], data) if folders else data)

    def _recorded(self, body: bytes) -> list[str]:
        return self._lines(self._moved(body))

    def _lines(self, request: Json) -> list[str]:
        # A container's id is the server's own, and the output schema is in the instructions too.
        output = {key: value for key, value in request.get("output_config", {}).items() if key != "format"}
        request = {key: value for key, value in request.items() if key != "container"} | {"output_config": output}
        request = dict(sorted(request.items()))
        lines = []
        for path, text in _leaves(request, ""):
            for pattern in self._ignore:
                text = pattern.sub("<ignored>", text)
            lines += [f"{path}: {line}" for line in text.split("\n")]
        return lines

    def answer(self, request: Request) -> Answer:
        lines = self._lines(request.json)
        queues = [queue for (_, purpose), queue in self._due.items() if purpose == request.purpose and queue]
        fingerprint = _hash(lines)
        for queue in queues:
            if queue[0].fingerprint == fingerprint and not self.problem:
                return queue.popleft().answer
        if request.purpose != "side" and not self.problem:  # nothing waits for side work, so its timing varies
            self.problem = self._compare(lines, [queue[0] for queue in queues], request)
        return _STOP

    def _compare(self, lines: list[str], candidates: list[_Exchange], request: Request) -> str:
        if not candidates:
            return (
                f"the run made a {request.purpose} request beyond those recorded: {clip(request.text, _LINE_CHARS_MAX)}"
            )
        bodies = [(each, audit.request(self._log, each.session, each.number).body) for each in candidates]
        recorded = [(each, self._recorded(body)) for each, body in bodies]
        nearest, expected = min(recorded, key=lambda pair: len(set(pair[1]) ^ set(lines)))
        diff = difflib.unified_diff(expected, lines, "recorded", "now", lineterm="", n=2)
        shown = [clip(line, _LINE_CHARS_MAX) for line in islice(diff, _DIFF_LINES_MAX)]
        return "\n".join([f"{nearest} differs from the recording:", *shown])

    def first_unmade(self) -> _Exchange | None:
        return next((queue[0] for (_, purpose), queue in self._due.items() if queue and purpose == "main"), None)

    def approve(self, pending: Pending) -> Allow | Deny | None:
        return self._verdicts.get(pending.id)

    def set_clock(self, at: float) -> None:
        """The model is told the date."""
        self._offset_s = at - time.time()

    def clock(self) -> float:
        return time.time() + self._offset_s


def _fault(event: ev.ModelFailed) -> Answer:
    if event.status >= 400:
        headers = {} if event.should_retry is None else {"x-should-retry": str(event.should_retry).lower()}
        return HTTPError(event.status, message=event.message.value, headers=headers)
    return StreamError() if event.failure == "overloaded" else Cut()


def _unsigned(block: Json) -> Json:
    return {key: value for key, value in block.items() if key != SIGNATURE_FIELDS.get(str(block.get("type")))}


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    """Yields each value with its path. It leaves out signatures, and settings that only say how to deliver."""
    if isinstance(value, dict) and value:
        for key, item in _unsigned(value).items():
            if key not in _DELIVERY_KEYS:
                yield from _leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _leaves(item, f"{path}[{index}]")
    else:
        yield path, value if isinstance(value, str) else json.dumps(value)


def _hash(lines: list[str]) -> bytes:
    return sha256("\n".join(lines).encode()).digest()
