"""The options of an engine or a session that can be written down, and how layers of them combine."""

import difflib
import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from turnlog.events.content import Json, encode
from turnlog.events.errors import ConfigError
from turnlog.events.models import model_id
from turnlog.events.permissions import Mode
from turnlog.events.settings import Settings
from turnlog.events.traits import InSubagent, Trait


class AgentDefinition(msgspec.Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    description: str
    prompt: str = ""
    tools: tuple[str, ...] | None = None  # None: all of its parent's
    disallowed_tools: tuple[str, ...] = ()
    model: str = "inherit"
    permission_mode: Mode | None = None  # it can only narrow its parent's
    max_turns: int | None = None
    skills: tuple[str, ...] = ()


class Options(Settings, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Declares every option: the settings, and what becomes the rest of a session's config.

    A new one is a line here or in `Settings`, with its traits, and a line in `keywords.py`.
    """

    model: Annotated[str, msgspec.Meta(min_length=1), Trait.ANY_TOKEN, Trait.PER_AGENT] = "default"
    side_model: str = "haiku"  # both are aliases, since each platform has its own ids
    # The settings hold it as pairs, being immutable.
    model_aliases: Annotated[dict[str, str], Trait.KEYED] = {}  # type: ignore[assignment]
    # None: the coding prompt, if there are file or shell tools
    system_prompt: Annotated[str | None, Trait.SHELL_TOKEN, Trait.HARMLESS] = None
    append_system_prompt: Annotated[str, Trait.SHELL_TOKEN, Trait.HARMLESS] = ""
    tools: Annotated[tuple[str, ...], Trait.ANY_TOKEN, Trait.HARMLESS] = ()  # the built-in ones
    server_tools: tuple[Json, ...] = ()
    extra_body: Json = {}
    output_schema: Annotated[Json | None, Trait.ANY_TOKEN, Trait.HARMLESS, Trait.ONE_RUN, InSubagent(None)] = None
    prices: Annotated[dict[str, dict[str, float]], Trait.KEYED, Trait.HARMLESS] = {}

    allow: Annotated[tuple[str, ...], Trait.ADDS_UP, Trait.POLICY, Trait.SHELL_TOKEN] = ()
    ask: Annotated[tuple[str, ...], Trait.ADDS_UP, Trait.POLICY, Trait.ANY_TOKEN, Trait.HARMLESS] = ()
    deny: Annotated[tuple[str, ...], Trait.ADDS_UP, Trait.POLICY, Trait.ANY_TOKEN, Trait.HARMLESS] = ()
    permission_mode: Annotated[Mode, Trait.POLICY, Trait.SHELL_TOKEN] = "default"
    sandbox: Annotated[bool, Trait.HARMLESS] = False
    # a session with a label of one of these names, or of any for "*", reaches files only if it has its own cwd
    tenant_labels: Annotated[tuple[str, ...], Trait.HARMLESS] = ()

    cwd: Annotated[str, Trait.PATH, Trait.SHELL_TOKEN, Trait.HARMLESS] = ""
    add_dirs: Annotated[tuple[str, ...], Trait.ADDS_UP, Trait.PATH, Trait.POLICY, Trait.SHELL_TOKEN] = ()
    env: Annotated[dict[str, str], Trait.KEYED, Trait.SECRET, Trait.SHELL_TOKEN] = {}
    inherit_env: Annotated[bool, Trait.SHELL_TOKEN, Trait.HARMLESS] = True
    mask_secrets: bool = True  # False: only the engine's own credentials are masked
    context: Annotated[Any, Trait.ANY_TOKEN, Trait.HARMLESS] = None

    setting_sources: Annotated[tuple[Literal["user", "project", "local"], ...], Trait.READS_FILES, Trait.HARMLESS] = ()
    trust_project: bool = False  # True: a folder's settings run code without `turnlog trust`
    # a file, or its contents
    settings: Annotated[str | Json | None, Trait.PATH, Trait.SECRET, Trait.READS_FILES] = None
    agents: Annotated[dict[str, AgentDefinition], Trait.KEYED, Trait.SHELL_TOKEN] = {}
    memory_dir: Annotated[str, Trait.PATH, Trait.READS_FILES, Trait.SHELL_TOKEN] = ""
    # whether @path attaches files. None: if any settings are read
    attachments: Annotated[bool | None, Trait.READS_FILES, Trait.HARMLESS] = None
    mcp_servers: Annotated[dict[str, Json], Trait.KEYED, Trait.SECRET, Trait.SHELL_TOKEN] = {}
    mcp_config: Annotated[tuple[str, ...], Trait.PATH] = ()  # files
    strict_mcp_config: Annotated[bool, Trait.HARMLESS] = False
    defer_tools_above_tokens: Annotated[int, msgspec.Meta(ge=0)] | None = 10_000  # of MCP tools' definitions

    app_version: Annotated[str, Trait.HARMLESS] = ""
    # a session's options that hold for this process, and for whoever finishes a turn it left open
    this_run: Annotated[Json, Trait.INTERNAL, Trait.HARMLESS] = {}
    subagent: Annotated[Json | None, Trait.INTERNAL] = None  # set by the Agent tool
    run: Annotated[str, Trait.INTERNAL, Trait.HARMLESS] = ""  # which engine `this_run` was given to
    output_type: Annotated[str, Trait.INTERNAL, Trait.HARMLESS] = ""  # the Python type that `output_schema` came from
    kept: Annotated[str, Trait.INTERNAL, Trait.HARMLESS] = ""  # where the store keeps the values that the log lacks


_TYPES = get_type_hints(Options, include_extras=True)
_DECLARED = {name: getattr(kind, "__metadata__", ()) for name, kind in _TYPES.items()}
IN_SUBAGENT = {name: one.value for name, said in _DECLARED.items() for one in said if isinstance(one, InSubagent)}
_RESERVED_BODY = {"model", "messages", "system", "tools", "stream", "max_tokens"}


@cache
def having(trait: Trait) -> frozenset[str]:
    """Names the options that are declared with this trait."""
    return frozenset(name for name, said in _DECLARED.items() if trait in said)


GIVEN = _TYPES.keys() - having(Trait.INTERNAL) | {"this_run"}  # what a caller may give


def checked(given: Mapping[str, Any]) -> Json:
    """Returns one layer of options as plain JSON data, with its paths absolute. Raises `ConfigError`."""
    options = {name: dict(value) if isinstance(value, Mapping) else value for name, value in given.items()}
    if "fallback_model" in options:
        one = options.pop("fallback_model")
        options["fallback_models"] = [one] if isinstance(one, str) else one or []
    if options.get("permission_mode") == "manual":
        options["permission_mode"] = "default"
    for name in options.keys() & {"api_key", "base_url"}:
        raise ConfigError(f"there is no option {name}: set ANTHROPIC_{name.upper()}, or give the engine a client=")
    if isinstance(tools := options.get("tools"), list | tuple) and any(map(callable, tools)):
        raise ConfigError("a session's tools can only be names of built-in ones: give functions to Engine(tools=...)")
    for name in options.keys() - GIVEN:
        close = difflib.get_close_matches(name, GIVEN, n=1)
        raise ConfigError(f"there is no option {name}" + (f"; did you mean {close[0]}?" if close else ""))
    for name in options.keys() & having(Trait.PATH):
        options[name] = _absolute(options[name])
    try:
        plain: Json = msgspec.json.decode(encode(options))
    except TypeError as error:
        raise ConfigError(f"an option cannot be written as JSON: {error}") from None
    _check_meaning(parse(plain))
    return plain


def _absolute(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_absolute(item) for item in value]
    return os.path.abspath(os.path.expanduser(value)) if value and isinstance(value, str | os.PathLike) else value


def _check_meaning(options: Options) -> None:
    from turnlog.actors.model.pricing import PRICE_FIELDS
    from turnlog.tools.builtin import BUILTIN_TOOLS

    for name in set(options.tools) - set(BUILTIN_TOOLS):
        raise ConfigError(f"there is no built-in tool {name}; they are {', '.join(BUILTIN_TOOLS)}")
    for name in options.extra_body.keys() & _RESERVED_BODY:
        raise ConfigError(f"extra_body cannot set {name}")
    for model, price in options.prices.items():
        if not {"input", "output"} <= price.keys() <= set(PRICE_FIELDS) or min(price.values()) < 0:
            raise ConfigError(
                f"the price of {model} needs input and output, and may have {', '.join(PRICE_FIELDS[2:])}"
            )


def parse(options: Json) -> Options:
    try:
        return msgspec.convert(options, Options)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        if problem.startswith("Invalid enum value"):
            choices = _choices(get_type_hints(Options).get(re.split(r"\W", place)[0]))
            problem += f"; use one of: {', '.join(choices)}" if choices else ""
        raise ConfigError(f"bad option {place.rstrip('`')}: {problem}") from None


def _choices(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return [str(value) for value in get_args(kind) if value]
    return [choice for inner in get_args(kind) for choice in _choices(inner)]


def resolved_models(options: Options, aliases: Mapping[str, str], *, planning: bool) -> Json:
    """Returns the settings that name models, as the ids that are sent. `aliases` are the platform's."""
    own = {alias.lower(): model_id(model, aliases) for alias, model in options.model_aliases.items()}
    aliases = {**aliases, **own}
    return {
        "model_aliases": tuple(sorted(aliases.items())),
        "model": model_id(options.model, aliases, planning=planning),
        "side_model": model_id(options.side_model, aliases),
        "fallback_models": tuple(model_id(model, aliases, planning=planning) for model in options.fallback_models),
    }


def merged(lower: Json, upper: Json) -> Json:
    """Rules and folders add up, maps merge by key, and for the rest the upper layer wins."""
    result = lower | upper
    for name in lower.keys() & upper.keys():
        if name in having(Trait.ADDS_UP):
            result[name] = list(dict.fromkeys((*lower[name], *upper[name])))
        elif name in having(Trait.KEYED):
            result[name] = lower[name] | upper[name]
    return result
