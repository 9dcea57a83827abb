"""MCP servers as toolsets. Needs the extra `mcp`."""

from agentloop.toolkit.mcp.server import MCPServer

__all__ = ["MCPServer"]
