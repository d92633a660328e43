"""Tools from MCP servers. Importing this package does not import `mcp`, which is slow to load and optional."""

from turnlog.tools.mcp.hosted import register_sdk_transport

__all__ = ["register_sdk_transport"]
