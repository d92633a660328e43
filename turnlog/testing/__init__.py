"""Tools for testing agents without a key: a strict, scripted Messages API and what goes with it."""

from typing import TYPE_CHECKING

from turnlog.lazy import lazy_exports

if TYPE_CHECKING:
    from turnlog.testing.crashes import CrashTestFailed as CrashTestFailed
    from turnlog.testing.crashes import crash_test as crash_test
    from turnlog.testing.invariants import check_invariants as check_invariants
    from turnlog.testing.recorded import RecordingMismatch as RecordingMismatch
    from turnlog.testing.recorded import rerun as rerun
    from turnlog.testing.server.message import signed_message as signed_message
    from turnlog.testing.server.request import Request as Request
    from turnlog.testing.server.script import Cut as Cut
    from turnlog.testing.server.script import Disconnect as Disconnect
    from turnlog.testing.server.script import HTTPError as HTTPError
    from turnlog.testing.server.script import RawStream as RawStream
    from turnlog.testing.server.script import Reply as Reply
    from turnlog.testing.server.script import Spliced as Spliced
    from turnlog.testing.server.script import Stall as Stall
    from turnlog.testing.server.script import StreamError as StreamError
    from turnlog.testing.server.script import call as call
    from turnlog.testing.server.script import raw_call as raw_call
    from turnlog.testing.server.script import thinking as thinking
    from turnlog.testing.server.script import twice as twice
    from turnlog.testing.server.server import ScriptedAPI as ScriptedAPI
    from turnlog.testing.server.validation import refusal as refusal
    from turnlog.testing.simulator import Agent as Agent
    from turnlog.testing.simulator import History as History
    from turnlog.testing.simulator import simulate as simulate
    from turnlog.testing.stateful import EngineMachine as EngineMachine

# Each name is imported on first use, so that using one part never needs another's dependencies.
_MODULES = {
    "crashes": ("CrashTestFailed", "crash_test"),
    "invariants": ("check_invariants",),
    "recorded": ("RecordingMismatch", "rerun"),
    "server.message": ("signed_message",),
    "server.request": ("Request",),
    "server.script": (
        *("Cut", "Disconnect", "HTTPError", "RawStream", "Reply", "Spliced", "Stall", "StreamError"),
        *("call", "raw_call", "thinking", "twice"),
    ),
    "server.server": ("ScriptedAPI",),
    "server.validation": ("refusal",),
    "simulator": ("Agent", "History", "simulate"),
    "stateful": ("EngineMachine",),
}
__getattr__, __dir__ = lazy_exports(__name__, _MODULES)
if not TYPE_CHECKING:
    __all__ = __dir__()
