"""The workflows, offered to clients of other protocols: MCP and AG-UI."""
