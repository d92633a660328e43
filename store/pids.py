"""Where a process id means something."""

import os
import socket
import sys
from contextlib import suppress
from functools import cache
from hashlib import sha256


@cache
def pid_space() -> str:
    """Process ids mean something only on one host, during one boot, in one namespace."""
    facts = [socket.gethostname()]
    if sys.platform == "linux":  # on macOS a birth is a date, which no other boot can share
        with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
            facts += [boot.read(), os.readlink("/proc/self/ns/pid")]
    return sha256(repr(facts).encode()).hexdigest()[:16]
