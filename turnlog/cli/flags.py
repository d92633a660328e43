"""The flags that become an engine's or a session's options. `turnlog.cli.launch` opens a session with them."""

import argparse
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.events.models import EFFORTS
from turnlog.events.permissions import parse_mode, split_rules
from turnlog.tools.builtin import BUILTIN_TOOLS

SETTING_SOURCES = ("user", "project", "local")
DEFAULT_OPTIONS: Json = {
    "tools": BUILTIN_TOOLS,
    "setting_sources": SETTING_SOURCES,
    "trust_project": False,
    "slash_commands": True,
}

names = split_rules  # any list on a command line is cut as rules are: at commas and spaces

_PREFIX = "option:"  # of the names under which argparse keeps what these flags were given
_RULE = re.compile(r"[A-Z]\w*(\(.*\))?|mcp__\S*|\*", re.DOTALL)


def add_engine_flags(parser: argparse.ArgumentParser) -> None:
    flag = _group(parser, "the model")
    flag("model", "--model", help="an id, or sonnet, opus, haiku, fable or opusplan")
    flag("platform", "--platform", help="that it must run on, such as bedrock; it lets a session move to another")
    flag("fallback_models", "--fallback-model", type=names, action="extend", metavar="MODEL,...",
         help="to turn to when the model is overloaded")  # fmt: skip
    flag("thinking", "--thinking", "--max-thinking-tokens", type=_thinking, metavar="HOW",
         help="adaptive, between_tools, disabled, or a budget in tokens")  # fmt: skip
    flag("thinking_display", "--thinking-display", choices=("summarized", "omitted", "updates"))
    flag("effort", "--effort", choices=EFFORTS)
    flag("fast", "--fast", action=argparse.BooleanOptionalAction, help="fast mode")
    flag("cache_ttl", "--cache-ttl", choices=("5m", "1h", "none"), help="how long the prompt is cached")
    flag("betas", "--betas", action=_Words, metavar="BETA")
    flag("context_window", "--context-window", type=int, metavar="TOKENS", help="for a model that does not tell")

    flag = _group(parser, "what it is told")
    flag("system_prompt", "--system-prompt", metavar="TEXT", help="in place of the default one")
    flag("system_prompt", "--system-prompt-file", type=_text_in, metavar="FILE")
    flag("append_system_prompt", "--append-system-prompt", metavar="TEXT", help="after the system prompt")
    flag("append_system_prompt", "--append-system-prompt-file", type=_text_in, metavar="FILE")
    flag("output_schema", "--json-schema", type=json_object, metavar="JSON|FILE", help="that the answer must fit")
    flag("memory_dir", "--memory-dir", metavar="DIR", help="where it keeps memories")

    flag = _group(parser, "limits")
    flag("max_turns", "--max-turns", type=int, metavar="N", help="steps in one turn")
    flag("max_budget_usd", "--max-budget-usd", type=float, metavar="USD", help="for the session, subagents included")
    flag("task_budget", "--task-budget", type=int, metavar="TOKENS", help="that the model paces itself by")
    flag("token_budget", "--token-budget", type=int, metavar="TOKENS", help="of output, that it is urged to use")

    flag = _group(parser, "tools and permissions")
    flag("tools", "--tools", action=_Words, metavar="TOOL", help='the built-in ones to offer: names, "" or default')
    flag("allow", "--allowedTools", "--allowed-tools", action=_Words, metavar="RULE", help="calls that need no asking")
    flag("deny", "--disallowedTools", "--disallowed-tools", action=_Words, metavar="RULE", help="calls that never run")
    flag("ask", "--ask-tools", action=_Words, metavar="RULE", help="calls that always need approval")
    flag("permission_mode", "--permission-mode", metavar="MODE",
         help="default, acceptEdits, plan, dontAsk or bypassPermissions")  # fmt: skip
    flag("permission_mode", "--dangerously-skip-permissions", action="store_const", const="bypassPermissions",
         help="run every call that no deny or ask rule names")  # fmt: skip
    flag("on_ask", "--on-ask", choices=("park", "deny"), help="when a call needs approval and nobody is there")
    flag("sandbox", "--sandbox", action=argparse.BooleanOptionalAction, help="confine shell commands")
    flag("cwd", "--cwd", type=_folder, metavar="DIR", help="the working folder")
    flag("add_dirs", "--add-dir", action=_Words, split=lambda text: [_folder(text)], metavar="DIR",
         help="more working folders")  # fmt: skip

    flag = _group(parser, "settings")
    flag("settings", "--settings", type=_inline_or_path, metavar="JSON|FILE")
    flag("setting_sources", "--setting-sources", type=names, metavar="user,project,local",
         help="which to read")  # fmt: skip
    flag("trust_project", "--trust-project", action=argparse.BooleanOptionalAction,
         help="let the folder's hooks, servers and allow rules apply without `turnlog trust`")  # fmt: skip
    flag("setting_sources", "--bare", action="store_const", const=[], help="read no settings or instruction files")
    flag("agents", "--agents", type=json_object, metavar="JSON|FILE", help="subagents, by name")
    flag("mcp_config", "--mcp-config", action=_Words, split=read_mcp_config, metavar="JSON|FILE", help="MCP servers")
    flag("strict_mcp_config", "--strict-mcp-config", action="store_true", help="use no other MCP servers")
    flag("set", "--set", type=_assignment, action="append", metavar="NAME=VALUE", help="any other option")


def options_from(args: argparse.Namespace) -> Json:
    """Returns only the options that flags gave."""
    options = {name.removeprefix(_PREFIX): value for name, value in vars(args).items() if name.startswith(_PREFIX)}
    if options.get("cache_ttl") == "none":
        options["cache_ttl"] = None
    configs = options.pop("mcp_config", ())
    for config in configs:
        if isinstance(config, str):
            options.setdefault("mcp_config", []).append(config)
        else:
            options.setdefault("mcp_servers", {}).update(config)
    for name, value in options.pop("set", ()):
        both = isinstance(value, list) and isinstance(options.get(name), list)
        options[name] = options[name] + value if both else value
    if "permission_mode" in options:
        options["permission_mode"] = parse_mode(options["permission_mode"])
    if "setting_sources" in options:  # an editor names them for any folder, and a resumed session may have had trust
        options.setdefault("trust_project", False)
    if "tools" in options:
        options["tools"] = list(dict.fromkeys(_tool_names(options["tools"])))
    return options


def _group(parser: argparse.ArgumentParser, title: str) -> Callable[..., object]:
    group = parser.add_argument_group(title)

    def flag(option: str, *flags: str, **how: Any) -> object:
        if "choices" not in how and "action" not in how:
            how.setdefault("metavar", option.upper())
        return group.add_argument(*flags, dest=_PREFIX + option, default=argparse.SUPPRESS, **how)

    return flag


class _Words(argparse.Action):
    """A flag that takes every word after it, except a last one that can only be the prompt."""

    def __init__(self, *, split: Callable[[str], Sequence[object]] = split_rules, **how: Any) -> None:
        super().__init__(nargs="+", **how)
        self._split = split

    def __call__(self, parser: object, args: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        if len(values) > 1 and getattr(args, "prompt", None) == [] and _is_prose(values[-1]):
            args.prompt_after_list = values.pop()
        try:
            given = [item for value in values for item in self._split(value)]
        except argparse.ArgumentTypeError as error:
            raise argparse.ArgumentError(self, str(error)) from None
        setattr(args, self.dest, [*getattr(args, self.dest, ()), *given])


def _is_prose(text: str) -> bool:
    if len(text.split()) < 2 or _is_inline(text) or os.path.exists(text):
        return False
    return not all(_RULE.fullmatch(name) for name in split_rules(text))


def _tool_names(given: Iterable[str]) -> Iterable[str]:
    for name in given:
        yield from BUILTIN_TOOLS if name == "default" else ["Agent" if name == "Task" else name]


def _thinking(text: str) -> str | int:
    if text.isdecimal():
        return int(text) or "disabled"
    if text not in ("adaptive", "between_tools", "disabled"):
        raise argparse.ArgumentTypeError(f"{text!r} is not adaptive, between_tools, disabled or a number of tokens")
    return text


def _folder(text: str) -> str:
    if not os.path.isdir(os.path.expanduser(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a folder")
    return text


def _text_in(path: str) -> str:
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {path!r:.200}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise argparse.ArgumentTypeError(f"{path!r} is not UTF-8 text") from None


def _is_inline(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


def json_object(text: str) -> Json:
    try:
        value = json.loads(text if _is_inline(text) else _text_in(text))
    except (ValueError, RecursionError) as error:  # the text is not quoted, since it may hold a secret
        raise argparse.ArgumentTypeError(f"not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError("it must be a JSON object")
    return value


def _inline_or_path(text: str) -> Json | str:
    """Parses inline JSON. A file stays a path, so that it is read afresh whenever the session loads."""
    if _is_inline(text):
        return json_object(text)
    _text_in(text)
    return text


def read_mcp_config(text: str) -> list[Json | str]:
    config = _inline_or_path(text)
    servers = config if isinstance(config, str) else config.get("mcpServers")
    if isinstance(config, dict) and not isinstance(servers, dict):
        raise argparse.ArgumentTypeError('it must have the form {"mcpServers": {NAME: {...}}}')
    return [servers] if servers else []


def _assignment(text: str) -> tuple[str, Any]:
    """The value is the first reading that the option accepts: JSON, plain text, or a list of names."""
    from turnlog.config.options import checked

    name, equals, value = text.partition("=")
    name = name.strip().replace("-", "_")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    readings: list[Any] = [value, names(value)]
    with suppress(ValueError, RecursionError):
        readings.insert(0, json.loads(value))
    problems = []
    for reading in readings:
        try:
            checked({name: reading})
        except ConfigError as problem:
            problems.append(str(problem))
        else:
            return name, reading
    # If the option takes a list, the fault in that reading is the one that helps.
    raise argparse.ArgumentTypeError(problems[-1] if "Expected `array`" in problems[0] else problems[0])
