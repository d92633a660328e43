"""Which of a session's options a token's holder may set.

By default, none gives more than approving calls does. So a session's folder, environment and rules can be set only
where the holder could run any command anyway. The operator's deny rules, hooks, budgets and sandbox always stand.
"""

import asyncio
import os
from collections.abc import Collection

from turnlog.config.builder import expand
from turnlog.config.options import Options, checked, loggable
from turnlog.daemon.problems import Problem
from turnlog.engine import Engine
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import hides
from turnlog.store import secrets

ORDINARY = frozenset({
    "model", "fallback_models", "max_tokens", "thinking", "thinking_display", "effort", "cache_ttl", "context_window",
    "max_turns", "max_budget_usd", "task_budget", "token_budget", "approval_timeout_s", "output_schema", "context",
    "tools", "deny", "ask",
})  # fmt: skip
WITH_A_SHELL = frozenset({
    "cwd", "add_dirs", "env", "inherit_env", "allow", "permission_mode", "on_ask", "system_prompt",
    "append_system_prompt", "agents", "mcp_servers", "memory_dir",
})  # fmt: skip
_CEILINGS = ("max_turns", "max_budget_usd", "approval_timeout_s")
_NEVER = ("this_run", "subagent")


class Grants:
    def __init__(self, engine: Engine, also: Collection[str]) -> None:
        for name in also:
            if name in _NEVER or name not in Options.__struct_fields__:
                raise ConfigError(f"{name} is not an option that a session can be given")
        self._engine, self._granted = engine, ORDINARY | set(also)
        self._shell: bool | None = None
        self._looking = asyncio.Lock()

    async def check(self, given: Json) -> Json:
        """The options as the engine takes them. Raises `Problem` or `ConfigError`."""
        if any("\0" in text for text in _system_texts(given)):
            raise ConfigError("a path or an environment variable cannot hold a NUL")
        options, ours = checked(given), self._engine.resolver.options
        for name in sorted(options.keys() - self._granted):
            if name not in WITH_A_SHELL or not await self._has_shell():
                raise _forbidden(f"set {name}, unless the daemon is started with --session-options {name}")
        for name in _CEILINGS:
            if name in options and ours.get(name) and not 0 < (options[name] or 0) <= ours[name]:
                raise _forbidden(f"raise {name} above the daemon's {ours[name]}")
        for tool in sorted(set(options.get("tools", ())) - set(ours["tools"])):
            raise _forbidden(f"add the tool {tool}, which the daemon does not offer")
        _check_values(options)
        return options

    async def _has_shell(self) -> bool:
        async with self._looking:
            if self._shell is None:
                self._shell = await self._look_for_shell()
        return self._shell

    async def _look_for_shell(self) -> bool:
        """Settings files have a say, so this resolves a new session's options."""
        resources = await self._engine.adefault_resources()
        policy, bash = resources.policy, resources.config.tool("Bash")
        if bash is None or bash.source != "builtin" or hides(policy, "Bash") or resources.sandbox:
            return False
        holders_answer = resources.approver is None and resources.config.settings.on_ask == "park"
        return policy.mode == "bypassPermissions" or (holders_answer and policy.mode in ("default", "acceptEdits"))


def made_durable(engine: Engine, session: str, options: Json) -> Json:
    """Returns the options, having kept beside the log the `env` values that it will not hold. It blocks."""
    logged = loggable(options).get("env", {})
    ours = engine.secrets.without(os.environ)
    literal = {name: expand(options["env"][name], ours) for name, value in logged.items() if value is None}
    return options | {"env": logged | secrets.keep(engine.log, session, literal)} if literal else options


def _check_values(options: Json) -> None:
    for name in options.get("env", ()):
        if not name or "=" in name:
            raise ConfigError(f"{name!r:.80} cannot be the name of an environment variable")
    for name, value in loggable(options).items():
        if name != "env" and value != options[name]:
            raise ConfigError(
                f"{name} has an env or header value or a credential, which would not survive a restart: "
                "put it in the session's env, and refer to it here as ${NAME}"
            )


def _system_texts(given: Json) -> list[str]:
    """Those that go to the operating system."""
    env, folders = given.get("env"), given.get("add_dirs")
    texts = [given.get("cwd"), given.get("memory_dir"), *(folders if isinstance(folders, list) else ())]
    texts += [*env, *env.values()] if isinstance(env, dict) else ()
    return [text for text in texts if isinstance(text, str)]


def _forbidden(what: str) -> Problem:
    return Problem(403, "forbidden_option", f"a token's holder cannot {what}")
