"""`turnlog compare`."""

import argparse
import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from turnlog.cli.apps import load_app
from turnlog.cli.flags import add_engine_flags, options_from
from turnlog.cli.printing import count, json_flag, label_flag, metered, note, open_private, say_json, table

if TYPE_CHECKING:
    from turnlog.audit import Compared

ANSWER_CHARS_SHOWN = 100


def compare_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sessions", nargs="*", metavar="ID")
    parser.add_argument("--app", required=True, metavar="MODULE:NAME", help="an Engine, or a function that returns one")
    label_flag(parser, "in place of ids: the sessions with this label; repeat for more")
    parser.add_argument("--budget", type=_budget, default=5.0, metavar="USD", help="for all, or none (default: 5)")
    parser.add_argument("--parallel", type=int, default=4, metavar="N", help="sessions at once (default: 4)")
    parser.add_argument("--run-hooks", action="store_true", help="run the real hooks, which may act")
    parser.add_argument("--html", metavar="FILE", help="also write a page with the runs side by side")
    json_flag(parser, "JSON Lines")
    add_engine_flags(parser)


def compare_command(args: argparse.Namespace) -> int:
    import msgspec

    from turnlog.events.errors import Refused

    if bool(args.sessions) == bool(args.labels):
        raise Refused("name the sessions to compare: give either their ids or --label")
    results = asyncio.run(_compare(args))
    if args.json:
        for result in results:
            say_json(msgspec.to_builtins(result))
    else:
        _print_table(results)
    verdicts = Counter(result.verdict for result in results)
    tally = ", ".join(f"{number:,} {verdict}" for verdict, number in sorted(verdicts.items()))
    note(f"Compared {count(len(results), 'session')}: {tally}. Cost: {_dollars([one.cost_usd for one in results])}.")
    return 0 if verdicts.keys() == {"same"} else 1


async def _compare(args: argparse.Namespace) -> "list[Compared]":
    from turnlog import audit
    from turnlog.engine import dormant
    from turnlog.events.errors import Refused

    async with AsyncExitStack() as stack:
        with dormant():
            engine = await load_app(args.app, args.store, stack)
        stack.push_async_callback(engine.aclose)
        ids = args.sessions or sorted(head.session for head in engine.sessions(labels=args.labels))
        if not ids:
            raise Refused("no session has those labels")
        if args.html:  # a path that cannot be written is found before anything is paid for
            open_private(args.html, truncate=False).close()
        how = {"budget_usd": args.budget, "parallel": args.parallel, "run_hooks": args.run_hooks}
        with metered() as meter:
            results = await asyncio.to_thread(
                audit.compare, engine.log, ids, engine, progress=meter, **options_from(args) | how
            )
        if args.html:
            Path(args.html).write_bytes(audit.comparison_page(results).encode())
        return results


def _print_table(results: "Sequence[Compared]") -> None:
    rows = [["SESSION", "VERDICT", "RUN", "COST", "FIRST DIFFERENCE, AND ANSWERS"]]
    for result in results:
        findings = [f"turn {found.turn}: {found.summary}"] if (found := result.difference) else []
        findings += [result.problem] if result.problem else []
        rows.append([result.session, result.verdict, "", "", "; ".join(findings)])
        if result.turns:
            rows.append(["", "", "recorded", _dollars([result.recorded_cost_usd]), _brief(result.recorded_answer)])
            rows.append(["", "", "now", _dollars([result.cost_usd]), _brief(result.answer)])
    table(rows, right=[3])


def _brief(answer: str) -> str:
    from turnlog.audit.formatting import clip

    return clip(" ".join(answer.split()), ANSWER_CHARS_SHOWN)


def _dollars(costs: Sequence[float | None]) -> str:
    return "unknown" if None in costs else f"${sum(filter(None, costs)):.4f}"


def _budget(text: str) -> float | None:
    try:
        return None if text.lower() == "none" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number of dollars nor none") from None
