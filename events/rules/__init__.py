"""The rules behind `decide`. Each is a pure function of the state."""
