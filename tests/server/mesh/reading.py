import asyncio


async def drained(subscription):
    """The payloads that wait in its inbox."""
    return [(await subscription.get()).payload for _ in range(subscription.pending)]


async def flush(*nodes):
    for node in nodes:
        await node.flush()


async def heals(publisher, subscription):
    """Publish until the link is whole again."""
    async with asyncio.timeout(30):
        while True:
            await publisher.publish(subscription.pattern, "healed")
            await publisher.flush()
            if "healed" in await drained(subscription):
                return
            await asyncio.sleep(0.02)
