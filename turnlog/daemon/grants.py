"""Which of a session's options a token's holder may set.

By default, none gives more than approving calls does. So a session's folder, environment and rules can be set only
where the holder could run any command anyway. The operator's deny rules, hooks, budgets and sandbox always stand.
"""

import asyncio
from collections.abc import Collection

from turnlog.config.options import Options, checked, having
from turnlog.daemon.problems import Problem
from turnlog.engine import Engine
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import hides
from turnlog.events.traits import Trait


class Grants:
    def __init__(self, engine: Engine, also: Collection[str]) -> None:
        for name in also:
            if name in having(Trait.INTERNAL) or name not in Options.__struct_fields__:
                raise ConfigError(f"{name} is not an option that a session can be given")
        self._engine, self._granted = engine, having(Trait.ANY_TOKEN) | set(also)
        self._shell: bool | None = None
        self._looking = asyncio.Lock()

    async def check(self, given: Json) -> Json:
        """The options as the engine takes them. Raises `Problem` or `ConfigError`."""
        if any("\0" in text for text in _system_texts(given)):
            raise ConfigError("a path or an environment variable cannot hold a NUL")
        options, ours = checked(given), self._engine.resolver.options
        for name in sorted(options.keys() - self._granted):
            if name not in having(Trait.SHELL_TOKEN) or not await self._has_shell():
                raise _forbidden(f"set {name}, unless the daemon is started with --session-options {name}")
        for name in sorted(having(Trait.CEILING)):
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


def _check_values(options: Json) -> None:
    for name in options.get("env", ()):
        if not name or "=" in name:
            raise ConfigError(f"{name!r:.80} cannot be the name of an environment variable")


def _system_texts(given: Json) -> list[str]:
    """Returns the options' texts that go to the operating system."""
    env, folders = given.get("env"), given.get("add_dirs")
    texts = [given.get("cwd"), given.get("memory_dir"), *(folders if isinstance(folders, list) else ())]
    texts += [*env, *env.values()] if isinstance(env, dict) else ()
    return [text for text in texts if isinstance(text, str)]


def _forbidden(what: str) -> Problem:
    return Problem(403, "forbidden_option", f"a token's holder cannot {what}")
