import os

from broker import connect


async def test_the_console_has_its_commands(station, cli, spawn, exits):
    ada = await exits.enter_async_context(connect(station.url, name="ada"))
    await ada.subscribe("a.>")
    watching = await spawn("topics", "watch", "a.*", "--count", "1")
    await watching.err("watching")
    await ada.publish("a.b", {"text": "\x1b[2J"})
    assert (await watching.end()).out.endswith(' a.b ada {"text":"\\u001b[2J"}\n')
    (branch,) = (await cli("topics", "--json")).lines
    assert (branch["name"], branch["events"], branch["subscribers"]) == ("a", 1, ["ada"])
    (row,) = (await cli("connections", "--match", "a.>")).out.splitlines()[1:]
    await cli("connections", "end", row.split()[0])
    assert (await cli("audit", "--action", "connection", "--json")).json["target"] == "ada"
    assert "has lost events on a.>" in (await cli("trouble")).out
    assert (await cli("connections", "--json")).json["address"] == f"pid {os.getpid()}"
