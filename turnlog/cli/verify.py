"""`request`, `verify` and `replay`."""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from turnlog import audit
from turnlog.audit.lines import first_line
from turnlog.cli.printing import (
    Meter,
    count,
    json_flag,
    metered,
    note,
    ranges,
    read_text,
    reading,
    say,
    say_json,
    store_of,
    utc,
)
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
    kept = parser.add_mutually_exclusive_group()
    kept.add_argument("--against", metavar="HEADS", help="a file with the output of an earlier verify")
    kept.add_argument("--public-key", metavar="KEY", help="of the checkpoint's signer, or a file that holds it")
    parser.add_argument("--checkpoint", metavar="FILE", help="from `turnlog checkpoint`. An export can carry its own")
    parser.add_argument("--heads", action="store_true", help="only print the heads, and check nothing")
    json_flag(parser, "JSON Lines")


def verify_command(args: argparse.Namespace) -> int:
    from turnlog.events.errors import Refused

    anchors: Sequence[audit.Anchor] = ()
    if args.against:
        with reading(args.against) as file:
            anchors = audit.parse_anchors(file.read().decode("utf-8-sig", "replace").splitlines())
    checkpoint = None if args.checkpoint is None else read_text(args.checkpoint)
    if args.heads and (args.against or checkpoint is not None or args.public_key is not None):
        raise Refused("--heads checks nothing, so it cannot go with --against or a checkpoint")
    with metered() as meter:
        if _is_file(args):
            return _verify_file(args, anchors, checkpoint, meter)
        with store_of(args) as log:
            if not args.heads:
                verdicts = audit.verify_all(
                    log, args.what, anchors=anchors, checkpoint=checkpoint, public_key=args.public_key, progress=meter
                )
                return _tell(verdicts, args)
            for head in audit.heads(log, args.what):
                say_json({"session": head.session, "seq": head.seq, "hash": head.hash}) if args.json else say(str(head))
    return 0


def _is_file(args: argparse.Namespace) -> bool:
    """Says whether the argument names a file. If a session has the same name, only ./NAME is the file."""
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


def _verify_file(
    args: argparse.Namespace, anchors: Sequence["audit.Anchor"], checkpoint: str | None, meter: Meter
) -> int:
    from turnlog.events.errors import Refused

    with reading(args.what) as file:
        first, lines = first_line(file)
        if not first.startswith(b"old "):
            verdicts = audit.verify_export(
                lines, anchors=anchors, checkpoint=checkpoint, public_key=args.public_key, progress=meter
            )
            if args.public_key is None and b'"proof"' in first:
                note("The export carries a proof, which is checked only with --public-key.")
            return _tell(verdicts, args)
        if checkpoint is None or args.public_key is None:
            raise Refused(f"{args.what} proves that one checkpoint extends another: give --checkpoint and --public-key")
        later = audit.verify_consistency(
            (first + file.read(1 << 20)).decode(errors="replace"), checkpoint, args.public_key
        )
    sys.stdout.buffer.write(later.encode())
    note(f"Verified: this checkpoint extends the one in {args.checkpoint}.")
    return 0


def _tell(verdicts: Iterable["audit.Verdict"], args: argparse.Namespace) -> int:
    import msgspec

    signed, tally = args.public_key is not None, Counter[str]()
    for verdict in verdicts:
        erasures = [erasure for erasure in verdict.erasures if erasure.session == verdict.session]
        tally.update(
            checked=1, failed=not verdict.ok, anchored=bool(verdict.anchored), erasures=len(erasures),
            unsigned=sum(not erasure.vouched for erasure in erasures), later=verdict.anchored < verdict.seq,
        )  # fmt: skip
        if args.json:
            say_json({"ok": verdict.ok} | msgspec.to_builtins(verdict))
        else:
            say(f"{verdict.session} {verdict.seq} {verdict.hash} {'; '.join(_notes(verdict, signed))}")
    Meter.clear()
    unanchored = args.against and not tally["anchored"]
    if tally["failed"]:
        complain(f"{tally['failed']:,} of {count(tally['checked'], 'session')} failed")
    elif unanchored:
        complain(f"none of the heads in {args.against} vouches for what was checked")
    elif not args.json:
        erased = f", with {count(tally['erasures'], 'erasure')}" if tally["erasures"] else ""
        note(f"Verified {count(tally['checked'], 'session')}{erased}.")
        gaps = [f"later events in {count(tally['later'], 'session')}"] * bool(tally["later"])
        gaps += [count(tally["unsigned"], "erasure")] * bool(tally["unsigned"])
        if signed and gaps:
            note(f"The checkpoint does not cover {' and '.join(gaps)}.")
    return 1 if tally["failed"] or unanchored else 0


def _notes(verdict: "audit.Verdict", signed: bool) -> Iterator[str]:
    if not verdict.ok:
        yield f"FAILED at event {verdict.bad_event}: {verdict.problem}"
        return
    if not verdict.deleted_by:
        yield f"ok: {count(verdict.requests, 'request')} proven"
    for erasure in verdict.erasures:
        if erasure.session == verdict.session or erasure.events:
            where = "" if erasure.session == verdict.session else f" of {erasure.session}"
            act = f"event {ranges(erasure.events)}{where} redacted" if erasure.events else "deleted"
            late = ", not covered by the checkpoint" * (signed and not erasure.vouched)
            yield f"{act} by {erasure.by} at {utc(erasure.at)}{late}"
    if verdict.unprovable:
        yield f"unprovable since a redaction: request {ranges(verdict.unprovable)}"
    if signed and verdict.anchored:
        yield "signed" if verdict.anchored == verdict.seq else f"signed only up to event {verdict.anchored}"
    elif signed and not verdict.deleted_by:
        yield "not in the checkpoint"
    elif verdict.anchored:
        yield f"matches the kept head at event {verdict.anchored}"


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
    """Warns of misspelt rules, which stop nothing and so would pass for "no difference"."""
    from turnlog.events import Configured
    from turnlog.events.permissions import check_rule
    from turnlog.events.permissions.types import BEHAVIORS

    rules = [(rule, behavior) for behavior in BEHAVIORS for rule in options.get(behavior, ())]
    events = audit.show(log, session, types=["configured"]) if rules else ()
    tools = {tool.name for event in events if isinstance(event, Configured) for tool in event.config.tools}
    for rule, behavior in rules:
        for warning in check_rule(rule, behavior, tools):
            complain(f"warning: {warning}")
