"""`request`, `verify` and `replay`."""

import argparse
import os
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, get_args

from turnlog import audit
from turnlog.cli.printing import Meter, count, json_flag, metered, ranges, reading, say, say_json, store_of
from turnlog.cli.terminal import complain, safe

if TYPE_CHECKING:
    from turnlog.events.content import Json
    from turnlog.store import Log


def request_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session")
    parser.add_argument("number", type=int, metavar="N", help="from 1, with retries and summaries counted")


def request_command(args: argparse.Namespace) -> int:
    with store_of(args) as log:
        rebuilt = audit.request(log, args.session, args.number)
    if sys.stdout.isatty():
        print(safe(rebuilt.body.decode()))
    else:
        sys.stdout.buffer.write(rebuilt.body)
    if not rebuilt.proven:
        complain(f"request {args.number} has been redacted, so these are not the bytes that were sent")
    return 0 if rebuilt.proven else 1


def verify_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", nargs="?", metavar="ID|FILE", help="with its subagents (default: the whole store)")
    parser.add_argument("--against", metavar="HEADS", help="a file with the output of an earlier verify")
    parser.add_argument("--heads", action="store_true", help="only print the heads, and check nothing")
    json_flag(parser, "JSON Lines")


def verify_command(args: argparse.Namespace) -> int:
    from turnlog.events.errors import Refused

    anchors: Sequence[audit.Anchor] = ()
    if args.against:
        with reading(args.against) as file:
            anchors = audit.parse_anchors(file.read().decode("utf-8-sig", "replace").splitlines())
    if args.heads and args.against:
        raise Refused("--heads checks nothing, so it cannot go with --against")
    with metered() as meter:
        if _is_file(args):
            with reading(args.what) as file:
                return _tell(audit.verify_export(file, anchors=anchors, progress=meter), args)
        with store_of(args) as log:
            if not args.heads:
                return _tell(audit.verify_all(log, args.what, anchors=anchors, progress=meter), args)
            for head in audit.heads(log, args.what):
                say_json({"session": head.session, "seq": head.seq, "hash": head.hash}) if args.json else say(str(head))
    return 0


def _is_file(args: argparse.Namespace) -> bool:
    """Where a session and a file share a name, it is the session: ./NAME is the file."""
    from turnlog.store import StoreError

    what = args.what or ""
    if what == "-" or "/" in what:
        return True
    if not (os.path.isfile(what) or what.endswith(".jsonl")):
        return False
    try:
        with store_of(args) as log:
            return log.backend.head(what) is None
    except StoreError:
        return True


def _tell(verdicts: Iterable["audit.Verdict"], args: argparse.Namespace) -> int:
    import msgspec

    checked = failed = anchored = 0
    for verdict in verdicts:
        checked, failed, anchored = checked + 1, failed + (not verdict.ok), anchored + bool(verdict.anchored)
        if args.json:
            say_json({"ok": verdict.ok} | msgspec.to_builtins(verdict))
        else:
            say(f"{verdict.session} {verdict.seq} {verdict.hash} {_outcome(verdict)}")
    Meter.clear()
    if failed:
        complain(f"{failed:,} of {count(checked, 'session')} failed")
    elif args.against and not anchored:
        complain(f"none of the heads in {args.against} vouches for what was checked")
    elif not args.json:
        print(f"Verified {count(checked, 'session')}.", file=sys.stderr)
    return 1 if failed or (args.against and not anchored) else 0


def _outcome(verdict: "audit.Verdict") -> str:
    if not verdict.ok:
        return f"FAILED at event {verdict.bad_event}: {verdict.problem}"
    notes = [
        f"deleted by {verdict.deleted_by}" if verdict.deleted_by else f"ok: {count(verdict.requests, 'request')} proven"
    ]
    if verdict.unprovable:
        notes.append(f"unprovable since a redaction: request {ranges(verdict.unprovable)}")
    if verdict.anchored:
        notes.append(f"matches the kept head at event {verdict.anchored}")
    return "; ".join(notes)


def replay_arguments(parser: argparse.ArgumentParser) -> None:
    from turnlog.cli.flags import add_engine_flags

    parser.add_argument("session")
    json_flag(parser)
    add_engine_flags(parser)


def replay_command(args: argparse.Namespace) -> int:
    from turnlog.audit.replaying import told
    from turnlog.cli.flags import options_from
    from turnlog.events import describe

    options = options_from(args)
    with store_of(args) as log:
        with metered() as meter:
            replayed = audit.replay(log, args.session, options, progress=meter)
        _warn_of_rules(log, args.session, options)
    difference = replayed.difference
    if args.json:
        say_json(describe(replayed), indent=2)
    elif difference is None:
        say(f"No difference: {count(replayed.decisions, 'decision')} in {count(replayed.sessions, 'session')}.")
    else:
        say(f"Session {difference.session}, event {difference.seq}: {difference.summary}")
        say(f"  recorded: {told(difference.recorded)}")
        say(f"  replayed: {told(difference.replayed)}")
        if difference.redacted:
            say("Content before this event has been redacted since, which may be the whole reason.")
    return 1 if difference else 0


def _warn_of_rules(log: "Log", session: str, options: "Json") -> None:
    """A misspelt rule stops nothing, which would pass for an answer."""
    from turnlog.events import Configured
    from turnlog.events.permissions import Behavior, check_rule

    rules = [(rule, behavior) for behavior in get_args(Behavior) for rule in options.get(behavior, ())]
    events = audit.show(log, session, types=["configured"]) if rules else ()
    tools = {tool.name for event in events if isinstance(event, Configured) for tool in event.config.tools}
    for rule, behavior in rules:
        for warning in check_rule(rule, behavior, tools):
            complain(f"warning: {warning}")
