"""`fork` and `rewind`. Each prints the new session's id, and nothing else, on stdout."""

import argparse
import sys
import uuid

from turnlog import audit
from turnlog.cli.printing import note, store_of, wait_flag


def fork_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session")
    parser.add_argument("--at", type=int, metavar="SEQ", help="the last event that it keeps (default: all)")
    parser.add_argument("--id", help="of the new session (default: a random one)")


def fork_command(args: argparse.Namespace) -> int:
    with store_of(args) as log:
        print(audit.fork(log, args.session, args.at, _new_id(args)))
    return 0


def rewind_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session")
    parser.add_argument("--to", type=int, required=True, metavar="SEQ", help="the last event that still counts")
    parser.add_argument("--id", help="of the new session (default: a random one)")
    parser.add_argument("--dry-run", action="store_true", help="only say which files would change")
    parser.add_argument("--force", action="store_true", help="also overwrite changed files, and remove kept ones")
    wait_flag(parser)


def rewind_command(args: argparse.Namespace) -> int:
    with store_of(args) as log:
        rewound = audit.rewind(
            log, args.session, args.to, _new_id(args), force=args.force, dry_run=args.dry_run, wait_s=args.wait
        )
    verbs = ("would restore", "would remove") if args.dry_run else ("restored", "removed")
    for file in rewound.files:
        note(f"{verbs[file.removed]} {file.path}")
    for path in rewound.kept:
        note(f"{'would keep' if args.dry_run else 'kept'} {path}: it may be the only copy of what a command removed")
    for command in rewound.not_undone:
        note(f"cannot undo: {command!r:.300}")
    if not (rewound.files or rewound.kept):
        note("No file needs putting back. Only changes made with the file tools are known.")
    sys.stdout.write(rewound.session and f"{rewound.session}\n")
    return 0


def _new_id(args: argparse.Namespace) -> str:
    return str(uuid.uuid4() if args.id is None else args.id)
