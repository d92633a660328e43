"""AskUserQuestion and ExitPlanMode: calls whose result is a person's answer."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import Defer, StructTool, ToolError
from turnlog.events.permissions import policy_of
from turnlog.events.settings import ToolSpec


class Option(msgspec.Struct, omit_defaults=True):
    label: Annotated[str, Meta(pattern=r"\S", max_length=200, description="A few words.")]
    description: Annotated[str, Meta(max_length=2000, description="What choosing it means.")] = ""


class Question(msgspec.Struct, rename="camel", omit_defaults=True):
    question: Annotated[str, Meta(pattern=r"\S", max_length=2000)]
    header: Annotated[str, Meta(max_length=100, description="A word or two to label it.")] = ""
    options: Annotated[list[Option], Meta(max_length=10, description="The user can always give another answer.")] = []
    multi_select: bool = False


# Approvers answer by adding `answers` or `mode` to the input, so the model must not be able to put them there.
class QuestionsInput(msgspec.Struct, forbid_unknown_fields=True):
    questions: Annotated[list[Question], Meta(min_length=1, max_length=4)]


class AskUserQuestion(StructTool[QuestionsInput]):
    Input = QuestionsInput
    spec = ToolSpec("AskUserQuestion", "builtin", read_only=True)
    description = (
        "Ask the user up to four questions, and wait for the answers. Use it when a choice is theirs to make and "
        "would change what you do, and not for what you can find out yourself. Offer the likely answers as options."
    )

    async def run(self, args: QuestionsInput, call: CallContext) -> Any:
        raise _Ask


class PlanInput(msgspec.Struct, forbid_unknown_fields=True):
    plan: Annotated[str, Meta(pattern=r"\S", description="What you mean to do, in Markdown.")]


class ExitPlanMode(StructTool[PlanInput]):
    Input = PlanInput
    spec = ToolSpec("ExitPlanMode", "builtin", read_only=True)
    description = (
        "In plan mode, where nothing can be changed: put your finished plan to the user. If they agree, plan mode "
        "ends and you can carry it out."
    )

    async def run(self, args: PlanInput, call: CallContext) -> Any:
        if call.state.config.agent:
            raise ToolError("A subagent cannot end plan mode. Put the plan in your report.")
        if policy_of(call.state.config.policy).mode != "plan":
            raise ToolError("The session is not in plan mode, so go ahead.")
        raise _Propose


class _Ask(Defer):
    kind = "question"


class _Propose(Defer):
    kind = "plan"
