"""Where the page runs. `make test` has Chromium at one station, and `make page` the others."""

import os
import re
import shutil
import socket
from contextlib import suppress
from pathlib import Path

import pytest

from broker.transport.certificates import make_certificate
from tests.servers import Server, find_program

RECIPES = Path(__file__).parents[3] / "docs" / "recipes.md"
SETUP = os.environ.get("PAGE_SETUP", "chromium")
assert SETUP in ("chromium", "firefox", "nginx", "mesh", "whole"), SETUP
WHOLE = SETUP == "whole"
"""Chromium again, with what is too dear for every run: phone width, and a very long room."""

thorough = pytest.mark.skipif("PAGE_SETUP" not in os.environ, reason="`make page` runs it")

# The tests share a browser, and with that an event loop.
shared_loop = pytest.mark.asyncio(loop_scope="session")


def not_on(*setups, reason):
    return pytest.mark.skipif(SETUP in setups, reason=reason)


OFFLINE_CHROMIUM = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
_OFFLINE_FIREFOX = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.trr.mode": 5,
    "dom.push.connection.enabled": False,
}


def launch(playwright):
    if SETUP == "firefox":
        return playwright.firefox.launch(
            channel="moz-firefox",
            executable_path=find_program("firefox-esr", "firefox-esr"),
            firefox_user_prefs=_OFFLINE_FIREFOX,
        )
    # The shell is the same engine without a browser's windows, and far cheaper to run.
    names = ("chromium-headless-shell", "chromium", "chromium-browser")
    chromium = next(filter(None, map(shutil.which, names)), None)
    assert chromium, "these tests need chromium-headless-shell or chromium on PATH"
    return playwright.chromium.launch(executable_path=chromium, args=OFFLINE_CHROMIUM)


class Nginx(Server):
    """Ends TLS in front of a station, by the manual's recipe."""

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
