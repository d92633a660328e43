"""Small helpers that many tests share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

# Streams and transcripts that others recorded. They are not part of the project, so tests skip without them.
SAMPLES = Path(os.environ.get("SAMPLES_FOLDER") or Path(__file__).parents[1] / "build" / "samples")
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="recorded samples are absent (set SAMPLES_FOLDER)")

TURNLOG = [sys.executable, "-m", "turnlog"]


def of_type(session, kind):
    return [event for event in session.events() if type(event) is kind]


def result_texts(request):
    """The text of each tool result in a request's last user turn."""
    contents = [result.get("content", "") for result in request.results]
    return [c if isinstance(c, str) else "\n".join(part.get("text", "") for part in c) for c in contents]


def frames(*events):
    """As the API streams them."""
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


def eventually(condition, timeout_s=20.0):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def python(code, *args, env=None, **options):
    """Start a real process that runs `code`."""
    command = [sys.executable, "-c", code, *map(str, args)]
    return subprocess.Popen(command, env=os.environ | (env or {}), text=True, **options)


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
