"""Proofs that are checked with a public key and no store: a session is in a checkpoint, and one extends another."""

import msgspec

from turnlog.audit.anchors import Anchor, File, Inclusion
from turnlog.audit.checkpoints import merkle
from turnlog.audit.checkpoints.ledger import Ledger, SessionLeaf, Statement, session_leaves, session_tree
from turnlog.audit.checkpoints.notes import (
    Checkpoint,
    CheckpointFailed,
    PublicKey,
    format_consistency,
    parse_consistency,
)
from turnlog.events.errors import Refused
from turnlog.store import Log


def prove_inclusion(log: Log, session: str, note: str) -> Inclusion:
    checkpoint = Checkpoint.parse(note)
    book = Ledger(log, checkpoint.origin)
    statements = book.statements(checkpoint)
    heads, last = book.newest_heads(statements)
    if last is None or session not in heads:
        raise Refused(f"session {session} is not in checkpoint {checkpoint.size}: make a later one")
    leaves = session_leaves(heads.values(), last.secret)
    tree = session_tree(leaves, last.secret)
    index = tree.index(merkle.leaf_hash(leaves[session]))
    return Inclusion(
        checkpoint=checkpoint.note,
        statement=statements[-1].decode(),
        statement_path=merkle.inclusion_proof(list(map(merkle.leaf_hash, statements)), checkpoint.size - 1),
        leaf=leaves[session].decode(),
        leaf_index=index,
        leaf_path=merkle.inclusion_proof(tree, index),
    )


def included_heads(proof: Inclusion | None, session: str, key: PublicKey, note: str | None) -> list[Anchor]:
    """Gives the heads of an export's session that its proof leads to. With `note`, it must be for that checkpoint."""
    if proof is None:
        raise CheckpointFailed("the export has no proof: make it with `turnlog export --checkpoint FILE`")
    checkpoint = Checkpoint.verified(proof.checkpoint, key)
    wanted = checkpoint if note is None else Checkpoint.verified(note, key)
    if (wanted.size, wanted.root) != (checkpoint.size, checkpoint.root):
        raise CheckpointFailed(f"the export's proof is for a checkpoint {checkpoint.size}, and not for the one given")
    try:
        _check_path(proof.statement, checkpoint.size - 1, checkpoint.size, proof.statement_path, checkpoint.root)
        statement = msgspec.json.decode(proof.statement, type=Statement)
        _check_path(proof.leaf, proof.leaf_index, statement.size, proof.leaf_path, statement.root)
        heads = msgspec.json.decode(proof.leaf, type=SessionLeaf).heads
    except ValueError as error:
        raise CheckpointFailed(f"the export's proof is false: {error}") from None
    if heads[0].session != session:
        raise CheckpointFailed(f"the export's proof is for session {heads[0].session}, and not for {session}")
    return heads


def _check_path(leaf: str, index: int, size: int, path: list[bytes], root: bytes) -> None:
    if merkle.root_from_inclusion(merkle.leaf_hash(leaf.encode()), index, size, path) != root:
        raise ValueError("it does not lead to the signed root")


def prove_consistency(log: Log, earlier: str, later: str) -> str:
    """Writes a proof that the later checkpoint extends the earlier one. It holds the later one, and needs no key."""
    old, new = Checkpoint.parse(earlier), Checkpoint.parse(later)
    if old.origin != new.origin or old.size > new.size:
        raise Refused("give two checkpoints of the same name, the earlier one first")
    book = Ledger(log, new.origin)
    book.statements(old)
    hashes = list(map(merkle.leaf_hash, book.statements(new)))
    return format_consistency(old.size, merkle.consistency_proof(hashes, old.size), new)


def verify_consistency(proof: str, checkpoint: str, public_key: File) -> str:
    """Checks that the checkpoint in `proof` extends `checkpoint`, and returns that later one."""
    key = PublicKey.of(public_key)
    old_size, hashes, note = parse_consistency(proof)
    old, new = Checkpoint.verified(checkpoint, key), Checkpoint.verified(note, key)
    if old_size != old.size:
        raise CheckpointFailed(f"the proof starts from checkpoint {old_size}, and not from checkpoint {old.size}")
    if not merkle.is_consistent(old.size, old.root, new.size, new.root, hashes):
        raise CheckpointFailed(f"the proof does not show that checkpoint {new.size} extends checkpoint {old.size}")
    return new.note
