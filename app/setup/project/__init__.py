"""What settings files, instruction files, commands, skills and memory add to a session."""

from typing import TYPE_CHECKING

from turnlog.setup.project.saving import save_rule

if TYPE_CHECKING:
    from turnlog.setup.kit import Kit

__all__ = ["contribute", "save_rule"]


async def contribute(kit: "Kit") -> None:
    from turnlog.setup.project.fitting import fit_out  # `turnlog trust` needs this package, but no actors

    await kit.runtime.threads.run(fit_out, kit)
