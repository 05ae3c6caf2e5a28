"""The tools. Each translates its arguments to declared operations, and holds no rule."""

# Importing a module enters its tools, and so this is the order in which they are listed.
from broker.doors.mcp.tools import talk, rooms, artifacts, work  # noqa: F401, I001
from broker.doors.mcp.tools.base import TOOLS

__all__ = ["TOOLS"]
