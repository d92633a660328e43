"""The rules on the order of messages, and on calls and their results. Neighbours of one role count as one turn."""

from collections.abc import Container

from turnlog.testing.server.blocks import SERVER_CALLS, SIGNATURE_FIELDS, Block, is_server_result
from turnlog.testing.server.errors import Refused
from turnlog.testing.server.prompt import Prompt


def check_roles(prompt: Prompt) -> None:
    previous, previous_index = None, 0
    for index, message in enumerate(prompt.messages):
        role = message.role
        if role == "system":
            if not prompt.model.system_messages:
                raise Refused(f"messages.{index}: role 'system' is not supported on this model")
            if message.effort and not message.blocks:
                continue
            if previous not in ("user", "system"):
                raise Refused(f"messages.{index}: role 'system' must follow a 'user' message")
        elif role == "user" and previous == "system":
            raise Refused(
                f"messages.{previous_index}: role 'system' must precede an 'assistant' message or end the array"
            )
        elif role == "assistant" and previous is None and "compaction" not in message.features:
            raise Refused('messages: first message must use the "user" role')
        if not message.blocks and role != "assistant":
            raise Refused(f"messages.{index}: {role} messages must have non-empty content")
        previous, previous_index = role, index
    if previous is None:
        raise Refused("messages: at least one message is required")


def check_ending(prompt: Prompt, paused: Container[bytes]) -> None:
    """Checks how the prompt ends. `paused` has the last block's digest for each response with `pause_turn`."""
    last = next(message for message in reversed(prompt.messages) if message.blocks or message.role != "system")
    if last.role != "assistant" or (prompt.parameters.get("resumption") or {}).get("token"):
        return
    if any(block.kind in (*SERVER_CALLS, "compaction") or is_server_result(block.kind) for block in last.blocks):
        return
    if last.blocks and last.blocks[-1].digest in paused:
        return
    if not prompt.model.prefill:
        raise Refused(
            "This model does not support assistant message prefill. The conversation must end with a user message."
        )
    if last.blocks and last.blocks[-1].kind in SIGNATURE_FIELDS:
        raise Refused("messages: The final block in an assistant message cannot be `thinking`.")
    if last.blocks and last.blocks[-1].trailing_space:
        raise Refused("messages: final assistant content cannot end with trailing whitespace")


def check_pairing(prompt: Prompt) -> None:
    called_in: dict[str, int] = {}  # every call so far, with the index of its message
    waiting: dict[str, int] = {}  # the client's calls that have no result yet
    server_waiting: dict[str, Block] = {}
    running: set[str] = set()  # answered, but a later result may follow
    answered: set[str] = set()  # in this user turn
    role = ""
    for index, message in enumerate(prompt.messages):
        if message.role != role and message.role != "system":
            role = message.role
            if role == "assistant":
                if waiting:
                    raise _unanswered(waiting)
                answered.clear()
        for block in message.blocks:
            kind, call_id = block.kind, block.call_id
            if kind == "tool_result":
                if waiting.pop(call_id, None) is None and call_id not in running:
                    raise _stray(prompt, index, block, repeated=call_id in answered)
                answered.add(call_id)
                if block.running:
                    running.add(call_id)
                elif running:
                    running.discard(call_id)
            elif message.role == "user":
                if waiting:
                    raise _unanswered(waiting)
                if server_waiting:
                    call = next(iter(server_waiting.values()))
                    raise Refused(
                        f"messages.{called_in[call.call_id]}: `{call.name}` tool use with id `{call.call_id}` "
                        f"was found without a corresponding `{call.name}_tool_result` block"
                    )
            elif kind == "tool_use" or kind in SERVER_CALLS:
                if call_id in called_in:
                    raise Refused(f"{prompt.path(index, block)}: `tool_use` ids must be unique")
                called_in[call_id] = index
                if kind == "tool_use":
                    waiting[call_id] = index
                else:
                    server_waiting[call_id] = block
            elif call_id and server_waiting.pop(call_id, None) is None:
                raise _stray(prompt, index, block, repeated=False)
    if waiting:
        raise _unanswered(waiting)
    code_waits = role == "user" and any(call.name.endswith("code_execution") for call in server_waiting.values())
    if code_waits and "max_tokens" in prompt.parameters and not prompt.parameters.get("container"):
        raise Refused(
            "container_id is required when there are pending tool uses generated by code execution with tools."
        )


def _unanswered(waiting: dict[str, int]) -> Refused:
    return Refused(
        f"messages.{min(waiting.values())}: `tool_use` ids were found without `tool_result` blocks immediately after: "
        f"{', '.join(waiting)}. Each needs its result at the start of the next message."
    )


def _stray(prompt: Prompt, index: int, result: Block, *, repeated: bool) -> Refused:
    path = prompt.path(index, result)
    if repeated:
        return Refused(f"{path}: each tool_use must have a single result. Found several with id: {result.call_id}")
    return Refused(f"{path}: unexpected `tool_use_id` found in `{result.kind}` blocks: {result.call_id}")
