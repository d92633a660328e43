"""`@tool`: a Python function as a tool, with its schema from the signature and its words from the docstring."""

import functools
import inspect
import re
import typing
from collections.abc import Callable
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, overload

import msgspec

from turnlog.actors.executor.context import CallContext, ToolContext
from turnlog.actors.executor.schema import PROPERTY_NAME, schema_of
from turnlog.actors.executor.tool import NotApplied, Tool, convert_input
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.events.settings import ToolSpec

P = ParamSpec("P")
R = TypeVar("R")
TIMEOUT_S = 600.0
TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")


class FunctionTool(Tool, Generic[P, R]):
    """It can still be called as the function that it wraps."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        read_only: bool = False,
        idempotent: bool = False,
        needs_approval: bool = False,
        reconcile: Callable[..., Any] | None = None,
        timeout: float | None = TIMEOUT_S,
        version: str = "",
    ) -> None:
        name = name or str(getattr(function, "__name__", ""))
        if not TOOL_NAME.fullmatch(name):
            raise ConfigError(f"{name!r} cannot name a tool: give name= with up to 128 letters, digits, _ and -")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"{name} is a generator: a tool returns its result, and can use ToolContext.progress")
        if timeout is not None and not timeout > 0:
            raise ConfigError(f"the timeout of {name} must be a positive number of seconds, or None")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.spec = ToolSpec(
            name,
            "function",
            read_only,
            idempotent,
            needs_approval,
            reconciles=reconcile is not None,
            version=str(version),
        )
        self.timeout_s = timeout
        self._reconcile = reconcile
        summary, notes = _read_docstring(inspect.getdoc(function) or "")
        self.description = summary if description is None else description
        self._wants_context = _context_parameter(function)
        self._input = _input_struct(name, function, notes, skip=self._wants_context)
        try:
            schema_of(self._input)
        except TypeError as error:
            raise ConfigError(f"a parameter of {name} has a type that JSON cannot carry: {error}") from None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, _owner: type) -> "FunctionTool[..., R]":
        """A decorated method becomes a tool of its instance."""
        if instance is None:
            return self
        bound: FunctionTool[..., R] = object.__new__(FunctionTool)
        bound.__dict__.update(self.__dict__, function=self.function.__get__(instance))
        return bound

    @property
    def schema(self) -> Json:
        return schema_of(self._input)

    def validate(self, input: Json) -> Json:
        return msgspec.structs.asdict(convert_input(input, self._input))

    async def run(self, args: Json, call: CallContext) -> object:
        return await call.in_user_code(_bind(self.function, args, self._wants_context, call))

    async def reconcile(self, args: Json, call: CallContext) -> object:
        assert self._reconcile is not None
        accepted = inspect.signature(self._reconcile).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
            args = {name: value for name, value in args.items() if name in accepted}
        ask = _bind(self._reconcile, args, _context_parameter(self._reconcile), call)
        result = await call.job.runtime.user_code.call(ask)
        if result is None or result is False:
            raise NotApplied
        return result


def _bind(function: Callable[..., Any], args: Json, context_name: str, call: CallContext) -> Callable[[], Any]:
    return functools.partial(function, **args, **({context_name: call} if context_name else {}))


def _hints(function: Callable[..., Any]) -> Json:
    target = function.func if isinstance(function, functools.partial) else function
    try:
        return typing.get_type_hints(
            target if inspect.isroutine(target) else type(target).__call__, include_extras=True
        )
    except NameError as error:
        raise ConfigError(f"an annotation of {function!r} cannot be resolved: {error}") from None


def _context_parameter(function: Callable[..., Any]) -> str:
    return next((name for name, hint in _hints(function).items() if ToolContext in (hint, *typing.get_args(hint))), "")


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description, and what it says of each parameter, in any of the common styles."""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    notes = {param.arg_name: param.description for param in parsed.params if param.description}
    return (parsed.description or "").strip() if notes else text, notes


def _input_struct(name: str, function: Callable[..., Any], notes: dict[str, str], skip: str) -> type[Any]:
    hints, fields = _hints(function), list[Any]()
    bound = getattr(function, "keywords", ())  # of a partial: they are the program's, never the model's
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name in (skip, *bound) or (position == 0 and parameter.name == "self"):
            continue
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ConfigError(f"the parameter {parameter} of {name} cannot be given by name")
        if not PROPERTY_NAME.fullmatch(parameter.name):
            raise ConfigError(f"the API refuses the parameter name {parameter.name} of {name}: use ASCII, up to 64")
        kind = hints.get(parameter.name, Any)
        said = [note for note in getattr(kind, "__metadata__", ()) if isinstance(note, str)]
        if note := notes.get(parameter.name) or next(iter(said), None):
            kind = Annotated[kind, msgspec.Meta(description=note)]
        default = parameter.default
        if default is parameter.empty:
            fields.append((parameter.name, kind))
        elif isinstance(default, list | dict | set) and default:
            fields.append((parameter.name, kind, msgspec.field(default_factory=default.copy)))
        else:
            fields.append((parameter.name, kind, default))
    return msgspec.defstruct(f"{name}_input", fields, kw_only=True, forbid_unknown_fields=True)


@overload
def tool(function: Callable[P, R], /) -> FunctionTool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    idempotent: bool = False,
    needs_approval: bool = False,
    reconcile: Callable[..., Any] | None = None,
    timeout: float | None = TIMEOUT_S,
    version: str = "",
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function, plain or async, into a tool.

    read_only: it changes nothing, so it may run early, beside others, and again after a crash.
    idempotent: running it twice is the same as once, so it may run again after a crash.
    needs_approval: each call waits for the approver or a person.
    reconcile: gets the arguments of a call that is in doubt, and returns its result if it took effect, else None.
    timeout: seconds until the call is given up.
    version: change it when the arguments change their meaning. A call that waited meanwhile is not run.
    """
    return FunctionTool(function, **options) if function else functools.partial(FunctionTool, **options)
