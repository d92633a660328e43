"""The Merkle tree of RFC 6962, section 2.1, with SHA-256. A tree is given as the hashes of its leaves."""

from collections.abc import Sequence
from hashlib import sha256


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\0" + data).digest()


def root(leaves: Sequence[bytes]) -> bytes:
    level = list(leaves)
    while len(level) > 1:  # a node with no sibling moves up as it is
        level = [*map(_parent, level[::2], level[1::2]), *level[len(level) & ~1 :]]
    return level[0] if level else sha256().digest()


def inclusion_proof(leaves: Sequence[bytes], index: int) -> list[bytes]:
    if len(leaves) == 1:
        return []
    half = _split(len(leaves))
    if index < half:
        return [*inclusion_proof(leaves[:half], index), root(leaves[half:])]
    return [*inclusion_proof(leaves[half:], index - half), root(leaves[:half])]


def root_from_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes]) -> bytes:
    """Gives the root that the proof leads to. Raises `ValueError` if it does not fit a tree of that size."""
    if not 0 <= index < size or (size == 1) == bool(proof):
        raise ValueError("the proof does not fit the tree's size")
    if size == 1:
        return leaf
    half = _split(size)
    if index < half:
        return _parent(root_from_inclusion(leaf, index, half, proof[:-1]), _checked(proof[-1]))
    return _parent(_checked(proof[-1]), root_from_inclusion(leaf, index - half, size - half, proof[:-1]))


def consistency_proof(leaves: Sequence[bytes], old_size: int, *, leftmost: bool = True) -> list[bytes]:
    """Proves that the tree begins with the tree of its first `old_size` leaves, which must be 1 or more."""
    if old_size == len(leaves):
        return [] if leftmost else [root(leaves)]
    half = _split(len(leaves))
    if old_size <= half:
        return [*consistency_proof(leaves[:half], old_size, leftmost=leftmost), root(leaves[half:])]
    return [*consistency_proof(leaves[half:], old_size - half, leftmost=False), root(leaves[:half])]


def is_consistent(old_size: int, old_root: bytes, size: int, new_root: bytes, proof: Sequence[bytes]) -> bool:
    def roots(old: int, new: int, proof: Sequence[bytes], leftmost: bool) -> tuple[bytes, bytes]:
        if old == new:
            [shared] = [old_root, *proof] if leftmost else proof
            return _checked(shared), shared
        *rest, sibling = proof
        half = _split(new)
        if old <= half:
            before, after = roots(old, half, rest, leftmost)
            return before, _parent(after, _checked(sibling))
        before, after = roots(old - half, new - half, rest, False)
        return _parent(_checked(sibling), before), _parent(sibling, after)

    try:
        return 0 < old_size <= size and roots(old_size, size, proof, True) == (old_root, new_root)
    except ValueError:  # too many hashes, or too few
        return False


def _parent(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def _split(size: int) -> int:
    """Gives the largest power of two below `size`."""
    return 1 << (size - 1).bit_length() - 1


def _checked(node: bytes) -> bytes:
    if len(node) != 32:
        raise ValueError("a hash in the proof does not have 32 bytes")
    return node
