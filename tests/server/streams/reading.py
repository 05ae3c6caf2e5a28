import pytest

PATIENCE = 30


async def history(stream, *arguments, **options):
    return [record async for record in stream.records(*arguments, **options, follow=False)]


async def take(source, count):
    return [await source.get(PATIENCE) for _ in range(count)]


def seqs(records):
    return [record.seq for record in records]


async def progress(stream, name="workers"):
    """The counts of a group that are not 0."""
    group = next(each for each in (await stream.info()).groups if each.name == name)
    counts = {key: getattr(group, key) for key in ("lag", "held", "dead_letters", "missed")}
    return {key: count for key, count in counts.items() if count}


async def assert_idle(source):
    with pytest.raises(TimeoutError):
        await source.get(0.05)
