"""turnlog beside its peers, in one run: prints a table and writes a plot.

Each peer gets a virtual environment of its own under --venvs, made on first use. On Linux, where it may, the
measuring happens in a network namespace that has only loopback.
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from measure import HERE, Subject, mock, source_text


@dataclass(frozen=True)
class Peer:
    driver: str
    variant: str = "default"
    packages: tuple[str, ...] = ()  # none: it runs in this environment
    venv: str = ""
    python: str = sys.executable
    stores: bool = True
    crowd: int = 100
    replays: tuple[str, ...] = ()


SDK = ("anthropic==2.25.0",)
LANGGRAPH = ("langgraph==1.3.6", "langchain==1.7.1", "langchain-anthropic==1.9.3", "langgraph-checkpoint-sqlite==3.2.0")
PEERS = {
    "turnlog": Peer("turnlog_engine", "async", replays=("envelopes", "content")),
    "turnlog, plain function": Peer("turnlog_engine", "sync"),
    # One process a session, so ten of them.
    "claude-agent-sdk": Peer("claude_sdk", packages=("claude-agent-sdk==0.2.205",), venv="claude", crowd=10),
    "LangGraph, deltas": Peer("langgraph_agent", packages=LANGGRAPH, venv="langgraph"),
    "Strands": Peer("strands_agent", packages=("strands-agents[anthropic]==1.72.0",), venv="strands"),
    "OpenHands": Peer(
        "openhands_sdk",
        packages=("openhands-sdk==1.58.2",),
        venv="openhands",
        python="python3.12",
        replays=("content",),
    ),
    "SDK runner, whole history": Peer("anthropic_sdk", "full", SDK, "anthropic", stores=False),
    "SDK runner, server-held": Peer("anthropic_sdk", "thread", SDK, "anthropic", stores=False),
}


def interpreter(name: str, venvs: Path) -> Path | None:
    peer = PEERS[name]
    if not peer.packages:
        return Path(sys.executable)
    python = venvs / peer.venv / "bin" / "python"
    if not python.exists():
        print(f"installing {name}", file=sys.stderr)
        try:
            subprocess.run([peer.python, "-m", "venv", venvs / peer.venv], check=True)
            subprocess.run([python, "-m", "pip", "install", "-q", *peer.packages], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            shutil.rmtree(venvs / peer.venv, ignore_errors=True)
            print(f"leaving {name} out: {error}", file=sys.stderr)
            return None
    return python


def only_loopback() -> None:
    """Start again without a network, if that is allowed here."""
    if [name for _, name in socket.if_nameindex()] == ["lo"] or not (shutil.which("unshare") and shutil.which("ip")):
        return
    unshare = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    if subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode == 0:
        os.execvp("unshare", [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, *sys.argv])


def measure(subjects: dict[str, Subject], lengths: list[int], repeats: int) -> dict[str, dict]:
    """Peers take turns within each case, so that the machine's moods fall on all alike."""
    samples: dict[str, dict[str, list]] = {name: {} for name in subjects}
    for case in (*lengths, "deltas", "crowd"):
        for repeat in range(repeats):
            for name, subject in subjects.items():
                peer, longest = PEERS[name], case == lengths[-1]
                if repeat and (case == "deltas" or (peer.packages and (longest or case == "crowd"))):
                    continue  # these take minutes
                print(f"{case}: {name}", file=sys.stderr)
                if case == "deltas":
                    figures = subject.live(peer.crowd // 2)
                elif case == "crowd":
                    figures = subject.crowd(peer.crowd)
                else:
                    found = subject.session(case, peer.replays if longest else ())
                    figures = {f"{key} {case}": value for key, value in found.items()}
                for key, value in figures.items():
                    samples[name].setdefault(key, []).append(value)
    return {name: {key: median(values) for key, values in found.items()} for name, found in samples.items()}


def columns(lengths: list[int]) -> dict[str, tuple[str, bool]]:
    """Each heading's figure, and whether more is better."""
    last = lengths[-1]
    return {
        **{f"ms a step at {steps:,}": (f"gap_ms {steps}", False) for steps in lengths},
        "steps a second, many sessions": ("steps_a_second", True),
        "µs a live delta": ("delta_us", False),
        "disk ÷ conversation": (f"disk_share {last}", False),
        "steps replayed a second": (f"replay_content_steps {last}", True),
        "s to first request": (f"first_request_s {lengths[0]}", False),
    }


def table(results: dict[str, dict], lengths: list[int]) -> str:
    headings, last = columns(lengths), lengths[-1]

    def cell(name: str, key: str) -> str:
        value = results[name].get(key)
        if value is None or (key.startswith("disk") and not PEERS[name].stores):
            return "–"
        short = key == f"gap_ms {last}" and results[name][f"reached {last}"] < last
        text = f"{value:,.0f}" if value >= 20 else f"{value:.1f}" if value >= 5 else f"{value:.2f}"
        return f"{text} (at {results[name][f'reached {last}']:.0f})" if short else text

    rows = [["", *headings], ["---"] * (len(headings) + 1)]
    rows += [[name, *(cell(name, key) for key, _ in headings.values())] for name in results]
    rivals = [figures for name, figures in results.items() if PEERS[name].stores and PEERS[name].packages]
    if "turnlog" in results and rivals:
        ours, leads = results["turnlog"], []
        for key, more_is_better in headings.values():
            ratios = [ours[key] / r[key] if more_is_better else r[key] / ours[key] for r in rivals if key in r]
            leads.append(f"**{min(ratios):.1f}x**" if ratios else "–")
        rows.append(["**turnlog's lead over the best that stores**", *leads])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot(results: dict[str, dict], lengths: list[int], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4), layout="constrained")
    steps, crowd = figure.subplots(1, 2)
    names = [name for name in results if name != "turnlog, plain function"]
    for name in names:
        reached = [results[name][f"reached {length}"] for length in lengths]
        style = {"linestyle": "-" if PEERS[name].stores else ":", "linewidth": 3 if name == "turnlog" else 1.5}
        [line] = steps.plot(reached, [results[name][f"gap_ms {n}"] for n in lengths], marker="o", label=name, **style)
        bar = crowd.barh(name, results[name]["steps_a_second"], color=line.get_color())
        crowd.bar_label(bar, fmt="{:,.0f}", padding=3)
    steps.set(
        xscale="log", yscale="log", xlabel="steps in the session", title="Overhead a step (ms); dotted stores nothing"
    )
    steps.set_xticks(lengths, [f"{length:,}" for length in lengths])
    steps.yaxis.set_major_formatter("{x:g}")
    steps.legend(fontsize=8)
    crowd.set(title="Steps a second over many sessions", xmargin=0.12)
    crowd.invert_yaxis()
    figure.savefig(path, dpi=110)


def main() -> None:
    build = HERE.parents[1] / "build"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS), metavar="NAME")
    parser.add_argument("--steps", nargs="+", type=int, default=[20, 200, 1000])
    parser.add_argument("--result-chars", type=int, default=2048)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--venvs", type=Path, default=build / "peers")
    parser.add_argument("--out", type=Path, default=build / "bench", help="gets peers.json and peers.png")
    args = parser.parse_args()
    pythons = {name: python for name in args.peers if (python := interpreter(name, args.venvs.resolve()))}
    only_loopback()
    with mock() as url, tempfile.TemporaryDirectory() as folder:
        (corpus := Path(folder) / "corpus").write_text(source_text())
        subjects = {
            name: Subject(python, PEERS[name].driver, PEERS[name].variant, url, corpus, args.result_chars)
            for name, python in pythons.items()
        }
        results = measure(subjects, args.steps, args.repeats)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "peers.json").write_text(json.dumps(results, indent=1))
    print(table(results, args.steps))
    plot(results, args.steps, args.out / "peers.png")
    print(f"\nThe plot is {args.out / 'peers.png'}")


if __name__ == "__main__":
    main()
