"""`checkpoint`: signs the store, or proves that one checkpoint extends another."""

import argparse
import sys

from turnlog import audit
from turnlog.cli.printing import read_text, store_of


def checkpoint_arguments(parser: argparse.ArgumentParser) -> None:
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--signing-key", metavar="FILE", help="from `turnlog keygen --signing FILE`")
    action.add_argument("--prove", nargs=2, metavar=("EARLIER", "LATER"), help="that one checkpoint extends another")
    parser.add_argument("--after", metavar="FILE", help="refuse to sign a store that lacks this kept checkpoint")
    parser.add_argument("--public-key", metavar="KEY", help="of the key that this one replaces, under the same name")


def checkpoint_command(args: argparse.Namespace) -> int:
    if args.prove and (args.after is not None or args.public_key is not None):
        args.usage_error("--after and --public-key go with --signing-key")
    with store_of(args) as log:
        if args.prove:
            text = audit.prove_consistency(log, *map(read_text, args.prove))
        else:
            after = None if args.after is None else read_text(args.after)
            text = audit.checkpoint(log, args.signing_key, after=after, public_key=args.public_key)
    sys.stdout.buffer.write(text.encode())  # a signed note is UTF-8 in any locale
    return 0
