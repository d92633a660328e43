"""The tool executor, and the interface by which tools plug into it."""
