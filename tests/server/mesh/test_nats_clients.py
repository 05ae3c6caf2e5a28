from broker import Station
from tests.doors.nats.clients import Wire


async def test_nats_clients_of_two_stations_publish_and_ask(mesh, exits):
    async def client():
        station = Station(mesh._data(), port=0, nats="127.0.0.1:0", **mesh._options())
        wire = await Wire.open((await exits.enter_async_context(station)).nats_url)
        exits.callback(wire.close)
        await wire.say(wire.connect())
        return wire

    here, there = await client(), await client()
    await there.say(b"SUB a 1\r\n")
    await here.say(b"SUB r 2\r\nPUB a 1\r\nx\r\nPUB a r 1\r\n?\r\n")
    event, request = (await there.until(b"?\r\n")).split(b"x\r\n")
    assert event == b"MSG a 1 1\r\n"
    await there.say(b"PUB %b 1\r\n!\r\n" % request.split()[3])
    assert await here.until(b"!\r\n") == b"MSG r 2 1\r\n"
