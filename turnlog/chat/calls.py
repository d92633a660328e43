"""Tool calls as the transcript shows them: a headline, and a few lines of the result."""

import re
from collections.abc import Sequence

from rich.text import Text

from turnlog.chat import diffs
from turnlog.chat.paint import Lines, Painter, styled
from turnlog.cli.printing import count
from turnlog.events.blocks import Block, parts_of
from turnlog.events.content import Json, encode
from turnlog.events.permissions import policy_of
from turnlog.events.plans import WritePlan
from turnlog.events.state import Call, State

RESULT_LINES = 4
DIFF_LINES = 30
VERBOSE_LINES = 200
SUBJECT_CHARS_MAX = 1000
AGENT_NAME_CHARS_MAX = 24
CHANGERS = ("Edit", "Write")

_SUBJECTS = ("command", "file_path", "pattern", "skill", "description", "query", "url", "task_id", "prompt")
_MARKS = {"ok": ("●", "green"), "denied": ("✗", "yellow"), "cancelled": ("✗", "yellow"), "unknown": ("!", "yellow")}
_TODO_MARKS = {"completed": ("[x] ", "dim"), "in_progress": ("[>] ", "bold"), "pending": ("[ ] ", "")}
_NUMBERED = re.compile(r"^ *\d+\t", re.MULTILINE)
_FOR_THE_MODEL = re.compile(r"\s*\[subagent session: \S+\]\Z")


def headline(state: State, tool: str, given: Json) -> Text:
    spec = state.config.tool(tool)
    named = next((name for name in _SUBJECTS if name in given), "") if spec is None or spec.source == "builtin" else ""
    if tool in ("TodoWrite", "AskUserQuestion", "ExitPlanMode"):
        subject = ""
    elif named:
        subject = nearby(state, str(given[named])) if named == "file_path" else str(given[named])
    else:
        subject = ", ".join(f"{name}={encode(value).decode()}" for name, value in given.items())
    subject = " ".join(subject[:SUBJECT_CHARS_MAX].split())
    return Text.assemble(styled(tool, "bold"), styled(f"({subject})" if subject else ""))


def agent_name(call: Call) -> str:
    words = " ".join(str(call.input.get("description") or f"agent {call.number}").split())
    return words if len(words) <= AGENT_NAME_CHARS_MAX else f"{words[: AGENT_NAME_CHARS_MAX - 1]}…"


def nearby(state: State, path: str) -> str:
    return path.removeprefix(policy_of(state.config.policy).cwd.rstrip("/") + "/")


def mark(outcome: str) -> Text:
    sign, style = _MARKS.get(outcome, ("✗", "red"))
    return Text(f"{sign} ", style)


def said_by(notice: Block) -> str:
    return _FOR_THE_MODEL.sub("", notice.text.removeprefix("<notice>\n").removesuffix("\n</notice>"))


class CallPainter:
    def __init__(self, painter: Painter, verbose: bool) -> None:
        self._painter, self._verbose = painter, verbose

    def finished(self, state: State, call: Call, agent: str = "") -> Lines:
        """Draws a finished call. A subagent's gets its headline alone, unless it changed a file."""
        assert call.finished
        outcome, tool = call.finished.outcome, call.block.name
        title = headline(state, tool, call.input)
        lead = Text.assemble(styled(f"  {agent} ", "dim") if agent else "", mark(outcome))
        approved = call.started is not None and call.started.basis == "approval"
        change = self._change(call, shown=approved) if outcome == "ok" and tool in CHANGERS else []
        return [self._painter.clipped(title, lead), *(change or ([] if agent else self._result(call)))]

    def output(self, text: str, style: str = "dim", *, end: bool = False) -> Lines:
        """Shows a result's first lines. With `end` it adds the last ones, which most often explain a failure."""
        lines, limit = text.strip("\n").split("\n"), VERBOSE_LINES if self._verbose else RESULT_LINES
        if len(lines) == 1:
            return self._under([self._sentence(lines[0], style)], wrap=True)
        rows = [styled(line[:SUBJECT_CHARS_MAX], style) for line in lines[: limit + 1]]
        if len(lines) > limit + 1:
            last = lines[-(limit - 1) :] if end else []
            gap = Text(f"… {count(len(lines) - limit, 'more line')}", "dim")
            rows = [*rows[: limit - len(last)], gap, *(styled(line[:SUBJECT_CHARS_MAX], style) for line in last)]
        return self._under(rows)

    def todos(self, todos: Sequence[Json]) -> Lines:
        items = ((_TODO_MARKS[todo["status"]], todo["content"]) for todo in todos)
        return self._under([styled(sign + content, style) for (sign, style), content in items], wrap=True)

    def _result(self, call: Call) -> Lines:
        assert call.finished
        finished, tool = call.finished, call.block.name
        if finished.outcome in ("error", "invalid"):
            return self.output(finished.result.text, "red", end=True)
        if finished.outcome != "ok":  # the first line says what happened
            return self.output(finished.result.text.partition("\n")[0], "yellow")
        text = said_by(finished.result)
        if finished.traces and finished.traces.todos and (todos := finished.traces.todos.value):
            return self.todos(todos)
        if finished.detached:
            return self.output(f"Running in the background, as task {call.number}")
        if tool == "Read" and not self._verbose and (lines := len(_NUMBERED.findall(text))):
            return self.output(count(lines, "line"))
        media = [f"[{part['type']}]" for part in parts_of(finished.result.content.value) if part["type"] != "text"]
        return self.output("\n".join(filter(None, [*media, text])))

    def _change(self, call: Call, shown: bool) -> Lines:
        if call.plan is None:
            return []
        rows = diffs.of_call(call.block.name, call.input, WritePlan.read(call.plan).old)
        limit = VERBOSE_LINES if self._verbose else DIFF_LINES
        return self.output(diffs.summary(rows)) + ([] if shown else diffs.brief(self._painter, rows, limit, "    "))

    def _sentence(self, line: str, style: str) -> Text:
        limit = self._painter.room(4) * (VERBOSE_LINES if self._verbose else RESULT_LINES - 1)
        return styled(line if len(line) <= limit else f"{line[: limit - 1]}…", style)

    def _under(self, rows: Sequence[Text], wrap: bool = False) -> Lines:
        painter, lines = self._painter, Lines()
        for row in rows:
            lead = "    " if lines else Text("  └ ", "dim")
            lines += painter.wrapped(row, lead) if wrap else [painter.clipped(row, lead)]
        return lines
