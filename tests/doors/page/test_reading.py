"""Where a room opens, what becomes read, and how much of a long room the page holds."""

import pytest
from playwright.async_api import expect

from tests.doors.page.setups import WHOLE, shared_loop
from tests.doors.page.tab import say_many

pytestmark = [shared_loop, pytest.mark.long]


def numbers(count, start=0):
    return (f"number {number}." for number in range(start, start + count))


async def test_a_backlog_opens_at_its_start_and_only_what_was_on_screen_is_read(tab, ada):
    await tab.api("POST", "/rooms/demo/join")
    await say_many(ada, numbers(299))
    await ada.say("@operator at the very end")
    assert (await tab.info())["read_seq"] == 0
    await tab.go("#/room/demo")
    await expect(tab.new_line).to_be_in_viewport()
    await expect(tab.message("number 0.")).to_be_in_viewport()
    seen = await tab.last_in_view()
    assert await tab.until_read(seen) == seen < 20

    while (half := await tab.last_in_view()) < 120:
        await tab.scroll(2)
    assert await tab.until_read(half) == half < 150
    await tab.page.reload()
    await expect(tab.page.locator("[data-new] + article")).to_have_attribute(
        "data-seq", str(half + 1)
    )
    await expect(tab.new_line).to_be_in_viewport()
    position = await tab.until_read(await tab.last_in_view())
    assert half < position < half + 15
    await tab.say("from the middle")
    await ada.wait(after_seq=302)
    await expect(tab.new_line).to_be_in_viewport()
    await expect(tab.page).to_have_title("(1) demo · station")

    # A jump shows the mention, and reads nothing that it passes.
    await tab.button("Newest").click()
    await expect(tab.message("from the middle")).to_be_in_viewport()
    await expect(tab.page).to_have_title("• demo · station")
    assert (await tab.info())["read_seq"] == position
    await tab.button("Go to the first").click()
    await expect(tab.page.locator(f"[data-seq='{position + 1}']")).to_be_in_viewport()
    await tab.button("Mark all read").click()
    await expect(tab.page).to_have_title("demo · station")


async def test_what_comes_to_a_hidden_tab_or_in_a_burst_waits_under_the_new_line(demo, ada):
    for text in numbers(12):
        await ada.say(text)
        await expect(demo.message(text)).to_be_in_viewport()
    before = await demo.until_read()
    await demo.set_hidden(True)
    await ada.say("first while away")
    await expect(demo.message("first while away")).to_be_attached()
    await say_many(ada, numbers(39, 100))
    await expect(demo.place("demo")).to_contain_text("40 unread")
    assert (await demo.info())["read_seq"] == before

    await demo.set_hidden(False)
    await expect(demo.page.locator("[data-new] + article")).to_contain_text("first while away")
    await expect(demo.new_line).to_be_in_viewport()
    seen = await demo.last_in_view()
    assert await demo.until_read(seen) == seen < before + 15

    await demo.scroll(6)
    before = await demo.until_read()
    await ada.say("the top of a tall one\n\n" + "line\n\n" * 60)
    await expect(demo.page.get_by_text("the top of a tall one")).to_be_in_viewport()
    assert (await demo.info())["read_seq"] == before
    await demo.scroll(5)
    assert await demo.until_read() == before + 1


async def test_a_message_has_a_link_and_can_be_marked_unread(demo, ada):
    await demo.place("Needs you").click()
    await expect(demo.heading).to_have_text("Needs you")
    first = (await ada.say("@operator come back to this")).message
    await ada.say("and so on")
    await demo.button("Done").click()
    await expect(demo.page).to_have_title("• Needs you · station")
    await demo.place("demo").click()
    await demo.until_read()
    await demo.choose("Mark unread", on="come back")
    await expect(demo.page.locator("[data-new] + article")).to_contain_text("come back")
    await expect(demo.page).to_have_title("(1) demo · station")
    link = await demo.message("come back").locator("a.when").get_attribute("href")
    await demo.place("lobby").click()
    assert (await demo.info())["read_seq"] == first.seq - 1

    await say_many(ada, numbers(120))
    await demo.api("PUT", "/rooms/demo/read-position", seq=first.seq + 121)
    await demo.go(link)
    await expect(demo.message("come back")).to_be_focused()
    await expect(demo.message("come back")).to_be_in_viewport()
    await demo.go("#/room/demo/999")
    await expect(demo.page.get_by_role("status")).to_contain_text("no message #999")


@pytest.mark.timeout(900)
async def test_a_long_room_is_searched_and_scrolled_with_a_bounded_number_of_nodes(tab, ada):
    length = 100_000 if WHOLE else 800
    await say_many(ada, numbers(length // 2))
    needle = (await ada.say("we chose `auth.py` for it")).message
    await say_many(ada, numbers(length // 2, length // 2))
    await ada.say("a late reply", in_reply_to=needle.seq)
    await ada.react(needle.message_id, "👍")
    await tab.api("POST", "/rooms/demo/join")
    await tab.go("#/room/demo")
    await expect(tab.message("number 0.")).to_be_in_viewport()

    await tab.keyboard.press("Control+k")
    await tab.page.get_by_role("searchbox").fill("auth.py")
    await tab.page.get_by_role("link", name="we chose").click()
    await expect(tab.message("we chose")).to_be_in_viewport()
    await expect(tab.button("👍 1")).to_be_visible()
    await expect(tab.message(f"number {length // 2}.")).to_be_in_viewport()

    async def scroll_until(edge, reached):
        while not reached(seqs := [seq for seq, *_ in await tab.shown()]):
            assert seqs == list(range(seqs[0], seqs[-1] + 1))
            assert await tab.page.locator("*").count() < 3000
            await tab.log.evaluate(f"log => log.scrollTo(0, {edge})")

    await scroll_until("log.scrollHeight", lambda seqs: seqs[0] > needle.seq + 200)
    await scroll_until(0, lambda seqs: seqs[-1] < needle.seq - 100)
    await tab.button("Newest").click()
    await tab.act_on(tab.message("a late reply"), "Show thread")
    await expect(tab.panel.locator(".prose")).to_have_text(
        ["we chose auth.py for it", "a late reply"]
    )
    for _ in ("thread", "room"):
        await tab.page.go_back()
    await expect(tab.page.get_by_role("searchbox")).to_have_value("auth.py")


async def test_text_is_shown_as_typed_and_the_transcript_is_whole(demo, ada):
    typed = ["8080.", "3. a\n7. b", "src/__init__.py", "@_spider_"]
    links = ["https://example.org/Go_(game)", "https://example.org/a"]
    code = "```\n<div>\n```"
    for text in [*typed, links[0], f"见{links[1]}\uff0c然后", code]:
        await ada.say(text)
    await expect(demo.texts).to_contain_text(["8080.", "3. a7. b", *typed[2:], "", "", "<div>"])
    clipped = (
        "one => one.getBoundingClientRect().x < one.closest('.prose').getBoundingClientRect().x"
    )
    assert not await demo.page.get_by_text("8080.").evaluate(clipped)
    assert await demo.texts.locator("a").evaluate_all("all => all.map(a => a.href)") == links

    await say_many(ada, numbers(600))
    await ada.say("raw <div> and `<p>`", in_reply_to=3)
    async with demo.page.expect_download() as download:
        await demo.choose("Save the transcript")
    assert (await download.value).suggested_filename == "demo.md"
    saved = (await (await download.value).path()).read_text()
    assert saved.count("> number ") == 600
    for kept in ("> ```\n> <div>\n> ```", "> ```\n> raw <div> and `<p>`\n> ```", "in reply to #3"):
        assert kept in saved
