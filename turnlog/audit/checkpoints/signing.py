"""Makes the next checkpoint. It signs only a store that has grown from the one before."""

import os
import time
from collections.abc import Callable
from hashlib import sha256

import msgspec

from turnlog.audit import holds
from turnlog.audit.anchors import Anchor, File
from turnlog.audit.checkpoints import ledger, merkle
from turnlog.audit.checkpoints.ledger import Changes, Ledger, Statement
from turnlog.audit.checkpoints.notes import Checkpoint, CheckpointFailed, PublicKey, SigningKey
from turnlog.events.chain import peek
from turnlog.store import Conflict, Head, Log
from turnlog.store.reader import Reader

_TRIES_MAX = 5  # each lost try means that another signer has succeeded


def checkpoint(
    log: Log, signing_key: File | SigningKey, *, after: str | None = None, public_key: File | None = None,
    clock: Callable[[], float] = time.time,
) -> str:  # fmt: skip
    """Signs the store as it is now, and returns the note. If nothing has changed, that is the last one again.

    `after` is a checkpoint that was kept elsewhere, which the store must have: only that shows a rollback.
    `public_key` is the key that signed until now, if this one replaces it under the same name.
    """
    key = signing_key if isinstance(signing_key, SigningKey) else SigningKey.read(signing_key)
    trusted = [key.public, *([PublicKey.of(public_key)] if public_key else [])]
    if trusted[-1].name != key.public.name:
        raise CheckpointFailed(f"a key can only replace one of the same name, and this one is {key.public.name}")
    kept = None if after is None else Checkpoint.verified(after, *trusted)
    for _ in range(_TRIES_MAX):
        if note := _try_to_sign(log, key, trusted, kept, clock()):
            return note
    raise Conflict("others keep making checkpoints under this name: try again")


def _try_to_sign(log: Log, key: SigningKey, trusted: list[PublicKey], kept: Checkpoint | None, now: float) -> str:
    book = Ledger(log, key.public.name)
    latest_note = book.latest_note()
    latest = Checkpoint.verified(latest_note.decode(errors="replace"), *trusted) if latest_note else None
    statements = book.statements(latest) if latest else []
    hashes = list(map(merkle.leaf_hash, statements))
    if kept and merkle.root(hashes[: kept.size]) != kept.root:
        book.statements(kept)  # it says what is wrong, unless only the latest note is old
        raise CheckpointFailed(f"the store's latest checkpoint is older than checkpoint {kept.size}")
    heads, before = book.newest_heads(statements)
    if before:
        ledger.check_holds(log, before)
    changed, held = _changed_heads(log, heads), holds.count(log)
    if latest and before and not changed and held == before.holds and key.public.has_signed(latest.note):
        return latest.note

    secret = os.urandom(32)
    changes = msgspec.msgpack.encode(Changes(secret, changed, held, ledger.holds_hash(log, held)))
    heads |= {head.session: head for head in changed}
    tree = ledger.session_tree(ledger.session_leaves(heads.values(), secret), secret)
    statement = msgspec.json.encode(Statement(now, len(tree), merkle.root(tree), sha256(changes).digest()))
    new = Checkpoint.signed(key, len(hashes) + 1, merkle.root([*hashes, merkle.leaf_hash(statement)]))
    return new.note if book.add(new, statement, changes, latest_note) else ""


def _changed_heads(log: Log, signed: dict[str, Anchor]) -> list[Anchor]:
    changed, missing = [], set(signed)
    for head in log.backend.heads():
        missing.discard(head.session)
        if (old := signed.get(head.session)) == Anchor.of(head):
            continue
        while old and not _extends(log, head, old):
            if head == (head := log.backend.head(head.session) or head):  # or else it was erased while it was read
                raise _refusal(head.session, f"no longer has the {old.seq} events that it had")
        changed.append(Anchor.of(head))
    if missing:
        raise _refusal(min(missing), "is gone, with no record of its deletion")
    return changed


def _extends(log: Log, head: Head, old: Anchor) -> bool:
    """Follows the chain from the old head to the new. Nothing is left of a deleted session to follow."""
    if head.seq <= old.seq:
        return (head.seq, head.hash.hex()) == (old.seq, old.hash)
    if head.deleted_by:
        return True
    expected = bytes.fromhex(old.hash)
    for envelope in Reader(log.backend, head).envelopes(old.seq):
        try:
            if peek(envelope)[0] != expected:
                return False
        except (msgspec.DecodeError, UnicodeDecodeError):
            return False
        expected = sha256(envelope).digest()
    return expected == head.hash


def _refusal(session: str, problem: str) -> CheckpointFailed:
    return CheckpointFailed(f"nothing was signed: since the last checkpoint, session {session} {problem}")
