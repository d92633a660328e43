"""The built-in tools, each loaded when it is first asked for."""

import importlib
from functools import cache

from turnlog.actors.executor.tool import Tool

_MODULES = {
    "Read": "read",
    "Write": "write",
    "Edit": "edit",
    "Bash": "bash",
    "TaskOutput": "tasks",
    "TaskStop": "tasks",
    "Glob": "glob",
    "Grep": "grep",
    "TodoWrite": "todos",
    "Recall": "recall",
    "AskUserQuestion": "questions",
    "ExitPlanMode": "questions",
    "Reminder": "reminders",
    "WebSearch": "web",
    "WebFetch": "web",
}
# These two are made for each session, from its agent definitions and skills.
BUILTIN_TOOLS = (*_MODULES, "Agent", "Skill")


@cache
def builtin(name: str) -> Tool:
    tool: Tool = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)()
    return tool
