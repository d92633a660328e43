"""Each feature of the agent, at its usual size and at ten times that, through `turnlog -p` and `claude -p`.

Both get the same project, flags and scripted model. A figure is the median time from one request to the next, so it
includes the test server's own work. Claude Code is the one that `bench/peers/run.py` installed, if it is there.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import median

from common import sealed, source_text, table
from measure import QUIET

from turnlog.testing import ScriptedAPI, call

STEPS = 12
TEXT = source_text()
MCP_SERVER = """
from mcp.server import MCPServer
server = MCPServer("bench")
@server.tool(structured_output=False)
def words(count: int) -> str:
    return "word " * count
server.run()
"""


@dataclass
class Case:
    step: object  # the model's reply at step n
    expect: str  # in every result, to show that the work was done
    settings: dict = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    steps: int = STEPS


def small_read(folder):
    for n in range(STEPS):
        (folder / f"{n}.txt").write_text("a small file\n")
    return lambda n: call("Read", file_path=str(folder / f"{n}.txt"))


def hooks(folder, scale):
    """Command hooks on a call: 1, 10"""
    commands = [{"type": "command", "command": f"cat > /dev/null; : {n}"} for n in range(scale)]
    return Case(small_read(folder), "a small file", {"hooks": {"PreToolUse": [{"matcher": "Read", "hooks": commands}]}})


def rules(folder, scale):
    """A three-part command under 100, 1,000 rules"""
    allow = [*(f"Bash(tool{n} *)" for n in range(50 * scale)), "Bash(seq *)", "Bash(expr *)", "Bash(factor *)"]
    deny = [f"Bash(other{n} *)" for n in range(50 * scale)]
    settings = {"permissions": {"allow": allow, "deny": deny}}
    return Case(lambda n: call("Bash", command=f"seq {n} && expr 1 + 1 && factor 91"), "7 13", settings)


def bash(folder, scale):
    """Bash that prints 10, 100 KB"""
    (folder / "output").write_text("first line\n" + TEXT[: 10_000 * scale])
    return Case(lambda _: call("Bash", command="cat output"), "first line")


def read(folder, scale):
    """Read of 150, 1,500 lines"""
    for n in range(STEPS):
        (folder / f"{n}.py").write_text("\n".join(["first line", *TEXT[n * 1000 :].splitlines()[: 150 * scale]]))
    return Case(lambda n: call("Read", file_path=str(folder / f"{n}.py")), "first line")


def edit(folder, scale):
    """Edit in a file of 20, 200 KB"""
    (path := folder / "code.py").write_text("edition = 1\n" + TEXT[: 20_000 * scale])

    def step(n):
        change = {"old_string": f"edition = {n}\n", "new_string": f"edition = {n + 1}\n"}
        return call("Edit", file_path=str(path), **change) if n else call("Read", file_path=str(path), limit=5)

    return Case(step, "", flags=("--permission-mode", "acceptEdits"))


def tree(folder, files):
    subprocess.run(["git", "init", "-q", folder], check=True)
    for n in range(files):
        if n % 100 == 0:
            (package := folder / f"p{n // 1000}" / f"q{n // 100}").mkdir(parents=True)
        (package / f"m{n}.py").write_text(f"{TEXT[n * 30 : n * 30 + 1000]}\nmarker_{n}_here\n")


def grep(folder, scale):
    """Grep in 10,000, 100,000 files"""
    tree(folder, 10_000 * scale)
    return Case(lambda n: call("Grep", pattern=f"marker_{n + 1000}_here"), "m10")


def glob(folder, scale):
    """Glob in 10,000, 100,000 files"""
    tree(folder, 10_000 * scale)
    return Case(lambda n: call("Glob", pattern=f"**/m{n + 1000}.py"), "m10")


def mcp(folder, scale):
    """An MCP result of 2, 20 KB, over stdio"""
    servers = {"mcpServers": {"bench": {"command": sys.executable, "args": ["-c", MCP_SERVER]}}}
    flags = ("--mcp-config", json.dumps(servers), "--allowedTools", "mcp__bench")
    return Case(lambda _: call("mcp__bench__words", count=400 * scale), "word word", flags=flags)


def subagents(folder, scale):
    """1, 10 subagents that answer at once"""
    task = {"description": "Look", "prompt": "Be quick.", "subagent_type": "general-purpose"}
    calls = [call("Agent", **task, run_in_background=False) for _ in range(scale)]
    return Case(lambda _: calls, "Quickly done", flags=("--allowedTools", "Agent"), steps=5)  # a turn may start 50


def stream_json(folder, scale):
    """stream-json with partial messages, 2, 20 KB a reply"""
    step = small_read(folder)
    flags = ("--output-format", "stream-json", "--verbose", "--include-partial-messages")
    return Case(lambda n: [TEXT[: 2000 * scale], step(n)], "a small file", flags=flags)


FEATURES = {f.__name__: f for f in (hooks, rules, bash, read, edit, grep, glob, mcp, subagents, stream_json)}


def step_ms(program: Path, folder: Path, case: Case) -> float:
    times, wrong = [], []

    def script(request):
        if b"Do the job." not in request.body or not request.tool_names:
            return "Quickly done."
        times.append(time.perf_counter())
        wrong.extend(r for r in request.results if r.get("is_error") or case.expect not in json.dumps(r))
        return case.step(len(times) - 1) if len(times) <= case.steps else "Done."

    command = [program, "-p", "Do the job.", "--model", "claude-sonnet-5-6", "--system-prompt", "Work."]
    command += ["--settings", json.dumps(case.settings), "--tools", "Read,Edit,Bash,Grep,Glob,Agent", *case.flags]
    with ScriptedAPI(script, keep=False) as api:
        env = os.environ | QUIET | api.env | {"ENABLE_TOOL_SEARCH": "false"}
        subprocess.run(command, cwd=folder, env=env, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    assert len(times) > case.steps and not wrong, f"{program.name}: {len(times)} requests; {str(wrong)[:500]}"
    return 1e3 * median(after - before for before, after in pairwise(times[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--venvs", type=Path, default=Path(__file__).parents[1] / "build" / "peers")
    args = parser.parse_args()
    claude = args.venvs.resolve().glob("claude/lib/*/site-packages/claude_agent_sdk/_bundled/claude")
    programs, rows = [Path(sys.executable).with_name("turnlog"), *claude], []
    for name in args.features:
        figures = {}
        for scale in (1, 10):
            with sealed() as home:
                (folder := home / "project").mkdir()
                for program in programs:
                    if program is programs[0] or name == "edit":  # the only one that changes its files
                        case = FEATURES[name](folder, scale)
                    figures[program, scale] = step_ms(program, folder, case)
        cells = [f"{figures[program, 1]:.1f}, {figures[program, 10]:.1f}" for program in programs]
        leads = [", ".join(f"{figures[p, s] / figures[programs[0], s]:.1f}x" for s in (1, 10)) for p in programs[1:]]
        rows.append([FEATURES[name].__doc__, *cells, *leads])
    table(["ms a step", "turnlog", *(["Claude Code", "Lead"] if programs[1:] else [])], rows)


if __name__ == "__main__":
    main()
