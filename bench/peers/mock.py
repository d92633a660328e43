"""The benchmark's model: a scripted, zero-latency Messages API on loopback. Prints its port, then serves.

Each conversation gets `steps` replies of text plus one `work` call, then an end_turn.
Its position travels in the tool_use id, so a reverse byte search finds it, whether
the client sends the full history or only the new turn of a server-held thread.

POST /_script {"steps", "deltas", "pace_s"} sets the script and clears the log.
GET /_log returns one record per model request, timed on CLOCK_MONOTONIC.
"""

import asyncio
import re
import socket
import time
from functools import cache
from itertools import count
from typing import Any, cast

import msgspec
import uvloop

Json = dict[str, Any]
encode = msgspec.json.encode
MARK = b"toolu_bench"
POSITION = re.compile(MARK + rb"_(\d+)_(\d+)")
TOOL = re.compile(rb'"name": ?"(\w*work)"')
STREAM = re.compile(rb'"stream": ?true')
MODEL = "claude-sonnet-4-6"
USAGE = {"input_tokens": 100, "output_tokens": 30}


class Script(msgspec.Struct):
    steps: int = 20
    deltas: int = 20
    pace_s: float = 0.0  # between events, each then a write of its own, as from a live model


class Record(msgspec.Struct):
    session: int
    step: int  # last tool call that this request carries
    at: float  # when its last byte arrived
    gap: float | None  # since the previous reply of this session was written
    size: int


def event(kind: str, **fields: Any) -> bytes:
    """One SSE event in an HTTP chunk of its own."""
    data = b"event: %b\ndata: %b\n\n" % (kind.encode(), encode({"type": kind, **fields}))
    return b"%x\r\n%b\r\n" % (len(data), data)


def words(deltas: int) -> list[str]:
    return [f"w{n % 1000:03} " for n in range(deltas)]  # LiteLLM aborts a stream of equal deltas


@cache
def text_events(deltas: int) -> bytes:
    start = event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    texts = (event("content_block_delta", index=0, delta={"type": "text_delta", "text": w}) for w in words(deltas))
    return b"".join([start, *texts, event("content_block_stop", index=0)])


def plain(value: object, status: bytes = b"200 OK") -> bytes:
    body = encode(value)
    head = b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % (status, len(body)) + body


def reply(id_: str, deltas: int, call: Json | None, stream: bool) -> bytes:
    message = {"id": id_, "type": "message", "role": "assistant", "model": MODEL, "usage": USAGE}
    stop = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
    if not stream:
        text = {"type": "text", "text": "".join(words(deltas))}
        return plain({**message, **stop, "content": [text, call] if call else [text]})
    parts = [
        b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n",
        event("message_start", message={**message, **dict.fromkeys(stop), "content": []}),
        text_events(deltas),
    ]
    if call:
        delta = {"type": "input_json_delta", "partial_json": encode(call["input"]).decode()}
        parts += [
            event("content_block_start", index=1, content_block={**call, "input": {}}),
            event("content_block_delta", index=1, delta=delta),
            event("content_block_stop", index=1),
        ]
    parts += [event("message_delta", delta=stop, usage=USAGE), event("message_stop"), b"0\r\n\r\n"]
    return b"".join(parts)


class Api:
    def __init__(self) -> None:
        self.script = Script()
        self.log: list[Record] = []
        self.written: dict[int, float] = {}
        self.tool = "work"
        self.ids = count(1)

    def handle(self, path: bytes, body: bytes, now: float) -> bytes:
        if path == b"/v1/messages":
            return self.messages(body, now)
        if path == b"/v1/messages/count_tokens":
            return plain({"input_tokens": USAGE["input_tokens"]})
        if path == b"/_log":
            return plain(self.log)
        if path == b"/_script":
            self.script, self.log, self.written = msgspec.json.decode(body, type=Script), [], {}
            text_events(self.script.deltas)
            return plain({})
        error = {"type": "not_found_error", "message": "not mocked"}
        return plain({"type": "error", "error": error}, b"404 Not Found")

    def messages(self, body: bytes, now: float) -> bytes:
        stream = any(STREAM.search(part) for part in (body[-512:], body[:512], body))
        if (at := body.rfind(MARK)) >= 0 and (position := POSITION.match(body, at)):
            session, step = int(position[1]), int(position[2])
        elif tool := TOOL.search(body):
            session, step, self.tool = next(self.ids), 0, tool[1].decode()
        else:  # a side request, such as for a title
            return reply(f"msg_side_{next(self.ids)}", 1, None, stream)
        gap = now - self.written[session] if session in self.written else None
        record = Record(session, step, now, gap, len(body))
        self.log.append(record)
        tag = f"bench_{session}_{step + 1}"
        call = {"type": "tool_use", "id": f"toolu_{tag}", "name": self.tool, "input": {"i": step + 1}}
        more = step < self.script.steps
        out = reply(f"msg_{tag}_{next(self.ids)}", self.script.deltas, call if more else None, stream)
        self.written[session] = time.monotonic()  # the caller writes it all in one call
        return out


class Connection(asyncio.Protocol):
    """Just enough HTTP/1.1: keep-alive, content-length bodies, no pipelining."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.parts: list[bytes] = []
        self.head = b""
        self.missing = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def data_received(self, data: bytes) -> None:
        if not self.head:
            head, found, data = b"".join([*self.parts, data]).partition(b"\r\n\r\n")
            if not found:
                self.parts = [head]
                return
            length = re.search(rb"(?i)\ncontent-length: *(\d+)", head)
            self.head, self.parts, self.missing = head, [], int(length[1]) if length else 0
        self.parts.append(data)
        self.missing -= len(data)
        if self.missing <= 0:
            now = time.monotonic()
            method, target, _ = self.head.split(b" ", 2)
            out = self.api.handle(target.partition(b"?")[0], b"".join(self.parts), now)
            if method == b"HEAD":
                out = out[: out.index(b"\r\n\r\n") + 4]
            self.send(re.split(rb"(?<=\n\n\r\n)(?!0\r\n\r\n$)", out)[::-1] if self.api.script.pace_s else [out])
            self.head, self.parts = b"", []

    def send(self, stack: list[bytes]) -> None:
        if not self.transport.is_closing():
            self.transport.write(stack.pop())
            if stack:
                asyncio.get_running_loop().call_later(self.api.script.pace_s, self.send, stack)


async def main() -> None:
    api = Api()
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(api), "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
