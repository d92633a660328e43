"""`sessions`, `show`, `state` and `cost`."""

import argparse
import sys
import time
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Any

from turnlog import audit
from turnlog.cli.printing import count, json_flag, label_flag, metered, moment, say, say_json, store_of, table
from turnlog.cli.terminal import complain

if TYPE_CHECKING:
    from turnlog.events import State, Usage

_TITLE_CHARS = 60
_CALL_FIELDS = (
    *("session", "seq", "at", "number", "id", "tool", "input", "proposed_input", "status", "basis"),
    *("approved_by", "denied_by", "edited_by", "resolved_by"),
)


def sessions_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("search", nargs="?", default=argparse.SUPPRESS, help="only those in which this was said")
    parser.add_argument("--search", metavar="TEXT", default="", help="the same")
    parser.add_argument("--status", choices=("idle", "running", "parked", "deleted"), default="")
    marks = ("failed", "unknown", "damaged", "waiting")
    parser.add_argument("--mark", choices=marks, default="", help="unknown: a call may or may not have taken effect")
    label_flag(parser)
    parser.add_argument("--subagents", action="store_true", help="list subagents' sessions too")
    parser.add_argument("--limit", type=_positive, metavar="N", help="only the newest N")
    json_flag(parser, "a JSON array")


def sessions_command(args: argparse.Namespace) -> int:
    with store_of(args) as log, metered() as meter:
        found = audit.sessions(
            log, status=args.status, search=args.search, subagents=args.subagents, labels=args.labels, mark=args.mark,
            progress=meter,
        )  # fmt: skip
        listed = list(islice(found, args.limit))
    if args.json:
        say_json(list(map(_session_json, listed)), indent=2)
    elif listed:
        header = ("SESSION", "STATUS", "TURNS", "EVENTS", "COST", "UPDATED", "MATCH" if args.search else "ABOUT")
        table([header, *map(_session_row, listed)], right=(2, 3, 4))
    else:
        print("No sessions.", file=sys.stderr)
    return 0


def _session_json(listed: "audit.Listed") -> dict[str, Any]:
    from turnlog.audit.catalog import status_of
    from turnlog.events import describe

    extras = {"title": listed.title, "match": describe(listed.match), "problem": listed.problem}
    extras |= {"failed": listed.failed, "unknown": listed.unknown}
    return dict(describe(listed.head), status=status_of(listed.head), labels=listed.labels, **extras)


def _session_status(listed: "audit.Listed") -> str:
    from turnlog.audit.catalog import status_of

    if listed.problem:
        return "damaged"
    status, why = ("failed", listed.failed) if listed.failed else (status_of(listed.head), listed.head.parked_for)
    return status + (f" ({why})" if why else "") + (", outcome unknown" if listed.unknown else "")


def _session_row(listed: "audit.Listed") -> tuple[str, ...]:
    from turnlog.audit.formatting import clip
    from turnlog.events.labels import format_labels

    head, match = listed.head, listed.match
    about = (f"fork of {head.fork_of} at {head.fork_seq}: " if head.fork_of else "") + clip(listed.title, _TITLE_CHARS)
    if listed.labels:
        about = f"[{clip(format_labels(listed.labels), _TITLE_CHARS)}] {about}"
    if match:
        about = f"{'event' if match.session == head.session else match.session} {match.seq}: {match.excerpt}"
    return (
        head.session,
        _session_status(listed),
        str(head.turns),
        str(head.seq),
        "unknown" if head.cost_usd is None or listed.problem else f"${head.cost_usd:.4f}",
        time.strftime("%Y-%m-%d %H:%M", time.localtime(head.updated_at)),
        listed.problem or (f"by {head.deleted_by}" if head.deleted_by else about),
    )


def show_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session")
    parser.add_argument("--type", type=_names, action="extend", default=[], help="such as tool_started,turn_ended")
    parser.add_argument("--tool", type=_names, action="extend", default=[], help="events about calls of these tools")
    parser.add_argument("--from", dest="first", type=_positive, default=1, metavar="SEQ")
    parser.add_argument("--to", dest="last", type=_positive, metavar="SEQ")
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing events as they are committed")
    parser.add_argument("--full", action="store_true", help="do not shorten texts")
    parser.add_argument("--calls", action="store_true", help="a line for each call: what ran, who decided, the outcome")
    parser.add_argument("--profile", type=_positive, nargs="?", const=0, metavar="TURN", help="where the time went")
    json_flag(parser, "JSON Lines, with every field")


def show_command(args: argparse.Namespace) -> int:
    from turnlog.audit.formatting import CHARS_MAX, format_event
    from turnlog.events import describe

    if args.profile is not None:
        return _profile(args)
    if args.calls:
        return _calls(args)
    event = None
    with store_of(args) as log:
        for event in audit.show(
            log, args.session, types=args.type, tools=args.tool, first=args.first, last=args.last, follow=args.follow
        ):
            if args.json:
                say_json(describe(event))
            else:
                clock = datetime.fromtimestamp(event.at).time().isoformat("milliseconds")
                summary = format_event(event, None if args.full else CHARS_MAX)
                say(f"{event.seq:>5} {clock} {event.type:<18} {summary}".rstrip())
            if args.follow:
                sys.stdout.flush()
    if event is None:
        print("No events match.", file=sys.stderr)
    return 0


def _calls(args: argparse.Namespace) -> int:
    from turnlog.audit.formatting import CHARS_MAX, clip
    from turnlog.events.content import encode
    from turnlog.views import Call

    with store_of(args) as log:
        calls = [record for record in audit.records(log, args.session) if isinstance(record, Call)]
    rows = [("EVENT", "STATUS", "DECIDED BY", "CALL")]
    for call in calls:
        if (args.tool and call.tool not in args.tool) or not args.first <= call.seq <= (args.last or call.seq):
            continue
        if args.json:
            say_json({name: getattr(call, name) for name in _CALL_FIELDS})
            continue
        given = clip(encode(call.input if call.ran else call.proposed_input).decode(), None if args.full else CHARS_MAX)
        edit = f", as changed by {call.edited_by}" if call.ran and call.edited_by else ""
        basis = "needs no approval" if call.basis == "inert" else call.basis.replace("_", " ")
        decider = call.denied_by or (call.basis == "approval" and call.approved_by) or basis
        rows.append((str(call.seq), call.status, decider, f"{call.tool}({given}){edit}"))
    if not args.json:
        table(rows, right=(0,))
    return 0


def _profile(args: argparse.Namespace) -> int:
    import msgspec

    with store_of(args) as log:
        profiles = list(audit.profile(log, args.session, args.profile or None))
    for profile in profiles:
        if args.json:
            say_json(msgspec.to_builtins(profile))
            continue
        shares = ", ".join(f"{kind} {time_s:.3f}" for kind, time_s in profile.by_kind.items())
        say(f"turn {profile.turn} ({profile.reason or 'open'}): {profile.duration_s:.3f} s")
        say(f"  {shares}{', ' * bool(shares)}other {profile.other_s:.3f}")
        rows = [(f"  {s.seq}", f"+{s.start_s:.3f}", f"{s.duration_s:.3f} s", s.kind, s.name) for s in profile.spans]
        table(rows, right=(0, 1, 2))
    if args.profile and not profiles:
        complain(f"session {args.session} has no turn {args.profile}")
        return 1
    return 0


def state_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session")
    parser.add_argument("--at", type=int, metavar="SEQ", help="just after this event (default: the last)")
    json_flag(parser, "all of it, with what the model sees, as JSON")


def state_command(args: argparse.Namespace) -> int:
    from turnlog.events import describe

    with store_of(args) as log:
        state = audit.state(log, args.session, args.at)
    if args.json:
        figures = {"status": state.status, "cost_usd": state.cost_usd, "pending": describe(state.pending)}
        say_json(describe(state) | figures | {"view": describe(tuple(state.view))}, indent=2)
    else:
        table(_state_rows(state))
    return 0


def _state_rows(state: "State") -> list[tuple[str, str]]:
    from turnlog.audit.formatting import CHARS_MAX, clip, dollars, format_event
    from turnlog.events.labels import format_labels
    from turnlog.events.permissions import policy_of
    from turnlog.events.usage import total

    turn, last = state.turn, state.last
    rows = [
        ("session", state.session),
        ("event", f"{state.seq}, at {datetime.fromtimestamp(state.at, UTC):%Y-%m-%d %H:%M:%S} UTC"),
        ("status", state.status + (f" ({turn.parked.reason})" if turn and turn.parked else "")),
        ("so far", f"{count(state.turns, 'turn')}, {count(state.requests, 'request')}, {count(state.calls, 'call')}"),
        ("cost", dollars(total(state.ledger))),
    ]
    if state.labels:
        rows.append(("labels", format_labels(state.labels)))
    if state.logged_config:
        policy = policy_of(state.config.policy)
        context = f"{state.context_tokens:,} of {state.window:,} tokens, in {count(state.view.length, 'block')}"
        rows += [("model", state.model), ("context", context), ("folder", policy.cwd), ("mode", policy.mode)]
    if turn and turn.attempt:
        rows.append(("request", f"{turn.attempt.request.request} is open"))
    for call in turn.calls if turn else ():
        rows.append((f"call {call.number}", f"{call.phase}: {call.block.name} {clip(str(call.input), CHARS_MAX)}"))
    rows += [("approval", format_event(request)) for request in state.pending]
    rows += [("queued", format_event(queued.received)) for queued in state.queue]
    rows += [(f"task {task.call.number}", f"{task.phase}: {task.call.block.name}") for task in state.tasks]
    if last:
        rows.append((f"turn {last.turn}", f"{last.reason}: {clip(last.text.value, CHARS_MAX)}"))
    return rows


def cost_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", nargs="?", help="with its subagents (default: the whole store)")
    parser.add_argument("--by", default="session", help="session (the default), model, subagent, day or label:NAME")
    label_flag(parser)
    parser.add_argument("--since", type=moment, default=0.0, metavar="WHEN", help="a UTC date, or an age such as 7d")
    json_flag(parser)


def cost_command(args: argparse.Namespace) -> int:
    with store_of(args) as log, metered() as meter:
        bill = audit.cost(log, args.session, by=args.by, since=args.since, labels=args.labels, progress=meter)
    total = bill.total
    if args.json:
        rows = [{args.by: key} | _usage_json(usage) for key, usage in bill.rows.items()]
        say_json({"rows": rows, "total": _usage_json(total)}, indent=2)
    else:
        header = (args.by.upper(), "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "COST")
        table([header, *(_cost_row(*row) for row in bill.rows.items()), _cost_row("total", total)], right=range(1, 6))
        if total.unpriced:
            say(f"No price is known for {count(total.unpriced, 'response')}.")
        if total.incomplete:
            say(f"+ {count(total.incomplete, 'response')} ended before the usage came.")
    for problem in bill.problems:
        complain(f"counted only in part: {problem}")
    return 1 if bill.problems else 0


def _usage_json(usage: "Usage") -> dict[str, Any]:
    figures = {name: getattr(usage, name) for name in usage.__struct_fields__ if name != "model"}
    return figures | {"cost_usd": usage.cost_usd}


def _cost_row(key: str, usage: "Usage") -> tuple[str, ...]:
    from turnlog.audit.formatting import dollars

    tokens = (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
    return (key or "(none)", *(f"{number:,}" for number in tokens), dollars(usage))


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)
