"""Whole turns through the pure host, as transcripts: each command, and under it the effects that follow.

Run with REWRITE_TRANSCRIPTS=1 to write them anew, and read the diff as the change in behaviour.
"""

import os
from pathlib import Path

import pytest

from turnlog import events as ev
from turnlog.actors.resources import SessionResources
from turnlog.actors.runtime import effects as fx
from turnlog.actors.runtime import messages as msg
from turnlog.actors.runtime.dispatch import WORKER_OF
from turnlog.actors.runtime.host import Host
from turnlog.events.blocks import result_block, text_block
from turnlog.events.settings import ToolSpec
from turnlog.store import StoreError
from turnlog.testing.simulator import Agent
from turnlog.testing.simulator.store import Store

TOOLS = [ToolSpec("look", read_only=True), ToolSpec("pay"), ToolSpec("refund", needs_approval=True)]


class Stage:
    """A host whose loads are instant. Its commits are too, until `hold`; then each waits for `sync`."""

    def __init__(self):
        self.now, self.lines = 0.0, []
        self.store = Store(lambda: self.now)
        self.config = Agent(tools=TOOLS, settings={"tell_date": False}).config()
        self.start()

    def start(self):
        self.host, self.jobs, self.commit, self.holding = Host(self.store.machine, lambda: "n"), [], None, False
        self.alarms = {}

    def tell(self, message):
        effects = self.host.step(message) + self.host.step(msg.Flush())
        answers = [answer for effect in effects if (answer := self.perform(effect))]
        for answer in answers:
            answer()

    def perform(self, effect):
        match effect:
            case fx.Load(request):
                log = self.store.log(request.session)
                log.owner = self
                config = log.state.logged_config or self.config
                resources = SessionResources(config=config, policy=None, tools={}, environment=dict)
                self.lines.append(f"load {log.id}")
                return lambda: self.tell(msg.Loaded(log.id, log.head, log.state, [], resources))
            case fx.Refresh(request):
                return lambda: self.tell(msg.Refreshed(request.session, [], None))
            case fx.Commit():
                self.commit = effect
                return None if self.holding else self.sync
            case fx.Advanced(state, items):
                events = (describe(item) for item in items if isinstance(item, ev.Event))
                self.lines.append(f"committed {state.session}: {', '.join(events)}")
            case fx.Dispatch(_, entry):
                self.jobs.append(effect)
                self.lines.append(f"to {WORKER_OF[type(entry.event)]}: {describe(entry.event)}")
            case fx.Cancel(_, entry, how):
                self.lines.append(f"{how} {describe(entry.event)}")
            case fx.Reply(ticket, result):
                self.lines.append(f"answer {ticket}: {result if isinstance(result, Exception) else 'ok'}")
            case fx.SetAlarm(alarm, delay_s) if alarm.kind != "evict":
                self.alarms[alarm.kind] = (alarm, self.now + delay_s)
                self.lines.append(f"{alarm.kind} alarm in {delay_s:g} s")
            case fx.Unloaded(state):
                self.lines.append(f"unload {state.session}, {state.status}")
        return None

    def finish(self, session, kind, outcome):
        job = next(job for job in self.jobs if job.entry.state.session == session and isinstance(job.entry.event, kind))
        self.jobs.remove(job)
        self.tell(msg.Finished(session, job.job, [outcome(job.entry.event, job.entry.state)]))

    def submit(self, session, name, *events):
        self.tell(msg.Submit(session, events, f"{name} {session}", create=True))

    # The commands

    def send(self, session, when="next"):
        self.submit(session, "send", ev.InputReceived(blocks=(text_block("Go.", "input"),), when=when))

    def resume(self, session):
        self.submit(session, "resume")

    def approve(self, session, id):
        self.submit(session, "approve", ev.ApprovalAnswered(id=id, behavior="allow", by="ana"))

    def resolve(self, session, id):
        self.submit(session, "resolve", ev.CallResolved(id=id, result=result_block(id, "Done.")))

    def interrupt(self, session):
        self.submit(session, "interrupt", ev.InterruptRequested())

    def respond(self, session, *tools):
        calls = [ev.Block.of({"type": "tool_use", "id": name, "name": name, "input": {}}, "model") for name in tools]
        reply = {
            "blocks": tuple(calls or [text_block("Done.", "model")]),
            "stop_reason": "tool_use" if calls else "end_turn",
        }
        self.finish(session, ev.ModelRequested, lambda asked, _: ev.ModelResponded(request=asked.request, **reply))

    def overloaded(self, session):
        failure = {"failure": "overloaded", "message": ev.Content.of("busy")}
        self.finish(session, ev.ModelRequested, lambda asked, _: ev.ModelFailed(request=asked.request, **failure))

    def checked(self, session):
        self.finish(session, ev.CheckRequested, lambda asked, _: ev.CallChecked(call=asked.call))

    def returns(self, session, outcome="ok"):
        def finished(started, _):
            return ev.ToolFinished(
                call=started.call, tool=started.tool, outcome=outcome, result=result_block(started.tool, "")
            )

        self.finish(session, ev.ToolStarted, finished)

    def defers(self, session):
        self.finish(session, ev.ToolStarted, lambda started, _: ev.CallDeferred(call=started.call))

    def accepted(self, session):
        def finished(event, state):
            return ev.ToolFinished(call=event.call, tool=event.result.id, outcome="ok", result=event.result)

        self.finish(session, ev.ResultAccepted, finished)

    def ring(self, kind):
        alarm, self.now = self.alarms.pop(kind)
        self.tell(alarm)

    def hold(self):
        self.holding = True

    def sync(self, failing=None):
        batches = self.commit.batches
        failure = StoreError("the disk is full")
        self.tell(
            msg.Committed([failure if b.state.session == failing else self.store.commit(self, b) for b in batches])
        )

    def shutdown(self, grace_s):
        self.tell(msg.Shutdown(None, float(grace_s)))

    crash = start


def describe(event):
    details = (getattr(event, name, "") for name in ("tool", "outcome", "reason", "cause"))
    return event.type + (f"({said})" if (said := " ".join(filter(None, details))) else "")


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("transcripts").glob("*.txt")), ids=lambda p: p.stem)
def test_a_transcript(path):
    stage, played = Stage(), []
    for line in path.read_text().splitlines():
        if not line.startswith(" "):
            played.append(line)
        if line[:1].isalpha():
            command, *words = line.split()
            getattr(stage, command)(*words)
            played, stage.lines = played + [f"    {effect}" for effect in stage.lines], []
    if os.environ.get("REWRITE_TRANSCRIPTS"):
        path.write_text("\n".join(played) + "\n")
    assert played == path.read_text().splitlines()
