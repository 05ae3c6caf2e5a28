"""The set-up that makes an MCP host start `station mcp`."""

import json
import os
import shutil
import sys
import sysconfig
from typing import Any

from broker.client.home import find_url, home
from station_protocol.errors import InvalidRequest
from station_protocol.limits import Limits
from station_protocol.names import check_name

FILES = {"claude-code": ".mcp.json", "codex": "~/.codex/config.toml", "cursor": ".cursor/mcp.json"}
"""Where each host's set-up goes."""


def config(host: str, name: str | None = None, url: str | None = None) -> str:
    """The text for the host's file. It holds a key only if `url` is given."""
    chosen = "claude-code" if host.lower() == "claude" else host.lower()
    if chosen not in FILES:
        raise InvalidRequest(f"there is no set-up for {host!r:.80}; choose {', '.join(FILES)}")
    command, *args = *station_command(), "mcp"
    if name is not None:
        check_name(name)
        args += ["--name", name]
    env = {"STATION_HOME": str(home().absolute())} if _home_is_chosen() else {}
    if url is not None:
        # Not as an argument, which any account can see in the list of processes.
        env["STATION_URL"] = find_url(url).reveal()
    server: dict[str, Any] = {"command": command, "args": args}
    if chosen == "codex":
        return _toml(server, env)
    server = {"type": "stdio", **server, **({"env": env} if env else {})}
    return json.dumps({"mcpServers": {"station": server}}, indent=2, ensure_ascii=False)


def station_command() -> list[str]:
    """By absolute path, since a host's PATH seldom holds this environment."""
    script = shutil.which("station", path=sysconfig.get_path("scripts"))
    # -P, or a project's own `broker` directory would be taken for ours.
    return [script] if script else [sys.executable, "-P", "-m", "broker"]


def _home_is_chosen() -> bool:
    """By variables that a host may not pass on."""
    return bool(os.environ.get("STATION_HOME") or os.environ.get("XDG_DATA_HOME"))


def _toml(server: dict[str, Any], env: dict[str, str]) -> str:
    def table(title: str, entries: dict[str, Any]) -> str:
        # These JSON values are TOML too.
        lines = (f"{key} = {json.dumps(each, ensure_ascii=False)}" for key, each in entries.items())
        return "\n".join([f"[{title}]", *lines])

    server = server | {
        "startup_timeout_sec": 30,
        "tool_timeout_sec": int(Limits().wait_seconds) + 60,
    }
    if "STATION_URL" not in env:
        server["env_vars"] = ["STATION_URL"]  # Codex passes on only what is listed.
    tables = [table("mcp_servers.station", server)]
    if env:
        tables.append(table("mcp_servers.station.env", env))
    return "\n\n".join(tables)
