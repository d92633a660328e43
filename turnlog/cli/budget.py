"""`turnlog budget`."""

import argparse
from dataclasses import asdict
from datetime import UTC, datetime

from turnlog.budgets import Budgets
from turnlog.cli.printing import count, json_flag, note, say_json, store_of, table
from turnlog.events.budgets import PERIODS, Budget
from turnlog.events.errors import ConfigError
from turnlog.events.labels import parse_label


def budget_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("label", nargs="?", metavar="NAME[=VALUE]", help="every value of a label, or one")
    change = parser.add_mutually_exclusive_group()
    change.add_argument("--usd", type=float, help="set what it may spend in a period")
    change.add_argument("--remove", action="store_true", help="remove its budget")
    parser.add_argument("--per", choices=PERIODS, default="day", help="the period, in UTC (default: %(default)s)")
    parser.add_argument("--ahead", action="store_true", help="no session has the label yet, and it is not misspelt")
    json_flag(parser)


def budget_command(args: argparse.Namespace) -> int:
    label, value = parse_label(args.label) if "=" in (args.label or "") else (args.label, None)
    if (args.usd is not None or args.remove) and label is None:
        raise ConfigError("name the label, as in `turnlog budget tenant --usd 50`")
    budget = None if args.usd is None else Budget(label, args.usd, args.per, value)
    with store_of(args, create=budget is not None) as log:
        budgets = Budgets(log)
        freed = budgets.remove(label, args.per, value) if args.remove else []
        if budget:
            freed = budgets.set(budget, ahead=args.ahead)
        covered = {"sessions": budgets.covered(label, value)} if budget else {}
        defaults = [one for one in budgets.defaults() if value is None and label in (None, one.label)]
        balances = [one for one in budgets.balances({label: value} if value else None) if label in (None, one.label)]
    if args.json:
        report = {"budgets": [*map(asdict, defaults)], "balances": [*map(asdict, balances)], "restarted": freed}
        say_json(report | covered)
        return 0
    rows = [(f"each {one.label}", one.per, f"${one.usd:,.4f}", "", "") for one in defaults]
    for one in balances:
        resets = f"{datetime.fromtimestamp(one.resets_at, UTC):%Y-%m-%d %H:%M} UTC"
        rows.append((f"{one.label}={one.value}", one.per, f"${one.usd:,.4f}", f"${one.spent_usd:,.4f}", resets))
    table([("LABEL", "PER", "BUDGET", "SPENT", "RESETS"), *rows], right=(2, 3)) if rows else note("No budget applies.")
    if covered:
        note(f"It covers {count(covered['sessions'], 'session')} so far.")
    if freed:
        note(f"{count(len(freed), 'parked turn')} may go on: a daemon does that by itself, or use `turnlog resume`.")
    return 0
