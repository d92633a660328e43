"""The keys of a session's inputs, which last as long as it does."""

from hashlib import blake2b

from turnlog.events.value import Value

_BUCKETS = 256
_DIGEST_BYTES = 16
_ENTRY_BYTES = _DIGEST_BYTES + 8


class InputKeys(Value, frozen=True):
    """An immutable hash table from a key to the input that brought it. Adding one copies a single bucket."""

    buckets: tuple[bytes, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.buckets)

    def input_of(self, key: str) -> int:
        """The input's sequence number; 0 if the key is new."""
        if not (key and self.buckets):
            return 0
        digest = _digest(key)
        bucket = self.buckets[digest[0]]
        at = bucket.find(digest)
        return int.from_bytes(bucket[at + _DIGEST_BYTES : at + _ENTRY_BYTES]) if at >= 0 else 0

    def adding(self, key: str, input: int) -> "InputKeys":
        digest, buckets = _digest(key), list(self.buckets or (b"",) * _BUCKETS)
        buckets[digest[0]] += digest + input.to_bytes(_ENTRY_BYTES - _DIGEST_BYTES)
        return InputKeys(tuple(buckets))


def _digest(key: str) -> bytes:
    return blake2b(key.encode(), digest_size=_DIGEST_BYTES).digest()
