import asyncio
import time


async def test_a_burst_does_not_keep_the_loop_from_a_program_that_then_blocks(station, join):
    node = await join(station)
    events = await node.subscribe("t", capacity=10_000)
    for _ in range(5000):
        await node.publish("t", b"")
    await node.flush()
    loop = asyncio.get_running_loop()
    for call, in_burst in (
        (events.get, lambda: events._burst is not None),
        (lambda: node.publish("t", b""), lambda: node._outbox.in_burst),
    ):
        while not in_burst():  # Reading or publishing without a pause begins one.
            await call()
        turned = []
        loop.call_soon(turned.append, True)
        while in_burst():  # The loop stands still, so only the timer's thread can end it.
            time.sleep(0.005)  # noqa: ASYNC251
        for _ in range(2):
            await call()
            time.sleep(0.01)  # noqa: ASYNC251
        assert turned
