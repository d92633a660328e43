"""Sees a session's turns through without a terminal, and prints them as text, JSON or stream-json."""

import argparse
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from turnlog.cli.launch import Launch, open_session
from turnlog.cli.notes import Notes, command_line
from turnlog.cli.signals import INTERRUPTED, Terminated, handling_signals
from turnlog.cli.terminal import complain, safe
from turnlog.events.content import Json, encode
from turnlog.events.errors import Refused
from turnlog.messages import Input
from turnlog.protocol.encoding import encoded
from turnlog.protocol.lines import Extras, Translator, result_of
from turnlog.protocol.steps import Fold, Step
from turnlog.results import Result

FAILED, PARKED = 1, 3


def answer(args: argparse.Namespace, content: Input) -> int:
    with open_session(args, on_ask="deny", takes_over=True) as launch:
        return Run(launch, args).carry_out(lambda run: run.answer(content))


def extras_from(args: argparse.Namespace) -> Extras:
    return Extras(
        partial=args.include_partial_messages,
        hooks=args.include_hook_events,
        user_input=getattr(args, "replay_user_messages", False),
        subagent_text=args.forward_subagent_text,
    )


class Run:
    def __init__(self, launch: Launch, args: argparse.Namespace) -> None:
        self._notes = Notes(args)
        self._launch, self._session, self._args = launch, launch.session, args
        self._streams = args.output_format == "stream-json"
        self._fold = Fold(launch.engine.log, launch.state)
        self._translator = Translator(extras_from(args))
        self._endings: list[tuple[Result, Step]] = []
        self._interrupted: Callable[[], bool] = lambda: False

    def carry_out(self, work: Callable[["Run"], Result]) -> int:
        """The exit status."""
        try:
            with handling_signals(self._session.interrupt) as interrupted:
                self._interrupted = interrupted.is_set
                result = work(self)
                self._print(result)
                self._finish_sent_input()
        except Terminated as ending:
            if not self._args.temporary and self._fold.state.turn:
                with suppress(OSError):  # the terminal may be gone
                    complain(f"stopped; `{command_line(self._args, 'resume', self._session.id)}` finishes the turn")
            return ending.status
        if interrupted.is_set():
            return INTERRUPTED
        return FAILED if result.is_error else PARKED if result.parked_for else 0

    def answer(self, content: Input) -> Result:
        if self._launch.state.status == "parked" and self._launch.unfinished:
            earlier = self.see_through()  # its answer may be waiting in the inbox
            if self._interrupted():
                return earlier
            if earlier.parked_for:
                self._notes.parked(earlier)
                raise Refused("the prompt was not sent, since a turn is parked; `turnlog send` would queue it")
            self._launch.begin_own_turns()
        return self.see_through(content)

    def see_through(self, content: Input | None = None, force: bool = False) -> Result:
        # The prompt may be "Stop!", so what an earlier run left open takes no step before the model has heard it.
        overtakes = content is not None and self._launch.unfinished and self._launch.state.turn is not None
        turn = None if overtakes else self._fold.state.turn
        if turn and not turn.parked and (wait_s := turn.wait_until - time.time()) > 1:
            complain(f"the turn is waiting to retry a request, for another {wait_s:.0f} s")
        raw = self._streams and self._translator.extras.partial
        stream = self._session.stream(
            content,
            when="now" if overtakes else "next",
            raw=raw,
            force=force,
            interrupt=overtakes,
            after=self._fold.state.seq,
        )
        self._show(self._fold.steps(stream))
        self._show(self._fold.steps(self._session.events(self._fold.state.seq)))
        return stream.result

    def _finish_sent_input(self) -> None:
        """Input that was sent to us meanwhile has started its turn, which would be left half done."""
        while self._fold.state.status == "running" and not self._interrupted():
            show = command_line(self._args, "show", self._session.id)
            complain(f"more input has been sent, so this run goes on; `{show}` will have the answer")
            if (result := self.see_through()).parked_for:
                self._notes.parked(result)

    def _show(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self._notes.observe(step)
            if result := result_of(step):
                self._endings.append((result, step))
            if self._streams:
                self._write_lines(self._translator.lines(step))

    def _print(self, result: Result) -> None:
        endings = reversed(self._endings)  # a parked turn's figures move on a little after the step that parks it
        step = next(
            (step for ended, step in endings if ended == result or ended.reason == result.reason == "parked"), None
        )
        state, turn = (step.after, step.before.turn) if step else (self._fold.state, None)
        if self._args.output_format == "json":
            *_, line = self._translator.closing(result, state, turn)
            _write(encode(line) + b"\n")
        elif not self._streams:
            _print_text(result)
        elif step is None:  # it ended before this process began
            self._write_lines(self._translator.closing(result, state))
        if result.parked_for:
            self._notes.parked(result)

    def _write_lines(self, lines: Iterable[Json]) -> None:
        if data := b"".join(encoded(line, self._args.max_line_bytes) for line in lines):
            _write(data)


def _print_text(result: Result) -> None:
    text = result.text if result.output is None else encode(result.output).decode()
    if text:
        _write((safe(text) if sys.stdout.isatty() else text).removesuffix("\n").encode() + b"\n")


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
