"""Which topics a stream may hold, and who may do what with it."""

from itertools import product

import pytest

from broker import Conflict, Forbidden, InvalidRequest
from station_protocol.topics import covers, overlap
from tests.server.streams.reading import history, seqs


def test_an_overlap_matches_just_what_both_patterns_match():
    def spelt(tokens, last):
        return [
            ".".join((*s, end)) for n in range(3) for s in product(tokens, repeat=n) for end in last
        ]

    topics = [*spelt("abc", "abc"), "a.b.a.b"]
    for one, other in product(spelt("ab*", "ab*>"), repeat=2):
        shared = overlap(one, other)
        both = [topic for topic in topics if covers(one, topic) and covers(other, topic)]
        assert both == [topic for topic in topics if shared and covers(shared, topic)]


async def test_a_topic_belongs_to_one_stream(node, jobs):
    with pytest.raises(Conflict, match=r"'jobs' holds 'jobs\.a'"):
        await node.open_stream("other", ["*.a"])
    await jobs.update(patterns=["jobs.b"], max_age=5)
    await node.open_stream("other", ["*.a"])
    await node.open_stream("jobs")
    assert [(each.name, each.patterns, each.max_age) for each in await node.streams()] == [
        ("jobs", ["jobs.b"], 5),
        ("other", ["*.a"], None),
    ]
    with pytest.raises(Conflict, match="keep_last"):
        await node.open_stream("jobs", keep_last=True)
    for name, patterns in [("a b", None), ("rooms", ["agents.room.>"]), ("x", ["a.>.b"])]:
        with pytest.raises(InvalidRequest):
            await node.open_stream(name, patterns)


async def test_opening_changes_nothing_and_an_update_only_what_it_names(lone, join):
    node = await join(lone)
    jobs = await node.open_stream("jobs", ["a.>", "b.>"], max_age=60, max_bytes=1000)
    await node.open_stream("jobs", ["b.>", "a.>"], max_age=60)
    with pytest.raises(Conflict, match=r"patterns=.*b\.>.*not.*max_age=60\.0, not 1.*update"):
        await node.open_stream("jobs", ["a.>"], max_age=1)
    info = await jobs.update(max_bytes=None)
    assert (info.patterns, info.max_age, info.max_bytes) == (["a.>", "b.>"], 60, None)
    with pytest.raises(InvalidRequest, match="max_age"):
        await jobs.append("a.a", 0, delay=60)
    await jobs.append_many("a.a", range(2), idempotency_key="k")
    with pytest.raises(Conflict, match="batch of 2"):
        await jobs.append_many("a.a", range(4), idempotency_key="k")


async def test_only_a_reader_that_knew_a_topic_hears_of_its_removal(lone, join):
    state = await (await join(lone)).open_stream("state", keep_last=True)
    await state.append("state.a", 1)
    early = state.records(type=int)
    await early.get(30)
    assert await state.remove("state.a") == 1
    gone = await early.get(30)
    assert (gone.topic, gone.removed, gone.payload) == ("state.a", True, None)
    assert await history(state) == await state.latest() == []


async def test_each_key_may_do_what_its_patterns_allow(lone, join):
    maker = await join(lone, "maker")
    jobs = await maker.open_stream("jobs")
    await jobs.append_many("jobs.a", range(20))
    await (await jobs.consume("workers").get(30)).reject()
    calls = {
        "open": lambda node, _: node.open_stream("jobs", ["jobs.>"]),
        "info": lambda _, stream: stream.info(),
        "append": lambda _, stream: stream.append("jobs.a", 0),
        "read": lambda _, stream: history(stream),
        "read part": lambda _, stream: history(stream, 0, "*.a"),
        "latest": lambda _, stream: stream.latest(),
        "last": lambda _, stream: stream.last("jobs.a"),
        "consume": lambda _, stream: stream.consume("workers", prefetch=1).get(30),
        "consume part": lambda _, stream: stream.consume("part", pattern="jobs.a").get(30),
        "letters": lambda _, stream: stream.dead_letters("workers"),
        "redrive": lambda _, stream: stream.redrive("workers", 99),
        "change": lambda _, stream: stream.update(max_age=999),
        "purge": lambda _, stream: stream.purge(2),
        "delete group": lambda _, stream: stream.delete_group("workers"),
        "delete": lambda _, stream: stream.delete(),
    }
    reads, works = (
        "read, read part, latest, last, letters",
        "consume, consume part, letters, redrive",
    )
    keys = [
        ({"publish": ["x.>"], "subscribe": ["x.>"], "serve": ["x.>"]}, ""),
        ({"publish": ["jobs.a"]}, "open, info, append"),
        ({"subscribe": ["jobs.a"]}, "open, info, read part, last"),
        ({"subscribe": ["jobs.>"]}, f"open, info, {reads}"),
        ({"serve": ["jobs.a"]}, "open, info, consume part"),
        ({"serve": ["jobs.>"]}, f"open, info, {works}"),
        ({}, f"open, info, append, {reads}, {works}"),
        (None, ", ".join(calls)),
    ]
    for number, (grants, expected) in enumerate(keys):
        url = lone.owner_url if grants is None else await lone.create_key(f"k{number}", **grants)
        node = await join(url)
        assert len(await node.streams()) == bool(expected)
        allowed = set()
        for name, call in calls.items():
            try:
                await call(node, node.stream("jobs"))
                allowed.add(name)
            except Forbidden:
                pass
        assert allowed == set(filter(None, expected.split(", "))), grants


async def test_opening_gives_no_right_to_other_topics(lone, join):
    narrow = await join(await lone.create_key("k", subscribe=["mine.>"], publish=["theirs.>"]))
    for patterns in ([">"], ["mine.>", "theirs.>"]):
        with pytest.raises(Forbidden, match="--subscribe"):
            await narrow.open_stream("grab", patterns)
    owner = await join(lone.owner_url)
    moved = await owner.open_stream("moved", ["secret.>"])
    await moved.append("secret.a", "hidden")
    await moved.update(patterns=["mine.>"])
    await moved.append("mine.a", "shown")
    with pytest.raises(Forbidden, match="may not read all"):
        await history(narrow.stream("moved"))
    assert seqs(await history(narrow.stream("moved"), 0, "mine.>")) == [2]


async def test_a_pattern_that_matches_nothing_is_refused_and_makes_no_group(lone, join):
    jobs = await (await join(lone)).open_stream("jobs")
    sensor = (await join(await lone.create_key("k", publish=["jobs.a"]))).stream("jobs")
    for stream in (jobs, sensor):
        for source in (stream.records(pattern="job.*"), stream.consume("workers", pattern="job.*")):
            with pytest.raises(InvalidRequest, match=r"matches no topic .* holds jobs\."):
                await source.get(30)
    assert (await jobs.info()).groups == []
