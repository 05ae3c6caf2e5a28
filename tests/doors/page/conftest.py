from contextlib import AsyncExitStack
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright

from broker import Station, connect
from tests.doors.http.clients import Script, sign_in_token
from tests.doors.page import setups
from tests.doors.page.setups import SETUP, Nginx
from tests.doors.page.tab import PATIENCE_MS, Tab
from tests.servers import Nats

fixture = pytest_asyncio.fixture(loop_scope="session")

# On a slow machine a toast would fade, or a press run out, before the test had come to it.
STOP_LONG_TIMERS = """{
    const real = setTimeout;
    window.setTimeout = (work, ms) => real(work, ms >= 3000 ? 3_600_000 : ms);
}"""


@pytest_asyncio.fixture(loop_scope="session", scope="session")
async def launched():
    async with async_playwright() as playwright, await setups.launch(playwright) as browser:
        yield browser


@fixture
async def exits():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def mesh_options(request):
    if SETUP != "mesh":
        yield {}
        return
    with Nats() as nats:
        yield {"store": request.getfixturevalue("postgres").new_database(), "backplane": nats.url}


@fixture
async def site(tmp_path, mesh_options, exits, caplog):
    """The `station` that serves the page at `url`, and the one that is `for_agents`."""

    def start(name, **options):
        station = Station(tmp_path / name, port=0, http="127.0.0.1:0", **mesh_options, **options)
        return exits.enter_async_context(station)

    station = await start("data", behind_proxy=SETUP == "nginx")
    url = station.http_url
    if SETUP == "nginx":
        proxy = exits.enter_context(Nginx().forward_to(station.http_address[1]))
        url = f"https://127.0.0.1:{proxy.port}"
    for_agents = await start("other") if SETUP == "mesh" else station
    yield SimpleNamespace(station=station, url=url, for_agents=for_agents)
    await exits.aclose()
    assert [each.message for each in caplog.get_records("call") if each.levelname == "ERROR"] == []


@pytest.fixture
def station(site):
    return site.for_agents


@pytest.fixture
def join(station, exits):
    """`await join(name)` is a node of the library."""
    return lambda name: exits.enter_async_context(connect(station.url, name=name))


@pytest.fixture
def script(station, exits):
    """`await script(name)` is an HTTP client."""
    return lambda name: exits.enter_async_context(Script(station.http_url, station.url, name))


@fixture
async def ada(join):
    """The room `demo`, as its opener has it."""
    return await (await join("ada")).open_room("demo", purpose="ship it")


@fixture
async def bob(join, ada):
    room = (await join("bob")).room("demo")
    await room.join()
    return room


@fixture
async def browser(launched, site, request):
    """A context in which no script may fail, and nothing may leave the station."""
    faults = []

    def on_request(request):
        if urlsplit(request.url).hostname not in ("127.0.0.1", None):
            faults.append(request.url)

    def on_console(message):
        if "Content Security Policy" in message.text.replace("-", " "):
            faults.append(message.text)

    viewport = {"width": 1280, "height": 720}
    options = {"viewport": viewport, "ignore_https_errors": SETUP == "nginx"}
    async with await launched.new_context(**options, **getattr(request, "param", {})) as context:
        context.set_default_timeout(PATIENCE_MS)
        await context.add_init_script(STOP_LONG_TIMERS)
        context.on("weberror", lambda failure: faults.append(failure.error.stack))
        context.on("request", on_request)
        context.on("console", on_console)
        yield context
    assert faults == []


@fixture
async def tab(site, browser):
    """A tab in which `operator` has followed a sign-in link, and is in the lobby."""
    tab = Tab(await browser.new_page())
    await tab.page.goto(f"{site.url}/#sign-in={await sign_in_token(site.station)}")
    await tab.composer.wait_for()
    return tab


@fixture
async def demo(tab, ada):
    """That tab in `demo`, with all of it read."""
    await tab.api("POST", "/rooms/demo/join")
    await tab.go("#/room/demo")
    await tab.page.get_by_placeholder("Message demo").wait_for()
    await tab.until_read()
    return tab
