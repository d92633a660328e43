"""Signed checkpoints: one short note that vouches for every session in the store (docs/checkpoints.md).

merkle    RFC 6962's tree and proofs
notes     C2SP's signed note and checkpoint, with Ed25519
ledger    what the store keeps of each checkpoint, and the two trees that are made of that
signing   making the next checkpoint
proofs    what an outsider can check with no store
"""
