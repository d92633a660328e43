"""The tool executor, and the tools."""
