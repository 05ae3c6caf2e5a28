"""A sensor fleet: two members in Python, and one in Node.js that uses the stock NATS client.

Each has a key for its own topics alone. Run `npm install` in the repository first.
"""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from broker import Event, Station, connect


@dataclass
class Reading:
    celsius: float


async def python_sensor(url: str, place: str, celsius: float) -> None:
    stop = asyncio.Event()

    async def on_stop(request: Event) -> str:
        stop.set()
        return f"{place} stops"

    async with connect(url) as node:
        await node.serve(f"control.{place}", on_stop)
        await node.publish(f"sensors.{place}", Reading(celsius))
        await stop.wait()


async def node_sensor(url: str, place: str, port: int) -> None:
    program = Path(__file__).with_name("sensor.mjs")
    process = await asyncio.create_subprocess_exec(
        "node", program, f"127.0.0.1:{port}", place, env=os.environ | {"STATION_URL": url}
    )
    if await process.wait():
        raise RuntimeError("the Node.js sensor failed")


async def main(data_dir: str) -> None:
    async with (
        Station(data_dir, port=0, nats="127.0.0.1:0") as station,
        connect(station.url) as monitor,
        asyncio.TaskGroup() as fleet,
    ):
        places = ("attic", "cellar", "hall")
        attic, cellar, hall = [
            await station.create_key(each, publish=[f"sensors.{each}"], serve=[f"control.{each}"])
            for each in places
        ]
        readings = await monitor.subscribe("sensors.*", type=Reading)
        fleet.create_task(node_sensor(attic, "attic", station.nats_address[1]))
        fleet.create_task(python_sensor(cellar, "cellar", 12.0))
        fleet.create_task(python_sensor(hall, "hall", 21.5))

        events = [await readings.get(timeout=60) for _ in places]
        for event in sorted(events, key=lambda event: event.topic):
            print(event.topic, event.payload)
        for place in places:
            print(await monitor.request(f"control.{place}", "stop", type=str))


with TemporaryDirectory() as directory:
    asyncio.run(main(directory))
