"""Keeps the cycle collector out of a run's start and exit, where it costs half a second and finds nothing."""

import atexit
import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

PAUSE_S = 3.0  # the SDK and the price tables have loaded by then


@contextmanager
def paused_collector() -> Iterator[None]:
    thresholds = gc.get_threshold()
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)
    if not thresholds[0]:  # whoever paused it will also wake it
        yield
        return
    gc.set_threshold(0)
    waking = threading.Timer(PAUSE_S, gc.set_threshold, thresholds)
    waking.start()
    try:
        yield
    finally:
        waking.cancel()
        gc.freeze()  # with unfreeze: what is here counts as old, so that waking sets off no collection
        gc.unfreeze()
        gc.set_threshold(*thresholds)
