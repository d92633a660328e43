"""From a scripted reply to the finished message: ids, signatures, stop reason and usage."""

from collections.abc import Mapping
from typing import Any

from turnlog.testing.server.binding import Binding
from turnlog.testing.server.blocks import CALLS, SIGNATURE_FIELDS, is_blank, summarise, tokens_in
from turnlog.testing.server.errors import Refused
from turnlog.testing.server.plan import lay_out
from turnlog.testing.server.prompt import Prompt, read_prompt
from turnlog.testing.server.script import Call, Content, Reply, new_id
from turnlog.testing.server.shapes import JSON, utf8


def input_usage(uncached: int = 0, read: int = 0, written_5m: int = 0, written_1h: int = 0) -> JSON:
    return {
        "input_tokens": uncached,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written_5m + written_1h,
        "cache_creation": {"ephemeral_5m_input_tokens": written_5m, "ephemeral_1h_input_tokens": written_1h},
    }


def compose(prompt: Prompt, binding: Binding, reply: Reply, usage: JSON) -> JSON:
    """Makes the reply's message, and moves `binding` past it. `usage` has the figures for the input."""
    content: list[JSON] = []
    output_tokens = 0
    for scripted in reply.blocks:
        block = scripted.serve() if isinstance(scripted, Call) else dict(scripted)
        kind = block["type"]
        if kind in CALLS and "id" not in block:
            block["id"] = new_id("toolu" if kind == "tool_use" else "srvtoolu")
        if kind in SIGNATURE_FIELDS and SIGNATURE_FIELDS[kind] not in block:
            block[SIGNATURE_FIELDS[kind]] = binding.sign(block.get("thinking", ""))
        summary = summarise(block, "assistant")
        if kind not in SIGNATURE_FIELDS and not is_blank(block):
            binding.add(summary)
        raw_input = getattr(block, "raw_input", None)
        output_tokens += summary.tokens if raw_input is None else tokens_in(utf8(raw_input))
        content.append(block)

    usage = {**usage, "output_tokens": output_tokens or 1, "service_tier": "standard"}
    usage |= {name: prompt.parameters[name] for name in ("speed", "inference_geo") if prompt.parameters.get(name)}
    if server_calls := [block["name"] for block in content if block["type"] == "server_tool_use"]:
        usage["server_tool_use"] = {
            f"{name}_requests": server_calls.count(name) for name in ("web_search", "web_fetch")
        }
    calls = any(block["type"] == "tool_use" for block in content)
    message = {
        "id": f"msg_{binding.prefix().hex()[:24]}",
        "type": "message",
        "role": "assistant",
        "model": prompt.parameters["model"],
        "content": content,
        "stop_reason": reply.stop_reason or ("tool_use" if calls else "end_turn"),
        "stop_sequence": None,
        "stop_details": reply.stop_details,
        "usage": _override(usage, reply.usage) if reply.usage else usage,
    }
    if any(name.endswith("code_execution") for name in server_calls):
        given = prompt.parameters.get("container")
        reused = given.get("id") if isinstance(given, dict) else given
        new = f"container_{binding.prefix().hex()[:24]}"
        message["container"] = {"id": reused or new, "expires_at": "2100-01-01T00:00:00Z"}
    if binding.dropped:
        message["input_transformations"] = [
            {"type": "thinking_dropped", "path": path, "reason": "prefix_binding_mismatch"} for path in binding.dropped
        ]
    return message


def _override(simulated: JSON, given: Mapping[str, Any]) -> JSON:
    """Applies a script's usage. If it gives any figure for the input, those that it leaves out are zero."""
    if not given.keys() & input_usage().keys():
        return {**simulated, **given}
    split = given.get("cache_creation") or {"ephemeral_5m_input_tokens": given.get("cache_creation_input_tokens") or 0}
    zeroed = input_usage(0, 0, split.get("ephemeral_5m_input_tokens", 0), split.get("ephemeral_1h_input_tokens", 0))
    return {**simulated, **zeroed, **given}


def signed_message(body: bytes | JSON, reply: "Content | Reply", *, think: bool = False) -> JSON:
    """The message that a server with no cache would return for this request and reply.

    Equal arguments give equal messages, provided that the reply's calls are plain dicts with ids of their own.
    """
    plan = lay_out(reply, think)
    if plan.stalls or plan.fault or plan.instead:
        raise TypeError(f"{type(reply).__name__} is a fault, and gives no message")
    try:
        prompt = read_prompt(body)
    except Refused as refused:
        raise ValueError(f"the request would be refused: {refused.message}") from None
    message = compose(prompt, Binding(prompt), plan.reply, input_usage(prompt.tokens))
    return {**message, "content": [dict(block) for block in message["content"]]}
