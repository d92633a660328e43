"""The API's error bodies, and the exception that carries one out of validation."""

from typing import Any

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def error_type(status: int) -> str:
    return ERROR_TYPES.get(status) or ERROR_TYPES[500 if status >= 500 else 400]


def error_status(kind: str) -> int:
    return next((status for status, known in ERROR_TYPES.items() if known == kind), 500)


def error_body(kind: str, message: str | None = None, details: dict[str, Any] | None = None) -> dict[str, Any]:
    if message is None:
        message = kind.removesuffix("_error").replace("_", " ").capitalize()
    error = {"type": kind, "message": message}
    return {"type": "error", "error": error if details is None else {**error, "details": details}}


class Refused(Exception):
    """A request that the API would not accept."""

    def __init__(self, message: str, status: int = 400, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.details = details

    def body(self) -> dict[str, Any]:
        return error_body(error_type(self.status), self.message, self.details)


class Overflow(Refused):
    """A prompt larger than the context window."""

    def __init__(self, tokens: int, window: int) -> None:
        super().__init__(f"prompt is too long: {tokens} tokens > {window} maximum")
        self.tokens = tokens
        self.window = window


class LlamaOverflow(Refused):
    """The same, as llama.cpp reports it."""

    def __init__(self, overflow: Overflow) -> None:
        super().__init__(
            f"request ({overflow.tokens} tokens) exceeds the available context size ({overflow.window} tokens), "
            "try increasing it"
        )
        self.sizes = {"n_prompt_tokens": overflow.tokens, "n_ctx": overflow.window}

    def body(self) -> dict[str, Any]:
        return {"error": {"code": 400, "message": self.message, "type": "exceed_context_size_error", **self.sizes}}
