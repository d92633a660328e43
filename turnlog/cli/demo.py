"""`turnlog demo`."""

import argparse
from functools import partial


def demo_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It works in a temporary folder, uses no key, and leaves one session in the store."


def demo_command(args: argparse.Namespace) -> int:
    from turnlog.cli.notes import command_line
    from turnlog.demo import tour
    from turnlog.events.errors import ConfigError
    from turnlog.store import open_log

    with open_log(args.store) as log:
        if log.backend.folder is None:  # a cluster would take over the killed session, with a real key
            raise ConfigError("the demo needs a store of its own on this machine: give --store FOLDER")
        return 0 if tour.run(log, partial(command_line, args)) else 1
