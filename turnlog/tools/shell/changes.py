"""Accounts for what a command line itself changes on the disk.

Paths and globs are resolved against the disk as it is now, but one command can move or create what the next one uses.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from turnlog.events.permissions.paths import inside
from turnlog.events.permissions.restrictions import CHANGING
from turnlog.events.permissions.types import Part, Place, Use
from turnlog.tools.shell.expansion import Glob
from turnlog.tools.shell.folder import Folder
from turnlog.tools.shell.nodes import Effort

ARRIVALS_MAX = 50


class Found(NamedTuple):
    part: Part
    folder: Folder
    globs: Sequence[Glob]


def allowing_for_changes(found: list[Found], effort: Effort, is_read: Callable[[str], bool]) -> Iterator[Part]:
    _doubt_new_files(found, effort)
    arrivals = [(each, path) for each in found for path in each.folder.arrivals]
    if len(arrivals) > ARRIVALS_MAX and len(found) > 1:
        effort.doubt("it moves many folders among other commands")
    made = {place.real for each in found for place in each.folder.made}
    moves = Counter(place.real for each in found for place in each.folder.moved_to if place.real not in made)
    for each in found:
        moved_by_it = Counter(place.real for place in each.folder.moved_to)
        replaces = (
            place
            for place in dict.fromkeys(each.folder.overwrites)
            if moves[place.real] > moved_by_it[place.real] or (_has_content(place) and not is_read(place.real))
        )
        others = [path for mover, path in arrivals[:ARRIVALS_MAX] if mover is not each]
        uses = each.part.uses
        behind = [
            Use(use.how)
            for use in (uses if others else ())
            if use.place and use.how != "name" and (each.globs or any(inside(use.place.real, path) for path in others))
        ]
        yield replace(each.part, uses=tuple(dict.fromkeys((*uses, *behind))), replaces=tuple(replaces))


def _has_content(place: Place) -> bool:
    try:
        return os.path.isfile(place.real) and os.path.getsize(place.real) > 0
    except OSError:  # it has just gone
        return False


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
