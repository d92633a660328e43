"""The compression dictionary: bytes that most sessions hold, which then cost each of them almost nothing.

It is part of the stored format, so it is spelled out here and does not follow the events or the settings. Compressed
data refers to it by distance from its end: text may be added at the front, and nothing else may change.
"""

import msgspec

_MODEL = "claude-sonnet-5-6"
_AT = 1_800_000_000.0
# fmt: off
_SETTINGS = {
    "model": _MODEL,
    "model_aliases": [
        ["fable", "claude-fable-5-2"], ["haiku", "claude-haiku-5-5"], ["opus", "claude-opus-5-6"], ["sonnet", _MODEL],
    ],
    "platform": "anthropic", "fallback_models": [], "max_tokens": None, "thinking": None, "thinking_display": None,
    "effort": None, "fast": False, "cache_ttl": "5m", "betas": [], "tell_date": True, "slash_commands": False,
    "max_turns": None, "max_budget_usd": None, "task_budget": None, "token_budget": None, "repeats_max": 25,
    "parallel_calls_max": 10, "queued_inputs_max": 1000, "queued_bytes_max": 128_000_000, "subagent_depth_max": 3,
    "subagents_max": 50, "parallel_subagents_max": 10, "retries_max": 10, "retry_base_s": 0.5, "retry_cap_s": 32.0,
    "retry_after_max_s": 600.0, "park_on_rate_limit": False, "overloads_before_fallback": 3,
    "breaks_before_unstreamed": 3, "silence_timeout_s": 600.0, "progress_timeout_s": 600.0,
    "response_timeout_s": 7200.0, "continuations_max": 3, "pauses_max": 10, "output_retries_max": 5,
    "stop_blocks_max": 8, "crashes_max": 5, "late_call_wait_s": 60.0, "on_ask": "park", "approval_timeout_s": None,
    "context_window": None, "result_chars_max": 30_000, "batch_chars_max": 200_000, "clear_trigger_tokens": None,
    "clear_keep_results": 5, "collapse_at": None, "compact_at": 0.85, "autocompact": True, "summary_failures_max": 3,
    "media_max": 100, "request_bytes_max": 24_000_000, "side_work": [], "side_model": "claude-haiku-5-5",
    "consolidate_every_turns": 20,
}
_BLOCK = ["", "", 0, 0, False]
_TOOLS = [
    ["", "function", False, False, False, False, False, False, 0, "", False],
    ["Recall", "builtin", True, False, False, False, False, False, 0, "", False],
]
_USAGE = [[_MODEL, 0, 0, 0, 0, 0, 0, 0, 0, 0]]
_EVENTS = [
    ["session_started", 1, _AT, False, "", "", "", None],
    ["configured", 2, _AT, False, [
        _SETTINGS, [2, 0, 0], [], [2, 1, 0], [2, 2, 632], _TOOLS, [], None, None, None, [2, 3, 0], None, None, None,
        0, False, False, False, [], "", False, "", "0.1.0", "", 2, None, None,
    ], "", None],
    ["input_received", 3, _AT, False, [["input", "text", [3, 0, 0], 0, *_BLOCK]], "next", True, "", "", [3, 1, 0], ""],
    ["turn_started", 4, _AT, True, 1, 3, "", "0.1.0", ""],
    ["input_delivered", 5, _AT, True, 3, [["instructions", "text", [5, 0, 75], 25, "date", "", 0, 0, False]]],
    ["model_requested", 6, _AT, True, 1, _MODEL, 32_000, 2, 0, True, "", [], 0, [], False, None, None, None, 2,
        [6, 0, 66], ["eager"], 0, None],
    ["blocks_received", 7, _AT, False, 1, [
        ["model", "text", [7, 0, 0], 0, *_BLOCK], ["model", "tool_use", [7, 1, 0], 0, "toolu_01", "", 0, 0, False],
    ]],
    ["model_responded", 8, _AT, False, 1, [], "tool_use", _USAGE, 0, "msg_01", "req_01", 0, None, [], None, None, None],
    ["tool_started", 9, _AT, True, 1, "", "", "function", None, False, False],
    ["tool_finished", 10, _AT, False, 1, "", "ok",
        ["result", "tool_result", [10, 0, 0], 0, "toolu_01", "", 0, 0, False], "", None, None, False, False],
    ["turn_ended", 11, _AT, True, 1, "completed", False, [11, 0, 0], [3], None, "end_turn", 1, 0.0, 0.0, _USAGE, [],
        None, 0, 0.0],
]
# fmt: on
_CONFIG = (
    b'{"mode":"default","allow":[],"ask":[],"deny":[],"cwd":"/","home":"/","folders":["/"],"hidden":["/"],"links":[],'
    b'"only":[]}[{"name":"","description":"","input_schema":{"type":"object","properties":{"":{"type":"integer"}},'
    b'"required":[""],"additionalProperties":false}}]'
    b'{"name":"Recall","description":"Search or read this conversation\'s full record, including results that were '
    b'cleared or shortened and steps that were summarised. Search with `query`; read one entry whole with `event`.",'
    b'"input_schema":{"type":"object","properties":{"query":{"description":"Words that must all occur, in any letter '
    b'case.","type":"string","default":""},"event":{"description":"The event to read. With a query: search before it.",'
    b'"type":"integer","minimum":0,"default":0},"offset":{"description":"The character to start reading at.",'
    b'"type":"integer","minimum":0,"default":0}},"required":[],"additionalProperties":false}}'
    b'{"type":"text","text":"<notice>\\nThe date is 20 (UTC).\\n</notice>"}'
)
_FORMAT_1 = (
    b'{"type":"image","source":{"type":"base64","media_type":"image/png","data":"'
    b'{"type":"thinking","thinking":"","signature":"","is_error":true}<notice>\\n</notice>'
    b'"name":"Bash","input":{"command":"","description":"","name":"Edit","old_string":"","new_string":"'
    b'"name":"Read","input":{"file_path":"/'
    b'{"type":"text","text":"{"type":"tool_use","id":"toolu_01","name":"","input":{"}}'
    b'{"type":"tool_result","tool_use_id":"toolu_01","content":"'
)
PRIMER = msgspec.msgpack.encode(_EVENTS) + _CONFIG + _FORMAT_1
