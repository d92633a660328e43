"""`hold`: places, releases and lists legal holds."""

import argparse

import msgspec

from turnlog import audit
from turnlog.audit.coverage import count_covered
from turnlog.cli.printing import count, json_flag, label_flag, note, say, say_json, store_of, table, utc


def hold_arguments(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group()
    target.add_argument("session", nargs="?", metavar="ID", help="with its subagents, and what it was forked from")
    label_flag(target, "every session with this label, later ones too; repeat for more")
    parser.add_argument("--reason", help="such as a case number. It is kept for good")
    parser.add_argument("--by", default="", metavar="NAME", help="who is logged as doing this (default: you)")
    parser.add_argument("--ahead", action="store_true", help="no session has the label yet, and it is not misspelt")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--release", action="store_true", help="end the hold")
    action.add_argument("--list", action="store_true", help="list the holds in force (the default with no target)")
    action.add_argument("--history", action="store_true", help="list every placing and release")
    json_flag(parser, "JSON Lines")


def hold_command(args: argparse.Namespace) -> int:
    targeted = args.session is not None or args.labels or args.release or args.reason is not None
    with store_of(args) as log:
        if args.list or args.history or not targeted:
            _list(audit.list_holds(log, args.session, labels=args.labels, history=args.history), args.json)
            return 0
        if args.release:
            entry = audit.release_hold(log, args.session, labels=args.labels, reason=args.reason, by=args.by)
        else:
            entry = audit.hold(
                log, args.session, labels=args.labels, reason=args.reason or "", by=args.by, ahead=args.ahead
            )
        covered = {"sessions": count_covered(log, entry.labels)} if entry.labels and not args.release else {}
        if args.json:
            say_json(msgspec.to_builtins(entry) | covered)
        elif covered:
            say(f"held {entry.target}: {count(covered['sessions'], 'session')} so far")
        else:
            say(f"{'released' if args.release else 'held'} {entry.target}")
    return 0


def _list(entries: "list[audit.Hold]", as_json: bool) -> None:
    if as_json:
        for entry in entries:
            say_json(msgspec.to_builtins(entry))
    elif entries:
        rows = (
            (str(e.number), f"released {e.releases}" if e.releases else "held", e.target, utc(e.at), e.by, e.reason)
            for e in entries
        )
        table([("ENTRY", "ACT", "ON", "WHEN", "BY", "REASON"), *rows], right=(0,))
    else:
        note("No holds.")
