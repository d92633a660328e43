"""Erasing a text, or an event's content, wherever it was copied.

finder   where in a string the text stands, whole, in part or in another spelling
values   a JSON value without it, and still valid
survey   which content changes, with the digests that depend on it
erasure  the one transaction, and destroying the old keys
"""
