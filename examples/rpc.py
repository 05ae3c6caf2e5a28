"""A typed service on two workers, with errors, a request to all of them, and one that leaves."""

import asyncio
import logging
from dataclasses import dataclass
from decimal import Decimal
from tempfile import TemporaryDirectory

from broker import Event, Node, RemoteError, Station, connect

PRICES = {"tea": Decimal("2.50")}


@dataclass
class Order:
    item: str
    count: int


@dataclass
class Quote:
    order: Order
    total: Decimal

    def __str__(self) -> str:
        return f"{self.order.count} x {self.order.item} costs {self.total}"


async def quote(event: Event) -> Quote:
    order: Order = event.payload
    if order.item not in PRICES:
        raise LookupError(f"we do not sell {order.item}")
    return Quote(order, order.count * PRICES[order.item])


async def work(node: Node) -> None:
    await node.serve("shop.quote", quote, type=Order)
    await node.serve("shop.who", lambda _: node.name)


async def main(data_dir: str) -> None:
    async with (
        Station(data_dir, port=0) as station,
        connect(await station.create_key("north", serve=["shop.*"])) as north,
        connect(await station.create_key("south", serve=["shop.*"])) as south,
        connect(station.url) as customer,
    ):
        await work(north)
        await work(south)
        print(await customer.request("shop.quote", Order("tea", 3), type=Quote))
        try:
            await customer.request("shop.quote", Order("coffee", 1))
        except RemoteError as error:
            print("the service raised", error)
        try:
            await customer.request("shop.quote", {"item": "tea", "count": "three"})
        except RemoteError as error:
            print("the service raised", error.type)
        print("workers:", sorted(await customer.request_many("shop.who", timeout=5)))

        async with customer.watch_presence() as changes:
            await north.close()  # It finishes what it has taken first.
            async for change in changes:
                if not change.initial:
                    print(change.name, "is", change.state)
                    break
        print(await customer.request("shop.quote", Order("tea", 3), type=Quote))


logging.getLogger("broker").setLevel(logging.CRITICAL)  # A worker would log each traceback.
with TemporaryDirectory() as directory:
    asyncio.run(main(directory))
