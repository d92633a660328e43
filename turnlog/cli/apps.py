"""Loads the user's own engine or function, for flags that take MODULE:NAME."""

import os
import sys
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from turnlog.events.errors import ConfigError

if TYPE_CHECKING:
    from turnlog.engine import Engine


async def load_app(app: str, store: str | None, stack: AsyncExitStack) -> "Engine":
    """Returns the engine that `app` names or makes. `store` becomes the default store."""
    import inspect

    from turnlog.engine import Engine

    if store:
        os.environ["TURNLOG_STORE"] = store
    form = "--app takes MODULE:NAME, such as shop:engine for `engine` in shop.py"
    found = _resolve(app, form)
    if inspect.ismodule(found):
        raise ConfigError(f"{app} is a module: {form}")
    if inspect.isfunction(found):
        try:
            inspect.signature(found).bind()
        except TypeError as error:
            raise ConfigError(f"{app} is called with no arguments, so it is {error}") from None
    found = found() if callable(found) else found
    if inspect.isawaitable(found):  # what it made belongs to this loop, so its async tools run here
        found = await found
        found = await stack.enter_async_context(found) if isinstance(found, Engine) else found
    if not isinstance(found, Engine):
        raise ConfigError(f"{app} is neither an Engine nor a function that returns one")
    if store and _location(store) != found.log.backend.location:
        raise ConfigError(f"{app} names a store of its own, so --store cannot be used")
    return found


def load_function(name: str, flag: str) -> Any:
    form = f"{flag} takes MODULE:NAME, such as shop:check for `check` in shop.py"
    if not callable(found := _resolve(name, form)):
        raise ConfigError(f"{name} is not a function: {form}")
    return found


def _resolve(name: str, form: str) -> Any:
    import pkgutil

    sys.path.insert(0, os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"cannot load {name}: {error} ({form})") from None


def _location(store: str) -> str | None:
    from turnlog.store import StoreError, open_log

    try:
        with open_log(store, create=False) as log:
            return log.backend.location
    except StoreError:
        return None
