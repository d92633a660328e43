"""`turnlog report`."""

import argparse
import sys

from turnlog.cli.printing import metered, open_private, say, store_of
from turnlog.cli.terminal import complain


def report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="ID")
    parser.add_argument("-o", "--output", metavar="FILE", help="where to write it; - is stdout (default: ID.html)")


def report_command(args: argparse.Namespace) -> int:
    from turnlog.audit.reporting import written

    with store_of(args) as log, metered() as meter:
        html, problems = written(log, args.session, meter)
    if args.output == "-":
        sys.stdout.buffer.write(html.encode())
    else:
        path = args.output or f"{args.session}.html"
        with open_private(path) as file:
            file.write(html.encode())
        say(path)
    for problem in problems:
        complain(f"verification failed: {problem}")
    return 1 if problems else 0
