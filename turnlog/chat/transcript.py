"""What a person reads of a session's events."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from rich.text import Text

from turnlog.chat import calls
from turnlog.chat.page import Page
from turnlog.chat.paint import Lines, Painter, styled
from turnlog.chat.response import Response
from turnlog.cli.printing import count
from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.errors import ContentUnavailable
from turnlog.events.settings import Config
from turnlog.events.signals import RawStreamEvent, TextDelta, ThinkingDelta
from turnlog.events.state import State
from turnlog.protocol.steps import Step
from turnlog.store.log import os_user

ECHO_LINES_MAX = 20  # of the user's own input
ECHO_CHARS_MAX = 4000
SEEDED_TEXTS = 6

_REWRITES = {
    "snip": "Dropped stale parts of the context",
    "microcompact": "Cleared old tool results",
    "collapse": "Summarised earlier steps",
    "autocompact": "Compacted the conversation",
    "reactive": "Compacted the conversation, which had become too long",
    "truncate": "Dropped the oldest steps",
    "media": "Took images and documents out of the context",
    "repair": "Repaired the history",
    "refusal": "Took the declined turn out of the context",
}
_SENT_BACK = {
    "cut_off": "The response reached the output limit, so the model goes on from there.",
    "invalid_output": "The answer does not fit the schema, so the model tries again.",
    "token_budget": "The token budget is not used up, so the model goes on.",
}
_CAUSES = {
    "aborted_streaming": "interrupted",
    "connection": "no connection",
    "cut": "the stream ended early",
    "lost": "its process ended",
    "max_tokens": "it reached the output limit",
    "stalled": "the server went quiet",
}
_ANSWERED = {"result": "Result from", "question": "Answered by", "plan": "Agreed by"}
_SIDE_WORK = {"batch_summary": "", "next_prompt": "You might ask next: "}


class Transcript:
    def __init__(self, painter: Painter, verbose: bool = False, commands: Mapping[str, str] = {}) -> None:
        """`commands` are added to those that the engine lists for /help."""
        self._commands = commands
        self.page = Page()
        self.response: Response | None = None
        self._painter, self._verbose = painter, verbose
        self._calls = calls.CallPainter(painter, verbose)
        self._user = os_user()
        self._warned: set[str] = set()
        self._agents: dict[str, str] = {}  # this turn's subagents, by the id of their call
        self._timers: dict[int, str] = {}  # by the input that each has given, until that is shown
        self._among_subagents = False  # the last item was a subagent's call

    def note(self, text: str, style: str = "dim", sign: str = "·") -> None:
        self._add(self._painter.wrapped(styled(text, style), Text(f"{sign} ", style)))

    def warn(self, text: str) -> None:
        self.note(text, "yellow", "!")

    def fail(self, text: str) -> None:
        self.note(text, "red", "✗")

    def instruct(self, text: str, command: str) -> None:
        """The command stays on one line, to be copied."""
        self._add([*self._painter.wrapped(styled(text, "dim")), self._painter.line(styled(f"  {command}"))])

    def table(self, meanings: Mapping[str, str]) -> None:
        width = min(max(map(len, meanings)), self._painter.room() // 3)
        rows = (
            self._painter.wrapped(styled(meaning), styled(f"{name:<{width}}  ", "bold"), " " * (width + 2))
            for name, meaning in meanings.items()
        )
        self._add([line for row in rows for line in row])

    def warn_of(self, config: Config) -> None:
        """Shows each warning once, however often the session loads."""
        found = config.inventory
        for warning in found.value.get("warnings", ()) if found and found.available else ():
            if warning not in self._warned:
                self._warned.add(warning)
                self.warn(warning)

    def hear(self, signal: TextDelta | ThinkingDelta | RawStreamEvent) -> None:
        if self.response is None or self.response.request != signal.request:
            return
        if isinstance(signal, RawStreamEvent):
            self.response.raw(signal.event)
        else:
            self.response.delta("text" if isinstance(signal, TextDelta) else "thinking", signal.text)

    def observe(self, step: Step) -> None:
        try:
            if step.parent_id:
                self._in_subagent(step, step.parent_id)
            else:
                self._of_input(step)
                self._of_model(step)
                self._of_tools(step)
                self._of_engine(step)
        except ContentUnavailable:
            self.note("(erased)")

    def end_response(self) -> None:
        if self.response:
            self.response.pause()
        self.response = None

    def _add(self, lines: Lines) -> None:
        self._among_subagents = False
        self.page.add(lines)

    def _of_input(self, step: Step) -> None:
        event, before = step.event, step.before
        if isinstance(event, ev.ScheduleFired) and (timer := before.schedule(event.name)) and not timer.terms.fresh:
            self._timers[event.seq + 1] = event.name
        if not isinstance(event, ev.TurnStarted | ev.InputDelivered | ev.InputReturned):
            return
        if before.turn and before.turn.started.input == event.input:  # it was shown as its turn began
            return
        received = next(queued.received for queued in before.queue if queued.received.seq == event.input)
        self._echo(words_of(received), received.by, self._timers.pop(received.seq, ""))
        if isinstance(event, ev.InputReturned):
            self.warn(f"Not sent: {event.why.value}")

    def _seeded(self, blocks: Sequence[Block]) -> None:
        """The end of a conversation that began elsewhere."""
        for block in [block for block in blocks if block.kind == "text"][-SEEDED_TEXTS:]:
            if block.origin == "input":
                self._echo(block.text, self._user)
            elif block.origin == "model":
                response = Response(0, self.page, self._painter, self._verbose)
                response.blocks([block])
                response.pause()

    def _echo(self, words: str, by: str, timer: str = "") -> None:
        whole = words.strip()
        shown = "\n".join(whole[:ECHO_CHARS_MAX].split("\n")[:ECHO_LINES_MAX])
        text = styled(shown, "bold")
        if len(shown) < len(whole):
            text.append(f"\n… {count(len(whole) - len(shown), 'more character')}", "not bold dim")
        if sources := [f"timer {timer}"] * bool(timer) + [f"from {by}"] * (by != self._user):
            text.append(styled(f"  ({', '.join(sources)})", "not bold dim"))
        self._add(self._painter.wrapped(text, Text("› ", "bold cyan")))

    def _of_model(self, step: Step) -> None:
        event, turn = step.event, step.before.turn
        if isinstance(event, ev.ModelRequested) and event.purpose == "main":
            self.end_response()
            self.response = Response(event.request, self.page, self._painter, self._verbose)
            self._among_subagents = False
        elif isinstance(event, ev.WorkLost) and self.response:
            self.response.pause()
        attempt = turn and turn.attempt
        if not attempt or getattr(event, "request", None) != attempt.request.request:
            return
        response = self.response or Response(attempt.request.request, self.page, self._painter, self._verbose)
        self.response = response
        if isinstance(event, ev.BlocksReceived | ev.ModelResponded | ev.ModelFailed):
            for block in event.blocks:
                response.blocks([block])
                self._server_call(step.after, block)
            if not isinstance(event, ev.BlocksReceived):
                response.pause()
        elif isinstance(event, ev.ResponseDiscarded):
            self.end_response()
            if response.said_anything:
                self.warn(f"The response above is withdrawn ({_spoken(event.reason)}).")

    def _server_call(self, state: State, block: Block) -> None:
        if block.kind in ("server_tool_use", "mcp_tool_use"):
            title = calls.headline(state, block.name, block.content.value.get("input") or {})
            self._add([self._painter.clipped(title, calls.mark("ok"))])

    def _of_tools(self, step: Step) -> None:
        event, state = step.event, step.after
        if isinstance(event, ev.ToolFinished) and (call := state.call(event.call)):
            if self.response and state.open_turn.attempt:
                self.response.calls += 1
            self._add(self._calls.finished(state, call))
        elif isinstance(event, ev.TaskFinished) and (task := step.before.task(event.call)):
            verdict, _, output = calls.said_by(event.notice).partition("\n")
            title = calls.headline(state, task.call.block.name, task.call.input)
            shown = self._calls.output(f"{verdict}\n{output}", end=True)
            self._add([self._painter.clipped(title, calls.mark(event.outcome)), *shown])
        elif isinstance(event, ev.ApprovalAnswered) and event.behavior != "defer" and event.by != self._user:
            asked = step.before.approval(event.id)
            if asked and event.by not in ("nobody", "timeout", "input"):  # the call's result says so
                how = _ANSWERED.get(asked.request.kind, "Allowed by") if event.behavior == "allow" else "Refused by"
                self.note(f"{how} {event.by}.")
        elif isinstance(event, ev.LateResult) and event.notice:
            title = styled(f"A late result of {event.tool}", "bold")
            self._add([self._painter.clipped(title, calls.mark(event.outcome)), *self._calls.output(event.result.text)])
        elif isinstance(event, ev.CallReopened) and (call := state.call(event.call)):
            self.note(f"A call to {call.block.name} was cut short, and is safe to run again.")
        self._name_agent(step)

    def _name_agent(self, step: Step) -> None:
        event, state = step.event, step.after
        if isinstance(event, ev.ToolStarted | ev.TaskStarted):
            task = state.task(event.call)
            call = task.call if task else state.call(event.call)
            if call and (spec := state.spec(call)) and spec.delegates:
                self._agents[call.block.id] = calls.agent_name(call)

    def _in_subagent(self, step: Step, parent: str) -> None:
        event, state = step.event, step.after
        self._name_agent(step)
        if isinstance(event, ev.ToolFinished) and (call := state.call(event.call)):
            lines = self._calls.finished(state, call, f"{self._agents.get(parent, 'subagent')}:")
            self.page.add(lines, apart=not self._among_subagents)
            self._among_subagents = True
        elif isinstance(event, ev.RetryScheduled):
            self.warn(f"{self._agents.get(parent, 'A subagent')}: {_retry(event)}")
        elif isinstance(event, ev.HookFinished) and event.warning:
            self.warn(event.warning.value)

    def _of_engine(self, step: Step) -> None:
        match event := step.event:
            case ev.Configured():
                self.warn_of(event.config)
            case ev.MessagesSeeded():
                self._seeded(event.blocks)
            case ev.HookFinished(warning=warning) if warning:
                self.warn(warning.value)
            case ev.RetryScheduled():
                self.warn(_retry(event))
            case ev.ModelSwitched():
                why = "declined to answer" if event.reason == "refusal" else "is overloaded"
                self.warn(f"{step.before.model} {why}, so the turn goes on with {event.model}.")
            case ev.FeatureRejected():
                self.note(f"The server does not take the optional feature {event.feature!r}, so it is left out.")
            case ev.ModelPrompted():
                self.note(_SENT_BACK.get(event.reason) or calls.said_by(event.block))
            case ev.HistoryRewritten() if event.reason in _REWRITES:
                sizes = f"{event.tokens_before:,} to about {step.after.context_tokens:,} tokens"
                self.note(f"{_REWRITES[event.reason]}: {sizes}. The log keeps everything.")
            case ev.SummaryFailed():
                self.warn(f"A summary failed, and replaced nothing: {event.why.value}")
            case ev.SideFinished() if event.kind in _SIDE_WORK and event.text.value.strip():
                self.note(_SIDE_WORK[event.kind] + event.text.value.strip())
            case ev.TurnParked(reason="rate_limit"):
                self.warn(f"Rate limited until {datetime.fromtimestamp(event.until):%a %H:%M}.")
            case ev.TurnParked(reason="budget"):
                self.warn("The turn is parked until its budget is raised or resets: see `turnlog budget`.")
            case ev.TurnParked(reason="crash_loop"):
                self.warn("The turn is parked, because its process died each time that it was resumed.")
            case ev.RunStarted(problem=problem) if problem:
                self.warn(f"A run of {event.name} was skipped: {problem.value}")
            case ev.RunStarted():
                self.note(f"{event.name} runs in the session {event.session}.")
            case ev.TurnEnded():
                self._ending(event, step.before)

    def _ending(self, ended: ev.TurnEnded, before: State) -> None:
        self.end_response()
        self._agents.clear()
        if ended.reason.startswith("aborted"):
            self.warn("Interrupted.")
        elif ended.is_error:
            self.fail(ended.text.value or _spoken(ended.reason))
        elif before.open_turn.started.command == "help":
            listed = dict(line.partition("  ")[::2] for line in ended.text.value.split("\n") if line.startswith("/"))
            self.table(dict(sorted((listed | {f"/{name}": what for name, what in self._commands.items()}).items())))
        elif before.open_turn.started.command:
            self._add([row for line in ended.text.value.split("\n") for row in self._reply_line(line)])
        elif stopping := before.open_turn.stopping:
            self.warn(stopping.detail.value if stopping.detail else _spoken(ended.reason))

    def _reply_line(self, line: str) -> Lines:
        lead = line[: len(line) - len(line.lstrip())]
        return self._painter.wrapped(styled(line.lstrip()), lead, f"{lead}  ")


def words_of(received: ev.InputReceived | ev.ScheduleSet) -> str:
    return "\n".join(calls.said_by(block) if block.kind == "text" else f"[{block.kind}]" for block in received.blocks)


def _retry(event: ev.RetryScheduled) -> str:
    cause = _spoken(event.failure) + (f", {event.status}" if event.status >= 400 else "")
    return f"The request failed ({cause}). Retry {event.attempt} of {event.attempts_max} in {event.delay_s:.1f} s."


def _spoken(word: str) -> str:
    return _CAUSES.get(word) or word.replace("_", " ")
