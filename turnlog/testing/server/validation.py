"""Every rule on a request, in the order of checking."""

from collections.abc import Collection, Container

from turnlog.testing.server.binding import Binding
from turnlog.testing.server.errors import Overflow, Refused
from turnlog.testing.server.history import check_ending, check_pairing, check_roles
from turnlog.testing.server.markers import find_markers
from turnlog.testing.server.media import check_media
from turnlog.testing.server.parameters import check_parameters
from turnlog.testing.server.prompt import Prompt, read_prompt
from turnlog.testing.server.shapes import JSON

REQUEST_BYTES_MAX = 128 * 1024 * 1024


def too_large(bytes_max: int) -> Refused:
    return Refused(f"Request exceeds the maximum allowed number of bytes: {bytes_max}", status=413)


def validate(prompt: Prompt, betas: Collection[str], paused: Container[bytes] = (), counting: bool = False) -> Binding:
    """Raise `Refused` for anything but size, or return the binding that a reply's thinking continues."""
    check_parameters(prompt, betas, counting)
    check_roles(prompt)
    check_pairing(prompt)
    check_ending(prompt, paused)
    find_markers(prompt)
    if prompt.media:
        check_media(prompt.media, prompt.model.window)
    binding = Binding(prompt)
    if binding.refused:
        raise binding.refused
    return binding


def check_window(prompt: Prompt, window: int | None) -> None:
    window = window or prompt.model.window
    if prompt.tokens > window:
        raise Overflow(prompt.tokens, window)


def check_shared_window(prompt: Prompt, window: int | None) -> None:
    """Counts `max_tokens` against the window, as some servers do. The error has vLLM's wording."""
    window, output = window or prompt.model.window, prompt.parameters["max_tokens"]
    if prompt.tokens + output > window:
        raise Refused(
            f"This model's maximum context length is {window} tokens. However, you requested {prompt.tokens + output} "
            f"tokens ({prompt.tokens} in the messages, {output} in the completion). "
            "Please reduce the length of the messages or completion."
        )


def refusal(body: bytes | JSON, *, window: int | None = None, betas: Collection[str] = ()) -> str | None:
    """Why the API would refuse this body of `POST /v1/messages`, or None if it would accept it."""
    try:
        if len(body) > REQUEST_BYTES_MAX:
            raise too_large(REQUEST_BYTES_MAX)
        prompt = read_prompt(body)
        validate(prompt, betas)
        check_window(prompt, window)
    except Refused as refused:
        return refused.message
    return None
