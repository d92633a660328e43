"""Checks the input that a person gives with an approval. A call takes one answer, so a mistyped one must not count."""

import re

from turnlog.audit.history import outstanding
from turnlog.events import types as ev
from turnlog.events.content import Json
from turnlog.events.errors import BadAnswer
from turnlog.store import Log


def check_input(log: Log, session: str, answer: ev.ApprovalAnswered) -> None:
    """Raises `BadAnswer` if the waiting call could not use the answer's input. It blocks."""
    if answer.behavior != "allow":
        return
    state, given = outstanding(log, session), answer.input.value if answer.input else {}
    request = next((request for request in state.pending if request.id == answer.id), None)
    if request and request.kind == "question" and "answers" not in given:
        raise BadAnswer('a question is answered with the input {"answers": {QUESTION: ANSWER}}. It still waits')
    if request is None or answer.input is None or (request.input.available and given == request.input.value):
        return
    if request.kind == "permission":
        for definition in (log.state(request.origin) if request.origin else state).config.all_definitions():
            if definition["name"] == request.tool and (fault := _misfit(given, definition.get("input_schema", {}))):
                raise BadAnswer(
                    f"an approval's input replaces all of the call's, and this one does not fit {request.tool}: "
                    f"{fault}. The call still waits"
                )


def _misfit(input: Json, schema: Json) -> str:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:  # with a registry of its own, a reference to a URL is not fetched
        error = best_match(Draft202012Validator(schema, registry=Registry()).iter_errors(input))
    except (Unresolvable, re.error, RecursionError):  # the tool will judge it
        return ""
    if error is None:
        return ""
    return f"{error.message:.300}" + (f", at {error.json_path:.100}" if error.absolute_path else "")
