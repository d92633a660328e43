"""Child processes that can neither hang the engine nor outlive it unnoticed."""

from turnlog.actors.processes.capture import Capture, as_text
from turnlog.actors.processes.child import Child, Exit, run
from turnlog.actors.processes.groups import reap

__all__ = ["Capture", "Child", "Exit", "as_text", "reap", "run"]
