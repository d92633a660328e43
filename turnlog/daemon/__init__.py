"""The daemon: an engine's sessions over HTTP. Names load when they are first used, as they need the `serve` extra."""

from typing import TYPE_CHECKING

from turnlog.events.errors import ConfigError, needs_extra
from turnlog.lazy import lazy_exports

if TYPE_CHECKING:
    from turnlog.daemon.application import Daemon as Daemon
    from turnlog.daemon.application import create_app as create_app
    from turnlog.daemon.checkpoints import Checkpoints as Checkpoints
    from turnlog.daemon.limits import Limits as Limits
    from turnlog.daemon.principals import Principal as Principal
    from turnlog.daemon.runner import LocalRunner as LocalRunner
    from turnlog.daemon.runner import Runner as Runner

_MODULES = {
    "application": ("Daemon", "create_app"),
    "checkpoints": ("Checkpoints",),
    "limits": ("Limits",),
    "principals": ("Principal",),
    "runner": ("LocalRunner", "Runner"),
}
_EXTRA = ("starlette", "sse_starlette", "uvicorn", "prometheus_client", "ag_ui")


def check_installed() -> None:
    from importlib.util import find_spec

    if missing := [name for name in _EXTRA if find_spec(name) is None]:
        raise ConfigError(needs_extra(f"the daemon needs {missing[0]}", "serve"))


__getattr__, __dir__ = lazy_exports(__name__, _MODULES, check_installed)
