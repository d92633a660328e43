"""A call that waits for approval: all that it would do, why it asks, and what the person's line means."""

import json
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass

from rich.text import Text

from turnlog.chat import calls, diffs
from turnlog.chat.paint import Lines, Painter, exact, styled
from turnlog.cli.printing import count
from turnlog.events.content import Json
from turnlog.events.permissions import policy_of, reach_of
from turnlog.events.state import State
from turnlog.events.types import ApprovalRequested
from turnlog.protocol.permissions import allowing
from turnlog.store.log import SUBAGENT_MARK
from turnlog.tools.builtin import files

_NO = re.compile(r"(?:n|no)(?:[\s,:.!]+(.*))?", re.IGNORECASE | re.DOTALL)
_WHY = {
    "hook": "a PreToolUse hook wants a person to decide",
    "mode": "no rule allows it in {rule} mode",
    "needs_approval": "every call of this tool needs approval",
    "opaque": "the command cannot be checked: {rule}",
    "outside": "it reaches outside the working folders",
    "protected": "it touches {rule}, which is protected",
    "rule": "the rule {rule} says to ask",
    "unclear": "it may fall under the rule {rule}",
    "unread": "it would replace {rule}, which the model has not read",
}


@dataclass(frozen=True, slots=True)
class Answer:
    allow: bool
    message: str = ""
    values: Json | None = None
    rules: tuple[str, ...] = ()  # to save
    mode: str = ""  # to switch to


class Unclear(ValueError):
    """The line is no answer. The message says what would be."""


class Question(ABC):
    def __init__(self, request: ApprovalRequested, painter: Painter) -> None:
        self.request, self._painter = request, painter

    @abstractmethod
    def statement(self) -> Lines:
        """Returns the whole question, for the scrollback."""

    @abstractmethod
    def choices(self) -> Lines:
        """Returns the choices, to show above the line that the person types."""

    @abstractmethod
    def take(self, line: str) -> Answer | None:
        """Takes a reply, and returns the answer, or None if there is more to ask. Raises `Unclear`."""

    def _quoted(self, text: str, style: str = "") -> Lines:
        """Behind a bar, so that it cannot pass for the chat's own words. A broken bar marks a wrapped line."""
        bar, broken = Text("  │ ", "dim"), Text("  ┆ ", "dim")
        return [row for line in text.split("\n") for row in self._painter.verbatim(line, style, bar, broken)]

    def _options(self, title: str, options: dict[str, str]) -> Lines:
        rows = (self._painter.wrapped(styled(what), Text(f"  {key}  ", "bold cyan")) for key, what in options.items())
        return [self._painter.clipped(styled(title, "bold yellow")), *(line for row in rows for line in row)]


def refusal(line: str) -> Answer | None:
    found = _NO.fullmatch(line.strip())
    return Answer(False, found[1] or "") if found else None


class Permission(Question):
    """Making one reads the file that the call would change, so it blocks."""

    def __init__(self, request: ApprovalRequested, painter: Painter, state: State) -> None:
        super().__init__(request, painter)
        self._state, self._given = state, request.input.value
        self._reach = reach_of(request.reach)
        policy, spec = policy_of(state.config.policy), state.config.tool(request.tool)
        self._rules = allowing(state, request)
        self._builtin = spec is not None and spec.source == "builtin"
        changes = self._builtin and request.tool in calls.CHANGERS
        self._may_accept_edits = changes and request.basis == "mode" and policy.mode == "default"
        self._old: bytes | None = None
        if changes:
            with suppress(OSError):  # the diff is then of the call's own text
                self._old = files.content_of(self._reach.edits[0].real)
        self._diff = diffs.of_call(request.tool, self._given, self._old) if changes else None
        self._rows = 0

    def statement(self) -> Lines:
        request, painter = self.request, self._painter
        what, body = self._change() if self._diff is not None else self._command() or self._call()
        rule = request.rule.value if request.rule else ""
        unknown = request.basis == "unclear" and not rule
        why = "only running it would tell which files it uses" if unknown else _WHY.get(request.basis, request.basis)
        facts = [*self._links(), f"It asks because {why.format(rule=rule)}."]
        lines = [
            *painter.wrapped(Text(exact(f"{self._asker()} wants to {what}"), "bold"), Text("? ", "bold yellow")),
            *body,
            *(row for fact in facts for row in painter.wrapped(Text(exact(fact), "dim"), "  ")),
        ]
        self._rows = len(lines)
        return lines

    def choices(self) -> Lines:
        options = {"y": "yes, this once"}
        if self._rules:
            saved = exact(", ".join(self._rules))
            fits = len(saved) <= 2 * self._painter.room(24)
            options["a"] = f"yes, and always allow {saved if fits else 'exactly this'}"
        if self._may_accept_edits:
            options["e"] = "yes, and accept edits from now on"
        options["n"] = "no; words after it go to the model"
        return self._options(f"Allow this {self.request.tool} call? ({count(self._rows, 'line')} above)", options)

    def take(self, line: str) -> Answer:
        word = line.strip().lower()
        if word in ("y", "yes"):
            return Answer(True)
        if word in ("a", "always") and self._rules:
            return Answer(True, rules=self._rules)
        if word in ("e", "edits") and self._may_accept_edits:
            return Answer(True, mode="acceptEdits")
        if refused := refusal(line):
            return refused
        raise Unclear("Type one of the letters above, and then Enter.")

    def _asker(self) -> str:
        if SUBAGENT_MARK not in self.request.origin:
            return "Claude"
        task = self._state.task(self.request.call)
        call = task.call if task else self._state.call(self.request.call)
        return f"The subagent “{calls.agent_name(call)}”" if call else "A subagent"

    def _change(self) -> tuple[str, Lines]:
        assert self._diff is not None
        verb = "edit" if self.request.tool == "Edit" else "create" if self._old is None else "replace"
        path = calls.nearby(self._state, self._given["file_path"])
        everywhere = ", at every match" if self._given.get("replace_all") else ""
        return f"{verb} {path}{everywhere} ({diffs.summary(self._diff).lower()})", diffs.whole(
            self._painter, self._diff
        )

    def _command(self) -> tuple[str, Lines] | None:
        if not (self._builtin and self.request.tool == "Bash"):
            return None
        given, cwd = dict(self._given), policy_of(self._state.config.policy).cwd
        shell = self._state.workspace.shell_cwd if not self.request.origin else None
        where = f" in {calls.nearby(self._state, shell.value)}" if shell and shell.value != cwd else ""
        what = f"run a command{where}{', in the background' if given.pop('run_in_background', False) else ''}"
        return what, self._quoted(given.pop("command"), "cyan") + self._arguments(given)

    def _call(self) -> tuple[str, Lines]:
        return f"call {self.request.tool}", self._arguments(self._given)

    def _arguments(self, given: Json) -> Lines:
        lines: Lines = []
        for name, value in given.items():
            text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
            if "\n" in text or len(name) + len(text) > self._painter.room(4):
                lines += self._painter.wrapped(Text(exact(f"{name}:")), "  ") + self._quoted(text)
            else:
                lines += self._painter.verbatim(f"{name}: {text}", "", Text("  "), Text("  ┆ ", "dim"))
        return lines

    def _links(self) -> list[str]:
        places = dict.fromkeys((*self._reach.reads, *self._reach.edits))
        return [f"{place.path} leads to {place.real}." for place in places if place.path != place.real]
