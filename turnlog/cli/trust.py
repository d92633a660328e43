"""`turnlog trust`: let a folder's own settings run code."""

import argparse
import os
import sys
from itertools import groupby
from typing import TYPE_CHECKING

from turnlog.cli.printing import say, store_of
from turnlog.cli.terminal import complain

if TYPE_CHECKING:
    from turnlog.project.context.findings import Privilege
    from turnlog.project.layout import Layout


def trust_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default=".", help="default: this one")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("-y", "--yes", action="store_true", help="do not ask first (it asks only at a terminal)")
    choice.add_argument("--revoke", action="store_true", help="take trust back, from the rules saved there too")
    choice.add_argument("--list", action="store_true", help="print the trusted folders")
    sessions = parser.add_mutually_exclusive_group()
    sessions.add_argument("--session", metavar="ID", help="trust this imported or restored session, and no folder")
    sessions.add_argument("--all-sessions", action="store_true", help="trust every such session in the store")


def trust_command(args: argparse.Namespace) -> int:
    from turnlog.events.errors import ConfigError
    from turnlog.project import trust
    from turnlog.project.layout import Layout

    if args.session or args.all_sessions:
        return _trust_sessions(args)
    if args.list:
        for folder in trust.Trust.load().folders:
            say(folder)
        return 0
    layout = Layout.of(args.folder)
    if args.revoke:
        return _revoke(layout)
    if not os.path.isdir(layout.cwd):
        raise ConfigError(f"{args.folder} is not a folder")
    privileges = _privileges(layout)
    _show(layout, privileges, trust.Trust.load().accepted(layout))
    if not (args.yes or _confirmed()):
        say("Nothing was changed.")
        return 1
    trust.grant(layout.cwd, (item.digest for item in privileges))
    say(f"Trusted {layout.cwd}, as shown above. `turnlog trust --revoke` takes that back.")
    return 0


def _trust_sessions(args: argparse.Namespace) -> int:
    from turnlog.audit import trusting
    from turnlog.events.errors import ConfigError

    if args.revoke or args.list:
        raise ConfigError("--revoke and --list are for folders")
    with store_of(args) as log:
        sessions = [args.session] if args.session else trusting.untrusted(log)
        if not sessions:
            say("No session is waiting to be trusted.")
            return 0
        for session in sessions:
            say(f"Session {session} has {', '.join(trusting.powers(log, session)) or 'nothing to trust'}.")
        if not (args.yes or _confirmed()):
            say("Nothing was changed.")
            return 1
        for session in sessions:
            trusting.trust(log, session)
    say(f"{'It' if len(sessions) == 1 else 'They'} can now run here.")
    return 0


def _revoke(layout: "Layout") -> int:
    from turnlog.project import trust

    trust.revoke(layout.cwd)
    if above := trust.Trust.load().covering(layout):
        complain(f"{layout.cwd} is still trusted as part of {above[0]}: revoke that one")
        return 1
    say(f"{layout.cwd} is not trusted.")
    return 0


def _privileges(layout: "Layout") -> "list[Privilege]":
    """Lists all that needs trust. A link or an import can lead to more, so it reads until nothing new turns up."""
    from turnlog.cli.flags import SETTING_SOURCES
    from turnlog.events.permissions import Policy
    from turnlog.project.survey import Survey

    found: dict[str, Privilege] = {}
    while True:
        survey = Survey.of(layout, SETTING_SOURCES, accepted=frozenset(found))
        survey.servers()
        survey.templates()
        survey.agents()
        survey.instructions().check(Policy(cwd=layout.cwd, home=layout.home), survey.findings)
        before = len(found)
        found |= {item.digest: item for item in survey.findings.withheld}
        if len(found) == before:
            break
    for warning in dict.fromkeys(survey.findings.warnings):
        complain(warning)
    return list(found.values())


def _show(layout: "Layout", privileges: "list[Privilege]", accepted: frozenset[str]) -> None:
    say("Trust turns these on:" if privileges else "Nothing in this folder needs trust at present.")
    for (kind, path), items in groupby(privileges, lambda item: (item.kind, item.path)):
        say(f"  {os.path.relpath(path, layout.cwd)}: {kind}")
        for item in items:
            say(f"    {'(new or changed) ' if accepted and item.digest not in accepted else ''}{item.detail}")


def _confirmed() -> bool:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return True
    print("Trust it? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
