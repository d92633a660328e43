"""How long work says how far it has come."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
Progress = Callable[[str, int, int], None]  # what is being done, how much of it has been, and of how much (0: unknown)
_EVERY = 256


def silent(what: str, done: int, total: int) -> None:
    pass


def counted(items: Iterable[T], progress: Progress, what: str, total: int = 0) -> Iterator[T]:
    for done, item in enumerate(items):
        if not done % _EVERY:
            progress(what, done, total)
        yield item
