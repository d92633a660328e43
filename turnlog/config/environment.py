"""The options that Claude Code's environment variables give. An engine's own options beat them."""

from collections.abc import Mapping

from turnlog.actors.model.platforms import is_on
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError

_THINKING_TOKENS_MIN = 1024


def options_from(variables: Mapping[str, str]) -> Json:
    options: Json = {}
    if model := variables.get("ANTHROPIC_MODEL", "").strip():
        options["model"] = model
    if (tokens := _tokens(variables, "MAX_THINKING_TOKENS", least=0)) is not None:
        options["thinking"] = max(tokens, _THINKING_TOKENS_MIN) if tokens else "disabled"
    if tokens := _tokens(variables, "CLAUDE_CODE_MAX_OUTPUT_TOKENS", least=1):
        options["max_tokens"] = tokens
    if is_on(variables.get("DISABLE_PROMPT_CACHING", "")):
        options["cache_ttl"] = None
    return options


def _tokens(variables: Mapping[str, str], name: str, least: int) -> int | None:
    if not (text := variables.get(name, "").strip()):
        return None
    if not (text.isdecimal() and len(text) < 10 and int(text) >= least):
        raise ConfigError(f"{name} must be a number of tokens, {least} or more, not {text!r:.40}")
    return int(text)
