"""turnlog: a durable agent engine for Claude.

Names load when they are first used, so importing `turnlog.events` loads neither the SDK nor LMDB.
"""

from typing import TYPE_CHECKING

from turnlog.lazy import lazy_exports
from turnlog.version import __version__ as __version__

if TYPE_CHECKING:
    from turnlog.actors.executor.context import ToolContext as ToolContext
    from turnlog.actors.executor.tool import Defer as Defer
    from turnlog.actors.executor.tool import OutcomeUnknown as OutcomeUnknown
    from turnlog.actors.executor.tool import ToolError as ToolError
    from turnlog.actors.hooks.approver import Allow as Allow
    from turnlog.actors.hooks.approver import Deny as Deny
    from turnlog.actors.hooks.approver import Pending as Pending
    from turnlog.actors.hooks.hook import Hook as Hook
    from turnlog.actors.resources import MissingTools as MissingTools
    from turnlog.actors.resources import MissingValues as MissingValues
    from turnlog.actors.resources import NoCredentials as NoCredentials
    from turnlog.engine import Engine as Engine
    from turnlog.events.budgets import Budget as Budget
    from turnlog.events.errors import ConfigError as ConfigError
    from turnlog.events.errors import EngineClosed as EngineClosed
    from turnlog.events.errors import KeyConflict as KeyConflict
    from turnlog.events.errors import Refused as Refused
    from turnlog.events.errors import TurnlogError as TurnlogError
    from turnlog.events.labels import LabelConflict as LabelConflict
    from turnlog.events.signals import SubagentEvent as SubagentEvent
    from turnlog.events.signals import TextDelta as TextDelta
    from turnlog.events.signals import ThinkingDelta as ThinkingDelta
    from turnlog.events.signals import ToolProgress as ToolProgress
    from turnlog.results import Result as Result
    from turnlog.session import Session as Session
    from turnlog.store import SessionBusy as SessionBusy
    from turnlog.store import StoreError as StoreError
    from turnlog.store import UnknownSession as UnknownSession
    from turnlog.store import open_log as open_log
    from turnlog.tools.functions import tool as tool
    from turnlog.waits import Schedule as Schedule

_MODULES = {
    "actors.resources": ("MissingTools", "MissingValues", "NoCredentials"),
    "actors.hooks.approver": ("Allow", "Deny", "Pending"),
    "actors.hooks.hook": ("Hook",),
    "actors.executor.tool": ("Defer", "OutcomeUnknown", "ToolError"),
    "actors.executor.context": ("ToolContext",),
    "tools.functions": ("tool",),
    "engine": ("Engine",),
    "events.budgets": ("Budget",),
    "events.errors": ("ConfigError", "EngineClosed", "KeyConflict", "Refused", "TurnlogError"),
    "events.labels": ("LabelConflict",),
    "events.signals": ("SubagentEvent", "TextDelta", "ThinkingDelta", "ToolProgress"),
    "results": ("Result",),
    "session": ("Session",),
    "store": ("SessionBusy", "StoreError", "UnknownSession", "open_log"),
    "waits": ("Schedule",),
}
__getattr__, __dir__ = lazy_exports(__name__, _MODULES)
if not TYPE_CHECKING:
    __all__ = __dir__()
