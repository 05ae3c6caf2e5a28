import json
import os
import tomllib

import pytest

from broker import InvalidRequest
from broker.doors.mcp.hosts import config

URL = f"quic://given@station.example:4433?pin={'a' * 64}"


def entry(host, *arguments):
    text = config(host, *arguments)
    servers = (
        tomllib.loads(text)["mcp_servers"] if host == "codex" else json.loads(text)["mcpServers"]
    )
    return servers["station"]


@pytest.mark.parametrize("host", ["claude-code", "claude", "codex", "cursor"])
def test_the_set_up_names_a_program_and_only_a_key_that_was_given(host, monkeypatch, tmp_path):
    home = str(tmp_path / 'a "b" \\ é😀')
    monkeypatch.setenv("STATION_HOME", home)
    monkeypatch.setenv("STATION_URL", URL.replace("given", "ambient"))
    server = entry(host, "アダ", URL)
    assert os.path.isabs(server["command"])  # noqa: PTH117
    assert os.access(server["command"], os.X_OK)
    assert server["args"][-3:] == ["mcp", "--name", "アダ"]
    assert server["env"] == {"STATION_HOME": home, "STATION_URL": URL}
    assert "ambient" not in config(host, None, None)
    assert entry(host, None, None)["args"][-1] == "mcp"
    assert entry(host, None, None, "full")["args"][-2:] == ["--results", "full"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("vim", None, None), "choose claude-code, codex, cursor"),
        (("codex", "a b", None), "a space"),
        (("codex", None, "http://station.example"), "not a station URL"),
    ],
)
def test_a_set_up_that_could_not_work_is_refused(arguments, words):
    with pytest.raises(InvalidRequest, match=words):
        config(*arguments)


async def test_printing_a_set_up_loads_no_sdk(child):
    probe = await child("import sys, broker.doors.mcp.hosts; print('mcp' in sys.modules)")
    assert await probe.line() == "False"
