"""Reads options from Claude Code's environment variables, and keeps a session on its platform."""

import os
from collections.abc import Mapping

from turnlog.actors.model.client import ModelClient
from turnlog.actors.model.platforms import is_on, named_in, pinned_in, switch
from turnlog.actors.resources import MissingTools
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.events.state import State

_THINKING_TOKENS_MIN = 1024


class WrongPlatform(MissingTools, ConfigError):
    """This process would send the session to a platform other than its own."""


def platform_for(state: State, asked: str, here: str) -> str:
    """Returns `here`, unless the options ask for another platform or the session has run on another."""
    if asked and asked != here:
        problem, other = f"the options or settings ask for the platform {asked}", "change them"
    elif not asked and state.logged_config and (asked := state.settings.platform) not in ("", here):
        problem, other = f"session {state.session} runs on the platform {asked}", f"move it with --platform {here}"
    else:
        return here
    remedy = f"unset {switch(here)}" if asked == "anthropic" else f"export {switch(asked)}=1 and its other variables"
    raise WrongPlatform(f"{problem}, but this process would send it to {here}: {remedy}, or {other}")


def options_from(variables: Mapping[str, str]) -> Json:
    """Returns the options that the variables give. They beat settings files, and an engine's own options beat them."""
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


def options_in_settings(variables: Mapping[str, str], client: ModelClient) -> Json:
    """Returns the options that the `env` of settings files gives. It cannot choose the endpoint, which all of an
    engine's sessions share, but a session is refused rather than sent to another."""
    if variables.get("ANTHROPIC_BASE_URL") and client.uses_default_endpoint:
        raise WrongPlatform(
            "the settings set ANTHROPIC_BASE_URL, but this process would send the session to Anthropic's own "
            "endpoint: export that variable too"
        )
    gateway = f"ANTHROPIC_{client.platform.replace('mantle', 'bedrock_mantle').upper()}_BASE_URL"
    if client.platform != "anthropic" and variables.get(gateway) and not os.environ.get(gateway):
        raise WrongPlatform(f"the settings set {gateway}, but this process would bypass it: export that variable too")
    options = {"platform": named_in(variables), "model_aliases": pinned_in(variables)}
    return options_from(variables) | {name: value for name, value in options.items() if value}


def _tokens(variables: Mapping[str, str], name: str, least: int) -> int | None:
    if not (text := variables.get(name, "").strip()):
        return None
    if not (text.isdecimal() and len(text) < 10 and int(text) >= least):
        raise ConfigError(f"{name} must be a number of tokens, {least} or more, not {text!r:.40}")
    return int(text)
