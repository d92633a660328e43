"""`turnlog schedule`: set, list or cancel a session's timers."""

import argparse

from turnlog.cli.launch import open_session
from turnlog.cli.terminal import safe
from turnlog.cli.turns import WHO_FIRES, add_author, add_session, author
from turnlog.events.errors import Refused


def schedule_arguments(parser: argparse.ArgumentParser) -> None:
    add_session(parser)
    parser.add_argument("name", nargs="?", default="", metavar="NAME", help="without it, the timers are listed")
    parser.add_argument("prompt", nargs="?", default="", metavar="TEXT", help="stdin is added to it")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--cron", metavar="EXPR", help='when to give TEXT, such as "0 3 * * *"')
    action.add_argument("--cancel", action="store_true", help="cancel the timer NAME")
    parser.add_argument("--tz", default="UTC", help="the time zone of --cron, such as Europe/Oslo (default: UTC)")
    parser.add_argument("--fresh", action="store_true", help="run in a new session each time")
    add_author(parser)


def schedule_command(args: argparse.Namespace) -> int:
    from turnlog import messages, waits
    from turnlog.cli.prompt import read_prompt
    from turnlog.events.types import ScheduleCancelled

    if bool(args.name) != bool(args.cron or args.cancel):
        args.usage_error("NAME goes with --cron or --cancel")
    with open_session(args, only_posts=True) as launch:
        session = launch.session
        if args.cron:
            input = messages.received(read_prompt(args), by=author(args))
            session.post(waits.recurring(input, args.name, args.cron, args.tz, args.fresh, session.engine.clock()))
            print(WHO_FIRES)
        elif args.cancel and not session.post(ScheduleCancelled(name=args.name, by=author(args))):
            raise Refused(f"session {session.id} has no timer named {args.name}")
        for timer in session.schedules:
            repeats = f"{timer.cron} {timer.tz}{', fresh' * timer.fresh}" if timer.cron else "once"
            text = " ".join(timer.text.split())[:60]
            print(safe(f"{timer.name}  {timer.next_at.astimezone():%Y-%m-%d %H:%M:%S %Z}  ({repeats})  {text}"))
    return 0
