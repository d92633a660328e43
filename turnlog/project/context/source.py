"""A project's files as the context loader uses them."""

import asyncio
import difflib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from turnlog.actors.worker import Job
from turnlog.events import types as ev
from turnlog.events.blocks import Block, text_block, text_of
from turnlog.events.content import Content
from turnlog.events.errors import Refused
from turnlog.events.models import model_id
from turnlog.events.permissions import Policy, Reach, judge, policy_of
from turnlog.events.rules.commands import HELP
from turnlog.events.state import State
from turnlog.project.context import lookup, prompts
from turnlog.project.context.attachments import attach
from turnlog.project.context.expansion import expand, rules_of
from turnlog.project.context.instructions import Instructions
from turnlog.project.context.memory import Memory
from turnlog.project.context.templates import Template, find

READ_TIMEOUT_S = 60.0
SKILL_LIST_CHARS_MAX = 16_000  # past it, skills are listed by name alone
_SLASH = re.compile(r"\s*/([^\s/]{1,200})(?:\s+(.*))?", re.DOTALL)
_COMMAND_LIKE = re.compile(r"[^\W\d][\w:-]*")


@dataclass(frozen=True, kw_only=True)
class ProjectContext:
    """Subagents share their parent's, so the rules and the tools are always taken from the state in hand."""

    instructions: Instructions
    templates: Mapping[str, Template] | None  # None: they were not looked for, so a slash means nothing
    memory: Memory | None
    attaches: bool

    async def prepare(self, job: Job, received: ev.InputReceived) -> ev.InputPrepared:
        state = job.state
        typed = received.blocks[0].text if received.typed else ""
        template, given = self._command(typed)
        blocks, allow, deny, model = received.blocks, None, None, ""
        if template:
            again = any(queued.received.seq == received.seq and queued.preparations > 1 for queued in state.queue)
            expansion = await expand(template, given, job, again=again)
            blocks = (text_block(prompts.command(template.name, expansion.text), "input"), *blocks[1:])
            typed = expansion.prose
            allow = (
                Content.of(rules_of(template, template.allowed, job.resources.policy.cwd)) if template.allowed else None
            )
            deny = (
                Content.of(rules_of(template, template.denied, job.resources.policy.cwd)) if template.denied else None
            )
            if template.model and not expansion.forked:
                planning = job.resources.policy.mode == "plan"
                model = model_id(template.model, dict(state.settings.model_aliases), planning=planning)
        async with asyncio.timeout(READ_TIMEOUT_S):
            attached, instructions = await job.services.threads.run(self._read, job, typed)
        return ev.InputPrepared(
            input=received.seq,
            blocks=(*attached, *blocks) if attached or template else (),
            instructions=instructions,
            allow=allow,
            deny=deny,
            model=model,
        )

    def instructions_near(self, state: State, paths: Sequence[str]) -> tuple[Block, ...]:
        known = {block.id for block in state.workspace.instructions if not prompts.is_retraction(block.content.data)}
        return tuple(self.instructions.near(_policy(state), paths, known | {block.id for block in state.notices}))

    def look_up(self, state: State, kind: str, query: tuple[Block, ...]) -> tuple[Block, ...]:
        if kind == "relevant":
            message = text_of(block for block in query if block.origin == "input")
            notes = self.memory.notes(_policy(state)) if self.memory else []
            return tuple(lookup.relevant(state, message, notes, self._skills(state)))
        if self.memory is None:
            return ()
        shown = self.memory.for_review(_policy(state)) or ([prompts.NO_MEMORIES] if kind == "extract_memories" else [])
        return tuple(text_block(text, "notice", "memory") for text in shown)

    def remember(self, state: State, kind: str, answer: str, asked: str) -> Iterator[tuple[str, str | None]]:
        if self.memory and kind == "extract_memories":
            yield from self.memory.add(_policy(state), answer)
        elif self.memory:
            yield from self.memory.revise(_policy(state), answer, asked)

    def _command(self, typed: str) -> tuple[Template | None, str]:
        """The template that the input names, and the words after the name."""
        found = _SLASH.fullmatch(typed)
        if found is None or self.templates is None:
            return None, ""
        name, template = found[1], find(self.templates, found[1])
        if template and not template.for_user:
            raise Refused(f"/{name} cannot be typed: {template.path} has user-invocable: false, or is switched off.")
        if template is None and _COMMAND_LIKE.fullmatch(name) and not os.path.lexists(f"/{name}"):
            close = difflib.get_close_matches(name.lower(), [*HELP, *self.templates], n=1)
            hint = f"Did you mean /{close[0]}?" if close else "/help lists the commands."
            raise Refused(f"There is no command /{name}. {hint}")
        return template, (found[2] or "").strip()

    def _read(self, job: Job, typed: str) -> tuple[list[Block], tuple[Block, ...]]:
        """The attachments, and the instructions that are new or have changed."""
        state, policy = job.state, _policy(job.state)
        told = {block.id: block for block in state.workspace.instructions}
        hooks, masker = job.resources.hooks, job.services.secrets.of(state.session)
        attached, paths = attach(typed, job.policy, hooks, state.settings, masker) if self.attaches else ([], [])
        blocks = self.instructions.current(policy, list(told.values()))
        blocks += self.instructions.near(policy, paths, set(told))
        for id, text, retraction in (
            ("skills", _skill_list(self._skills(state)), prompts.NO_SKILLS),
            ("memory-index", self.memory.index(policy) if self.memory else "", prompts.NO_MEMORY_INDEX),
        ):
            if text or id in told:
                blocks.append(text_block(text or retraction, "instructions", id))
        return attached, tuple(b for b in blocks if b.id not in told or told[b.id].content.data != b.content.data)

    def _skills(self, state: State) -> list[Template]:
        """Lists the skills that the model may load."""
        spec, policy = state.config.tool("Skill"), _policy(state)
        return [
            template
            for template in (self.templates or {}).values()
            if spec and template.for_model and judge(policy, spec, Reach(subject=template.name)).behavior != "deny"
        ]


def _policy(state: State) -> Policy:
    return policy_of(state.config.policy)


def _skill_list(skills: list[Template]) -> str:
    lines, room = [], SKILL_LIST_CHARS_MAX
    for skill in skills:
        room -= len(line := f"- {skill.name}{f' {skill.hint}' if skill.hint else ''}: {skill.description}")
        lines.append(line if room >= 0 else f"- {skill.name}")
    return prompts.skill_list(lines) if lines else ""
