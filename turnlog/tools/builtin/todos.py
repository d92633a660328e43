"""TodoWrite: the model's plan. It is part of the session's state, so compaction keeps it word for word."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import StructTool
from turnlog.events.settings import ToolSpec

TODOS_MAX = 100
TODO_CHARS_MAX = 500


class Todo(msgspec.Struct, rename="camel", omit_defaults=True):
    content: Annotated[str, Meta(pattern=r"\S", max_length=TODO_CHARS_MAX)]
    status: Literal["pending", "in_progress", "completed"]
    active_form: Annotated[str, Meta(max_length=TODO_CHARS_MAX, description='Shown meanwhile: "Running tests".')] = ""


class TodoInput(msgspec.Struct, forbid_unknown_fields=True):
    todos: Annotated[list[Todo], Meta(max_length=TODOS_MAX)]


class TodoWrite(StructTool[TodoInput]):
    Input = TodoInput
    spec = ToolSpec("TodoWrite", "builtin", read_only=True)  # it changes nothing outside the log
    description = (
        "Keep a to-do list for work of several steps. Each call replaces the whole list. Mark an item in_progress "
        "as you begin it, and completed once it really is. The list stays with you when earlier steps are summarised."
    )

    async def run(self, args: TodoInput, call: CallContext) -> str:
        call.todos = msgspec.to_builtins(args.todos)
        done = sum(todo.status == "completed" for todo in args.todos)
        return f"The list is saved: {done} of {len(args.todos)} completed." if args.todos else "The list is now empty."
