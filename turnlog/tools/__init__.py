"""The tools: Python functions, the built-in ones and MCP servers. They plug into the executor."""
