"""The set-up that makes an MCP host start `station mcp`, and run `station hook`."""

import json
import os
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from broker.client.home import RUN_NAME, find_url, home
from station_protocol.errors import InvalidRequest
from station_protocol.limits import Limits
from station_protocol.names import check_name

FILES = {"claude-code": ".mcp.json", "codex": "~/.codex/config.toml", "cursor": ".cursor/mcp.json"}
"""Where each host's set-up goes."""


HOOK_FILES = {"claude-code": ".claude/settings.local.json", "codex": "~/.codex/hooks.json"}
WAKE_SECONDS = 7 * 86_400
"""How long a hook waits for a session that stays idle."""


def host_named(host: str, among: Mapping[str, str] = FILES) -> str:
    chosen = "claude-code" if host.lower() == "claude" else host.lower()
    if chosen not in among:
        raise InvalidRequest(f"there is no set-up for {host!r:.80}; choose {', '.join(among)}")
    return chosen


def config(
    host: str, name: str | None = None, url: str | None = None, results: str = "brief"
) -> str:
    """The text for the host's file. It holds a key only if `url` is given."""
    chosen, env = host_named(host), _environment(url)
    words = [*station_command(), "mcp", *_naming(name)]
    words += ["--results", results] * (results != "brief")
    server: dict[str, Any] = {"command": words[0], "args": words[1:]}
    if chosen == "codex":
        return _toml(server, env)
    server = {"type": "stdio", **server, **({"env": env} if env else {})}
    return json.dumps({"mcpServers": {"station": server}}, indent=2, ensure_ascii=False)


def with_station(command: list[str]) -> list[str]:
    """A command of Claude Code or Codex, with the set-up among its options, and so in no file."""
    at = next((n for n, word in enumerate(command) if Path(word).stem in ("claude", "codex")), None)
    if at is None:
        return command
    if Path(command[at]).stem == "claude":
        more = [f"--mcp-config={config('claude-code')}", "--allowedTools=mcp__station"]
    else:
        program, *arguments = [*station_command(), "mcp"]
        server = _assignments(_for_codex({"command": program, "args": arguments}, {}))
        more = [word for each in server for word in ("-c", f"mcp_servers.station.{each}")]
        at += command[at + 1 : at + 2] == ["exec"]
    return [*command[: at + 1], *more, *command[at + 1 :]]


def hook_config(
    host: str, name: str | None = None, url: str | None = None, limits: Sequence[str] = ()
) -> str:
    """A hook gets nothing of the MCP server's environment, so its command carries its own."""
    chosen = host_named(host, HOOK_FILES)
    variables = [f"{key}={shlex.quote(value)}" for key, value in _environment(url).items()]
    # With exec, the hook's parent is the host itself.
    words = shlex.join(["exec", *station_command(), "hook", chosen, *_naming(name)])
    show = {"type": "command", "command": " ".join([*variables, words]), "timeout": 20}
    wake = show | {"command": f"{show['command']} {shlex.join(['--wake', *limits])}"}
    if chosen == "claude-code":
        wake |= {"asyncRewake": True, "timeout": WAKE_SECONDS}
    events = {"UserPromptSubmit": show, "SessionStart": wake, "Stop": wake}
    events["StopFailure" if chosen == "claude-code" else "SessionEnd"] = wake
    hooks = {event: [{"hooks": [hook]}] for event, hook in events.items()}
    return json.dumps({"hooks": hooks}, indent=2, ensure_ascii=False)


def station_command() -> list[str]:
    """By absolute path, since a host's PATH seldom holds this environment."""
    script = shutil.which("station", path=sysconfig.get_path("scripts"))
    # -P, or a project's own `broker` directory would be taken for ours.
    return [script] if script else [sys.executable, "-P", "-m", "broker"]


def _naming(name: str | None) -> list[str]:
    if name is None:
        return []
    check_name(name)
    return ["--name", name]


def _environment(url: str | None) -> dict[str, str]:
    env = {"STATION_HOME": str(home().absolute())} if _home_is_chosen() else {}
    if url is not None:
        # Not as an argument, which any account can see in the list of processes.
        env["STATION_URL"] = find_url(url).reveal()
    return env


def _home_is_chosen() -> bool:
    """By variables that a host may not pass on."""
    return bool(os.environ.get("STATION_HOME") or os.environ.get("XDG_DATA_HOME"))


def _toml(server: dict[str, Any], env: dict[str, str]) -> str:
    tables = [["[mcp_servers.station]", *_assignments(_for_codex(server, env))]]
    tables += [["[mcp_servers.station.env]", *_assignments(env)]] * bool(env)
    return "\n\n".join(map("\n".join, tables))


def _assignments(entries: Mapping[str, Any]) -> list[str]:
    """These JSON values are TOML too."""
    return [f"{key} = {json.dumps(each, ensure_ascii=False)}" for key, each in entries.items()]


def _for_codex(server: dict[str, Any], env: Mapping[str, str]) -> dict[str, Any]:
    passed_on = ("STATION_URL", "STATION_NAME", RUN_NAME, "STATION_HOME", "XDG_DATA_HOME")
    return server | {
        "required": True,  # Or a turn may begin before the tools are there.
        "startup_timeout_sec": 30,
        "tool_timeout_sec": int(Limits().wait_seconds) + 60,
        "env_vars": [each for each in passed_on if each not in env],  # It passes on no others.
    }
