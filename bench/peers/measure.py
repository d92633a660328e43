"""Running one engine against the mock, in a fresh home and an environment made from nothing."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from urllib.request import ProxyHandler, build_opener

import psutil

HERE = Path(__file__).resolve().parent
CAP_S = 90
QUIET = {
    "ANTHROPIC_API_KEY": "dummy",
    "ANONYMIZED_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LOG_LEVEL": "ERROR",
    "OPENHANDS_SUPPRESS_BANNER": "1",
    "PYTHONWARNINGS": "ignore::DeprecationWarning",
}
fetch = build_opener(ProxyHandler({})).open


def source_text(chars: int = 4_000_000) -> str:
    """Python's own standard library."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return b"".join(path.read_bytes() for path in files).decode("ascii", "ignore")[:chars]


@contextmanager
def mock():
    with subprocess.Popen([sys.executable, HERE / "mock.py"], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


@contextmanager
def fresh_home():
    with tempfile.TemporaryDirectory() as name:
        for folder in ("state", "cwd"):
            (Path(name) / folder).mkdir(mode=0o700)
        yield Path(name)


@dataclass
class Run:
    requests: list[dict]
    first_request_s: float | None
    count: int  # deltas or events, as the driver saw them
    seconds: float  # as the driver timed itself
    cpu_s: float


@dataclass
class Subject:
    python: Path
    driver: str
    variant: str
    url: str
    corpus: Path
    result_chars: int = 2048

    def spawn(self, home, mode="run", steps=0, sessions=1, deltas=20, variant="", pace_s=0.0) -> Run:
        fetch(f"{self.url}/_script", json.dumps({"steps": steps, "deltas": deltas, "pace_s": pace_s}).encode()).close()
        env = QUIET | {"PATH": os.defpath, "HOME": str(home), "TMPDIR": str(home), "ANTHROPIC_BASE_URL": self.url}
        env |= {"BENCH_CORPUS": str(self.corpus), "BENCH_RESULT_CHARS": str(self.result_chars)}
        driver = HERE / "drivers" / f"{self.driver}.py"
        command = [self.python, driver, mode, home / "state", str(sessions), variant or self.variant]
        began, spent = time.monotonic(), sum(os.times()[2:4])
        child = subprocess.Popen(command, env=env, cwd=home / "cwd", stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        try:
            printed = child.communicate(timeout=CAP_S)[0].split()
        except subprocess.TimeoutExpired:
            for process in [*psutil.Process(child.pid).children(recursive=True), child]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            printed = child.communicate()[0].split()
        with fetch(f"{self.url}/_log") as response:
            requests = json.load(response)
        count, seconds = (int(printed[-2]), float(printed[-1])) if printed else (0, 0.0)
        first = requests[0]["at"] - began if requests else None
        return Run(requests, first, count, seconds, sum(os.times()[2:4]) - spent)

    def session(self, steps: int, replays: tuple[str, ...] = ()) -> dict:
        """The gap is from the mock's reply to the last byte of the next request: all that the engine does."""
        with fresh_home() as home:
            run = self.spawn(home, steps=steps)
            measured = run.requests[-100:] if steps > 200 else run.requests
            stored = sum(path.stat().st_size for path in (home / "state").rglob("*") if path.is_file())
            figures = {
                "gap_ms": 1e3 * median(request["gap"] for request in measured if request["gap"]),
                "reached": run.requests[-1]["step"],
                "first_request_s": run.first_request_s,
                "disk_share": stored / run.requests[-1]["size"],
            }
            for variant in replays:
                replay = self.spawn(home, "replay", variant=variant)
                figures[f"replay_{variant}"] = replay.count / replay.seconds
                figures[f"replay_{variant}_steps"] = figures["reached"] / replay.seconds
            return figures

    def live(self, sessions: int) -> dict:
        """CPU for deltas that come one by one, 40 a second. A second run, of one delta each, takes the start-up off."""
        with fresh_home() as one, fresh_home() as other:
            short = self.spawn(one, sessions=sessions, deltas=1, pace_s=0.025)
            long = self.spawn(other, steps=5, sessions=sessions, deltas=100, pace_s=0.025)
        assert long.count == 600 * sessions, f"{self.driver} saw {long.count} of {600 * sessions} deltas"
        return {"delta_us": 1e6 * (long.cpu_s - short.cpu_s) / (long.count - sessions)}

    def crowd(self, sessions: int) -> dict:
        with fresh_home() as home:
            requests = self.spawn(home, steps=20, sessions=sessions).requests
        return {"steps_a_second": sum(r["step"] > 0 for r in requests) / (requests[-1]["at"] - requests[0]["at"])}
