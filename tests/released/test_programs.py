"""A program written against the release keeps working."""

import asyncio

import pytest

from tests.released.sources import PRESENT, Python, Serve, broken, program


async def test_the_released_source_is_what_runs(released):
    where = "import broker, station_protocol as p; print(broker.__file__); print(p.__file__)"
    async with Python(released, "-Pc", where) as python:
        assert (await python.line()).startswith(str(released))
        assert (await python.line()).startswith(str(released))


@pytest.mark.parametrize("old", ["client", "station"])
async def test_the_release_and_the_present_work_together(old, released, home):
    client, station = (released, PRESENT) if old == "client" else (PRESENT, released)
    async with Serve(station, home / "data") as serve, program(client, "library") as library:
        assert await library.line() == "restart the station"
        await serve.kill()
        await serve.start()
        assert await library.line() == "done"


async def test_calls_routes_commands_and_tools_change_only_by_additions(released, tmp_path):
    async def answers(source, home):
        async with program(source, "doors", home) as doors:
            return await doors.json()

    before, after = await asyncio.gather(
        answers(released, tmp_path / "before"), answers(PRESENT, tmp_path / "after")
    )
    assert before["tool calls"].keys() == before["tools"].keys()
    assert before["route calls"].keys() == before["routes"].keys()
    assert broken(before, after) == []


def test_only_additions_pass_for_unbroken():
    before = {"a": [{"b": 1}], "c": None, "d": [1]}
    assert broken(before, {"a": [{"b": 1, "new": 2}], "c": None, "d": [1], "new": 3}) == []
    assert broken(before, {"a": [{"b": 2}], "d": [1, 1]}) == [
        "/a/0/b: was 1, is 2",
        "/c: was None, is '<missing>'",
        "/d: was [1], is [1, 1]",
    ]
