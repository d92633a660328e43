"""The tour itself. Each claim at its end is checked against the files, the log and what the server received."""

import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from turnlog import audit
from turnlog.demo import agent, project, screen
from turnlog.events import types as ev
from turnlog.events.errors import TurnlogError
from turnlog.store import Log
from turnlog.testing import ScriptedAPI

_MODEL = "scripted"
_FREE = f'prices={{"{_MODEL}": {{"input": 0, "output": 0}}}}'  # so that `turnlog cost` stays true
_POLL_S = 0.01


def run(log: Log, command_line: Callable[..., str]) -> bool:
    """Whether every check passed. `command_line` words a command for the user to paste."""
    with tempfile.TemporaryDirectory(prefix="turnlog-demo-") as home:
        folder = Path(home).resolve() / "shop"
        project.create(folder)
        with ScriptedAPI(project.script(folder)) as api:
            tour = _Tour(log, folder, api)
            screen.say(screen.styled("turnlog demo", "bold"))
            screen.say("The model is a script, served on this machine: no key is used and nothing leaves it.")
            screen.say("The engine, the tools, the processes and the crash are real.")
            tour.work_until_killed()
            tour.resume()
            tour.show_log()
            passed = tour.check()
    tour.suggest(command_line)
    return passed


class _Tour:
    def __init__(self, log: Log, folder: Path, api: ScriptedAPI) -> None:
        self._log, self._folder, self._api = log, folder, api
        self._session = f"demo-{secrets.token_hex(3)}"
        self._store = ["--store", log.backend.location]
        self._transcript = screen.Transcript({project.PYTHON: "python", f"{folder}/": ""})
        self._killed_at = 0

    def work_until_killed(self) -> None:
        screen.heading("1. An agent goes to work on a failing project")
        screen.paragraph(project.PROMPT, label="you")
        flags = ["--bare", "--model", _MODEL, "--set", _FREE, "--context-window", "200000"]
        flags += ["--tools", "Read,Edit,Bash", "--allowedTools", "Edit,Bash", "--session-id", self._session]
        with agent.started(["-p", project.PROMPT, *flags, *self._store], self._folder, self._api.env) as child:
            threading.Thread(target=self._kill_after_announcement, args=(child,), daemon=True).start()
            for line in agent.lines(child):
                self._transcript.show(line)
            if child.wait() != -signal.SIGKILL:
                raise TurnlogError(f"the demo's agent exited with status {child.returncode} before it could be killed")
        self._killed_at = self._log.head(self._session).seq
        screen.heading("2. Its process is killed in the middle of that command")
        screen.paragraph(f"kill -9 {child.pid}", "red", "crash")
        screen.paragraph("The announcement has gone out, but the command never reported back. To run it again")
        screen.paragraph("would send every customer a second copy.")

    def _kill_after_announcement(self, child: "subprocess.Popen[bytes]") -> None:
        while child.poll() is None and not project.announcements(self._folder):
            time.sleep(_POLL_S)
        child.kill()

    def resume(self) -> None:
        screen.heading(f"3. A new process takes it up from the log: turnlog resume {self._session}")
        with agent.started(["resume", self._session, *self._store], self._folder, self._api.env) as child:
            for line in agent.lines(child):
                self._transcript.show(line)
            if status := child.wait():
                raise TurnlogError(f"the demo's agent exited with status {status} when it was resumed")

    def show_log(self) -> None:
        events = list(self._log.events(self._session))
        screen.heading(f"4. The log around the crash ({len(events)} events in all)")
        first = max(e.seq for e in events[: self._killed_at] if isinstance(e, ev.ToolStarted)) - 1
        for event in events[first:]:
            if meaning := _meaning(event):
                screen.say(f"  {event.seq:>7} {screen.styled(f'{event.type:<16}', 'cyan')} {meaning}")
            if event.seq == self._killed_at:
                screen.say(screen.styled(f"  {'':>7} ---- SIGKILL ----", "red"))
            if isinstance(event, ev.ModelRequested):
                break

    def check(self) -> bool:
        screen.heading("5. Checked just now")
        tests = subprocess.run([sys.executable, "-B", "-m", "unittest"], cwd=self._folder, capture_output=True)
        sent, verdict = project.announcements(self._folder), audit.verify(self._log, self._session)
        received = [request.body for request in self._api.requests]
        rebuilt = [request.body for request in audit.requests(self._log, self._session)]
        checks = [
            screen.check(tests.returncode == 0, "the project's tests pass"),
            screen.check(sent == 1, f"announcements in {project.OUTBOX}: {sent}"),
            screen.check(verdict.ok, verdict.problem or f"the hash chain of all {verdict.seq} events verifies"),
            screen.check(
                rebuilt == received,
                f"the log rebuilds the {len(received)} requests that the model received, byte for byte",
            ),
        ]
        return all(checks)

    def suggest(self, command_line: Callable[..., str]) -> None:
        screen.heading("The session is in your store. Try:")
        id = self._session
        commands = {
            command_line("show", id): "every event",
            command_line("state", id, "--at", str(self._killed_at)): "the moment of the crash",
            command_line("request", id, "4"): "what the model was sent after it",
            command_line("verify", id): "check it yourself",
            command_line("report", id): "all of it as a web page",
            command_line("-p", "Explain this folder"): "the real thing, with ANTHROPIC_API_KEY set",
        }
        width = max(map(len, commands))
        for command, purpose in commands.items():
            screen.say(f"  {command:<{width}}  {screen.styled(f'# {purpose}', 'dim')}")


def _meaning(event: ev.Event) -> str:
    match event:
        case ev.ToolStarted():
            return f"{event.tool} is about to run, and that is on disk first"
        case ev.ProcessStarted():
            return f"the command is process {event.pid}"
        case ev.WorkLost():
            return f"cause: {event.cause}"
        case ev.ReapRequested():
            return "look for what the dead process left running"
        case ev.OrphansReaped():
            return f"ended: {', '.join(map(str, event.killed)) or 'nothing was left'}"
        case ev.ToolFinished():
            return f"outcome: {event.outcome}, since a call that changes things is never run twice"
        case ev.ModelRequested():
            return "the model is told, and the turn goes on"
    return ""
