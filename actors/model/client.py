"""Sends requests through the anthropic SDK: bytes in, an open response out, and none of the SDK's own retries."""

import asyncio
import gc
import inspect
import os
import random
import resource
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import Any

import msgspec

from turnlog.actors.model import platforms, pricing
from turnlog.actors.model.budgets import BudgetGate
from turnlog.actors.model.connections import CONNECT_TIMEOUT_S, Pool
from turnlog.actors.model.key_helper import KeyHelper
from turnlog.actors.model.slots import Slots
from turnlog.actors.model.transport import Response, SdkResponse, Template
from turnlog.actors.resources import NoCredentials
from turnlog.actors.secrets import Secrets
from turnlog.actors.threads import Threads
from turnlog.events.errors import ConfigError
from turnlog.events.models import ModelLimits, assumed_limits, canonical
from turnlog.events.settings import DEFAULT_MODEL

TEMPLATES_MAX = 32
DESCRIBE_TIMEOUT_S = 3.0
SHARED_WAIT_MAX_S = 60.0  # a session announces a longer wait itself
_KEY_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_KEY_HEADERS = ("authorization", "x-api-key")
_BETA_HEADER = "anthropic-beta"
_PORTS = {"http": 80, "https": 443}


class ModelClient:
    """All sessions of an engine use one client, so that they share connections and slow down together."""

    def __init__(self, given: Any, threads: Threads, secrets: Secrets, requests_max: int) -> None:
        self.platform = platforms.of(given)
        self._given = given if given is None else self._adapted(given)
        self.budgets = BudgetGate()
        self._threads = threads
        self._secrets = secrets
        self._making: asyncio.Future[Any] | None = None
        self._url = "/v1/messages"
        self._requests_max = _within_descriptors(requests_max)
        self._slots = Slots(self._requests_max)
        self._not_before: dict[str, float] = {}
        self._described: dict[str, asyncio.Task[ModelLimits | None]] = {}
        self._templates: dict[tuple[tuple[str, str], ...], asyncio.Task[Template]] = {}  # by the headers asked for
        self._pool: Pool | None = None  # if requests can be sent directly
        self._key_helpers: dict[str, KeyHelper] = {}
        secrets.add_from(given)
        secrets.add_cloud(platforms.CREDENTIAL_VARIABLES.get(self.platform, ()))

    @cached_property
    def aliases(self) -> dict[str, str]:
        return platforms.aliases(self.platform, self._given)

    @property
    def uses_default_endpoint(self) -> bool:
        return self._given is None and self.platform == "anthropic" and not os.environ.get("ANTHROPIC_BASE_URL")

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

    async def check_credentials(self, *, has_key_helper: bool = False) -> None:
        """Raises if no request could be sent. It loads the SDK only if the environment does not settle that."""
        if self._given is not None:
            return
        if self.platform != "anthropic":
            await self.sdk()
            return
        url = os.environ.get("ANTHROPIC_BASE_URL", "").strip()
        if url and not url.lower().startswith(("http://", "https://")):
            raise ConfigError("ANTHROPIC_BASE_URL must begin with http:// or https://")
        if not (has_key_helper or _has_key()):
            sdk = await self.sdk()
            keys = (value for name, value in sdk.default_headers.items() if name.lower() in _KEY_HEADERS)
            if not (sdk.credentials or any(str(key).removeprefix("Bearer").strip() for key in keys)):
                raise NoCredentials

    async def warm_up(self, *, has_key_helper: bool = False) -> None:
        """Loads the SDK and the prices now. Loaded amid a burst of sessions, they would pin its memory for good."""
        await self.check_credentials(has_key_helper=has_key_helper)
        await self.sdk()
        await self._threads.run(pricing.has_price, DEFAULT_MODEL, {}, time.time())

    def _make(self) -> Any:
        collecting = gc.isenabled()
        gc.disable()  # the import makes thousands of classes and no garbage, and collecting is a fifth of its time
        try:
            import anthropic
            import httpx2
        finally:
            # What the import made counts as old, or the next three collections would go through it.
            if not gc.get_freeze_count():
                gc.freeze()
                gc.unfreeze()
            if collecting:
                gc.enable()
        # The slots bound the requests, so the pool must not add a queue of its own.
        limits = httpx2.Limits(max_connections=self._requests_max + 8)
        try:
            # A redirect would take the conversation and the key to a server that nobody named.
            http_client = anthropic.DefaultAioHttpClient(limits=limits, follow_redirects=False)
        except (ValueError, httpx2.InvalidURL) as error:
            raise ConfigError(f"a proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used: {error}") from None
        client = platforms.make_client(self.platform, http_client)
        proxied = _uses_proxy(http_client, url := client.base_url)
        self._secrets.add_from(client)
        if self.platform == "anthropic":
            self._url = str(url.join("v1/messages"))  # or the SDK would join them anew at every step
            if url.scheme in _PORTS and url.host and not (proxied or client.credentials):
                tls = httpx2.create_ssl_context() if url.scheme == "https" else None
                self._pool = Pool(url.raw_host.decode(), url.port or _PORTS[url.scheme], tls)
        return self._adapted(client)

    def _adapted(self, client: Any) -> Any:
        return _speaking_sse(client) if self.platform == "bedrock" else client

    @asynccontextmanager
    async def slot(self, model: str, tenant: str = "") -> AsyncIterator[None]:
        """Waits for the end of any rate limit on the model, then for a slot. No slot is held during a rate limit."""
        while True:
            while (wait := self._limited_for(model)) > 0:
                await asyncio.sleep(wait * (1 + random.random() / 4))
            await self._slots.acquire(tenant)
            try:
                if self._limited_for(model) <= 0:  # a limit may have begun during the wait for the slot
                    yield
                    return
            finally:
                self._slots.release()

    def _limited_for(self, model: str) -> float:
        return self._not_before.get(model, 0.0) - asyncio.get_running_loop().time()

    def slow_down(self, model: str, wait_s: float) -> None:
        if wait_s <= SHARED_WAIT_MAX_S:
            until = asyncio.get_running_loop().time() + wait_s
            self._not_before[model] = max(until, self._not_before.get(model, 0.0))

    async def post(self, sdk: Any, body: Sequence[bytes], headers: dict[str, str], key_helper: str = "") -> Response:
        """Sends a request. After a 401 it sends the same bytes once more, if a new token can be had."""
        import anthropic

        if _BETA_HEADER in headers:  # a request's header would replace the client's
            own = [v for name, v in sdk.default_headers.items() if name.lower() == _BETA_HEADER and isinstance(v, str)]
            betas = (beta.strip() for listed in (*own, headers[_BETA_HEADER]) for beta in listed.split(","))
            headers = headers | {_BETA_HEADER: ",".join(dict.fromkeys(filter(None, betas)))}
        helper = self._key_helper(key_helper)
        key = await helper.key() if helper else ""
        try:
            return await self._post(sdk, body, headers | _key_headers(key))
        except anthropic.APIStatusError as refusal:
            if refusal.status_code != 401:
                raise
            fresh = await helper.key(rejected=key) if helper else ""
            if not (fresh != key if helper else _renews_token(sdk)):
                raise
        return await self._post(sdk, body, headers | _key_headers(fresh))

    def _key_helper(self, command: str) -> KeyHelper | None:
        """Returns the key helper, unless a given client, a cloud platform or a key in the environment comes first."""
        if not command or self._given is not None or self.platform != "anthropic" or _has_key():
            return None
        if command not in self._key_helpers:
            self._key_helpers[command] = KeyHelper(command, self._threads, self._secrets)
        return self._key_helpers[command]

    async def _post(self, sdk: Any, body: Sequence[bytes], headers: dict[str, str]) -> Response:
        if self._pool is None:
            return await self._post_by_sdk(sdk, b"".join(body), headers)
        if (making := self._templates.get(kind := tuple(headers.items()))) is None:
            if len(self._templates) >= TEMPLATES_MAX:
                self._templates.clear()
            template = Template.of(self._pool, sdk, lambda copy: self._post_by_sdk(copy, b"{}", headers))
            making = self._templates[kind] = asyncio.get_running_loop().create_task(template)
        return await (making.result() if making.done() else await asyncio.shield(making)).post(body)

    async def _post_by_sdk(self, sdk: Any, body: bytes, headers: dict[str, str]) -> SdkResponse:
        import httpx2

        options = {"headers": headers, "max_retries": 0, "timeout": httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S)}
        # These clients move the model's name into the URL, so they need the body as data.
        payload = {"body": msgspec.json.decode(body)} if self.platform in ("bedrock", "vertex") else {"content": body}

        def send() -> Any:
            return sdk.post(self._url, cast_to=httpx2.Response, stream=True, options=options, **payload)

        try:
            if inspect.iscoroutinefunction(sdk.post):
                return SdkResponse(await send(), None)
            sending = self._threads.run(send)
            try:
                return SdkResponse(await asyncio.shield(sending), self._threads)
            except asyncio.CancelledError:  # the thread runs on, and its response would hold a connection
                sending.add_done_callback(lambda sent: sent.exception() or sent.result().close())
                raise
        except TypeError as error:
            if "authentication" in str(error):
                raise NoCredentials from None
            raise

    async def describe(self, model: str, key_helper: str = "") -> ModelLimits | None:
        """Returns what the Models API says of a model. It is asked once in a process."""
        if model not in self._described:
            self._described[model] = asyncio.get_running_loop().create_task(self._describe(model, key_helper))
        return await asyncio.shield(self._described[model])

    async def _describe(self, model: str, key_helper: str) -> ModelLimits | None:
        with suppress(Exception):  # not every server has it, and the table stands in
            sdk = (await self.sdk()).with_options(max_retries=0, timeout=DESCRIBE_TIMEOUT_S)
            headers = _key_headers(await helper.key()) if (helper := self._key_helper(key_helper)) else None
            async with asyncio.timeout(DESCRIBE_TIMEOUT_S):
                found = await self._threads.run(lambda: sdk.models.retrieve(model, extra_headers=headers))
                info = await found if inspect.isawaitable(found) else found
            if info.max_input_tokens:
                max_output = int(info.max_tokens or 0) or assumed_limits(canonical(model)).max_output
                return ModelLimits(model, int(info.max_input_tokens), max_output)
        return None

    async def close(self) -> None:
        for task in self._described.values():
            task.cancel()
        if self._pool:
            self._pool.close()
        if self._making and self._making.done() and not self._making.exception():
            await self._making.result().close()


def _within_descriptors(requests_max: int) -> int:
    """Limits requests to half of the process's descriptors, leaving the rest for tools, hooks and the store."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return requests_max if limit == resource.RLIM_INFINITY else max(1, min(requests_max, limit // 2))


def _has_key() -> bool:
    return any(os.environ.get(name, "").strip() for name in _KEY_VARIABLES)


def _key_headers(key: str) -> dict[str, str]:
    """Gateways differ in which of the two they read."""
    return {"Authorization": f"Bearer {key}", "X-Api-Key": key} if key else {}


def _renews_token(sdk: Any) -> bool:
    """Says whether the client's next request will carry a new token, and makes it so where the SDK does not."""
    credentials = getattr(sdk, "credentials", None)
    if hasattr(sdk, "access_token"):  # Vertex, which refreshes Google's credentials only once they hold no token
        if sdk.access_token or credentials is None:
            return False
        credentials.token = None
    return bool(credentials or getattr(sdk, "_azure_ad_token_provider", None))


def _uses_proxy(http_client: Any, url: Any) -> bool:
    """Refuses a SOCKS proxy. aiohttp would speak HTTP to it, and that failure would be retried in vain."""
    proxy = getattr(http_client._transport_for_url(url), "proxy", None)
    if proxy and proxy.url.scheme not in ("http", "https"):
        raise ConfigError(
            f"the environment names a {proxy.url.scheme} proxy, and only http and https ones are supported: "
            "change HTTPS_PROXY or ALL_PROXY, or give the engine a client="
        )
    return bool(proxy)


def _speaking_sse(bedrock: Any) -> Any:
    """Bedrock's client turns AWS's binary frames into server-sent events, but only if it has middleware."""

    def blocking(request: Any, call_next: Any) -> Any:
        return call_next(request)

    async def awaiting(request: Any, call_next: Any) -> Any:
        return await call_next(request)

    return bedrock.with_middleware(awaiting if inspect.iscoroutinefunction(bedrock.post) else blocking)
