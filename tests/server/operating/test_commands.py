"""The owner's commands for keys, on a running station and on a stopped one."""

from broker import Station
from tests.cli.conftest import cli  # noqa: F401


async def test_create_rotate_list_and_audit(cli, home, join):  # noqa: F811
    async with Station(home / "data", port=0):
        bounds = ("--max-sends", 5, "--max-stored", "1MiB", "--expires", "90d")
        await cli("keys", "create", "door", "--room", "site.*", "--read-room", "news", *bounds)
        rotated = await cli("keys", "rotate", "door", "--grace", "10m")
        assert len(rotated.out.splitlines()) == 1 and "works for 10 min more" in rotated.err
        node = await join(rotated.out)
        assert node.name == "door"
        await node.close()
    changed = await cli(
        "keys", "set-bounds", "door", "--max-events", 9, "--max-connections", 0, "--json"
    )
    assert changed.json["bounds"] == {
        "events_per_second": 9,
        "sends_per_second": 5,
        "stored_bytes": 2**20,
    }
    listed = (await cli("keys", "list")).out
    for fact in (
        "room site.*; read-room news",
        "5 sends/s",
        "1 MiB",
        "in 89 d",
        "old secret ends in",
    ):
        assert fact in listed
    await cli("keys", "revoke", "door")
    log = [(each["actor"], each["action"]) for each in (await cli("audit", "--json")).lines]
    assert log[:2] == [("owner", "key.create"), ("owner", "key.rotate")]
    assert log[2:] == [("station", "key.set_bounds"), ("station", "key.revoke")]
    assert "key.create" not in (await cli("audit", "--limit", 2)).out
    assert (await cli("audit", "--prune", "1d", "--json")).json == {"removed": 0}
