"""Webhooks, signed by the Standard Webhooks specification. They carry ids, and no content.

A sender follows the store's feed, and saves its cursor there after each delivery. So a receiver gets every webhook in
order, and after a crash may get the last one again, with the same id. No turn ever waits for a sender.
"""

import asyncio
import base64
import hmac
import os
import random
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

import httpx2
import msgspec

from turnlog.actors import logs
from turnlog.daemon.limits import Limits
from turnlog.daemon.metrics import Metrics
from turnlog.engine import Engine
from turnlog.events import types as ev
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError, Refused
from turnlog.store import Damaged, Log
from turnlog.store.backend import SUBAGENT_MARK, Put
from turnlog.store.feed import Followed
from turnlog.version import __version__

SECRET_VARIABLE = "TURNLOG_WEBHOOK_SECRET"
SECRET_BYTES_MIN = 24
PAGE_EVENTS = 2000
_MAKE_A_SECRET = 'make one with: echo "whsec_$(openssl rand -base64 32)"'


@dataclass(frozen=True, slots=True)
class Webhook:
    id: str
    at: float
    cursor: str
    body: bytes


def announcement(event: ev.Event) -> tuple[str, Json] | None:
    """Gives the type and the data of the webhook for an event of a root session, if it has one."""
    match event:
        case ev.ApprovalRequested():
            return "call.waiting", {"tool_use_id": event.id, "tool": event.tool, "kind": event.kind}
        case ev.TurnParked() if event.reason not in ev.ANSWERABLE:
            kind = "budget.reached" if event.reason == "budget" else "turn.parked"
            return kind, {"reason": event.reason, "until": _iso(event.until) if event.until else None}
        case ev.TurnEnded():
            return "turn.failed" if event.is_error else "turn.ended", {"turn": event.turn, "reason": event.reason}
    return None


class Sender:
    """Sends to one URL. Of all the daemons on a store that have this URL, one sends at a time."""

    def __init__(self, log: Log, url: httpx2.URL, keys: Sequence[bytes], limits: Limits, metrics: Metrics) -> None:
        self._log, self._url, self._keys, self._limits = log, url, keys, limits
        digest = log.backend.blind(str(self._url))
        self._name = f"webhook/{digest}"  # of its lock and of its cursor
        self._receiver = f"{self._url.host}/{digest[:6]}"  # for logs and metrics, since a URL may hold a secret
        self._attempts = metrics.webhook_attempts
        self._undelivered: Webhook | None = None
        metrics.webhook_lag.labels(self._receiver).set_function(self._lag_s)
        self._task: asyncio.Task[None] | None = None
        # A new receiver hears of all that happens from now on, and of nothing earlier.
        log.backend.update([Put(self._name, log.cursor().encode())])

    def start(self) -> None:
        self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def _lag_s(self) -> float:
        return max(0.0, time.time() - waiting.at) if (waiting := self._undelivered) else 0.0

    async def _run(self) -> None:
        while True:
            try:
                async with self._lock() as ours:
                    if ours:
                        await self._send_all()
            except Exception as error:
                logs.logger().error("cannot send webhooks", receiver=self._receiver, error=str(error))
            await asyncio.sleep(self._limits.sweep_s)

    @asynccontextmanager
    async def _lock(self) -> AsyncIterator[bool]:
        taking = asyncio.create_task(asyncio.to_thread(self._log.backend.acquire, self._name))
        try:
            yield await asyncio.shield(taking)
        finally:
            self._undelivered = None
            if await taking:  # its thread goes on even if this task is cancelled
                self._log.backend.release(self._name)

    async def _send_all(self) -> None:
        """Returns if another sender has moved the cursor, as one can once this one's lease has lapsed."""
        backend = self._log.backend
        saved = await asyncio.to_thread(backend.get, self._name)
        cursor = saved.decode() if saved else ""
        async with await asyncio.to_thread(httpx2.AsyncClient, timeout=None) as client:  # it loads certificates
            while True:
                before, (webhooks, cursor) = cursor, await asyncio.to_thread(self._read, cursor)
                for webhook in webhooks:
                    put = Put(self._name, webhook.cursor.encode(), saved)
                    delivered = await self._deliver(client, webhook, saved)
                    if not (delivered and await asyncio.to_thread(backend.update, [put])):
                        return
                    saved = put.value
                if cursor == before:
                    await asyncio.sleep(self._limits.poll_s)

    def _read(self, cursor: str) -> tuple[list[Webhook], str]:
        """Reads a page of the feed. Returns its webhooks, and the cursor of its end."""

        def report(damage: Damaged) -> None:
            logs.logger().error("a damaged session's webhooks are left out", error=str(damage))

        try:
            page = list(islice(self._log.follow(cursor, wait=False, content=False, on_damage=report), PAGE_EVENTS))
        except Refused as error:
            logs.logger().warning("webhooks go on from the newest event", receiver=self._receiver, why=str(error))
            return [], self._log.cursor()
        return list(filter(None, map(self._webhook, page))), page[-1].cursor if page else cursor

    def _webhook(self, followed: Followed) -> Webhook | None:
        session, event, backend = followed.session, followed.event, self._log.backend
        if SUBAGENT_MARK in session or not (found := announcement(event)):  # a root repeats its subagents' questions
            return None
        if (head := backend.head(session)) is None or event.seq <= head.imported_seq:  # an import is not news
            return None
        data = {"session": session, "seq": event.seq, "cursor": followed.cursor} | found[1]
        body = msgspec.json.encode({"type": found[0], "timestamp": _iso(event.at), "data": data})
        id = backend.blind(f"{session} {event.seq} {event.at}")[:32]
        return Webhook(f"msg_{id}", event.at, followed.cursor, body)

    async def _deliver(self, client: httpx2.AsyncClient, webhook: Webhook, saved: bytes | None) -> bool:
        """Tries until the receiver takes it. False if another sender has taken over meanwhile."""
        self._undelivered, wait_s, most_s = webhook, self._limits.webhook_retry_s, self._limits.webhook_retry_max_s
        while failure := await self._post(client, webhook):
            why, asked_s = failure
            pause_s = min(max(wait_s * random.uniform(0.5, 1), asked_s), most_s)
            self._attempts.labels(self._receiver, "failed").inc()
            logs.logger().warning("a webhook failed", receiver=self._receiver, id=webhook.id, why=why, retry_s=pause_s)
            await asyncio.sleep(pause_s)
            wait_s = min(2 * wait_s, most_s)
            if await asyncio.to_thread(self._log.backend.get, self._name) != saved:
                return False
        self._attempts.labels(self._receiver, "delivered").inc()
        self._undelivered = None
        return True

    async def _post(self, client: httpx2.AsyncClient, webhook: Webhook) -> tuple[str, float] | None:
        """Returns why it failed, with the seconds that the receiver asks for. It follows no redirect."""
        timestamp = str(int(time.time()))
        signed = f"{webhook.id}.{timestamp}.".encode() + webhook.body
        signatures = (base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in self._keys)
        headers = {
            "content-type": "application/json",
            "user-agent": f"turnlog/{__version__}",
            "webhook-id": webhook.id,
            "webhook-timestamp": timestamp,
            "webhook-signature": " ".join(f"v1,{signature}" for signature in signatures),
        }
        try:
            async with (
                asyncio.timeout(self._limits.webhook_timeout_s),
                client.stream("POST", self._url, content=webhook.body, headers=headers) as response,
            ):
                async for _ in response.aiter_raw():  # read to its end, and not kept, so that the connection is reused
                    pass
        except (httpx2.HTTPError, TimeoutError) as error:
            return type(error).__name__, 0.0
        asked = response.headers.get("retry-after", "")
        asked_s = float(asked) if asked.isdecimal() else 0.0
        return None if response.is_success else (f"status {response.status_code}", asked_s)


def senders_for(
    engine: Engine, urls: Sequence[str], secret: str | None, limits: Limits, metrics: Metrics
) -> list[Sender]:
    """Checks the URLs and the secret, and makes a sender for each URL."""
    if not urls:
        return []
    secret = os.environ.get(SECRET_VARIABLE, "") if secret is None else secret
    keys, checked = _signing_keys(secret), dict.fromkeys(map(_checked_url, [urls] if isinstance(urls, str) else urls))
    for one in secret.split():
        engine.secrets.add(one)
    return [Sender(engine.log, url, keys, limits, metrics) for url in checked]


def _signing_keys(secrets: str) -> list[bytes]:
    """Decodes a secret, or several with spaces between them. Each signs, so a receiver can change over at its ease."""
    try:
        keys = [base64.b64decode(one.removeprefix("whsec_"), validate=True) for one in secrets.split()]
    except ValueError:
        raise ConfigError(f"a webhook secret is whsec_ and then base64: {_MAKE_A_SECRET}") from None
    if not keys:
        raise ConfigError(f"webhooks are signed, so set {SECRET_VARIABLE}: {_MAKE_A_SECRET}")
    if min(map(len, keys)) < SECRET_BYTES_MIN:
        raise ConfigError(f"a webhook secret needs at least {SECRET_BYTES_MIN} bytes: {_MAKE_A_SECRET}")
    return keys


def _checked_url(url: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL, TypeError):
        if (parsed := httpx2.URL(url)).scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 1 << 16:
            return parsed
    raise ConfigError("a webhook's URL must be of the form https://HOST/PATH")  # not quoted: it may hold a password


def _iso(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat().replace("+00:00", "Z")
