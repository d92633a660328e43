"""What a shell command line would run and touch, found without running it.

`syntax` reads the line, `walk` follows it as the shell would, and `calls` turns each simple command into a part, with
what `programs` knows of it. Nothing here sees the rules, so the result can be logged and judged again under others.
"""

import os
import re
from collections.abc import Iterator

from msgspec.structs import replace

from turnlog.actors.tools.shell.nodes import COMMAND_CHARS_MAX, Effort, TooMuch
from turnlog.actors.tools.shell.syntax import parse
from turnlog.actors.tools.shell.walk import Found, Walk
from turnlog.events.permissions import Part, Reach, Use
from turnlog.events.permissions.paths import inside


def command_reach(command: str, cwd: str, home: str) -> Reach:
    if len(command) > COMMAND_CHARS_MAX:
        return Reach(opaque=f"it is longer than {COMMAND_CHARS_MAX} characters")
    if re.search("[\0-\2\ud800-\udfff]", command):
        return Reach(opaque="it contains characters that are not text")
    effort = Effort()
    walk = Walk(cwd, home, effort, trusting=True)
    try:
        block = parse(command, effort)
        walk.run(block)
        if not walk.variables.settled():
            walk = Walk(cwd, home, effort, trusting=False)
            walk.run(block)
            walk.variables.settled()
    except TooMuch as limit:
        effort.doubt(str(limit))
    parts = tuple(dict.fromkeys(_allowing_for_changes(walk.found, effort)))
    return Reach(command=command, parts=parts, opaque=effort.doubts)


def _allowing_for_changes(found: list[Found], effort: Effort) -> Iterator[Part]:
    """Paths were resolved on the disk as it is now, but the command line may change it on the way."""
    edits = (use.place for each in found for use in each.part.uses if use.how in ("edit", "sweep"))
    made = {os.path.basename(place.real).lower() for place in edits if place}
    if any(name.startswith("-") for name in made) and any(each.globs for each in found):
        effort.doubt("it makes a file that a glob would turn into an option")
    looks = (each.part for each in found if each.part.effect == "reads")
    if "head" in made and any((part.plain or part.text).startswith("git ") for part in looks):
        effort.doubt("it may make a repository and then run git")
    arrivals = [(each, path) for each in found for path in each.arrivals]
    if len(arrivals) > 50 and len(found) > 1:
        effort.doubt("it moves many folders among other commands")
        arrivals = []
    for each in found:
        others = [path for mover, path in arrivals if mover is not each]
        uses = each.part.uses
        behind = [
            Use(use.how)
            for use in (uses if others else ())
            if use.place and use.how != "name" and (each.globs or any(inside(use.place.real, path) for path in others))
        ]
        yield replace(each.part, uses=tuple(dict.fromkeys((*uses, *behind))))
