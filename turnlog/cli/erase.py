"""`redact` and `delete`."""

import argparse
import sys

from turnlog import audit
from turnlog.audit.holds import Guard, Hold
from turnlog.cli.printing import age, count, label_flag, metered, ranges, reading, say, store_of, wait_flag
from turnlog.cli.terminal import complain
from turnlog.store import Head, Log


def redact_arguments(parser: argparse.ArgumentParser) -> None:
    scope = parser.add_mutually_exclusive_group(required=True)
    scope.add_argument("session", nargs="?", help="with all its forks and subagents")
    scope.add_argument("--all", action="store_true", help="every session in the store")
    label_flag(scope, "every session with this label; repeat for more")
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--text", help="other users can see a command line: without it, the text is asked for")
    what.add_argument("--text-file", metavar="FILE", help="read the text from here; - for stdin")
    what.add_argument("--event", type=int, action="append", default=[], metavar="SEQ", help="all that it said")
    reach = parser.add_mutually_exclusive_group()
    reach.add_argument(
        "--pieces", action="store_true", default=None, help="also erase any 20 characters of it, even in other text"
    )
    reach.add_argument(
        "--whole-only", action="store_false", dest="pieces", default=None, help="leave truncated copies alone"
    )
    _common(parser)


def _common(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", default="", metavar="NAME", help="who is logged as the eraser (default: you)")
    parser.add_argument("--dry-run", action="store_true", help="only say what would go")
    wait_flag(parser)


def redact_command(args: argparse.Namespace) -> int:
    with store_of(args) as log:
        text = None if args.event else _text(args)
        with metered() as meter:
            report = audit.redact(
                log, args.session, text, events=args.event, labels=args.labels, pieces=args.pieces, by=args.by,
                dry_run=args.dry_run, wait_s=args.wait, progress=meter,
            )  # fmt: skip
    verb = "would erase" if args.dry_run else "erased"
    for session, seqs in report.events.items():
        requests = report.unprovable.get(session)
        lost = f"; no longer provable: request {ranges(requests)}" if requests else ""
        say(f"{session}: {verb} content in event {ranges(seqs)}{lost}")
    for session, messages in report.inbox.items():
        say(f"{session}: {verb} content in {count(messages, 'message')} of its inbox")
    if not (report.events or report.inbox or report.remaining or report.rules or report.env):
        say("Found nothing to erase.")
    for session, seqs in report.pieces.items():
        say(f"{session}: left text that only overlaps it, in {_places(seqs)}; --pieces erases that too")
    for session, seqs in report.rules.items():
        complain(
            f"the text still stands in session {session}, {_places(seqs)}: in a rule or a hook that would stop "
            "working without it. Deleting the session removes it"
        )
    for session, seqs in report.remaining.items():
        complain(
            f"the text still stands in session {session}, {_places(seqs)}: in an id, a name, a key or a word "
            "of the format, which cannot be redacted. Deleting the session removes all but its id"
        )
    for session in report.env:
        complain(f"the text still stands in the stored env or headers of session {session}. Deleting it removes them")
    for family, problem in report.skipped.items():
        complain(f"session {family} and its forks were left as they are: {problem}")
    return 1 if report.remaining or report.rules or report.env or report.skipped else 0


def _places(seqs: list[int]) -> str:
    return " and ".join(["its inbox"] * (0 in seqs) + [f"event {ranges([seq for seq in seqs if seq])}"] * any(seqs))


def _text(args: argparse.Namespace) -> str:
    if args.text is not None:
        return str(args.text)
    if args.text_file is None and sys.stdin.isatty():
        import getpass

        return getpass.getpass("The text to erase (not shown): ")
    with reading(args.text_file or "-") as file:
        return file.read().decode("utf-8-sig", "surrogateescape").strip()


def delete_arguments(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("sessions", nargs="*", default=[], metavar="ID", help="with their subagents")
    which.add_argument(
        "--older-than", type=age, metavar="AGE", help="every session idle for this long, such as 30d or 6mo"
    )
    label_flag(parser, "every session with this label; repeat for more")
    _common(parser)


def delete_command(args: argparse.Namespace) -> int:
    if bool(args.sessions) == (bool(args.labels) or args.older_than is not None):
        args.usage_error("name sessions, or else give --label or --older-than")
    with store_of(args) as log, metered() as meter:
        if args.dry_run:
            return _preview(log, args)
        if args.sessions:
            deleted = audit.delete(log, args.sessions, args.by, wait_s=args.wait, progress=meter)
        elif args.older_than is None:
            try:
                deleted = audit.delete_labelled(log, args.labels, args.by, wait_s=args.wait, progress=meter)
            except audit.Held as refusal:
                for session in refusal.deleted:
                    say(f"deleted {session}")
                return _tell_held(refusal.held)
        else:
            deleted = audit.delete_older(log, args.older_than, args.by, labels=args.labels, progress=meter)
    for one in deleted:
        subagents = f" and {count(one.subagents, 'subagent')}" if one.subagents else ""
        kept = (
            f"; kept its events up to {one.kept_upto}, for the fork {', '.join(one.kept_for)}" if one.kept_for else ""
        )
        say(f"deleted {one.session}{subagents}{kept}")
    if not deleted:
        say(
            "No session has those labels."
            if args.older_than is None
            else "No session that may be deleted has been idle for that long."
        )
    return 0


def _preview(log: Log, args: argparse.Namespace) -> int:
    held = Guard(log).held(heads := _doomed(log, args))
    for head in () if held and args.sessions else heads:
        if head.session not in held:
            say(f"would delete {head.session}")
    return _tell_held(held)


def _tell_held(held: dict[str, Hold]) -> int:
    for session, hold in held.items():
        complain(str(audit.Held({session: hold})))
    return 1 if held else 0


def _doomed(log: Log, args: argparse.Namespace) -> list[Head]:
    if args.sessions:
        return list(map(log.head, args.sessions))
    if args.older_than is None:
        return list(log.roots(args.labels))
    return audit.older_than(log, args.older_than, labels=args.labels)
