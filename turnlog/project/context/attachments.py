"""`@path` in typed input: the file, image or folder goes with the message, if the model could read it unasked."""

import os
from collections.abc import Sequence

from turnlog.actors.executor.tool import ToolError
from turnlog.actors.hooks.hook import Hook
from turnlog.actors.masking import Masker
from turnlog.events.blocks import Block, notice
from turnlog.events.content import Json
from turnlog.events.errors import TurnlogError
from turnlog.events.permissions import Policy
from turnlog.events.settings import Settings
from turnlog.project.context import prompts
from turnlog.project.context.access import bars_reading, judge_reading, reason
from turnlog.project.context.files import entries
from turnlog.project.context.mentions import mentioned
from turnlog.tools.paths import place

ATTACHMENTS_MAX = 20
FOLDER_ENTRIES_MAX = 500


def attach(
    text: str, policy: Policy, hooks: Sequence[Hook], settings: Settings, masker: Masker
) -> tuple[list[Block], list[str]]:
    """The blocks, and the paths of what they hold.

    They are notices and not input, which is kept word for word through every compaction however large it is.
    """
    blocks: list[Block] = []
    paths: list[str] = []
    room = settings.batch_chars_max
    places = (place(path, policy.cwd, policy.home) for path in mentioned(text, policy.cwd))
    for count, found in enumerate(dict.fromkeys(places)):
        if count == ATTACHMENTS_MAX or room <= 0:
            blocks.append(notice(prompts.not_attached(found.path, prompts.TOO_MANY_ATTACHMENTS)))
            break
        verdict = judge_reading(policy, hooks, found.path)
        if verdict.behavior != "allow":
            why = f"reading it is denied by {reason(verdict)}." if verdict.behavior == "deny" else prompts.READ_IT
            blocks.append(notice(prompts.not_attached(found.path, why)))
            continue
        try:
            content = _content(found.path, policy, min(settings.result_chars_max, max(room, 500)), masker)
        except (ToolError, TurnlogError, OSError) as error:
            blocks.append(notice(prompts.not_attached(found.path, str(error))))
            continue
        room -= sum(len(part.get("text", "")) for part in content)
        blocks += [notice(prompts.attached(found.path)), *(Block.of(_fenced(part), "notice") for part in content)]
        paths.append(found.path)
    return blocks, paths


def _content(path: str, policy: Policy, chars_max: int, masker: Masker) -> list[Json]:
    from turnlog.tools.builtin.read import attachment

    if not os.path.isdir(path):
        return attachment(path, chars_max, masker)
    listed = entries(path, FOLDER_ENTRIES_MAX + 1)
    names = [
        entry.name + "/" * os.path.isdir(entry.path)
        for entry in listed[:FOLDER_ENTRIES_MAX]
        if not bars_reading(policy, entry.path)
    ]
    more = [prompts.MORE_ENTRIES] if len(listed) > FOLDER_ENTRIES_MAX else []
    return [{"type": "text", "text": prompts.cut("\n".join([*names, *more]), chars_max)}]


def _fenced(part: Json) -> Json:
    return part | {"text": prompts.attachment(part["text"])} if part["type"] == "text" else part
