"""Keeps a tenant's session from the files that all sessions share, unless it has a folder of its own. It is pure."""

from turnlog.config.builder import ConfigBuilder
from turnlog.events.labels import OWNER
from turnlog.events.permissions import Rule

_REACH_FILES = ("Read", "Write", "Edit", "Glob", "Grep", "Bash")


def keep_apart(builder: ConfigBuilder, *, has_own_folder: bool) -> None:
    """Adds rules, which also hold for subagents, attachments and inline commands.

    A tenant's calls are denied, since its own approver could allow them. A user with no tenant is asked about, since
    only an approver of the whole store reaches that session.
    """
    options = builder.options
    if has_own_folder or not options.tenant_labels:
        return
    names = {name for name in builder.state.labels if {name, "*"} & set(options.tenant_labels)}
    if not names or not (builder.context or set(options.tools) & set(_REACH_FILES)):
        return
    tenant = min(names - {OWNER}, default="")
    built_in = (name for name in _REACH_FILES if name in options.tools or name not in builder.tools)
    builder.rules["deny" if tenant else "ask"] += map(Rule, built_in)
    builder.warn(
        f"the file and shell tools {'are off' if tenant else 'always ask'}, since this session has the label "
        f"{tenant or OWNER} and shares its folder with others: give it a cwd of its own, or serve with --share-files "
        "(share_files=True)"
    )
