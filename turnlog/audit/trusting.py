"""An export is a file from anywhere, and carries its session's options. One that could act is held until trusted."""

from collections.abc import Iterator

from msgspec.structs import replace

from turnlog.audit.history import History, check_root, tree
from turnlog.events.content import Json
from turnlog.events.settings import Settings
from turnlog.events.types import Configured
from turnlog.store import Log
from turnlog.store.backend import Append

# These run no command, grant nothing and send nothing elsewhere. `this_run` counts only while its turn is open.
_HARMLESS = {
    *Settings.__struct_fields__,
    *("system_prompt", "append_system_prompt", "tools", "output_schema", "prices", "ask", "deny", "sandbox", "cwd"),
    *("inherit_env", "context", "setting_sources", "attachments", "strict_mcp_config", "app_version", "this_run"),
}


def powers(log: Log, session: str) -> list[str]:
    """What resuming it, or a fork of it, would do on the log's word alone."""
    history = History(log, session)
    events = history.reader.events(content=False)
    configs = (history.load(event).config for event in events if isinstance(event, Configured))
    layers = (layer for config in configs for layer in (config.options, config.overrides) if layer and layer.available)
    options = sorted({name for layer in layers for name in _powerful(layer.value)})
    unfinished = any(head.status != "idle" for head in tree(log, session))
    return ["unfinished work"] * unfinished + [f"the option {name}" for name in options]


def _powerful(options: Json) -> Iterator[str]:
    for name, value in options.items():
        narrow = name == "permission_mode" and value in ("default", "plan", "dontAsk")
        if value and not narrow and name not in _HARMLESS:
            yield name


def trust(log: Log, session: str) -> None:
    """Let an imported session run here."""
    with log.owning(check_root(session, "trust")):
        head = log.head(session)
        log.backend.append([Append(head.hash, replace(head, untrusted=False), ())])
