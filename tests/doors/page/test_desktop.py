"""What only a browser with windows does: it hides tabs, notifies, and has a clipboard."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.doors.http.clients import sign_in_token
from tests.doors.page.setups import OFFLINE_CHROMIUM, WHOLE, shared_loop
from tests.doors.page.tab import PATIENCE_MS, Tab
from tests.servers import Server

pytestmark = [shared_loop, pytest.mark.skipif(not WHOLE, reason="`make page` runs it")]

WATCH_NOTIFICATIONS = """() => {
    window.onScreen = new Set();
    window.Notification = class extends Notification {
        constructor(title, options) {
            super(title, options);
            this.addEventListener("show", () => onScreen.add(`${title}: ${options.body}`));
            this.addEventListener("close", () => onScreen.delete(`${title}: ${options.body}`));
        }
    };
}"""
COPY_A_PICTURE = """async () => {
    const canvas = new OffscreenCanvas(2, 2);
    canvas.getContext("2d");
    await navigator.clipboard.write([new ClipboardItem({ "image/png": canvas.convertToBlob() })]);
}"""


class Desktop(Server):
    """Chromium as people run it. Playwright's own launch would keep each tab visible."""

    display = None

    def command(self):
        return [
            *("env", f"DISPLAY=:{self.display}", "DBUS_SESSION_BUS_ADDRESS=disabled:"),
            *(shutil.which("chromium"), *OFFLINE_CHROMIUM, *["--no-sandbox"] * (not os.geteuid())),
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            *(f"--user-data-dir={self.directory}/profile", f"--remote-debugging-port={self.port}"),
            *("--window-size=1280,800", "about:blank"),
        ]

    def answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False


@pytest.fixture(scope="module")
def desktop():
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1280x800x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as screen:
        try:
            Desktop.display = int(screen.stdout.readline())
            with Desktop() as chromium:
                yield chromium
        finally:
            screen.terminate()


@pytest_asyncio.fixture(loop_scope="session")
async def tab(launched, desktop, site):
    address = f"http://127.0.0.1:{desktop.port}"
    async with await launched.browser_type.connect_over_cdp(address, no_defaults=True) as browser:
        (context,) = browser.contexts
        context.set_default_timeout(PATIENCE_MS)
        tab = Tab(await context.new_page())
        await tab.page.goto(f"{site.url}/#sign-in={await sign_in_token(site.station)}")
        await tab.composer.wait_for()
        yield tab
        await tab.page.close()


async def until(tab, condition):
    await tab.page.wait_for_function(f"() => {condition}", polling=100)


async def hide(tab):
    """Returns the tab that covers it."""
    cover = await tab.page.context.new_page()
    await cover.bring_to_front()
    await until(tab, "document.hidden")
    return cover


async def permit(tab, site, setting):
    session = await tab.page.context.browser.new_browser_cdp_session()
    choice = {"permission": {"name": "notifications"}, "setting": setting, "origin": site.url}
    await session.send("Browser.setPermission", choice)


async def test_a_hidden_tab_reads_nothing_until_it_is_shown(demo, ada):
    before, cover = await demo.until_read(), await hide(demo)
    await ada.say("@operator while you were away")
    await until(demo, "document.title.startsWith('(1)')")
    assert (await demo.info())["read_seq"] == before
    await cover.close()
    await demo.page.bring_to_front()
    assert await demo.until_read() == before + 1


async def test_notifications_need_the_permission_and_go_with_their_cause(demo, ada, site):
    await demo.page.evaluate(WATCH_NOTIFICATIONS)
    await demo.place("Needs you").click()
    await permit(demo, site, "denied")
    await demo.button("Notify me").click()
    await expect(demo.page.get_by_role("status")).to_contain_text("The browser blocks")
    await ada.say("@operator before it was allowed")
    await expect(demo.section("Mentions")).to_be_visible()

    await permit(demo, site, "granted")
    await demo.button("Notify me").click()
    await expect(demo.button("Notifying")).to_be_visible()
    cover = await hide(demo)
    await ada.say("chatter")
    secret = (await ada.say("@operator it is hunter2")).message
    await until(demo, "[...onScreen].join() === 'ada in demo: @operator it is hunter2'")
    await ada.redact(secret.seq)
    await until(demo, "!onScreen.size")
    await cover.close()


async def test_files_come_from_the_clipboard_and_by_a_drop(demo, tmp_path):
    await demo.composer.click()
    await demo.page.evaluate(COPY_A_PICTURE)
    await demo.keyboard.press("Control+v")
    await expect(demo.button("Take off image.png")).to_be_visible()

    (dropped := tmp_path / "<b>dropped & 図.txt").write_text("words")
    session = await demo.page.context.new_cdp_session(demo.page)
    box = await demo.log.bounding_box()
    data = {"items": [], "files": [str(dropped)], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        drag = {"type": step, "x": box["x"] + 50, "y": box["y"] + 50, "data": data}
        await session.send("Input.dispatchDragEvent", drag)
    await expect(demo.button(f"Take off {dropped.name}")).to_be_visible()
    await demo.button("Send").click()
    await expect(demo.messages.locator(".artifact bdi")).to_have_text(["image.png", dropped.name])
