"""One OpenTelemetry trace through two services, carried by the W3C `traceparent` header.

It needs `pip install opentelemetry-sdk`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from tempfile import TemporaryDirectory

from opentelemetry import propagate
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind

from broker import Event, Node, Station, connect

Handler = Callable[[Event], Awaitable[object]]

exporter = InMemorySpanExporter()  # A real program would export to its collector.
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
tracer = provider.get_tracer("shop")


async def ask(node: Node, topic: str, payload: object) -> object:
    with tracer.start_as_current_span(f"ask {topic}", kind=SpanKind.CLIENT):
        headers: dict[str, str] = {}
        propagate.inject(headers)
        return await node.request(topic, payload, headers=headers)


def traced(handler: Handler) -> Handler:
    async def handle(event: Event) -> object:
        parent = propagate.extract(event.headers)
        with tracer.start_as_current_span(f"serve {event.topic}", parent, SpanKind.SERVER):
            return await handler(event)

    return handle


async def main(data_dir: str) -> None:
    async with (
        Station(data_dir, port=0) as station,
        connect(station.url) as customer,
        connect(station.url) as shop,
        connect(station.url) as stock,
    ):

        async def order(event: Event) -> bool:
            return await ask(shop, "stock.count", event.payload) != 0

        async def count(event: Event) -> int:
            return {"tea": 12}.get(event.payload, 0)

        await shop.serve("shop.order", traced(order))
        await stock.serve("stock.count", traced(count))
        await ask(customer, "shop.order", "tea")

    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    for span in spans:
        print(f"{span.name}, under {names[span.parent.span_id] if span.parent else 'nothing'}")
    print("traces:", len({span.context.trace_id for span in spans}))


with TemporaryDirectory() as directory:
    asyncio.run(main(directory))
