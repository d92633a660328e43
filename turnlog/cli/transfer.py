"""`export`, `import` and `backup`."""

import argparse
import sys
from collections import defaultdict

from turnlog import audit
from turnlog.cli.printing import count, label_flag, metered, note, ranges, read_text, reading, store_of
from turnlog.cli.terminal import complain, safe


def export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session")
    parser.add_argument("--checkpoint", metavar="FILE", help="add the proof that the session is in this checkpoint")


def export_command(args: argparse.Namespace) -> int:
    checkpoint = None if args.checkpoint is None else read_text(args.checkpoint)
    with store_of(args) as log, metered() as meter:
        if sys.stdout.isatty():
            export = audit.export(log, args.session, checkpoint=checkpoint)
            sys.stdout.writelines(safe(line.decode()) for line in export)
        else:
            sys.stdout.buffer.writelines(
                export := audit.export(log, args.session, checkpoint=checkpoint, progress=meter)
            )
        if waiting := log.backend.inbox(args.session):
            note(f"Not exported: {count(len(waiting), 'message')} in its inbox, which the log does not hold yet.")
    for session, seq in export.unreadable.items():
        complain(
            f"session {session}, event {seq} is of a type that this release does not know: it is exported as stored"
        )
    return 0


def import_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="an export or a Claude Code transcript; - for stdin")
    parser.add_argument("--id", help="for a transcript's session (default: its own)")
    label_flag(parser, "a transcript's session gets it, and an export must have it")


def import_command(args: argparse.Namespace) -> int:
    with reading(args.file) as file, store_of(args, create=True) as log, metered() as meter:
        imported = audit.import_session(log, file, id=args.id, labels=args.labels, progress=meter)
        held = log.head(imported.session).untrusted
    unneeded = defaultdict(list)
    for skipped in imported.skipped:
        if skipped.faulty:
            note(f"line {skipped.line}: {skipped.reason}")
        else:
            unneeded[skipped.reason].append(skipped.line)
    for reason, lines in unneeded.items():
        note(f"line{'s' * (len(lines) > 1)} {ranges(lines)}: {reason}")
    if imported.messages:
        note(f"Imported {count(imported.messages, 'message')} of a Claude Code transcript.")
    elif imported.events:
        note(f"Imported {count(imported.events, 'event')}, with {count(imported.subagents, 'subagent')}.")
    else:
        note("The store has all of it already.")
    if held:
        note(f"It can be read, and will run only after `turnlog trust --session {imported.session}`.")
    print(imported.session)
    return 0


def backup_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="new or empty; --store DIR then opens the copy")


def backup_command(args: argparse.Namespace) -> int:
    with store_of(args) as log, metered() as meter:
        meter("copying the store", 0, 0)
        target = audit.backup(log, args.folder)
    note(f"Copied the store to {target}. Its unfinished sessions run only after `turnlog trust --all-sessions` there.")
    return 0
