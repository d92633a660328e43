"""Adding one rule to a settings file, for "always allow"."""

import os
from typing import Literal, TypeVar

from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import Behavior, check_rule
from turnlog.events.permissions.paths import inside
from turnlog.events.permissions.types import BEHAVIORS
from turnlog.project.context.files import BadFile
from turnlog.project.context.frontmatter import key_of
from turnlog.project.jsonfile import update_json
from turnlog.project.layout import Layout
from turnlog.project.settings import understand
from turnlog.project.trust import vouch_for

T = TypeVar("T")


def save_rule(
    cwd: str | os.PathLike[str],
    rule: str,
    behavior: Behavior = "allow",
    destination: Literal["local", "project", "user"] = "local",
) -> str:
    """Returns the file's path. Raises `ConfigError`, and changes nothing, if the rule or the file is not sound.

    The rule applies from a session's next turn. In a folder that is not trusted, nothing else does with it.
    """
    if behavior not in BEHAVIORS or destination not in ("local", "project", "user"):
        raise ConfigError("a rule is saved as allow, ask or deny, in the local, project or user settings")
    check_rule(rule, behavior)
    layout = Layout.of(cwd)
    path = layout.settings(destination)
    if destination != "user" and not inside(os.path.realpath(path), layout.lineage[0]):
        raise BadFile(path, "it is a link to outside the project, so the rule was not saved")

    def add(data: Json) -> None:
        understand(path, data, [])
        rules = _member(_member(data, "permissions", {}), behavior, [])
        rules += [] if rule in rules else [rule]

    update_json(path, add)
    if behavior == "allow" and destination != "user":
        vouch_for(layout.cwd, rule)
    return path


def _member(data: Json, name: str, empty: T) -> T:
    """Returns a member, under the spelling that the file already has. A missing one is set to `empty`."""
    key = next((key for key, value in data.items() if key_of(key) == name and value is not None), name)
    data[key] = data.get(key) or empty
    member: T = data[key]
    return member
