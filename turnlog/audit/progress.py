"""How long work says how far it has come."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from turnlog.store.backend import Progress as Progress

T = TypeVar("T")
_EVERY = 256


def silent(what: str, done: int, total: int) -> None:
    pass


def counted(items: Iterable[T], progress: Progress, what: str, total: int = 0) -> Iterator[T]:
    for done, item in enumerate(items):
        if not done % _EVERY:
            progress(what, done, total)
        yield item
