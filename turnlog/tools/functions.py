"""`@tool`: a Python function as a tool, with its schema from the signature and its words from the docstring."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import NotApplied, Tool
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.events.settings import ToolSpec
from turnlog.tools.signatures import Signature, context_parameter, name_of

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
        needs_approval: bool | Callable[..., Any] = False,
        reconcile: Callable[..., Any] | None = None,
        timeout: float | None = TIMEOUT_S,
        version: str = "",
    ) -> None:
        name = name or name_of(function)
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
            bool(needs_approval),
            reconciles=reconcile is not None,
            version=str(version),
            approval_varies=callable(needs_approval),
        )
        self.timeout_s = timeout
        self._reconcile, self._predicate = reconcile, needs_approval
        self._signature = Signature(name, function)
        self.validates_in_user_code = self._signature.runs_user_code
        self.description = self._signature.description if description is None else description

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type) -> "FunctionTool[..., R]":
        """Binds a decorated method, which becomes a tool of its instance."""
        if instance is None and not isinstance(self.function, classmethod):
            return self
        bound: FunctionTool[..., R] = object.__new__(FunctionTool)
        bound.__dict__.update(self.__dict__, function=self.function.__get__(instance, owner))
        return bound

    @property
    def schema(self) -> Json:
        return self._signature.schema

    def validate(self, input: Json) -> Json:
        return self._signature.validate(input)

    async def run(self, args: Json, call: CallContext) -> object:
        return await call.in_user_code(self._signature.bind(self.function, args, call))

    async def needs_approval(self, args: Json, call: CallContext) -> bool:
        assert callable(self._predicate)
        return bool(await _consult(self._predicate, args, call))

    async def reconcile(self, args: Json, call: CallContext) -> object:
        assert self._reconcile is not None
        result = await _consult(self._reconcile, args, call)
        if result is None or result is False:
            raise NotApplied
        return result


async def _consult(function: Callable[..., Any], args: Json, call: CallContext) -> object:
    """Call one of a tool's helper functions with those of the call's arguments that it takes."""
    accepted = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        args = {name: value for name, value in args.items() if name in accepted}
    if name := context_parameter(function) or ("context" if "context" in accepted.keys() - args.keys() else ""):
        args = args | {name: call}
    return await call.job.services.user_code.call(functools.partial(function, **args))


@overload
def tool(function: Callable[P, R], /) -> FunctionTool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    idempotent: bool = False,
    needs_approval: bool | Callable[..., Any] = False,
    reconcile: Callable[..., Any] | None = None,
    timeout: float | None = TIMEOUT_S,
    version: str = "",
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function, plain or async, into a tool.

    read_only: it changes nothing, so it may run early, beside others, and again after a crash.
    idempotent: running it twice is the same as once, so it may run again after a crash.
    needs_approval: each call waits for the approver or a person; or a predicate over the arguments, for some calls.
    reconcile: gets the arguments of a call that is in doubt, and returns its result if it took effect, else None.
    timeout: seconds until the call is given up.
    version: change it when the arguments change their meaning. A call that waited meanwhile is not run.
    """
    return FunctionTool(function, **options) if function else functools.partial(FunctionTool, **options)
