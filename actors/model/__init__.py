"""The model stream."""
