"""Turning a template into a prompt: its arguments go in, and its !`commands` give way to their output."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from turnlog.actors.executor.tool import ToolError
from turnlog.actors.hooks.hook import Hook
from turnlog.actors.worker import Job
from turnlog.events.errors import Refused
from turnlog.events.permissions import Policy, Rule, changes_nothing
from turnlog.events.settings import ToolSpec
from turnlog.project.context import prompts
from turnlog.project.context.access import judge_unhooked, reason
from turnlog.project.context.arguments import Arguments
from turnlog.project.context.templates import INLINE_COMMAND, Template, command_in

COMMANDS_MAX = 32
COMMANDS_TIMEOUT_S = 120.0  # for all of a template's commands together
_BASH = ToolSpec("Bash", "builtin", inspects=True)


@dataclass(frozen=True)
class _Command:
    text: str
    instead: str = ""  # what stands in its place, if it is not to run


@dataclass(frozen=True)
class Expansion:
    text: str
    prose: str  # without the commands' output, in which an @path is nobody's request
    forked: bool


async def expand(template: Template, given: str, job: Job, *, by_model: bool = False, again: bool = False) -> Expansion:
    """Raises `Refused`, before anything has run, if the rules deny one of its commands.

    by_model: the call is read-only, so only commands that change nothing run. The model may run the rest itself.
    again: an earlier try was lost, so commands that change something may have run already.
    """
    can_fork = job.state.config.tool("Agent") is not None and not job.state.config.agent
    if template.forks and template.agent not in ("", "general-purpose", job.state.config.agent) and not can_fork:
        raise Refused(f"/{template.name} runs only in the agent {template.agent}, which cannot be started from here.")
    parts = await job.services.threads.run(_plan, template, given, job, by_model, again)
    deadline = time.monotonic() + COMMANDS_TIMEOUT_S
    pieces = [part if isinstance(part, str) else part.instead or await _run(part.text, job, deadline) for part in parts]
    text = _framed(template, "".join(pieces))
    forked = template.forks and can_fork
    if forked:
        text = prompts.delegate(template.agent or "general-purpose", template.model, text)
    return Expansion(text, " ".join(part for part in parts if isinstance(part, str)), forked)


def preloaded(template: Template, cwd: str) -> str:
    """Expands a skill for the system prompt of an agent that names it. None of its commands run."""
    parts = _parts(template, "", {"CLAUDE_PROJECT_DIR": cwd})
    why = template.commands_barred or prompts.COMMAND_IS_YOURS
    return _framed(template, "".join(p if isinstance(p, str) else prompts.command_not_run(p.text, why) for p in parts))


def _framed(template: Template, text: str) -> str:
    return prompts.skill(template.name, template.folder, text) if template.is_skill else text


def _parts(template: Template, given: str, variables: dict[str, str]) -> list[str | _Command]:
    """Commands are found before the arguments go in, so that no argument can become one."""
    arguments = Arguments(given, template.argument_names, variables | {"CLAUDE_SKILL_DIR": template.folder})
    parts: list[str | _Command] = []
    done = 0
    for found in INLINE_COMMAND.finditer(template.body):
        parts.append(arguments.fill(template.body[done : found.start()]))
        parts.append(_Command(arguments.fill_command(command_in(found))))
        done = found.end()
    parts.append(arguments.fill(template.body[done:]))
    return [*parts, f"\n\n{prompts.arguments(given)}"] if given and not arguments.used else parts


def _plan(template: Template, given: str, job: Job, by_model: bool, again: bool) -> list[str | _Command]:
    policy, hooks = job.policy, job.resources.hooks
    parts = _parts(template, given, {"CLAUDE_PROJECT_DIR": policy.cwd, "CLAUDE_SESSION_ID": job.state.session})
    if len(template.commands) > COMMANDS_MAX:
        raise Refused(f"{template.path} has more than {COMMANDS_MAX} commands.")
    policy = replace(policy, allow=(*policy.allow, *rules_of(template, template.allowed, policy.cwd)))
    policy = replace(policy, deny=(*policy.deny, *rules_of(template, template.denied, policy.cwd)))
    return [
        part
        if isinstance(part, str)
        else _Command(part.text, _objection(template, part.text, policy, hooks, by_model, again))
        for part in parts
    ]


def rules_of(template: Template, written: tuple[str, ...], cwd: str) -> list[Rule]:
    rules = (rule.replace("${CLAUDE_SKILL_DIR}", template.folder) for rule in written)
    return [Rule(rule.replace("${CLAUDE_PROJECT_DIR}", cwd)) for rule in rules]


def _objection(
    template: Template, command: str, policy: Policy, hooks: Sequence[Hook], by_model: bool, again: bool
) -> str:
    from turnlog.tools.shell import command_reach

    if template.commands_barred:
        return prompts.command_not_run(command, template.commands_barred)
    reach = command_reach(command, policy.cwd, policy.home)
    verdict = judge_unhooked(policy, hooks, _BASH, reach)
    if verdict.behavior == "deny":
        raise Refused(f"/{template.name} runs `{command}`, which is denied by {reason(verdict)}.")
    harmless = changes_nothing(reach)
    if verdict.behavior == "ask" or (by_model and not harmless):
        return prompts.command_not_run(command, prompts.COMMAND_IS_YOURS)
    return prompts.command_lost(command) if again and not harmless else ""


async def _run(command: str, job: Job, deadline: float) -> str:
    from turnlog.actors.processes import Capture
    from turnlog.actors.processes.recorded import run_recorded
    from turnlog.tools.builtin.command import shell, shell_environment

    timeout_s = deadline - time.monotonic()
    if timeout_s <= 0:
        return prompts.command_not_run(command, prompts.COMMAND_TOO_LATE)
    cwd = job.resources.policy.cwd
    output = Capture(job.state.settings.result_chars_max, job.services.secrets.of(job.state.session))
    env = shell_environment(job.resources.environment(job.state), cwd)
    try:
        async with shell(command, cwd, env, output, job) as (argv, watch):
            exit = await run_recorded(
                job, argv, cwd, env, output, None, timeout_s=timeout_s, end_leftovers=True, watch=watch
            )
    except (ToolError, OSError, ValueError) as error:
        return prompts.command_failed(command, "could not start", str(error))
    text = output.text().rstrip()
    if exit.timed_out:
        return prompts.command_failed(command, "ran out of time and was stopped", text)
    return prompts.command_failed(command, f"ended with status {exit.code}", text) if exit.code else text
