"""Turns whatever went wrong with a request into a `ModelFailed` event."""

import email.utils
import math
import random
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from turnlog.events.content import Content
from turnlog.events.failures import Failure, classify, figures
from turnlog.events.types import ModelFailed

MESSAGE_CHARS_MAX = 2000
_RETRY_AFTER_S_MAX = 366 * 86_400.0
_PROXY_REFUSED = "the proxy wants credentials (407): give them in its URL, in HTTPS_PROXY or HTTP_PROXY"
_PATH = re.compile(r"messages\.(\d{1,6})\.content\.(\d{1,6})")


def failed(request: int, failure: Failure, message: str) -> ModelFailed:
    return ModelFailed(request=request, failure=failure, message=Content.of(message), jitter=random.random())


def unreachable(request: int, error: BaseException) -> ModelFailed:
    """Describes a connection that failed. A bad certificate or a proxy's refusal is final: no retry can mend it."""
    import ssl

    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    for cause in reversed(causes):
        if isinstance(cause, ssl.SSLCertVerificationError):
            why = getattr(cause, "verify_message", None) or cause
            return _final(request, f"the server's certificate was refused ({why}); SSL_CERT_FILE can name a private CA")
        if type(cause).__name__.endswith("ProxyError") and str(cause).startswith("407"):
            return _final(request, _PROXY_REFUSED)
    return failed(request, "connection", str(error.__cause__ or error) or "the connection failed")


def _final(request: int, message: str) -> ModelFailed:
    return replace(failed(request, "connection", message), should_retry=False)


def refused(request: int, status: int, body: Any, headers: Mapping[str, str], now: float) -> ModelFailed:
    """Describes an error status, or an error event inside a 200."""
    if status == 407:
        return replace(_final(request, _PROXY_REFUSED), status=status)
    if 300 <= status < 400:
        target = headers.get("location", "").partition("?")[0]
        message = f"the server redirects to {target:.300}, and no redirect is followed: correct the base URL"
        return replace(failed(request, "invalid", message), status=status)
    error = body.get("error", body) if isinstance(body, dict) else None
    error = error if isinstance(error, dict) else {"message": error or body}
    details = error["details"] if isinstance(error.get("details"), dict) else {}
    message = " ".join(str(error.get("message") or f"status {status}").split())[:MESSAGE_CHARS_MAX]
    asked, allowed = figures(message)
    return ModelFailed(
        request=request,
        failure=classify(status, str(error.get("type", "")), str(details.get("error_code", "")), message),
        message=Content.of(message),
        status=status,
        should_retry={"true": True, "false": False}.get(headers.get("x-should-retry", "")),
        retry_after_s=_retry_after(headers, now),
        jitter=random.random(),
        asked=asked,
        allowed=allowed,
        offenders=tuple((int(m), int(b)) for m, b in _PATH.findall(f"{details.get('paths', '')} {message}")),
        request_id=headers.get("request-id", ""),
    )


def _retry_after(headers: Mapping[str, str], now: float) -> float:
    wait = 0.0
    with suppress(ValueError, TypeError, OverflowError):
        if milliseconds := headers.get("retry-after-ms"):
            wait = float(milliseconds) / 1000
        elif given := headers.get("retry-after"):
            is_date = ":" in given
            wait = email.utils.parsedate_to_datetime(given).timestamp() - now if is_date else float(given)
    return min(max(wait, 0.0), _RETRY_AFTER_S_MAX) if math.isfinite(wait) else 0.0
