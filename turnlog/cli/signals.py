"""Ctrl-C ends the turn. SIGTERM and SIGHUP end the process, and leave the turn to be resumed."""

import _thread
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from turnlog.events.errors import TurnlogError

INTERRUPTED = 128 + signal.SIGINT
ENDINGS = (signal.SIGTERM, signal.SIGHUP)


class Terminated(BaseException):
    def __init__(self, number: int) -> None:
        self.status = 128 + number


def heeded() -> list[signal.Signals]:
    """Returns the signals to handle, without those that our parent has us ignore, as `nohup` does."""
    if threading.current_thread() is not threading.main_thread():
        return []
    return [number for number in (signal.SIGINT, *ENDINGS) if signal.getsignal(number) != signal.SIG_IGN]


@contextmanager
def handling_signals(interrupt: Callable[[], bool]) -> Iterator[threading.Event]:
    """The event is set by Ctrl-C. A second one, or one that finds no turn, raises `KeyboardInterrupt`."""
    interrupted = threading.Event()

    def end_turn() -> None:
        with suppress(TurnlogError):
            if not interrupt():
                _thread.interrupt_main()

    def handle(number: int, _frame: object) -> None:
        if number in ENDINGS:
            raise Terminated(number)
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()
        threading.Thread(target=end_turn, daemon=True).start()  # a handler must not wait for the engine

    before = {number: signal.signal(number, handle) for number in heeded()}
    try:
        yield interrupted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
