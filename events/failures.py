"""Naming why a model request failed. A telling type outranks the status, since errors also arrive inside a 200."""

import re
from typing import Literal

Failure = Literal[
    "connection",
    "rate_limit",
    "overloaded",
    "server_error",
    "cut",
    "stalled",
    "too_long",
    "too_large",
    "media",
    "history",
    "output_cap",
    "spend_limit",
    "authentication",
    "billing",
    "forbidden",
    "not_found",
    "invalid",
    "unpriced",
    "budget",
    "label_budget",  # it was not sent, since a budget of one of the session's labels is spent
    "cancelled",
    "no_room",  # the prompt and `max_tokens` together exceed the window
]

TRANSIENT = frozenset({"connection", "rate_limit", "overloaded", "server_error", "cut", "stalled"})
BROKEN_STREAM = frozenset({"cut", "stalled"})

_BY_TYPE: dict[str, Failure] = {
    "overloaded_error": "overloaded",
    "rate_limit_error": "rate_limit",
    "api_error": "server_error",
    "timeout_error": "server_error",
    "conflict_error": "server_error",
    "authentication_error": "authentication",
    "billing_error": "billing",
    "permission_error": "forbidden",
    "not_found_error": "not_found",
    "request_too_large": "too_large",
    "invalid_request_error": "invalid",
    "exceed_context_size_error": "too_long",
    "throttlingException": "rate_limit",
}
_VAGUE_TYPES = ("invalid_request_error", "api_error")
_BY_STATUS: dict[int, Failure] = {
    200: "server_error",
    401: "authentication",
    402: "billing",
    403: "forbidden",
    404: "not_found",
    408: "server_error",
    409: "server_error",
    413: "too_large",
    429: "rate_limit",
    529: "overloaded",
}
# The first that matches wins. Each reads the error code and the message together.
_BAD_REQUESTS: tuple[tuple[re.Pattern[str], Failure], ...] = (
    (re.compile(r"You have reached your specified"), "spend_limit"),
    (re.compile(r"credit balance", re.I), "billing"),
    (re.compile(r"max_tokens: \d+ > \d+"), "output_cap"),
    (re.compile(r"request_json_values_limit"), "too_large"),
    (re.compile(r"(?<![a-z])(images?|media|pdf|document_text)(?![a-z])", re.I), "media"),
    (re.compile(r"messages[.:]|signature|`tool_use|`tool_result|text content blocks|prefill|first message"), "history"),
    (re.compile(r"container_id is required"), "history"),
)
_OVERFLOW = re.compile(
    r"(prompt|input) is too long|maximum (context|prompt|model) length|context.(length|window).?exceeded"
    r"|exceeds? (the )?(available |model's |maximum )*context|longer than the model's context"
    r"|input token count.{0,40} exceeds",
    re.I,
)
_OUTPUT_COUNTS = re.compile(
    r"max_tokens`? exceed|max_(completion_)?tokens'? is too large"
    r"|[1-9]\d* (tokens )?(output tokens|(in|for) the (completion|output))"
)
# Each has the size of the prompt, or of whatever was asked for. The first that matches wins.
_ASKED = tuple(
    re.compile(pattern)
    for pattern in (
        r"(\d+) (?:tokens )?(?:input tokens|in (?:the|your) (?:messages|prompt)|of text input|from the input)",
        r"(\d+)(?: \+ \d+| tokens)? > \d",
        r"\((\d+)(?: tokens)?\) (?:exceeds|is longer)",
        r"(?:resulted in|requested|contains)(?: about)? (\d+) tokens",
    )
)
_ALLOWED = re.compile(r"(?:\d(?: tokens)? > |length (?:is|of) |(?:context (?:size|length)|tokens allowed) \(?)(\d+)")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3})")


def classify(status: int, type: str, code: str, message: str) -> Failure:
    if code.endswith("spend_limit_reached"):
        return "spend_limit"
    by_status = _BY_STATUS.get(status) or ("server_error" if status >= 500 else "invalid")
    failure = by_status if type in _VAGUE_TYPES and status != 200 else _BY_TYPE.get(type, by_status)
    # Gateways pass an overflow on under any of these.
    if failure in ("invalid", "too_large", "server_error") and _OVERFLOW.search(f"{code} {message}"):
        asked, allowed = figures(message)
        return "no_room" if 0 < asked < allowed and _OUTPUT_COUNTS.search(message) else "too_long"
    if failure == "invalid":
        return next((named for pattern, named in _BAD_REQUESTS if pattern.search(f"{code} {message}")), failure)
    return failure


def figures(message: str) -> tuple[int, int]:
    """How much was asked for and how much is allowed, each 0 unless the error says so."""
    message = _THOUSANDS.sub("", message)
    asked = next(filter(None, (pattern.search(message) for pattern in _ASKED)), None)
    allowed = _ALLOWED.search(message)
    return int(asked[1][:12]) if asked and allowed else 0, int(allowed[1][:12]) if allowed else 0
