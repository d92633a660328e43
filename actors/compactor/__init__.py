"""The compactor: it writes the summaries that the rules ask for."""
