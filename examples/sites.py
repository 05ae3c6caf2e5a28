"""Two sites and a centre. One site's cable is cut: it works on alone, and then catches up."""

import asyncio
import logging
import os
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from broker import Limits, NoResponders, Station, connect


class Plug(asyncio.DatagramProtocol):
    """One end of a cable: what comes in here leaves at the other end, unless it is cut."""

    cut = False
    peer = None

    def connection_made(self, transport):
        self.socket = transport

    def datagram_received(self, data, sender):
        self.peer = sender
        if not Plug.cut:
            self.other.socket.sendto(data, self.other.peer)


async def through_a_cable(url, centre, stack):
    listen = asyncio.get_running_loop().create_datagram_endpoint
    (near_socket, near), (far_socket, far) = [await listen(Plug, ("127.0.0.1", 0)) for _ in "ab"]
    near.other, far.other, far.peer = far, near, centre.address
    stack.callback(near_socket.close)
    stack.callback(far_socket.close)
    port = near_socket.get_extra_info("sockname")[1]
    return url.replace(f":{centre.address[1]}?", f":{port}?")


async def until(station, **wanted):
    while True:
        (uplink,) = await station.uplinks()
        if all(getattr(uplink, name) == value for name, value in wanted.items()):
            return
        await asyncio.sleep(0.05)


async def main(root, stack):
    hasty = Limits(heartbeat_seconds=0.2, silence_seconds=1)  # By default it takes 15 s to notice.
    centre = await stack.enter_async_context(Station(root / "centre", port=0, limits=hasty))
    office = await stack.enter_async_context(connect(centre.url))
    readings = await office.open_stream("readings", ["*.readings.>"])
    config = await office.open_stream("config", ["config.*"], keep_last=True)
    await config.append("config.interval", 60)
    await office.serve("office.price", lambda request: 42)

    sites = {}
    for name in ("north", "south"):
        rights = {"publish": [f"{name}.>", "office.>"], "subscribe": ["config.>"]}
        url = await centre.create_key(name, leaf=True, **rights)
        url = await through_a_cable(url, centre, stack) if name == "south" else url
        station = await stack.enter_async_context(Station(root / name, port=0, uplink=url))
        device = await stack.enter_async_context(connect(station.url))
        await device.open_stream("readings", [f"{name}.readings.>"], forward=True)
        await device.open_stream("config", mirror=True)
        await device.stream("readings").append_many(f"{name}.readings.boiler", range(100))
        await until(station, state="up", backlog=0)
        sites[name] = station, device
    south, device = sites["south"]
    await anext(device.stream("config").records())
    print(f"the centre has {(await readings.info()).records} readings")
    print(f"south asks the office: {await device.request('office.price')}")

    Plug.cut = True
    await until(south, state="down")
    await config.append("config.interval", 5)
    await device.stream("readings").append_many("south.readings.boiler", range(100, 1100))
    try:
        await device.request("office.price")
    except NoResponders:
        print("the cable is cut, and south hears at once that nobody can answer")
    lag = (await device.stream("readings").info()).uplink.lag
    interval = (await device.stream("config").last("config.interval")).payload
    print(f"south works on: {lag} readings wait, and its interval is still {interval}")

    Plug.cut = False
    await until(south, state="up", backlog=0)
    found = [each async for each in readings.records(follow=False)]
    whole = [each.payload for each in found if each.origin.station == "south"] == [*range(1100)]
    print(f"the centre has {len(found)} readings; those of south once and in order: {whole}")
    change = await anext(device.stream("config").records(after_seq=1))
    print(f"south's interval is now {change.payload}")


async def run():
    with tempfile.TemporaryDirectory() as root:
        async with AsyncExitStack() as stack:
            await main(Path(root), stack)


if __name__ == "__main__":
    os.environ["STATION_TRANSPORT"] = "quic"  # The cable carries only UDP.
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(run())
