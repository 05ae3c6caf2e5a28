"""What the release stored opens whole.

The release writes the data directory anew for each test, so it has real keys, a certificate and
identities, of which none is committed.
"""

import pytest

from broker import Conflict, Station, Unauthorized
from broker.store.migrate import migrate
from tests.released.programs.records import http, survey
from tests.released.sources import broken, program


@pytest.mark.parametrize("way", ["sqlite", "migrated", "postgres"])
async def test_what_the_release_stored_opens_whole(way, released, request, home, exits, join):
    data = home / "data"
    store = None if way == "sqlite" else request.getfixturevalue("postgres").new_database()
    async with program(released, "records", data, *[store] * (way == "postgres")) as writer:
        written = await writer.json()  # It is then killed, so SQLite's log is left behind too.
    assert written["empty tables"] == ["artifact_uploads"]  # A start clears that one.
    if way == "migrated":
        await migrate(data, store)
    station = await exits.enter_async_context(
        Station(data, port=0, http="127.0.0.1:0", store=store)
    )

    def moved(url):
        return url.replace(written["address"], "{}:{}".format(*station.address))

    assert broken(written["survey"], await survey(station)) == []
    assert (station.url, station.owner_url) == (moved(written["url"]), moved(written["owner_url"]))
    assert (await join(moved(written["ci_url"]))).name == "ci"
    with pytest.raises(Unauthorized, match="revoked"):
        await join(moved(written["revoked_url"]))
    assert (await http(station, "GET", "/api/v1/me", name="script")).json() == written["script"]
    signed_in = await http(station, "POST", "/ui/session", json={"token": written["sign_in"]})
    assert signed_in.status_code == 204

    ada, bob = await join(station, "ada"), await join(station, "bob")
    room, last_seq = ada.room("demo"), written["survey"]["ada"]["demo"]["info"]["last_seq"]
    again = await room.say("anything", idempotency_key="once")
    assert (again.duplicate, again.message.text) == (True, "283/283 pass")
    assert await bob.get(again.message.refs[0]) == bytes(range(256)) * 5000
    with pytest.raises(Conflict):
        await room.say("mine", kind="lane_claimed", lane="src")
    assert (await ada.ring("bob", "hello")).answer == "accepted"
    sent = await room.say("onwards", after_seq=0)
    assert (sent.message.seq, sent.unseen_before_send) == (last_seq + 1, written["unseen"])
