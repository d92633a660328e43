"""The daemon: an engine's sessions over HTTP. Names load when they are first used, as they need the `serve` extra."""

import importlib
from typing import TYPE_CHECKING

from turnlog.events.errors import ConfigError

if TYPE_CHECKING:
    from turnlog.daemon.application import Daemon as Daemon
    from turnlog.daemon.application import create_app as create_app
    from turnlog.daemon.checkpoints import Checkpoints as Checkpoints
    from turnlog.daemon.limits import Limits as Limits
    from turnlog.daemon.principals import Principal as Principal
    from turnlog.daemon.runner import LocalRunner as LocalRunner
    from turnlog.daemon.runner import Runner as Runner

_HOMES = {
    "Daemon": "application",
    "create_app": "application",
    "Checkpoints": "checkpoints",
    "Limits": "limits",
    "Principal": "principals",
    "LocalRunner": "runner",
    "Runner": "runner",
}
_EXTRA = ("starlette", "sse_starlette", "uvicorn", "prometheus_client", "ag_ui")


def check_installed() -> None:
    from importlib.util import find_spec

    if missing := [name for name in _EXTRA if find_spec(name) is None]:
        raise ConfigError(
            f"the daemon needs {missing[0]}: install turnlog with its serve extra, pip install '.[serve]'"
        )


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    check_installed()
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
