"""What settings files, instruction files, commands, skills and memory add to a session."""

from turnlog.setup.kit import Kit


async def contribute(kit: Kit) -> None:
    pass
