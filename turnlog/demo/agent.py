"""The `turnlog` command as a child process, cut off from the user's key, endpoint and settings."""

import json
import os
import site
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

RUN_S_MAX = 120.0  # then the child is ended, and the tour fails
_INHERITED = ("PATH", "LANG", "LC_ALL", "TMPDIR", "USER", "LOGNAME", "PYTHONPATH", "LD_LIBRARY_PATH")


@contextmanager
def started(words: list[str], folder: Path, endpoint: Mapping[str, str]) -> Iterator["subprocess.Popen[bytes]"]:
    home = str(folder.parent)
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    env |= {"HOME": home, "TURNLOG_MANAGED_DIR": home, "PYTHONUSERBASE": site.getuserbase(), **endpoint}
    command = [sys.executable, "-m", "turnlog", *words, "--cwd", str(folder), "--output-format", "stream-json"]
    with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as child:
        deadline = threading.Timer(RUN_S_MAX, child.terminate)
        deadline.start()
        try:
            yield child
        finally:
            deadline.cancel()
            child.terminate()


def lines(child: "subprocess.Popen[bytes]") -> Iterator[dict[str, Any]]:
    return map(json.loads, child.stdout or ())
