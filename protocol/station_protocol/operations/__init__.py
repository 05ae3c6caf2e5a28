"""Each call that a station answers, declared once for QUIC, HTTP and MCP."""
