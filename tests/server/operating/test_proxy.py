"""The manual's recipe for nginx, in a browser."""

import pytest
from playwright.async_api import async_playwright

from broker import Forbidden, InvalidRequest, Station
from broker.doors.http.site import Site
from tests.doors.http.clients import sign_in_token
from tests.doors.page.setups import Nginx, launch
from tests.doors.page.tab import PATIENCE_MS


@pytest.mark.long
async def test_the_page_works_on_another_port_with_the_default_host(tmp_path, exits, join):
    nginx = Nginx()
    station = await exits.enter_async_context(
        Station(tmp_path, port=0, http="127.0.0.1:0", behind_proxy=True, advertise="localhost")
    )
    exits.enter_context(nginx.forward_to(station.http_address[1]))
    lobby = (await join(station, "ada")).room("lobby")
    async with async_playwright() as playwright:
        browser = await launch(playwright)
        page = await browser.new_page(ignore_https_errors=True)
        page.set_default_timeout(PATIENCE_MS)
        await page.goto(f"https://localhost:{nginx.port}/#sign-in={await sign_in_token(station)}")
        await page.locator("textarea").first.wait_for()
        await lobby.say("live, through the proxy")
        await page.get_by_text("live, through the proxy").first.wait_for()
        await browser.close()


def test_the_public_url_is_the_link_and_an_origin_and_other_sites_stay_out():
    site = Site("127.0.0.1", None, True, None, "https://Station.example:8443/")
    assert site.url(4480) == "https://station.example:8443"
    site.check({"host": "127.0.0.1:4480", "origin": "https://station.example:8443"})
    for fetch_site in ("same-site", "cross-site", None):
        with pytest.raises(Forbidden, match="Origin"):
            site.check({"origin": "https://station.example", "sec-fetch-site": fetch_site})
    for unfit in ("http://station.example", "https://station.example/station", "station.example"):
        with pytest.raises(InvalidRequest, match="https://HOST"):
            Site("127.0.0.1", None, True, None, unfit)
