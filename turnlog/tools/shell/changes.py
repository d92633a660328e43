"""Paths and globs were resolved on the disk as it is now, but the command line may change it on the way."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from turnlog.events.permissions.paths import inside
from turnlog.events.permissions.restrictions import CHANGING
from turnlog.events.permissions.types import Part, Use
from turnlog.tools.shell.expansion import Glob
from turnlog.tools.shell.nodes import Effort

ARRIVALS_MAX = 50


class Found(NamedTuple):
    part: Part
    arrivals: list[str]  # where it puts links or folders
    globs: Sequence[Glob]


def allowing_for_changes(found: list[Found], effort: Effort) -> Iterator[Part]:
    _doubt_new_files(found, effort)
    arrivals = [(each, path) for each in found for path in each.arrivals]
    if len(arrivals) > ARRIVALS_MAX and len(found) > 1:
        effort.doubt("it moves many folders among other commands")
    for each in found:
        others = [path for mover, path in arrivals[:ARRIVALS_MAX] if mover is not each]
        uses = each.part.uses
        behind = [
            Use(use.how)
            for use in (uses if others else ())
            if use.place and use.how != "name" and (each.globs or any(inside(use.place.real, path) for path in others))
        ]
        yield replace(each.part, uses=tuple(dict.fromkeys((*uses, *behind))))


def _doubt_new_files(found: list[Found], effort: Effort) -> None:
    new: dict[str, list[tuple[str, Found]]] = {}
    for each in found:
        for use in each.part.uses:
            if use.place and use.how in CHANGING and not os.path.lexists(use.place.real):
                folder, name = os.path.split(use.place.real)
                new.setdefault(folder, []).append((name, each))
    for each in found:
        for glob in each.globs:
            if any(maker is not each and glob.names.match(name) for name, maker in new.get(glob.folder, ())):
                effort.doubt("it makes a file that one of its globs would match")
    looks = (each.part for each in found if each.part.effect == "reads")
    uses_git = any((part.plain or part.text).startswith("git ") for part in looks)
    if uses_git and any(name.lower() == "head" for names in new.values() for name, _ in names):
        effort.doubt("it may make a repository and then run git")
