async def drained(subscription):
    """The payloads that wait in its inbox."""
    return [(await subscription.get()).payload for _ in range(subscription.pending)]


async def flush(*nodes):
    for node in nodes:
        await node.flush()
