"""The base of everything that is logged or kept in a state."""

import msgspec


class Value(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Stored as an array, so the order of fields is part of the format: add new ones last, with a default."""
