"""`follow`, `keygen`, `rekey` and `compact`: commands on the store as a whole."""

import argparse
import sys
from typing import cast

from turnlog import audit
from turnlog.cli.printing import note, say_json, store_of
from turnlog.cli.terminal import complain
from turnlog.store import Damaged, keys
from turnlog.store.sealed import SealedBackend


def follow_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--after", default="", metavar="CURSOR", help="of the last line that you have, or `now`")
    parser.add_argument("--no-wait", action="store_true", help="end at the newest event")


def follow_command(args: argparse.Namespace) -> int:
    damaged: set[str] = set()

    def report(damage: Damaged) -> None:
        if damage.session not in damaged:
            damaged.add(damage.session)
            complain(f"left out: {damage}")

    with store_of(args) as log:
        after = log.cursor() if args.after == "now" else args.after
        for followed in log.follow(after, wait=not args.no_wait, on_damage=report):
            say_json(followed.as_json())
            if not args.no_wait:
                sys.stdout.flush()
    return 1 if damaged else 0


def keygen_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a new file, outside the store")
    parser.add_argument("--signing", action="store_true", help="a key for checkpoints; its public key is printed")
    parser.add_argument("--public", action="store_true", help="make none, and print this signing key's public key")
    parser.add_argument("--name", help="with --signing: heads each checkpoint, such as example.com/agents")


def keygen_command(args: argparse.Namespace) -> int:
    if args.public:
        print(audit.public_key(args.file))
        return 0
    if args.signing:
        print(audit.generate_signing_key(args.file, args.name))
        note(f"Wrote a signing key to {args.file}. Keep it from those who can write to the store.")
        return 0
    if args.name is not None:
        args.usage_error("--name needs --signing")
    keys.generate(args.file)
    note(f"Wrote a master key to {args.file}. Keep a copy elsewhere: without it, its store cannot be read.")
    return 0


def rekey_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="the new master key; TURNLOG_KEY_FILE names the present one, if there is one")


def rekey_command(args: argparse.Namespace) -> int:
    from turnlog.tools.mcp import token_keys

    new = keys.MasterKey.of(args.file)
    with store_of(args) as log:
        backend = cast(SealedBackend, log.backend)
        old = backend.master
        backend.rekey(new)
    token_keys.rekey(old, new)
    note(f"The store now opens with TURNLOG_KEY_FILE={args.file}. Earlier backups open as they did.")
    return 0


def compact_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds nothing: the command takes only --store."""


def compact_command(args: argparse.Namespace) -> int:
    with store_of(args) as log:
        note(f"Returned {cast(SealedBackend, log.backend).compact() / 1e6:,.1f} MB to the system.")
    return 0
