import shutil

import pytest
from playwright.async_api import async_playwright

from broker import Limits, Station
from tests.web.clients import PATIENCE_MS, Script, Socket, Tab, sign_in_token

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture
def limits():
    """Parametrize it to change the station's limits."""
    return {}


@pytest.fixture
async def station(tmp_path, exits, limits, caplog):
    station = Station(tmp_path / "data", port=0, http="127.0.0.1:0", limits=Limits(**limits))
    async with station:
        yield station
        await exits.aclose()
    assert [each.message for each in caplog.get_records("call") if each.levelname == "ERROR"] == []


@pytest.fixture
def script(station, exits):
    """`await script(name, url)` is an HTTP client, by default with the `local` key."""

    def script(name=None, url=None, **options):
        client = Script(station.http_url, url or station.url, name, **options)
        return exits.enter_async_context(client)

    return script


@pytest.fixture
async def stranger(station, exits):
    return await exits.enter_async_context(Script(station.http_url))


@pytest.fixture
async def ada(script):
    """The opener of the room `demo`."""
    ada = await script("ada")
    await ada("POST", "/rooms", name="demo", purpose="ship it")
    return ada


@pytest.fixture
async def bob(script, ada):
    """The second member of `demo`, whose join is seq 2."""
    bob = await script("bob")
    await bob("POST", "/rooms/demo/join")
    return bob


@pytest.fixture
def dial(station, exits):
    return lambda: exits.enter_async_context(Socket(station))


@pytest.fixture
async def browser(station):
    """A context of Chromium, in which no script may fail and nothing may leave the station."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need chromium on PATH"
    faults = []

    def on_request(request):
        if not request.url.startswith("http://127.0.0.1:"):
            faults.append(request.url)

    def on_console(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        context = await launched.new_context(viewport={"width": 1280, "height": 720})
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda failure: faults.append(failure.error.stack))
        context.on("request", on_request)
        context.on("console", on_console)
        yield context
        await launched.close()
    assert faults == []


@pytest.fixture
async def tab(station, browser):
    """A tab in which `operator` has followed a sign-in link, and is in the lobby."""
    tab = Tab(await browser.new_page())
    await tab.page.goto(f"{station.http_url}/#sign-in={await sign_in_token(station)}")
    await tab.composer.wait_for()
    return tab
