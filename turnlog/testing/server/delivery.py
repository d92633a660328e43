"""Sending one response: whole, slowly, in part or not at all."""

import asyncio
import itertools
import time
from collections.abc import Mapping

from aiohttp import web

from turnlog.testing.server import wire
from turnlog.testing.server.errors import error_body, error_type
from turnlog.testing.server.plan import Plan, chunk_sizes
from turnlog.testing.server.request import Request
from turnlog.testing.server.script import Cut, Disconnect, HTTPError, RawStream, Stall, StreamError, new_id
from turnlog.testing.server.shapes import JSON, encode

POLL_SECONDS = 0.002  # a threading.Event cannot be awaited
PING_SECONDS = 0.02
BREAK_SECONDS = 0.02  # some clients discard what they have not yet read when a connection breaks

Step = bytes | Stall


def json_response(body: JSON, status: int = 200, headers: Mapping[str, str | float] | None = None) -> web.Response:
    request_id = new_id("req")
    if body.get("type") == "error":
        body = {**body, "request_id": request_id}
    response = web.Response(body=encode(body), status=status, content_type="application/json")
    response.headers["request-id"] = request_id
    response.headers.update({name: str(value) for name, value in (headers or {}).items()})
    return response


class Delivery:
    """Everything that can fail on a bad script is done on construction; `send` only sends."""

    def __init__(
        self, http: web.BaseRequest, request: Request, plan: Plan, message: JSON, streaming: bool, lead: bytes = b""
    ) -> None:
        self._http = http
        self._request = request
        self._plan = plan
        self._message = message
        self._steps: list[Step] | None = None
        self._whole: web.Response | None = None
        if isinstance(error := plan.instead, HTTPError):
            body = error_body(error.type or error_type(error.status), error.message, error.details)
            self._whole = json_response(body, error.status, error.headers)
            request.status = error.status
        elif not isinstance(plan.instead, Disconnect):
            request.status = 200
        if plan.instead:
            return
        if streaming:
            self._steps = [lead] * bool(lead) + _stream_steps(plan, message)
        else:
            self._whole = json_response(message)
        at_once = not (plan.stalls or plan.fault or plan.reply.delay)
        request.usage = message["usage"] if at_once else wire.opening_usage(message["usage"])

    async def send(self) -> web.StreamResponse:
        if self._steps is not None:
            return await self._stream(self._steps)
        for _, stall in self._plan.stalls:
            await _hold(stall, None)
        if isinstance(self._plan.instead, RawStream):
            return await self._raw(self._plan.instead)
        if self._whole is None:
            self._hang_up()
            return web.Response()
        if isinstance(self._plan.fault, Cut):
            response = await self._open("application/json")
            body = encode(self._message)
            await response.write(body[: len(body) // 2])
            return await self._end(response)
        await asyncio.sleep(self._plan.reply.delay)
        self._request.usage = self._message.get("usage", {})
        return self._whole

    async def _stream(self, steps: list[Step]) -> web.StreamResponse:
        response = await self._open("text/event-stream")
        delay = self._plan.reply.delay
        for stalled, run in itertools.groupby(steps, lambda step: isinstance(step, Stall)):
            if not (stalled or delay):
                await response.write(b"".join([step for step in run if isinstance(step, bytes)]))
                continue
            for step in run:
                if isinstance(step, Stall):
                    await _hold(step, response)
                else:
                    await response.write(step)
                    await asyncio.sleep(delay)
        if self._plan.fault is None:
            self._request.usage = self._message["usage"]
            await response.write_eof(b"".join(wire.closing_frames(self._message)))
            return response
        return await self._end(response)

    async def _raw(self, stream: RawStream) -> web.StreamResponse:
        response = await self._open("text/event-stream")
        sizes, start = itertools.cycle(chunk_sizes(stream)), 0
        while start < len(stream.data):
            end = start + next(sizes)
            await response.write(stream.data[start:end])
            await asyncio.sleep(0)
            start = end
        return await self._end(response)

    async def _open(self, content_type: str) -> web.StreamResponse:
        response = web.StreamResponse(headers={"content-type": content_type, "request-id": new_id("req")})
        await response.prepare(self._http)
        return response

    async def _end(self, response: web.StreamResponse) -> web.StreamResponse:
        if isinstance(self._plan.fault, Cut) and not self._plan.fault.clean:
            await asyncio.sleep(BREAK_SECONDS)
            self._hang_up()
        else:
            await response.write_eof()
        return response

    def _hang_up(self) -> None:
        if self._http.transport:
            self._http.transport.close()


def _stream_steps(plan: Plan, message: JSON) -> list[Step]:
    """Everything ahead of the stop reason."""
    steps: list[Step] = [wire.opening_frame(message)]
    unfinished: list[bytes] = []
    blocks = message["content"]
    for count in range(len(blocks) + 1):
        for stall in (stall for position, stall in plan.stalls if position == count):
            if not stall.mid_block:
                steps += unfinished
                unfinished = []
            steps.append(stall)
        if count < len(blocks):
            steps += unfinished
            carrying, unfinished = wire.block_frames(count, blocks[count])
            steps += carrying
    if not (plan.fault and plan.fault.mid_block):
        steps += unfinished
    if isinstance(plan.fault, StreamError):
        steps.append(wire.frame(error_body(plan.fault.type, plan.fault.message)))
    return steps


async def _hold(stall: Stall, response: web.StreamResponse | None) -> None:
    ping_seconds = PING_SECONDS if stall.pings is True else stall.pings
    pinged = time.monotonic()
    while not (stall.until and stall.until.is_set()):
        await asyncio.sleep(POLL_SECONDS if stall.until else ping_seconds or 3600)
        if response is not None and ping_seconds and time.monotonic() - pinged >= ping_seconds:
            await response.write(wire.PING)
            pinged = time.monotonic()
