"""One request and its response. Whatever happens, cancellation included, it ends in one outcome."""

import asyncio
from collections.abc import Callable
from contextlib import closing, nullcontext
from functools import partial
from itertools import dropwhile, takewhile

from msgspec.structs import replace

from turnlog.actors.model import errors, pricing
from turnlog.actors.model.accumulator import Accumulator, MalformedStream, StreamError, same_call
from turnlog.actors.model.budgets import tenant_of
from turnlog.actors.model.client import ModelClient
from turnlog.actors.model.estimates import prompt_tokens
from turnlog.actors.model.transport import Response, read_all
from turnlog.actors.model.watchdog import Watchdog
from turnlog.actors.resources import NoCredentials
from turnlog.actors.worker import Job
from turnlog.events import render
from turnlog.events import types as ev
from turnlog.events.blocks import BYTES_PER_TOKEN, Block
from turnlog.events.content import Content, Json, clean
from turnlog.events.errors import ConfigError
from turnlog.events.failures import Failure
from turnlog.events.signals import Signal
from turnlog.events.usage import Ledger, Usage

CLOSING_WAIT_S = 1.0  # for the end of a body whose message has stopped, so that its connection can be used again
UNSEEN_TOKENS_PER_S = 50  # assumed of a model that writes hidden thinking or buffered input
_IN_THE_ENVELOPE = frozenset({"id", "type", "role", "model", "usage", "stop_reason"})


class Exchange:
    def __init__(self, job: Job, request: ev.ModelRequested, client: ModelClient) -> None:
        self._client = client
        self._job = job
        self._request = request
        self._settings = job.state.settings
        self._gathered = Accumulator(request.request, partial(_is_read_only, job))  # a method would make a cycle
        self._response: Response | None = None
        self._request_id = ""
        self._sent = False
        self._logged = 0
        self._first_byte_s = 0.0
        self._quiet_since = 0.0  # when the model last sent something other than a ping

    @property
    def blocks(self) -> list[Block]:
        return self._gathered.blocks

    async def run(self) -> ev.ModelResponded | ev.ModelFailed:
        job, request = self._job, self._request
        if self._settings.max_budget_usd and not pricing.has_price(request.model, job.resources.prices, request.at):
            return self._failed("unpriced", f"the price of {request.model} is unknown, so no budget can be kept")
        try:
            if job.state.logged_labels and (refusal := await self._client.budgets.admit(job, request)):
                return refusal
        except asyncio.CancelledError:
            return self._failed("cancelled", "it was cancelled")
        try:
            async with self._client.slot(request.model, tenant_of(job.state)):
                main = request.purpose == "main"
                with job.session.feeds.responding(job.session.id, self._unlogged) if main else nullcontext():
                    await self._converse()
            problem = None
        except asyncio.CancelledError:
            problem = self._failed("cancelled", "it was cancelled")
        except Exception as error:
            problem = self._explain(error)
        finally:
            if self._response:
                self._request_id = _label(self._response.headers.get("request-id", ""))
                await self._response.close()
        unseen_s = asyncio.get_running_loop().time() - self._quiet_since if self._is_writing_unseen() else 0.0
        try:
            self._gathered.finish()
            if self._gathered.stop_reason:
                self._check_calls()
                return self._responded()
        except MalformedStream as error:
            problem = self._explain(error)
        problem = problem or self._failed("cut", "the stream ended before its stop reason")
        if problem.failure == "rate_limit":
            self._client.slow_down(request.model, problem.retry_after_s or self._settings.retry_base_s)
        unbilled = not self._sent or problem.status >= 300 or problem.failure in ("connection", "authentication")
        return replace(
            problem,
            blocks=tuple(self.blocks[self._logged :]),
            usage=() if unbilled else self._charges(self._estimated(problem, unseen_s), incomplete=True),
            request_id=problem.request_id or self._request_id,
        )

    async def _converse(self) -> None:
        job, request, settings = self._job, self._request, self._settings
        client, loop = self._client, asyncio.get_running_loop()
        sdk = await client.sdk()
        headers = {"x-turnlog-purpose": request.purpose}
        if betas := render.betas(job.state, request):
            headers["anthropic-beta"] = ",".join(betas)
        began = self._quiet_since = loop.time()
        patience = settings.silence_timeout_s if request.stream else settings.progress_timeout_s
        deadline = began + settings.response_timeout_s
        async with asyncio.timeout(None) as timeout:
            with closing(Watchdog(timeout, min(began + patience, deadline))) as watchdog:
                self._sent = True
                self._response = response = await client.post(sdk, job.body, headers, job.resources.key_helper)
                if request.stream:
                    await response.read(self._reader(watchdog, began, deadline))
                else:
                    self._gathered.take_whole(await read_all(response))

    def _reader(self, watchdog: Watchdog, began: float, deadline: float) -> Callable[[bytes], None]:
        """Makes the function that takes each chunk of a stream. A live model calls it for every delta."""
        session, gathered, clock = self._job.session, self._gathered, asyncio.get_running_loop().time
        silence_s, progress_s = self._settings.silence_timeout_s, self._settings.progress_timeout_s
        is_main, feeds = self._request.purpose == "main", session.feeds

        def take(chunk: bytes) -> None:
            now, before = clock(), gathered.progress
            signals: list[Signal] = []
            listened = raw = False
            for feed in feeds.of(session.id) if is_main else ():
                listened, raw = listened or not feed.only, raw or feed.raw
            try:
                gathered.feed(chunk, signals if listened else None, raw)
            finally:
                if signals:
                    feeds.publish_deltas(session.id, signals)
            if is_main and len(gathered.blocks) > self._logged and not gathered.stop_reason:
                finished, self._logged = tuple(gathered.blocks[self._logged :]), len(gathered.blocks)
                session.report(ev.BlocksReceived(request=self._request.request, blocks=finished))
            if gathered.progress > before:
                self._quiet_since, self._first_byte_s = now, self._first_byte_s or now - began
            # Pings in an open block may be hidden thinking. Between blocks, they show only a live line.
            progressed = now if self._quiet_since == now or gathered.in_block else self._quiet_since
            wait_s = CLOSING_WAIT_S if gathered.stopped else silence_s
            watchdog.move(min(now + wait_s, progressed + progress_s, deadline))

        return take

    def _unlogged(self) -> list[Signal]:
        """The text so far that the log does not hold yet, for a subscriber that has just joined."""
        attempt = self._job.session.state.attempt(self._request.request)
        return self._gathered.deltas_from(len(attempt.blocks) if attempt else 0)

    def _is_writing_unseen(self) -> bool:
        return self._sent and (self._gathered.in_block or not self._request.stream)

    def _check_calls(self) -> None:
        """Raises `MalformedStream` if a whole response lacks the call that it announces, or is the last one again."""
        if self._request.purpose != "main":
            return
        state, gathered = self._job.state, self._gathered
        calls = [block for block in gathered.blocks if block.kind == "tool_use"]
        if gathered.stop_reason == "tool_use" and not calls:
            raise MalformedStream("the response stopped for a tool call, but holds none")
        last = state.open_turn.reply
        if last and last.message_id and last.message_id == gathered.message.get("id"):
            earlier = dropwhile(lambda block: block.origin != "model", reversed(state.view))
            for block in takewhile(lambda block: block.origin == "model", earlier):
                if any(same_call(block, call) and not _is_read_only(self._job, call.name) for call in calls):
                    raise MalformedStream(f"the server sent its last response again, with the call {block.id}")

    def _estimated(self, problem: ev.ModelFailed, unseen_s: float) -> pricing.Reported | None:
        """The usage of an abandoned attempt. It is billed, but the server reports its output only at the end."""
        job, request = self._job, self._request
        usage = pricing.reported(self._gathered.usage)
        if usage is None:
            started = problem.failure == "stalled" or self._gathered.blocks
            if not (started and pricing.has_price(request.model, job.resources.prices, request.at)):
                return None
            usage = pricing.Reported(input_tokens=prompt_tokens(job.state, request))
        if self._gathered.stop_reason:
            return usage
        written = self._gathered.output_bytes // BYTES_PER_TOKEN + int(unseen_s) * UNSEEN_TOKENS_PER_S
        return replace(usage, output_tokens=max(usage.output_tokens or 0, min(written, request.max_tokens)))

    def _explain(self, error: Exception) -> ev.ModelFailed:
        import anthropic

        number, now = self._request.request, self._job.services.clock()
        match error:
            case anthropic.APIStatusError():
                return errors.refused(number, error.status_code, error.body, error.response.headers, now)
            case StreamError():
                return errors.refused(number, 200, error.body, {}, now)
            case TimeoutError():
                return self._failed("stalled", "the server went quiet, or took longer than response_timeout_s")
            case MalformedStream():
                return self._failed("cut", str(error))
            case anthropic.APIConnectionError() if self._response is None:
                return errors.unreachable(number, error)
            case NoCredentials() | anthropic.AnthropicError() if self._response is None:
                return self._failed(
                    "authentication", "no API key is set" if isinstance(error, NoCredentials) else str(error)
                )
            case ConfigError():  # a proxy, a platform's variables or apiKeyHelper
                return self._failed("invalid", str(error))
        if self._response is None:  # a cloud client's own credentials, or a base URL that is none
            return self._failed("invalid", f"the client could not send the request: {error!r}")
        return self._failed("cut", f"the stream broke: {error!r}")

    def _failed(self, failure: Failure, message: str) -> ev.ModelFailed:
        return errors.failed(self._request.request, failure, message)

    def _responded(self) -> ev.ModelResponded:
        gathered, usage = self._gathered, pricing.reported(self._gathered.usage)
        details: Json = {k: v for k, v in gathered.message.items() if v is not None and k not in _IN_THE_ENVELOPE}
        container = details.get("container")
        container_id = container.get("id") if isinstance(container, dict) else None
        return ev.ModelResponded(
            request=self._request.request,
            blocks=tuple(gathered.blocks[self._logged :]),
            stop_reason=_label(gathered.stop_reason),
            usage=self._charges(usage),
            context_tokens=pricing.context_tokens(usage) if usage else 0,
            message_id=_label(gathered.message.get("id") or ""),
            request_id=self._request_id,
            first_byte_ms=round(self._first_byte_s * 1000),
            details=Content.of(details) if details else None,
            withdrawn=gathered.withdrawn(),
            container=Content.of(container_id) if container_id and isinstance(container_id, str) else None,
        )

    def _charges(self, usage: pricing.Reported | None, incomplete: bool = False) -> Ledger:
        message, request = self._gathered.message, self._request
        if usage is None:
            return (Usage(request.model, incomplete=1, unpriced=int(not incomplete)),)  # a whole answer is not free
        given = self._job.resources.prices
        model = pricing.billed_as(request.model, _label(message.get("model") or request.model), given)
        return pricing.charges(model, usage, given, request.at, self._settings.cache_ttl, incomplete=incomplete)


def _is_read_only(job: Job, tool: str) -> bool:
    spec = job.state.config.tool(tool)
    return spec is not None and spec.read_only


def _label(value: object) -> str:
    text = str(value)[:200]
    return text if text.isascii() else clean(text)
