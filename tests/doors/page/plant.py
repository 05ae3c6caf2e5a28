"""A busy station, with a little of each kind of trouble, for the console to show."""

import asyncio
import math
import random
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from tempfile import TemporaryDirectory

from broker import Station, connect

PLACES = ("boiler", "dock", "hall", "kiln", "roof")
DECLINED = (
    'Traceback (most recent call last):\n  File "billing.py", line 31\nCardError: card_declined'
)


class Plant:
    def __init__(self, gateway, shop, orders):
        self._gateway, self._shop, self._orders = gateway, shop, orders
        self._random, self._bursts = random.Random(1), 0

    async def burst(self):
        self._bursts += 1
        pick = self._random
        for _ in range(int(40 + 15 * math.sin(self._bursts / 90) + pick.random() * 20)):
            place = pick.choices(PLACES, (8, 1, 3, 5, 2))[0]
            topic = f"sensors.{place}.{pick.choice(('humidity', 'temperature'))}"
            await self._gateway.publish(topic, round(pick.gauss(21, 2), 1))
        await self._shop.publish("logs.shop.info", "checkout took 41 ms")
        await self._shop.request("prices.quote", {"sku": "A-17"})
        order = {"order": 48_210 + self._bursts, "total": round(pick.uniform(9, 180), 2)}
        headers = {"region": pick.choice(("eu-west", "us-east"))}
        await self._orders.append("orders.placed", order | {"currency": "EUR"}, headers=headers)


@asynccontextmanager
async def plant_at_work(station):
    async with AsyncExitStack() as exits:

        def join(name, url=station.url, **options):
            return exits.enter_async_context(connect(url, name=name, **options))

        async def read(events):
            async for _ in events:
                pass

        async def work(group):
            async for job in orders.consume(group):
                failing = group == "billing" and job.seq % 400 == 1
                await (job.reject(DECLINED) if failing else job.ack())

        gateway = await join(None, await station.create_key("gateway", publish=["sensors.>"]))
        shop, archiver = await join("shop"), await join("archiver", transport="tcp")
        await (await join("pricing")).serve("prices.quote", lambda _: {"price": 12.5})
        await (await join("dashboard")).subscribe("sensors.roof.*", capacity=4)
        orders = await shop.open_stream("orders", max_age=7 * 86_400)
        readers = [await archiver.subscribe(p, capacity=4096) for p in ("sensors.>", "logs.>")]
        images = await shop.open_queue("images", max_deliveries=1)
        await images.schedule("nightly", "images.sweep", None, cron="0 3 * * *")
        await images.submit_many("images.resize", [{"width": 640}, {"height": 480}])
        worker = await images.work(lambda job: job.payload["width"] // 2)
        exits.push_async_callback(worker.close)
        site = exits.enter_context(TemporaryDirectory())
        leaf = Station(site, port=0, uplink=await station.create_key("plant7", leaf=True))
        await exits.enter_async_context(leaf)
        jobs = asyncio.gather(*map(read, readers), work("billing"), work("shipping"))
        try:
            yield Plant(gateway, shop, orders)
        finally:
            jobs.cancel()
            with suppress(asyncio.CancelledError):
                await jobs
