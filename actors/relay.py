"""Calls from one event loop to another. Waking a thread costs more than most calls, so they go in batches."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress

_Batches = dict[asyncio.AbstractEventLoop, list[Callable[[], object]]]
_local = threading.local()


def call_on(loop: asyncio.AbstractEventLoop, call: Callable[[], object]) -> None:
    """Run `call` on `loop`, in order. From a loop, it goes with the others of this iteration, at its end."""
    here = asyncio._get_running_loop()
    if here is None:
        _send({loop: [call]})
        return
    batches: _Batches
    owner, batches = getattr(_local, "pending", (None, {}))
    if owner is not here:
        _local.pending = (here, batches := {})
        here.call_soon(_flush, batches)
    batches.setdefault(loop, []).append(call)


def _flush(batches: _Batches) -> None:
    _local.pending = (None, {})
    _send(batches)


def _send(batches: _Batches) -> None:
    for loop, calls in batches.items():
        with suppress(RuntimeError):  # that loop has closed, so nobody is waiting
            loop.call_soon_threadsafe(_run, calls)


def _run(calls: list[Callable[[], object]]) -> None:
    for call in calls:
        call()
