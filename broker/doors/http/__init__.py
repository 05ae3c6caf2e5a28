"""The HTTP front door: the API for scripts, `/mcp` for agents, and the page for people."""

from broker.doors.http.app import WebServer

__all__ = ["WebServer"]
