"""What MCP servers add to a session."""

from turnlog.setup.kit import Kit


async def contribute(kit: Kit) -> None:
    pass
