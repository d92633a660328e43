"""Any answer of a script, laid out flat: its blocks, the stalls among them, and how it ends."""

from dataclasses import dataclass

from turnlog.testing.server.script import (
    Answer,
    Content,
    Cut,
    Disconnect,
    HTTPError,
    RawStream,
    Reply,
    Spliced,
    Stall,
    StreamError,
    thinking,
)

STOCK_THOUGHT = "Let me think."


@dataclass(slots=True)
class Plan:
    reply: Reply
    stalls: list[tuple[int, Stall]]  # each with the number of blocks ahead of it
    fault: StreamError | Cut | None = None  # takes the place of the stop reason
    instead: HTTPError | Disconnect | RawStream | None = None  # takes the place of the whole message
    abandoned: Reply | None = None  # streamed ahead of the message, with no stop reason


def lay_out(answer: Answer, think: bool = False) -> Plan:
    plan = Plan(Reply(), [])
    opened = False

    def extend(content: "Content | Reply | None") -> None:
        nonlocal opened
        if content is None:
            return
        part = content if isinstance(content, Reply) else Reply(content)
        whole = plan.reply
        if think and not opened:
            whole.blocks.append(thinking(STOCK_THOUGHT))
        opened = True
        whole.blocks += part.blocks
        whole.stop_reason = part.stop_reason or whole.stop_reason
        whole.stop_details = part.stop_details or whole.stop_details
        whole.usage = part.usage or whole.usage
        whole.delay = part.delay or whole.delay

    if answer is None:
        raise TypeError("the script gave None instead of a reply")
    rest: Answer | None = answer
    if isinstance(rest, Spliced):
        plan.abandoned, rest = lay_out(rest.after, think).reply, rest.then
    while isinstance(rest, Stall):
        extend(rest.after)
        plan.stalls.append((len(plan.reply.blocks), rest))
        rest = rest.then
    if isinstance(rest, HTTPError | Disconnect | RawStream):
        if opened:
            raise TypeError(f"{type(rest).__name__} cannot follow blocks: use StreamError or Cut")
        if isinstance(rest, RawStream):
            _check_raw(rest)
        plan.instead = rest
    elif isinstance(rest, StreamError | Cut):
        extend(rest.after)
        plan.fault = rest
    elif isinstance(rest, Spliced):
        raise TypeError("Spliced cannot follow a Stall")
    else:
        extend(rest)
    return plan


def chunk_sizes(stream: RawStream) -> list[int]:
    sizes = stream.chunk_sizes
    return [sizes] if isinstance(sizes, int) else list(sizes or [len(stream.data) or 1])


def _check_raw(stream: RawStream) -> None:
    if not isinstance(stream.data, bytes):
        raise TypeError(f"RawStream takes bytes, not {type(stream.data).__name__}")
    if min(chunk_sizes(stream)) < 1:
        raise ValueError("RawStream's chunk sizes must be at least 1")
