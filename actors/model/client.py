"""The anthropic SDK, as the engine uses it: bytes in, an open response out, and no retries of its own."""

import asyncio
import gc
import inspect
import os
import random
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec

from turnlog.actors.model import pricing
from turnlog.actors.resources import NoCredentials
from turnlog.actors.secrets import Secrets
from turnlog.actors.threads import Threads
from turnlog.events.errors import ConfigError
from turnlog.events.models import ModelLimits, assumed_limits
from turnlog.events.settings import DEFAULT_MODEL

CONNECT_TIMEOUT_S = 10.0
DESCRIBE_TIMEOUT_S = 3.0
SHARED_WAIT_MAX_S = 60.0  # a longer wait is each session's own to announce
_KEY_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_KEY_HEADERS = ("authorization", "x-api-key")


class ModelClient:
    """One for all sessions, so that they share connections and slow down together."""

    def __init__(self, given: Any, threads: Threads, secrets: Secrets, requests_max: int) -> None:
        self._given = _speaking_sse(given) if _is_a(given, "AnthropicBedrock") else given
        # These clients move the model's name into the URL, so they need the body as data.
        self._rewrites_body = _is_a(given, "AnthropicBedrock") or _is_a(given, "AnthropicVertex")
        self._threads = threads
        self._secrets = secrets
        self._making: asyncio.Future[Any] | None = None
        self._url = "/v1/messages"
        self._slots = asyncio.Semaphore(requests_max)
        self._not_before: dict[str, float] = {}
        self._described: dict[str, asyncio.Task[ModelLimits | None]] = {}
        secrets.add_from(given)

    async def sdk(self) -> Any:
        if self._given is not None:
            return self._given
        if self._making is None:
            self._making = self._threads.run(self._make)
        try:
            return self._making.result() if self._making.done() else await asyncio.shield(self._making)
        except Exception:
            self._making = None
            raise

    async def check_credentials(self) -> None:
        """Without loading the SDK, where the environment has the answer."""
        url = os.environ.get("ANTHROPIC_BASE_URL", "").strip()
        if self._given is None and url and not url.lower().startswith(("http://", "https://")):
            raise ConfigError("ANTHROPIC_BASE_URL must begin with http:// or https://")
        if self._given is None and not any(os.environ.get(name, "").strip() for name in _KEY_VARIABLES):
            sdk = await self.sdk()
            keys = (value for name, value in sdk.default_headers.items() if name.lower() in _KEY_HEADERS)
            if not (sdk.credentials or any(str(key).removeprefix("Bearer").strip() for key in keys)):
                raise NoCredentials

    async def warm_up(self) -> None:
        """Load the SDK and the prices now. Loaded amid a burst of sessions, they would pin its memory for good."""
        await self.check_credentials()
        await self.sdk()
        await self._threads.run(pricing.has_price, DEFAULT_MODEL, {}, time.time())

    def _make(self) -> Any:
        collecting = gc.isenabled()
        gc.disable()  # the import makes thousands of classes and no garbage, and collecting is a fifth of its time
        try:
            import anthropic
        finally:
            if collecting:
                gc.enable()
        client = anthropic.AsyncAnthropic(http_client=anthropic.DefaultAioHttpClient())
        self._secrets.add_from(client)
        self._url = str(client.base_url.join("v1/messages"))  # or the SDK would join them anew at every step
        return client

    @asynccontextmanager
    async def slot(self, model: str) -> AsyncIterator[None]:
        """Wait for room among the concurrent requests, and for the end of any rate limit that another has met."""
        loop = asyncio.get_running_loop()
        async with self._slots:
            while (wait := self._not_before.get(model, 0.0) - loop.time()) > 0:
                await asyncio.sleep(wait * (1 + random.random() / 4))
            yield

    def slow_down(self, model: str, wait_s: float) -> None:
        if wait_s <= SHARED_WAIT_MAX_S:
            until = asyncio.get_running_loop().time() + wait_s
            self._not_before[model] = max(until, self._not_before.get(model, 0.0))

    async def post(self, sdk: Any, body: bytes, headers: dict[str, str]) -> "Response":
        import httpx2

        options = {"headers": headers, "max_retries": 0, "timeout": httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S)}
        payload = {"body": msgspec.json.decode(body)} if self._rewrites_body else {"content": body}

        def send() -> Any:
            return sdk.post(self._url, cast_to=httpx2.Response, stream=True, options=options, **payload)

        try:
            if inspect.iscoroutinefunction(sdk.post):
                return Response(await send(), None)
            response = await self._threads.run(send, late=lambda late, _: late and late.close())
            return Response(response, self._threads)
        except TypeError as error:
            if "authentication" in str(error):
                raise NoCredentials from None
            raise

    async def describe(self, model: str) -> ModelLimits | None:
        """What the Models API says, asked once in a process."""
        if model not in self._described:
            self._described[model] = asyncio.get_running_loop().create_task(self._describe(model))
        return await asyncio.shield(self._described[model])

    async def _describe(self, model: str) -> ModelLimits | None:
        with suppress(Exception):  # not every server has it, and the table stands in
            sdk = (await self.sdk()).with_options(max_retries=0, timeout=DESCRIBE_TIMEOUT_S)
            async with asyncio.timeout(DESCRIBE_TIMEOUT_S):
                found = await self._threads.run(lambda: sdk.models.retrieve(model))
                info = await found if inspect.isawaitable(found) else found
            if info.max_input_tokens:
                return ModelLimits(
                    model, int(info.max_input_tokens), int(info.max_tokens or 0) or assumed_limits(model).max_output
                )
        return None

    async def close(self) -> None:
        for task in self._described.values():
            task.cancel()
        if self._making and self._making.done() and not self._making.exception():
            await self._making.result().close()


def _is_a(client: object, name: str) -> bool:
    return any(kind.__name__.removeprefix("Async") == name for kind in type(client).__mro__)


def _speaking_sse(bedrock: Any) -> Any:
    """Bedrock's client turns AWS's binary frames into server-sent events, but only if it has middleware."""

    def blocking(request: Any, call_next: Any) -> Any:
        return call_next(request)

    async def awaiting(request: Any, call_next: Any) -> Any:
        return await call_next(request)

    return bedrock.with_middleware(awaiting if inspect.iscoroutinefunction(bedrock.post) else blocking)


class Response:
    """An open response from an async client, or from a blocking one through `threads`."""

    def __init__(self, response: Any, threads: Threads | None) -> None:
        self.headers = response.headers
        self._response = response
        self._threads = threads

    def chunks(self) -> AsyncIterator[bytes]:
        chunks: AsyncIterator[bytes] = self._pulled(self._threads) if self._threads else self._response.aiter_bytes()
        return chunks

    async def _pulled(self, threads: Threads) -> AsyncIterator[bytes]:
        chunks = self._response.iter_bytes()
        while (chunk := await threads.run(next, chunks, None)) is not None:
            yield chunk

    async def close(self) -> None:
        if self._response.is_closed:
            return
        with suppress(Exception, asyncio.CancelledError):  # the exchange has ended, and its outcome is wanted
            if self._threads is None:
                await self._response.aclose()
                return
            # Only a shutdown wakes a thread that is blocked in a read.
            self._response.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)
            await self._threads.run(self._response.close)
