"""Commands that act on a session's turn: resume, approve, deny, resolve, send and interrupt."""

import argparse
from datetime import datetime
from typing import TYPE_CHECKING

from turnlog.cli.agent import add_output_flags
from turnlog.cli.flags import add_engine_flags, json_object
from turnlog.cli.launch import open_session
from turnlog.cli.terminal import complain
from turnlog.events.errors import Refused

if TYPE_CHECKING:
    from turnlog import Allow, Deny
    from turnlog.cli.launch import Launch

WHO_FIRES = "Timers fire in a daemon, in an engine with recover=True, or at the next resume."


def resume_arguments(parser: argparse.ArgumentParser) -> None:
    add_session(parser)
    parser.add_argument("--force", action="store_true", help="even if it is parked for a rate limit or for crashing")
    add_output_flags(parser)
    add_engine_flags(parser)


def resume_command(args: argparse.Namespace) -> int:
    from turnlog.cli.headless import Run

    with open_session(args) as launch:
        if not launch.unfinished:
            if launch.state.last is None:
                raise Refused(f"session {args.resume} has no turn to finish")
            complain(f"session {args.resume} has nothing left to do; this is its last result")
        return Run(launch, args).carry_out(lambda run: run.see_through(force=args.force))


def approve_arguments(parser: argparse.ArgumentParser) -> None:
    _add_call(parser)
    parser.add_argument(
        "--input", type=json_object, metavar="JSON|FILE", help="to run with instead, or values asked for"
    )
    add_output_flags(parser)


def approve_command(args: argparse.Namespace) -> int:
    from turnlog import Allow

    return _answer(args, Allow(args.input, author(args)))


def deny_arguments(parser: argparse.ArgumentParser) -> None:
    _add_call(parser)
    parser.add_argument("-m", "--message", default="", help="tell the model why")
    parser.add_argument("--interrupt", action="store_true", help="and end the turn")
    add_output_flags(parser)


def deny_command(args: argparse.Namespace) -> int:
    from turnlog import Deny

    return _answer(args, Deny(args.message, args.interrupt, author(args)))


def resolve_arguments(parser: argparse.ArgumentParser) -> None:
    _add_call(parser)
    parser.add_argument("prompt", nargs="?", default="", metavar="RESULT", help="stdin is added to it")
    parser.add_argument("--error", action="store_true", help="the work failed, and RESULT says why")
    add_output_flags(parser)


def resolve_command(args: argparse.Namespace) -> int:
    from turnlog import messages, waits
    from turnlog.cli.prompt import read_prompt
    from turnlog.events.blocks import text_of
    from turnlog.store.log import root_of

    text = text_of(messages.received(read_prompt(args)).blocks)
    result, error = (None, text) if args.error else (text, None)
    session, args.resume = args.resume, root_of(args.resume)
    with open_session(args, only_posts=args.no_run) as launch:
        launch.session.post(
            waits.resolution(launch.session.engine.log, session, args.call, result, error, author(args))
        )
        return _go_on(args, launch)


def send_arguments(parser: argparse.ArgumentParser) -> None:
    add_session(parser)
    parser.add_argument("prompt", nargs="?", default="", metavar="TEXT", help="stdin is added to it")
    parser.add_argument("--now", action="store_true", help="at the open turn's next step, and not after its end")
    parser.add_argument("--key", default="", help="input with a key that has been seen is dropped")
    parser.add_argument(
        "--at", type=_time, metavar="TIME", help="not before then: 2027-03-01T09:00, local unless it says"
    )
    add_author(parser)


def send_command(args: argparse.Namespace) -> int:
    from turnlog import messages, waits
    from turnlog.cli.prompt import read_prompt

    event = messages.received(read_prompt(args), "now" if args.now else "next", args.key, author(args))
    with open_session(args, only_posts=True) as launch:
        if not launch.session.post(waits.timed(event, args.at) if args.at else event):
            print("That key has been seen, so nothing was sent.")
        elif args.at:
            passed = ", which has passed, so it is due now" if args.at < datetime.now().astimezone() else ""
            print(f"Set for {args.at:%Y-%m-%d %H:%M:%S %Z}{passed}. {WHO_FIRES}")
        else:
            print(f"Queued. {_who_goes_on(args)}")
    return 0


def _time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 2027-03-01T09:00") from None


def interrupt_arguments(parser: argparse.ArgumentParser) -> None:
    add_session(parser)
    add_author(parser)


def interrupt_command(args: argparse.Namespace) -> int:
    with open_session(args) as launch:
        session, turn = launch.session, launch.state.turn
        if not (turn and session.interrupt(by=author(args))):
            print("No turn is open." if turn is None else "The turn is ending already.")
        elif (last := session.state.last) and last.turn >= turn.started.turn:
            print("Interrupted.")
        else:
            print("The interrupt is recorded, for the process that runs the turn.")
    return 0


def add_session(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("resume", metavar="ID", help="the session")
    parser.set_defaults(latest=False, temporary=False, session_id=None, fork_session=False, resume_session_at=None)


def add_author(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", default="", metavar="NAME", help="who is logged as doing so (default: your user name)")


def _add_call(parser: argparse.ArgumentParser) -> None:
    add_session(parser)
    parser.add_argument("call", metavar="CALL", help="the id of the waiting call")
    parser.add_argument("--no-run", action="store_true", help="only record it, for a daemon or a later resume")
    add_author(parser)


def author(args: argparse.Namespace) -> str:
    from turnlog.messages import label
    from turnlog.store.log import os_user

    return label(args.by, "--by") or os_user()


def _who_goes_on(args: argparse.Namespace) -> str:
    from turnlog.cli.notes import command_line

    resume = command_line(args, "resume", args.resume)
    return f"The process or daemon that runs the session will go on with it. If there is none: {resume}"


def _answer(args: argparse.Namespace, verdict: "Allow | Deny") -> int:
    from turnlog.answers import check_input
    from turnlog.cli.notes import describe

    with open_session(args, only_posts=args.no_run) as launch:
        waiting = launch.session.pending
        if not any(call.id == args.call for call in waiting):
            listed = "; ".join(f"{call.id} is {describe(call)}" for call in waiting) or "none does"
            raise Refused(f"no call {args.call} waits in session {args.resume}: {listed}")
        check_input(launch.engine.log, launch.session.id, answer := verdict.answer(args.call))
        launch.session.post(answer)
        return _go_on(args, launch)


def _go_on(args: argparse.Namespace, launch: "Launch") -> int:
    from turnlog import MissingTools, NoCredentials
    from turnlog.cli.headless import Run
    from turnlog.store import SessionBusy

    try:
        if not args.no_run:
            return Run(launch, args).carry_out(Run.see_through)
        complain(f"the answer is recorded. {_who_goes_on(args)}")
    except SessionBusy as obstacle:
        complain(f"the answer is recorded; {obstacle}, which will go on with the turn")
    except NoCredentials:
        complain(f"the answer is recorded, but there is no API key here. {_who_goes_on(args)}")
    except MissingTools as obstacle:
        complain(f"the answer is recorded, but {obstacle}. It goes on when their program resumes the session")
    return 0
