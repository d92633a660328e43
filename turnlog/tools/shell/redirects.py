"""Finds what a redirection reads or writes."""

import re

from turnlog.events.permissions.types import Part, Use
from turnlog.tools.shell.expansion import Expander
from turnlog.tools.shell.folder import Folder
from turnlog.tools.shell.nodes import UNKNOWN, Redirect


def redirect_part(redirect: Redirect, expander: Expander, folder: Folder) -> Part | None:
    operator = redirect.operator
    if operator.startswith("<<"):
        # `cat <<< $TOKEN` shows as much as `echo $TOKEN`.
        hidden = UNKNOWN in expander.text(redirect.target)
        return Part(text=operator, effect="redirect", uses=(Use("list"),)) if hidden else None
    targets = expander.values(redirect.target)
    if operator in ("<&", ">&") and len(targets) == 1 and re.fullmatch("[0-9]*-?", targets[0]):
        # Writing to /dev/stdout opens anew whatever it is, even a file that was opened only to be read.
        if not re.fullmatch("[1-9]|-", targets[0]):
            folder.effort.doubt("it has an unusual redirection")
        return None
    if operator in ("<", "<>"):
        folder.use("read", targets)
    if operator != "<" or redirect.descriptor not in ("", "0"):
        folder.use("edit", targets)
    if operator not in ("<", ">>", "&>>"):
        folder.overwrites += [use.place for use in folder.uses if use.place and use.how == "edit"]
    if operator == ">&" and re.search("[$`]", "".join(targets)):  # bash expands this word a second time
        folder.effort.doubt("it has an unusual redirection")
    folder.use("list", expander.listed)
    text = f"{redirect.descriptor}{operator} {redirect.target.source}"
    return Part(text=text, effect="redirect", uses=tuple(folder.uses)) if folder.uses else None
