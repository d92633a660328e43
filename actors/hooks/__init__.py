"""The hook runner."""
