"""Kill a real process at every commit of a session, and at random moments, and check what resuming it does.

    python bench/crashes.py [--random 1000]

The session reads, writes and edits files, runs commands, calls a changing function, waits for a deferred result, is
given a second input, and gets a third from a timer.
Victims are forked from a process that has imported the SDK, so that a run costs milliseconds and not a second.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from turnlog import Defer, Engine, Refused, ToolContext, open_log, tool
from turnlog import events as ev
from turnlog.testing import ScriptedAPI, call
from turnlog.testing.invariants import check_invariants

STEPS = [
    lambda: [call("Read", file_path="notes.txt"), call("Bash", command="echo first >> effects")],
    lambda: call("Edit", file_path="notes.txt", old_string="one", new_string="one two"),
    lambda: [call("Write", file_path="new.txt", content="fresh\n"), call("charge", label="second")],
    lambda: call("Bash", command="sleep 0.01; echo third >> effects; sleep 0.01"),
    lambda: call("export", label="fourth"),
]
EFFECTS = {2: "first", 5: "second", 6: "third", 7: "fourth"}  # by the call's place in the conversation


def script(request):
    done = sum(message["role"] == "assistant" for message in request.messages)
    return STEPS[done]() if done < len(STEPS) else "Finished."


def live(folder: Path, kill_at: int, before_commit: bool) -> None:
    """The victim. It notes each event that it has been told is on disk."""

    @tool
    def charge(label: str) -> None:
        with open(folder / "work" / "effects", "a") as effects:
            print(label, file=effects)

    @tool
    def export(label: str, context: ToolContext) -> None:
        (folder / "job").write_text(context.call_id)
        charge(label)
        raise Defer

    def clock() -> float:
        """It jumps past the timer once the first two turns are over."""
        return time.time() + 7200 * later

    later, tools = (folder / "later").exists(), ["Read", "Write", "Edit", "Bash", charge, export]
    options = {"allow": ["Edit", "Write", "Bash"], "cwd": folder / "work", "clock": clock}
    with Engine(folder / "store", tools=tools, **options) as engine:
        append, commits = engine.log.backend.append, iter(range(1, 10**6))

        def append_and_perhaps_die(appends):
            doomed = next(commits) == kill_at
            stored = None if doomed and before_commit else append(appends)
            if doomed:
                os.kill(os.getpid(), signal.SIGKILL)
            return stored

        engine.log.backend.append = append_and_perhaps_die
        heard = os.open(folder / "heard", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        session = engine.session("victim")
        for key in ("one", "two"):
            session.send(f"Input {key}", key=key)
            os.write(heard, f"{json.dumps(key)}\n".encode())
        session.send("Input three", key="three", at=datetime.now(UTC) + timedelta(hours=1))

        def follow() -> None:
            for item in session.stream(force=True):
                if isinstance(item, ev.Event):
                    os.write(heard, f"{json.dumps([item.seq, item.type, item.at])}\n".encode())

        follow()
        if (folder / "job").exists():
            with suppress(Refused):  # like a real job, it reports until it is told that it has
                session.resolve((folder / "job").read_text(), "Exported.")
        follow()
        (folder / "later").touch()
        later = True
        follow()


def zygote() -> None:
    import anthropic
    import genai_prices

    from turnlog.tools.builtin import builtin

    anthropic.AsyncAnthropic()
    genai_prices.calc_price(genai_prices.Usage(input_tokens=1), "claude-sonnet-5-6", provider_id="anthropic")
    for name in ("Read", "Write", "Edit", "Bash"):
        builtin(name)
    for line in sys.stdin:
        folder, kill_at, before_commit, kill_after_s = json.loads(line)
        began = time.monotonic()
        if (pid := os.fork()) == 0:
            try:
                live(Path(folder), kill_at, before_commit)
            except BaseException:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
            os._exit(0)
        if kill_after_s:
            time.sleep(kill_after_s)
            os.kill(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        print(json.dumps([status, time.monotonic() - began]), flush=True)


def check(folder: Path, tally: Counter[str]) -> None:
    with open_log(folder / "store") as log:
        events, state = list(log.events("victim")), log.state("victim")
    check_invariants(events)
    for line in (folder / "heard").read_text().splitlines():
        if isinstance(heard := json.loads(line), list):
            assert [(event := events[heard[0] - 1]).seq, event.type, event.at] == heard, "an event was lost"
    assert [event.key for event in events if isinstance(event, ev.InputReceived)] == ["one", "two", ""]
    assert sum(isinstance(event, ev.ScheduleFired) for event in events) == 1 and not state.schedules
    assert [event.reason for event in events if isinstance(event, ev.TurnEnded)] == ["completed"] * 3

    work = folder / "work"
    effects = Counter((work / "effects").read_text().split())
    results = [block for block in state.view if block.kind == "tool_result"]
    assert len(results) == 7
    for place, result in enumerate(results, 1):
        unknown = "Outcome unknown" in result.text
        assert unknown == bool(result.content.value.get("is_error")), result.text
        if label := EFFECTS.get(place):
            assert effects[label] in ((0, 1) if unknown else (1,)), f"{label} happened {effects[label]} times"
            tally["calls reported as outcome unknown"] += unknown
        else:
            assert not unknown, "a read or a file write was left unsettled"
    if effects["fourth"]:  # as its call's result, or as a notice if the crash came before the call had deferred
        assert sum("Exported." in block.text for block in state.view) == 1, "the deferred result did not come once"
        tally["deferred results that came late, as a notice"] += "Exported." not in results[-1].text
    assert (work / "notes.txt").read_text() == "one two\n" and (work / "new.txt").read_text() == "fresh\n"
    assert sorted(path.name for path in work.iterdir()) == ["effects", "new.txt", "notes.txt"]
    tally["file writes settled by hash"] += sum(isinstance(event, ev.ReconcileRequested) for event in events)


class Campaign:
    def __init__(self, api: ScriptedAPI, home: str) -> None:
        environment = {"PATH": os.environ["PATH"], "HOME": home, **api.env}
        command = [sys.executable, __file__, "--zygote"]
        self.zygote = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.tally: Counter[str] = Counter()

    def run(self, folder: Path, kill_at: int = 0, before_commit: bool = False, kill_after_s: float = 0):
        print(json.dumps([str(folder), kill_at, before_commit, kill_after_s]), file=self.zygote.stdin, flush=True)
        status, lasted_s = json.loads(self.zygote.stdout.readline())
        assert status in (0, -signal.SIGKILL), f"the victim exited with {status}"
        return status != 0, lasted_s

    def session(self, *kills: dict) -> tuple[int, float]:
        """How many of the kills landed, and how long the last, undisturbed run took."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "work").mkdir()
            (folder / "work" / "notes.txt").write_text("one\n")
            (folder / "work" / "effects").touch()
            landed = sum(self.run(folder, **kill)[0] for kill in kills)
            _, lasted_s = self.run(folder)
            try:
                check(folder, self.tally)
            except AssertionError as error:
                raise AssertionError(f"after {kills}: {error}") from error
        self.tally["sessions checked"] += 1
        return landed, lasted_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--random", type=int, default=1000, help="kills at random moments")
    parser.add_argument("--after-only", action="store_true", help="do not also kill just before each commit")
    parser.add_argument("--zygote", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.zygote:
        return zygote()
    with ScriptedAPI(script, think=True, keep=False) as api, tempfile.TemporaryDirectory() as home:
        campaign, moments = Campaign(api, home), random.Random(0)
        tally = campaign.tally
        with campaign.zygote:
            lasts_s = min(campaign.session()[1] for _ in range(2))
            for before_commit in (False,) if args.after_only else (False, True):
                commit = 1
                while campaign.session({"kill_at": commit, "before_commit": before_commit})[0]:
                    tally[f"kills just {'before' if before_commit else 'after'} a commit"] += 1
                    commit += 1
            while tally["kills at random moments"] < args.random:
                # Some land while an earlier one is being recovered from.
                kills = [{"kill_after_s": moments.uniform(0.001, lasts_s)} for _ in range(moments.choice((1, 1, 3)))]
                tally["kills at random moments"] += campaign.session(*kills)[0]
        assert api.refused == []
    for name, count in sorted(tally.items()):
        print(f"{count:6,} {name}")
    print("No acknowledged event was lost, and no effect was repeated.")
    return None


if __name__ == "__main__":
    main()
