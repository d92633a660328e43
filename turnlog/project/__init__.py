"""Reads a project's settings files, instruction files, commands, skills, agents and memory."""

from turnlog.project.saving import save_rule

__all__ = ["save_rule"]
