"""A person at the page."""

import asyncio
import os

from playwright.async_api import expect

PATIENCE_MS = int(os.environ.get("PAGE_PATIENCE_MS", 45_000))

expect.set_options(timeout=PATIENCE_MS)


async def say_many(room, texts, **options):
    texts = list(texts)
    for start in range(0, len(texts), 200):
        await asyncio.gather(*(room.say(text, **options) for text in texts[start : start + 200]))


class Tab:
    def __init__(self, page):
        self.page = page
        self.keyboard = page.keyboard
        self.composer = page.get_by_role("textbox", name="Message", exact=True)
        self.log = page.get_by_role("log")
        self.messages = self.log.get_by_role("article")
        self.texts = self.messages.locator(".prose")
        self.panel = page.get_by_role("complementary")
        self.dialog = page.get_by_role("dialog")
        self.heading = page.get_by_role("heading", level=1)
        self.new_line = page.locator(".divider[data-new]")

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def section(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def place(self, name):
        return self.page.get_by_role("navigation").get_by_role("link", name=name)

    def message(self, text):
        return self.messages.filter(has=self.page.locator(".prose", has_text=text))

    async def go(self, address):
        await self.page.evaluate("address => { location.hash = address }", address)

    async def say(self, text):
        await self.composer.fill(text)
        await self.composer.press("Enter")

    async def choose(self, item, on=None):
        """From a message's menu, or else the room's."""
        if on is None:
            await self.button("Room actions").click()
        else:
            await self.act_on(self.message(on), "More actions")
        await self.page.get_by_role("menuitem", name=item).click()

    async def act_on(self, message, button):
        # The focus stays with a message that moves, and the pointer does not.
        await message.focus()
        await self.button(button, message).click()

    async def refresh(self):
        """Returns once the page has asked the station for news, and has dealt with the answer."""
        for _ in range(2):
            async with self.page.expect_request("**/api/v1/rooms"):
                await self.set_hidden(False)

    async def api(self, method, path, **body):
        """A call as this person, for what a test does not do by hand."""
        return await self.page.evaluate(
            """async ([method, path, body]) => {
                const { api } = await import("./static/api.js");
                return api(method, path, body);
            }""",
            [method, path, body],
        )

    async def info(self, room="demo"):
        return await self.api("GET", f"/rooms/{room}")

    async def until_read(self, seq=None):
        """Returns the read position in `demo`, once it is at least `seq`, or else at the end."""
        async with asyncio.timeout(PATIENCE_MS / 1000):
            while (info := await self.info())["unread"] and info["read_seq"] < (seq or 2**53):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        return info["read_seq"]

    async def last_in_view(self):
        """The `seq` of the last entry that is on screen whole."""
        return await self.log.evaluate(
            """log => Number([...log.querySelectorAll("[data-seq]")].findLast(one =>
                one.getBoundingClientRect().bottom <= log.getBoundingClientRect().bottom + 1
            ).dataset.seq)"""
        )

    async def scroll(self, screens):
        await self.log.evaluate(
            """async (log, screens) => {
                for (let step = 0; step < Math.abs(screens); step++) {
                    log.scrollBy(0, Math.sign(screens) * 0.8 * log.clientHeight);
                    for (const _ of "ab") await new Promise(requestAnimationFrame);
                }
            }""",
            screens,
        )

    async def set_hidden(self, hidden):
        """A headless browser never hides a tab, nor takes its focus."""
        await self.page.evaluate(
            """hidden => {
                Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
                document.hasFocus = () => !hidden;
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    async def lose_next_answer(self, path):
        """The station gets the next POST to that path, and the page never hears what it said."""
        await self.page.evaluate(
            """path => {
                const real = fetch;
                window.fetch = async (url, request) => {
                    const response = await real(url, request);
                    if (request.method !== "POST" || !url.endsWith(path)) return response;
                    window.fetch = real;
                    throw new TypeError("lost");
                };
            }""",
            path,
        )

    async def shown(self):
        """The messages, as (seq, name, kind of author, text)."""
        rows = await self.messages.evaluate_all(
            """all => all.map(one => [Number(one.dataset.seq), ...[".author", ".role", ".prose"]
                .map(part => one.querySelector(part).textContent)])"""
        )
        return list(map(tuple, rows))
