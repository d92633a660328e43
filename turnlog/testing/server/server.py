"""The scripted server as a test sees it, and the way of a request through it."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from aiohttp import web

from turnlog.testing.server import wire
from turnlog.testing.server.binding import Binding
from turnlog.testing.server.blocks import is_blank, summarise
from turnlog.testing.server.cache import PromptCache
from turnlog.testing.server.delivery import Delivery, json_response
from turnlog.testing.server.errors import LlamaOverflow, Overflow, Refused, error_status
from turnlog.testing.server.listener import Listener
from turnlog.testing.server.message import compose, input_usage
from turnlog.testing.server.models import MODELS, describe_model, find_model
from turnlog.testing.server.plan import lay_out
from turnlog.testing.server.prompt import Prompt, read_prompt
from turnlog.testing.server.request import Request
from turnlog.testing.server.script import Answer, HTTPError, Reply, StreamError, new_id
from turnlog.testing.server.shapes import JSON
from turnlog.testing.server.validation import REQUEST_BYTES_MAX, check_shared_window, check_window, too_large, validate

if TYPE_CHECKING:
    from anthropic import Anthropic, AsyncAnthropic

Responder: TypeAlias = "Callable[[Request], Answer]"
Script: TypeAlias = "Sequence[Answer | Responder] | Answer | Responder"

API_KEY = "turnlog-test-key"


class ScriptedAPI:
    """A Messages API on loopback that answers from a script and refuses what the real one refuses.

    A script is a list of replies, served in order; one reply, served every time; or a function of the request.
    A function runs on the server's only thread, so it must not wait for a response: return a `Stall` to hold one.
    `summary` and `side` are the scripts for requests with those purposes.
    """

    def __init__(
        self,
        script: Script = (),
        *,
        window: int | None = None,
        think: bool = False,
        summary: Script = "A summary of the conversation so far.",
        side: Script = "A side answer.",
        keep: bool = True,
        request_bytes_max: int = REQUEST_BYTES_MAX,
        overflow: Literal["anthropic", "llama.cpp", "vllm"] = "anthropic",
        models_api: bool = True,
        clock: Callable[[], float] = time.monotonic,
        port: int = 0,
    ) -> None:
        if overflow not in ("anthropic", "llama.cpp", "vllm"):
            raise ValueError(f"overflow must be 'anthropic', 'llama.cpp' or 'vllm', not {overflow!r}")
        self.script = script
        self.summary = summary
        self.side = side
        self.window = window
        self.think = think
        self.keep = keep
        self.request_bytes_max = request_bytes_max
        self.overflow = overflow
        self.models_api = models_api
        self.requests: list[Request] = []
        self._cache = PromptCache(clock)
        self._port = port
        self._listener: Listener | None = None
        self._paused: set[bytes] = set()
        self._script_error: BaseException | None = None
        self._arrivals = threading.Condition()
        self._undecided: Request | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        # A list is used up as it is served, so the caller's own is copied; and a mistake in it is reported here.
        if name in ("script", "summary", "side"):
            listed = isinstance(value, list | tuple)
            _check_answers(value if listed else [value])
            value = list(value) if listed else value
        super().__setattr__(name, value)

    def start(self) -> Self:
        """Start listening. After `stop`, it comes back on the same port."""
        if self._listener is None:
            self._listener = Listener(self._handle, self._port)
            self._port = self._listener.port
        return self

    def stop(self) -> None:
        """Break every connection and stop. Raises what a script function raised, if one did."""
        if self._listener is not None:
            self._listener.stop()
            self._listener = None
        error, self._script_error = self._script_error, None
        if error is not None:
            raise error

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.stop()

    @property
    def url(self) -> str:
        if not self._port:
            raise RuntimeError("the test server has no address until it is started: use `with ScriptedAPI(...) as api`")
        return f"http://127.0.0.1:{self._port}"

    @property
    def env(self) -> dict[str, str]:
        """The variables that point the SDK, in this or another process, at the server."""
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": API_KEY}

    def client(self, **options: Any) -> AsyncAnthropic:
        """An SDK client for this server. Its own retries are off unless `options` say otherwise."""
        from anthropic import AsyncAnthropic

        return AsyncAnthropic(**{"base_url": self.url, "api_key": API_KEY, "max_retries": 0, **options})

    def blocking_client(self) -> Anthropic:
        """A blocking SDK client. It belongs to no event loop, so one engine after another can use it."""
        from anthropic import Anthropic, DefaultHttpxClient

        http = DefaultHttpxClient(verify=False)  # the server has no TLS, and loading certificates is slow
        return Anthropic(base_url=self.url, api_key=API_KEY, max_retries=0, http_client=http)

    def add(self, *replies: Answer | Responder) -> None:
        """Append to the main script."""
        if not isinstance(self.script, list):
            raise TypeError("add() needs a script that is a list")
        _check_answers(replies)
        self.script.extend(replies)

    @property
    def refused(self) -> list[Request]:
        """The requests that validation refused. Scripted faults are not among them."""
        return [request for request in self.requests if request.error is not None]

    @property
    def cost_usd(self) -> float:
        """The simulated bill. Raises `LookupError` if a model has no known price."""
        return sum(request.cost_usd for request in self.requests)

    def wait_for(self, n_requests: int, timeout: float = 10.0) -> Request:
        """Wait until the nth request (from 1) has come and its answer is chosen, and return it."""
        if n_requests < 1:
            raise ValueError("requests are counted from 1")

        def arrived() -> bool:
            return len(self.requests) >= n_requests and self.requests[n_requests - 1] is not self._undecided

        with self._arrivals:
            if not self._arrivals.wait_for(arrived, timeout):
                raise TimeoutError(f"{len(self.requests)} of {n_requests} requests came within {timeout} s")
            return self.requests[n_requests - 1]

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        body = await self._read(http)
        route = (http.method, http.path)
        if route == ("POST", "/v1/messages"):
            return await self._messages(http, body)
        try:
            self._admit(http, body)
            if route == ("POST", "/v1/messages/count_tokens"):
                prompt = read_prompt(body)
                validate(prompt, _betas(http), self._paused, counting=True)
                return json_response({"input_tokens": prompt.tokens})
            if self.models_api and route == ("GET", "/v1/models"):
                models = [describe_model(model, self.window) for model in MODELS.values()]
                ends = {"first_id": models[0]["id"], "last_id": models[-1]["id"]}
                return json_response({"data": models, "has_more": False, **ends})
            if self.models_api and http.method == "GET" and http.path.startswith("/v1/models/"):
                return json_response(describe_model(find_model(http.path.removeprefix("/v1/models/")), self.window))
            raise Refused(f"Not found: {http.method} {http.path}", status=404)
        except Refused as refused:
            return json_response(refused.body(), refused.status)

    async def _read(self, http: web.BaseRequest) -> bytes:
        """Reads the body. Of one that is too large, only enough is kept to show that it is."""
        chunks, size = [], 0
        async for chunk in http.content.iter_any():
            if size <= self.request_bytes_max:
                chunks.append(chunk)
            size += len(chunk)
        return b"".join(chunks)

    def _admit(self, http: web.BaseRequest, body: bytes) -> None:
        bearer = http.headers.get("authorization", "").removeprefix("Bearer").strip()
        if not (bearer or http.headers.get("x-api-key") or http.headers.get("api-key")):
            raise Refused("An API key is required", status=401)
        if len(body) > self.request_bytes_max:
            raise too_large(self.request_bytes_max)

    async def _messages(self, http: web.BaseRequest, body: bytes) -> web.StreamResponse:
        request = self._undecided = Request(body, http.headers)
        self.requests.append(request)
        try:
            delivery = self._answer(http, request, *self._judge(http, request))
        except Refused as refused:
            request.status, request.error = refused.status, refused.message
            return json_response(refused.body(), refused.status)
        finally:
            if not self.keep and request.error is None:
                request.forget()
            with self._arrivals:
                self._undecided = None
                self._arrivals.notify_all()
        try:
            return await delivery.send()
        except (asyncio.CancelledError, ConnectionError):
            if self._listener and not self._listener.stopping:
                request.closed.set()
            raise asyncio.CancelledError from None

    def _judge(self, http: web.BaseRequest, request: Request) -> tuple[Prompt, Binding]:
        self._admit(http, request.body)
        prompt = read_prompt(request.body)
        request.model, request.tokens = prompt.parameters["model"], prompt.tokens
        binding = validate(prompt, _betas(http), self._paused)
        if self.overflow == "vllm":
            check_shared_window(prompt, self.window)
        try:
            check_window(prompt, self.window)
        except Overflow as overflow:
            raise (LlamaOverflow(overflow) if self.overflow == "llama.cpp" else overflow) from None
        return prompt, binding

    def _answer(self, http: web.BaseRequest, request: Request, prompt: Prompt, binding: Binding) -> Delivery:
        streaming = bool(prompt.parameters.get("stream"))
        try:
            if prompt.parameters.get("max_tokens") == 0:  # only warms the cache
                plan = lay_out(Reply(stop_reason="max_tokens", usage={"output_tokens": 0}))
            else:
                plan = lay_out(self._next_answer(request), self.think)
            if isinstance(error := plan.fault, StreamError) and not streaming:
                plan = replace(plan, fault=None, instead=HTTPError(error_status(error.type), error.type, error.message))
            message: JSON = {}
            lead = b""
            if plan.instead is None:
                charge = self._cache.charge(prompt)
                request.missed_tokens = charge.missed
                usage = input_usage(charge.uncached, charge.read, charge.written_5m, charge.written_1h)
                message = {**compose(prompt, binding, plan.reply, usage), "id": new_id("msg")}
                self._note_pause(message)
                if plan.abandoned:
                    lead = wire.unfinished(compose(prompt, Binding(prompt), plan.abandoned, usage))
            return Delivery(http, request, plan, message, streaming, lead)
        except BaseException as error:  # pytest's own failures are not Exceptions
            self._script_error = self._script_error or error
            return Delivery(http, request, lay_out(_script_fault(f"raised {error!r}")), {}, streaming)

    def _next_answer(self, request: Request) -> Answer:
        script: Any = {"summary": self.summary, "side": self.side}.get(request.purpose, self.script)
        if isinstance(script, list):
            if not script:
                return _script_fault(f"has no reply left for request {len(self.requests)} ({request.purpose})")
            script = script.pop(0)
        answer: Answer = script(request) if callable(script) else script
        return answer

    def _note_pause(self, message: JSON) -> None:
        if message["stop_reason"] == "pause_turn":
            kept = [block for block in message["content"] if not is_blank(block)]
            self._paused.update(summarise(block, "assistant").digest for block in kept[-1:])


def _check_answers(answers: Sequence[Answer | Responder]) -> None:
    for answer in answers:
        if not callable(answer):
            lay_out(answer)


def _script_fault(what: str) -> HTTPError:
    return HTTPError(400, message=f"The test server's script {what}", headers={"x-should-retry": "false"})


def _betas(http: web.BaseRequest) -> set[str]:
    return {beta.strip() for header in http.headers.getall("anthropic-beta", ()) for beta in header.split(",")}
