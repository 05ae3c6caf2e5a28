"""Wildcards, a queue group, and a request, on a station of its own."""

import asyncio
from tempfile import TemporaryDirectory

from broker import Station, connect


async def main(data_dir: str) -> None:
    async with (
        Station(data_dir, port=0) as station,
        connect(station.url) as sensor,
        connect(station.url) as service,
    ):
        temperatures = await service.subscribe("sensors.*.temp")
        await sensor.publish("sensors.hall.temp", {"celsius": 21.5})
        event = await temperatures.get(timeout=5)
        print(event.topic, event.payload)

        workers = [await service.subscribe("jobs", group="workers") for _ in range(2)]
        for job in range(10):
            await sensor.publish("jobs", job)
        await sensor.flush()
        await service.flush()
        print("jobs for each worker:", [worker.pending for worker in workers])

        requests = await service.subscribe("svc.add")
        asking = asyncio.create_task(sensor.request("svc.add", [1, 2]))
        request = await requests.get(timeout=5)
        await request.reply(sum(request.payload))
        print("1 + 2 =", await asking)


with TemporaryDirectory() as directory:
    asyncio.run(main(directory))
