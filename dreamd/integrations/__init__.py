"""Connects coding agents: instruction files, hooks and the MCP server."""
