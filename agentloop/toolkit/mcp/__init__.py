"""MCP servers as toolsets. The SDK loads when the first server is declared."""
