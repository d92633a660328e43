"""Reads a function's signature: the schema that the model sees, the check of its input, and how to make the call."""

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin

import msgspec

from turnlog.actors.executor.annotations import is_pydantic, may_run_user_code
from turnlog.actors.executor.context import ToolContext
from turnlog.actors.executor.schema import PROPERTY_NAME, plain_reader, schema_of
from turnlog.actors.executor.tool import convert_input
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.tools.docstrings import read_docstring

_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_ABSENT = object()  # the default of a key that `**kwargs: Unpack[...]` may lack


class Signature:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        """Raises `ConfigError` if the function cannot be the tool `name`."""
        self.description, notes = read_docstring(_docstring(function))
        self._parameters = _parameters(function)
        self._context = context_parameter(function)
        self._reserved = {self._context, *_bound_keywords(function)}  # the program's, never the model's
        fields, extra = list[Parameter](), Parameter.empty
        for parameter in self._parameters:
            if parameter.name in self._reserved:
                continue
            kind = _resolved(parameter, function)
            if parameter.kind is Parameter.VAR_POSITIONAL:
                if parameter.annotation is Parameter.empty:
                    raise ConfigError(f"{parameter} of {name} has no type: give it one, or use functools.wraps")
                fields.append(Parameter(parameter.name, Parameter.KEYWORD_ONLY, default=[], annotation=list[kind]))  # type: ignore[valid-type]
            elif parameter.kind is not Parameter.VAR_KEYWORD:
                fields.append(parameter.replace(annotation=kind))
            elif getattr(get_origin(kind), "_name", "") == "Unpack":
                fields += _unpacked(get_args(kind)[0])
            else:
                extra = kind
        try:
            self._input = _input_type(f"{name}_input", fields, extra, notes)
            self.schema = schema_of(self._input)
        except TypeError as error:
            raise ConfigError(f"a parameter of {name} has a type that JSON cannot carry: {error}") from None
        stated = [extra, *(part for field in fields for part in (field.annotation, field.default))]
        self.runs_user_code = any(map(may_run_user_code, stated))  # in `validate`
        for key in self.schema.get("properties", ()):
            if not PROPERTY_NAME.fullmatch(key):
                raise ConfigError(f"the API refuses the parameter name {key} of {name}: use ASCII, up to 64")

    def validate(self, input: Json) -> Json:
        """Returns the arguments by parameter name. Raises `ToolError`."""
        value = convert_input(input, self._input)
        if isinstance(value, msgspec.Struct):
            return msgspec.structs.asdict(value)
        return {name: item for name, item in value.items() if name not in self._reserved}

    def bind(self, function: Callable[..., Any], args: Json, context: ToolContext) -> Callable[[], Any]:
        """Returns the call, ready to be made."""
        named: Json = args | ({self._context: context} if self._context else {})
        positional: list[Any] = []
        starred = any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in self._parameters)
        for parameter in self._parameters:
            if parameter.kind is Parameter.VAR_POSITIONAL:
                positional += named.pop(parameter.name)
            elif parameter.kind is Parameter.POSITIONAL_ONLY or (starred and parameter.kind is _BY_NAME[0]):
                positional.append(named.pop(parameter.name))
        return functools.partial(function, *positional, **named)


def name_of(function: Callable[..., Any]) -> str:
    """Returns the function's name. A partial has that of the function inside it."""
    return str(getattr(function, "__name__", "") or getattr(_innermost(function), "__name__", ""))


def context_parameter(function: Callable[..., Any]) -> str:
    """Returns the name of the parameter that takes the `ToolContext`, if there is one."""
    for parameter in _parameters(function):
        with suppress(ConfigError):  # it matters only if the model has to fill this parameter
            hint = _resolved(parameter, function)
            if any(part is ToolContext for part in (hint, *get_args(hint))):
                return parameter.name
    return ""


def _parameters(function: Any) -> list[Parameter]:
    """Leaves out the `self` or `cls` of a method that is not bound yet."""
    options: Json = {}
    if sys.version_info >= (3, 14):  # annotations are evaluated when they are read, and may name what is not there
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    target = function.__func__ if isinstance(function, classmethod) else function
    try:
        found = list(inspect.signature(target, **options).parameters.values())
    except ValueError as error:
        raise ConfigError(f"{error}: wrap it in a function that has one") from None
    scope = getattr(target, "__qualname__", "").rpartition(".")[0]
    in_class = bool(scope) and not scope.endswith(">") and not inspect.ismethod(target)
    return found[1:] if found and (found[0].name == "self" or (found[0].name == "cls" and in_class)) else found


def _layers(function: Any) -> list[Any]:
    """Lists a callable and all that it wraps, from the outside in."""
    inner = function.func if isinstance(function, functools.partial) else getattr(function, "__wrapped__", None)
    return [function, *(_layers(inner) if inner else ())]


def _innermost(function: Any) -> Any:
    return _layers(function)[-1]


def _bound_keywords(function: Any) -> list[str]:
    return [name for layer in _layers(function) if isinstance(layer, functools.partial) for name in layer.keywords]


def _docstring(function: Any) -> str:
    for layer in (*_layers(function), _definition(function)):
        if layer.__doc__ != functools.partial.__doc__ and (text := inspect.getdoc(layer)):
            return text
    return ""


def _definition(function: Any) -> Any:
    """Returns the function in whose scope the annotations were written."""
    target = _innermost(function)
    if inspect.isroutine(target) or isinstance(target, type):
        return target
    return inspect.unwrap(type(target).__call__)


def _resolved(parameter: Parameter, function: Callable[..., Any]) -> Any:
    """Evaluates one annotation, so that the others, and the return type, need not exist at run time."""
    if parameter.annotation is Parameter.empty:
        return Any
    target = _definition(function)
    scope = getattr(target, "__globals__", None) or getattr(sys.modules.get(target.__module__), "__dict__", {})
    holder = types.SimpleNamespace(__annotations__={"hint": parameter.annotation})
    names = {variable.__name__: variable for variable in getattr(target, "__type_params__", ())}
    while True:
        try:
            return typing.get_type_hints(holder, scope, names, include_extras=True)["hint"]
        except Exception as error:
            missing = error.name if isinstance(error, NameError) else None
            if not missing or missing in names or (found := _look_up(missing, target, scope)) is _ABSENT:
                problem = f"the annotation of {parameter.name} in {name_of(function) or function!r}"
                raise ConfigError(f"{problem} cannot be resolved: {error}") from None
            names[missing] = found


def _look_up(name: str, target: Any, scope: Json) -> Any:
    """Finds a name that is local to where the function is being defined, or is imported only for type checkers."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        encloses = frame.f_globals is scope and target.__qualname__.startswith(f"{frame.f_code.co_qualname}.")
        if encloses and name in frame.f_locals:
            return frame.f_locals[name]
    import ast

    with suppress(OSError, TypeError, ImportError):  # there is no source, or what it imports is not installed
        for node in ast.walk(ast.parse("".join(inspect.findsource(target)[0]))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                node.names = [alias for alias in node.names if (alias.asname or alias.name.partition(".")[0]) == name]
                if node.names:
                    imported = {key: scope.get(key) for key in ("__name__", "__package__", "__spec__")}
                    exec(compile(ast.Module([node], []), "<annotations>", "exec"), imported)
                    return imported[name]
    return ToolContext if name == "ToolContext" else _ABSENT


def _unpacked(keys: Any) -> list[Parameter]:
    fields = []
    for name, hint in typing.get_type_hints(keys, include_extras=True).items():
        marked = get_origin(hint) in (Required, NotRequired)
        required = get_origin(hint) is Required if marked else name in keys.__required_keys__
        default, kind = Parameter.empty if required else _ABSENT, get_args(hint)[0] if marked else hint
        fields.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=kind))
    return fields


def _input_type(name: str, fields: list[Parameter], extra: Any, notes: dict[str, str]) -> Any:
    """Makes a struct if msgspec can enforce all that the signature states, and otherwise a type for pydantic."""
    for field in fields:
        said = [note for note in getattr(field.annotation, "__metadata__", ()) if isinstance(note, str)]
        if said:
            notes.setdefault(field.name, said[0])
    if extra is Parameter.empty and not any(field.default is _ABSENT or is_pydantic(field.default) for field in fields):
        with suppress(TypeError):
            members = [_struct_field(field, notes.get(field.name)) for field in fields]
            struct = msgspec.defstruct(name, members, kw_only=True, forbid_unknown_fields=True)
            plain_reader(struct)
            return struct
    from typing_extensions import TypedDict

    keys = {field.name: _pydantic_field(field, notes.get(field.name)) for field in fields}
    options = {"closed": True} if extra is Parameter.empty else {"extra_items": extra}
    return typing.cast(Any, TypedDict)(name, keys, **options)


def _struct_field(field: Parameter, note: str | None) -> Any:
    kind = Annotated[field.annotation, msgspec.Meta(description=note)] if note else field.annotation
    if field.default is Parameter.empty:
        return field.name, kind
    if isinstance(field.default, list | dict | set) and field.default:
        return field.name, kind, msgspec.field(default_factory=field.default.copy)
    return field.name, kind, field.default


def _pydantic_field(field: Parameter, note: str | None) -> Any:
    from pydantic import Field
    from pydantic.fields import FieldInfo

    kind, default = field.annotation, field.default
    if isinstance(default, FieldInfo):
        kind = Annotated[kind, default]
    elif default is not Parameter.empty and default is not _ABSENT:
        kind = Annotated[kind, Field(default=default)]
    if note and not any(getattr(said, "description", None) for said in getattr(kind, "__metadata__", ())):
        kind = Annotated[kind, Field(description=note)]
    return NotRequired[kind] if default is _ABSENT else kind
