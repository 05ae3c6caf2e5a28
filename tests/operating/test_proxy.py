"""The manual's recipe for nginx, in a browser."""

import re
import shutil
import socket
from contextlib import suppress
from pathlib import Path

import pytest
from playwright.async_api import async_playwright

from broker import Forbidden, InvalidRequest, Station
from broker.transport.certificates import make_certificate
from broker.web.site import Site
from tests.servers import Server, find_program
from tests.web.clients import PATIENCE_MS, sign_in_token
from tests.web.conftest import OFFLINE

RECIPES = Path(__file__).parents[2] / "docs" / "recipes.md"


class Nginx(Server):
    def forward_to(self, port):
        certificate = make_certificate([])
        (self.directory / "station.pem").write_bytes(certificate.chain_pem)
        (self.directory / "station.key").write_bytes(certificate.key_pem)
        (server,) = re.findall(r"```nginx\n(.*?)```", RECIPES.read_text(), re.DOTALL)
        server = server.replace("8443", f"127.0.0.1:{self.port}").replace(":4480", f":{port}")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        (self.directory / "nginx.conf").write_text(
            "daemon off; master_process off; pid pid; events {} "
            f"http {{ access_log off; {paths} {server.replace('/etc/nginx/', '')} }}"
        )
        return self

    def command(self):
        program = find_program("nginx", "nginx", "usr/sbin")
        return [program, "-p", self.directory, "-c", "nginx.conf", "-e", "stderr"]

    def answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False


async def test_the_page_works_on_another_port_with_the_default_host(tmp_path, exits, join):
    nginx = Nginx()
    station = await exits.enter_async_context(
        Station(tmp_path, port=0, http="127.0.0.1:0", behind_proxy=True, advertise="localhost")
    )
    exits.enter_context(nginx.forward_to(station.http_address[1]))
    lobby = (await join(station, "ada")).room("lobby")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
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
