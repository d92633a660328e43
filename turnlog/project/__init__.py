"""What settings files, instruction files, commands, skills and memory add to a session."""

from typing import TYPE_CHECKING

from turnlog.project.saving import save_rule

if TYPE_CHECKING:
    from turnlog.config.builder import ConfigBuilder

__all__ = ["contribute", "save_rule"]


async def contribute(builder: "ConfigBuilder") -> None:
    from turnlog.project.apply import apply_files  # `turnlog trust` needs this package, but no actors

    await builder.runtime.threads.run(apply_files, builder)
