"""The default backend: LMDB in a folder on this machine."""
