"""Writing to a terminal, where logged text must stay text."""

import logging
import os
import re
import sys

# Control characters, and those that reorder what is shown.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    """Returns the text with escape sequences spelled out, so that they cannot act."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def complain(message: str) -> None:
    print(f"turnlog: {safe(' '.join(message.splitlines()))}", file=sys.stderr)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        import structlog

        steps = [structlog.stdlib.add_log_level, structlog.stdlib.ExtraAdder()]
        plain = structlog.dev.ConsoleRenderer(
            colors=False, pad_event_to=0, pad_level=False, exception_formatter=structlog.dev.plain_traceback
        )
        render = [structlog.stdlib.ProcessorFormatter.remove_processors_meta, plain]
        return safe(structlog.stdlib.ProcessorFormatter(foreign_pre_chain=steps, processors=render).format(record))  # type: ignore[arg-type]


def log_to_stderr() -> None:
    """Warnings and worse, or the level that TURNLOG_LOG names."""
    logger = logging.getLogger("turnlog")
    if not logger.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter())
        logger.addHandler(handler)
    logger.setLevel(logging.getLevelNamesMapping().get(os.environ.get("TURNLOG_LOG", "").upper(), logging.WARNING))
