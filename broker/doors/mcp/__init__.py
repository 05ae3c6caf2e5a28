"""The front door for agents: one set of MCP tools, served over stdio and over HTTP."""
