"""The examples, and the code in the README and the tutorial, run as they stand."""

import re
from pathlib import Path

import pytest

from tests.processes import Child

ROOT = Path(__file__).parents[1]


async def output_of(*arguments):
    async with Child(*arguments) as child:
        output, _ = await child.process.communicate()
        assert child.process.returncode == 0
    return output.decode().splitlines()


async def test_pubsub():
    assert await output_of(ROOT / "examples/pubsub.py") == [
        "sensors.hall.temp {'celsius': 21.5}",
        "jobs for each worker: [5, 5]",
        "1 + 2 = 3",
    ]


async def test_blocking(station, monkeypatch):
    monkeypatch.setenv("STATION_URL", station.url)
    assert await output_of(ROOT / "examples/blocking.py") == [
        "256 waiting, 744 dropped",
        "the oldest was kept: 0",
    ]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
async def test_a_page_prints_what_its_comments_say(station, monkeypatch, page):
    monkeypatch.setenv("STATION_URL", station.url)
    programs = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    # Twice, since none may trip over what its first run stored.
    source = "\n".join(programs * 2)
    promised = re.findall(r"print\(.*\)  # (.*)", source)
    assert promised
    assert await output_of("-c", source) == promised


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


def test_the_links_between_pages_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("[!.]*/*.md")]
    links = [
        (page.parent / (target or page.name), anchor)
        for page in pages
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > 20
    assert [file for file, _ in links if not file.exists()] == []
    assert [(file, to) for file, to in links if to and to not in anchors(file)] == []


async def test_rpc():
    assert await output_of(ROOT / "examples/rpc.py") == [
        "3 x tea costs 7.50",
        "the service raised LookupError: we do not sell coffee",
        "the service raised InvalidPayload",
        "workers: ['north', 'south']",
        "north is offline",
        "3 x tea costs 7.50",
    ]


async def test_tracing():
    assert await output_of(ROOT / "examples/tracing.py") == [
        "serve stock.count, under ask stock.count",
        "ask stock.count, under serve shop.order",
        "serve shop.order, under ask shop.order",
        "ask shop.order, under nothing",
        "traces: 1",
    ]


@pytest.mark.long
async def test_sites():
    assert await output_of(ROOT / "examples/sites.py") == [
        "the centre has 200 readings",
        "south asks the office: 42",
        "the cable is cut, and south hears at once that nobody can answer",
        "south works on: 1000 readings wait, and its interval is still 60",
        "the centre has 1200 readings; those of south once and in order: True",
        "south's interval is now 5",
    ]
