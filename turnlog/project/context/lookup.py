"""The notes and skills to put before the model ahead of need."""

import os
from collections.abc import Sequence

from turnlog.events.blocks import Block, notice
from turnlog.events.state import State
from turnlog.project.context import prompts, relevance
from turnlog.project.context.files import digest
from turnlog.project.context.memory import Note, is_index
from turnlog.project.context.templates import Template

NOTES_SHOWN_MAX = 3
NOTE_CHARS_SHOWN_MAX = 4000
SKILLS_SHOWN_MAX = 2


def relevant(state: State, message: str, notes: Sequence[Note], skills: Sequence[Template]) -> list[Block]:
    """The best few, less those that the model has had: their places do not go to worse ones."""
    notes = [note for note in notes if not is_index(note)]
    described = [(f"{note.name[:-3]} {note.summary}", note.text) for note in notes]
    fitting = [notes[index] for index in relevance.best(message, described, NOTES_SHOWN_MAX)]
    described = [(skill.name, skill.description) for skill in skills]
    useful = [skills[index] for index in relevance.best(message, described, SKILLS_SHOWN_MAX)]
    if not (fitting or useful):
        return []
    read = {seen.value[0] for seen in state.workspace.files if seen.available}
    blocks = [_recalled(note) for note in fitting if os.path.realpath(note.path) not in read]
    blocks += [_suggested(skill) for skill in useful if not _is_loaded(state, skill)]
    shown = {block.id for block in (*state.view, *state.notices) if block.origin == "notice"}
    return [block for block in blocks if block.id not in shown]


def _recalled(note: Note) -> Block:
    text = prompts.memory_may_fit(note.path, prompts.cut(note.text.strip(), NOTE_CHARS_SHOWN_MAX))
    return notice(text, f"note-{digest(text)}")


def _suggested(skill: Template) -> Block:
    return notice(prompts.skill_may_fit(skill.name, skill.description), f"skill-{digest(skill.name)}")


def _is_loaded(state: State, skill: Template) -> bool:
    for block in state.view:
        if block.name == "Skill" and block.content.value["input"].get("skill") == skill.name:
            return True
        if block.origin == "input" and block.text.startswith(prompts.command_opening(skill.name)):
            return True
    return False
