"""The context loader: it logs what a project's files add to a turn."""
