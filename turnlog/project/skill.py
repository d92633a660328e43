"""Skill: loads one of the user's skills. They are listed in a notice, so that a new one changes no definition."""

from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import Inspection, StructTool, ToolError
from turnlog.events.errors import Refused
from turnlog.events.permissions import Reach
from turnlog.events.settings import ToolSpec
from turnlog.project.context.expansion import expand
from turnlog.project.context.templates import Template, find

SKILL_CHARS_MAX = 100_000


class SkillInput(msgspec.Struct, forbid_unknown_fields=True):
    skill: Annotated[str, Meta(max_length=1000, description="Its name, as listed.")]
    args: Annotated[str, Meta(description="Its arguments, if it takes any.")] = ""


class Skill(StructTool[SkillInput]):
    Input = SkillInput
    spec = ToolSpec("Skill", "builtin", read_only=True, inspects=True, result_chars_max=SKILL_CHARS_MAX)
    description = (
        "Load a skill: the user's own instructions for one kind of task, which you then follow. A notice lists the "
        "skills. Paths in a skill start from its folder."
    )

    def __init__(self, templates: Mapping[str, Template]) -> None:
        self._templates = templates

    async def inspect(self, args: SkillInput, call: CallContext) -> Inspection:
        name = self._template(args).name  # rules must see the one name, however it was spelled
        return Inspection(Reach(subject=name), {"skill": name} | ({"args": args.args} if args.args else {}))

    async def run(self, args: SkillInput, call: CallContext) -> str:
        try:
            return (await expand(self._template(args), args.args.strip(), call.job, by_model=True)).text
        except Refused as refusal:
            raise ToolError(str(refusal)) from None

    def _template(self, args: SkillInput) -> Template:
        template = find(self._templates, args.skill.strip().removeprefix("/"))
        if template is None:
            raise ToolError(f"There is no skill {args.skill!r}. Use a name from the latest list.")
        if not template.for_model:
            raise ToolError(f"Only the user can start {template.name}, by typing /{template.name}.")
        return template
