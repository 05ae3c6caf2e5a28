"""What needs a person, and the means to keep agents in hand."""

import asyncio

import pytest
from playwright.async_api import expect

from broker import Conflict
from tests.doors.http.clients import sign_in_token
from tests.doors.page.setups import SETUP, shared_loop
from tests.doors.page.tab import Tab, say_many

pytestmark = [shared_loop, pytest.mark.long]

WATCH_CLICKS = """button => {
    const clicks = [];
    addEventListener("click", event => clicks.push(event), true);
    const gone = new Promise(done => new MutationObserver(() => button.isConnected || done())
        .observe(document.body, { childList: true, subtree: true }));
    return { clicks, gone };
}"""
# Firefox counts clicks within one chain of actions, and Playwright sends each press as its own.
IMITATE_SECOND_CLICK = """({ clicks: [{ clientX, clientY }] }) => document
    .elementFromPoint(clientX, clientY)
    .dispatchEvent(new MouseEvent("click", { detail: 2, bubbles: true, cancelable: true }))"""


async def test_all_that_needs_a_person_is_dealt_with_in_one_place(tab, ada, join):
    page, cyd = tab.page, await join("cyd")
    loop = await cyd.open_room("loop")
    secret = await cyd.open_room("secret", private=True)
    for name in ("demo", "loop"):
        await tab.api("POST", f"/rooms/{name}/join")
    await tab.place("Needs you").click()
    await expect(page.get_by_text("Nothing needs you")).to_be_visible()
    await ada.say("chatter")
    await expect(page).to_have_title("• Needs you · station")

    await ada.say("@operator for your information")
    asking = asyncio.create_task(ada.ask("@operator " + "long " * 60 + "or short?", timeout=600))
    task = (await ada.say("sign it", kind="task_handed_over", to=["operator"])).message
    await ada.submit_review("request_changes", [{"text": "it leaks", "severity": "blocker"}])
    await loop.set_budget(1)
    await loop.say("thanks")
    await secret.invite("operator")
    await cyd.ring("operator", "a word on the budget")
    await expect(page).to_have_title("(7) Needs you · station")
    await expect(tab.place("demo")).to_contain_text("4 for you")

    await expect(tab.section("Questions")).to_contain_text("or short?")
    await page.get_by_role("textbox", name="Reply to ada").fill("short")
    await tab.keyboard.press("Enter")
    assert (await asking).kind == "answer_given"
    await tab.button("Decline", tab.section("Tasks")).click()
    await tab.button("Decline task").click()
    await expect(tab.section("Tasks")).to_be_hidden()
    assert [(each.seq, each.state) for each in await ada.tasks()] == [(task.seq, "declined")]
    await expect(tab.button("Done")).to_have_count(1)
    await tab.button("Done").click()
    await tab.button("Resolve").click()
    await tab.button("Resume").click()
    await tab.button("Decline", tab.section("Invitations")).click()
    await expect(page).to_have_title("(1) Needs you · station")
    await loop.say("going on")
    assert (await tab.info())["read_seq"] == 0

    await expect(tab.section("Rings")).to_contain_text("cyd is ringing you into a new private room")
    await tab.button("Accept").click()
    await expect(tab.heading).to_have_text("cyd: a word on the budget")


async def test_a_click_is_not_lost_to_news_that_comes_during_it(tab, ada):
    await tab.api("POST", "/rooms/demo/join")
    await expect(tab.place("demo")).to_contain_text("unread")
    await tab.place("demo").hover()
    await tab.page.mouse.down()
    await ada.say("@operator this changes the list of rooms")
    await tab.refresh()
    await tab.page.mouse.up()
    await expect(tab.heading).to_have_text("demo")


async def test_a_double_click_or_a_repeated_key_acts_once(demo, ada, join):
    await ada.submit_review("comment", [{"text": text} for text in ("one", "two", "three")])
    cards = demo.section("Findings").locator(".title")
    await expect(cards).to_have_count(3)

    async def double_click(name, place):
        """By the second click, the next item's button is under the pointer."""
        await demo.refresh()
        button = demo.button(name).nth(place)
        await button.hover()
        watch = await button.evaluate_handle(WATCH_CLICKS)
        await demo.page.mouse.down()
        await demo.page.mouse.up()
        await watch.evaluate("watch => watch.gone")
        if SETUP == "firefox":
            await watch.evaluate(IMITATE_SECOND_CLICK)
        else:
            await demo.page.mouse.down(click_count=2)
            await demo.page.mouse.up(click_count=2)
        clicks = "watch => watch.clicks.map(click => [click.target.textContent, click.detail])"
        assert await watch.evaluate(clicks) == [[name, 1], [name, 2]]
        await demo.refresh()

    await double_click("Resolve", 0)
    await expect(cards).to_have_text(["two", "three"])
    await demo.button("Resolve").first.press("Enter")
    await expect(cards).to_have_text(["three"])
    await expect(demo.section("Findings").get_by_role("listitem")).to_be_focused()
    await demo.keyboard.press("Enter")
    await demo.page.get_by_role("tab", name="Findings").click()
    await expect(demo.section("Resolved").locator(".title")).to_have_text(["two", "one"])
    await demo.button("Reopen").last.click()
    await expect(demo.section("Unresolved").locator(".title")).to_have_text(["one", "three"])

    callers = [await join(name) for name in ("cyd", "dee")]
    for caller in callers:
        await caller.ring("operator", "hello", room=(await caller.open_room(caller.name)).name)
    await expect(demo.page.locator(".ring")).to_contain_text(["cyd is ringing you into cyd", "dee"])
    await double_click("Decline", 1)
    await demo.button("Accept").click()
    await expect(demo.heading).to_have_text("cyd")


async def test_the_worst_finding_leads_and_a_dispute_keeps_its_mark(demo, ada, bob):
    path = "very/" * 30 + "deep.py"
    await ada.submit_review("comment", [{"text": f"nit {n}", "severity": "nit"} for n in range(50)])
    blocker = {"text": "it leaks", "severity": "blocker", "file": path, "line": 42}
    (finding,) = (await ada.submit_review("request_changes", [blocker])).findings
    await ada.submit_review("comment", [{"text": "late", "severity": "nit"}] * 50)
    first = demo.section("Findings").get_by_role("listitem").first
    await expect(first).to_contain_text(f"it leaks{path}:42blocker{finding.id}")
    assert await first.locator(".path").evaluate("one => one.scrollWidth <= one.clientWidth")
    await demo.button("All findings").click()
    await expect(demo.section("Unresolved").get_by_role("listitem")).to_have_count(101)

    await demo.button("it leaks").click()
    await demo.lose_next_answer("/answers")
    await demo.page.get_by_label("Your answer").fill("it does not")
    await demo.button("Answer", demo.dialog).click()
    await expect(demo.page.get_by_text("operator: it does not")).to_be_visible()
    await demo.button("Answer", demo.dialog).click()
    await expect(demo.dialog).to_be_hidden()
    assert [len(each.answers) for each in await ada.findings() if each.answers] == [1]

    task = (await ada.say("measure it", kind="task_handed_over")).message
    result = (await bob.say("it is fast", kind="result_reported", in_reply_to=task.seq)).message
    await expect(demo.message("it is fast")).to_contain_text("unconfirmed")
    await ada.say("not here", kind="claim_disputed", in_reply_to=result.seq)
    await say_many(bob, ["more"] * 50, kind="result_reported", in_reply_to=task.seq)
    await expect(demo.message("more")).to_have_count(50)
    await expect(demo.message("it is fast")).to_contain_text("disputed")
    await demo.page.reload()
    await demo.go(f"#/room/demo/{result.seq}")
    await expect(demo.message("it is fast")).to_contain_text("disputed")


async def test_tasks_pins_and_brakes(demo, ada, bob):
    page = demo.page
    task = (await ada.say("write it", kind="task_handed_over", to=["bob"])).message
    await page.get_by_role("tab", name="Tasks").click()
    await demo.button("Reassign", demo.section("Open")).click()
    await demo.dialog.get_by_label("To").select_option(value=task.author.id)
    await demo.button("Reassign task").click()
    await expect(demo.section("Open")).to_contain_text("ada → ada")
    await demo.button("Cancel", demo.section("Open")).click()
    await demo.button("Cancel task").click()
    await expect(demo.section("Cancelled")).to_contain_text("write it")

    await demo.choose("Pin", on="write it")
    await page.get_by_role("tab", name="Pins").click()
    await expect(demo.section("Pins")).to_contain_text("write it")
    await demo.button("Unpin").click()
    await expect(demo.message("write it")).not_to_contain_text("pinned")

    async def refused(reason):
        with pytest.raises(Conflict) as caught:
            await bob.say("may I?")
        assert caught.value.details["reason"] == reason
        await demo.button("Resume").click()
        await expect(demo.button("Resume")).to_be_hidden()

    await demo.choose("Pause the agents")
    await expect(page.get_by_text("Paused.")).to_be_visible()
    await refused("paused")
    await demo.choose("Set a budget")
    await page.get_by_label("Agent messages").fill("1")
    await demo.button("Save").click()
    await expect(demo.button("1 left")).to_be_visible()
    await bob.say("the one")
    await refused("budget")

    await demo.place("Agents").click()
    waiting = asyncio.create_task(bob.ask("anyone?", timeout=600))
    await expect(demo.section("Waiting")).to_contain_text("bobwaiting for a reply in demo")
    waiting.cancel()


async def test_an_agent_is_invited_and_rung(demo, join):
    cyd = await join("cyd")
    await cyd.set_contact_policy("open")
    await demo.choose("Invite someone")
    await demo.dialog.get_by_label("Name").fill("cyd")
    await demo.button("Invite").click()
    await expect(demo.dialog).to_be_hidden()
    assert (await cyd.pending()).invitations == ["agents.room.demo"]

    await demo.place("Agents").click()
    await demo.button("Ring", demo.page.get_by_role("listitem").filter(has_text="cyd")).click()
    await demo.dialog.get_by_label("Purpose").fill("a quick word")
    await demo.button("Ring", demo.dialog).click()
    await expect(demo.heading).to_have_text("operator: a quick word")


async def test_redacting_and_deleting_name_the_thing_and_reach_open_pages(demo, ada):
    leak = (await ada.say("the password is hunter2")).message
    await ada.say("oops", in_reply_to=leak.seq)
    await demo.button("1 reply").click()
    await expect(demo.panel.locator(".prose")).to_have_count(2)
    await demo.choose("Redact", on="the password")
    await expect(demo.dialog).to_contain_text(f"#{leak.seq} by ada?the password is hunter2")
    await demo.button("Redact").click()
    await expect(demo.panel.locator(".prose")).to_have_text(["[removed by operator]", "oops"])
    await expect(demo.page.locator("body")).not_to_contain_text("hunter2")

    await demo.choose("Delete the room")
    await expect(demo.dialog).to_contain_text("Delete demo?")
    await demo.button("Delete room").click()
    await expect(demo.place("demo")).to_have_count(0)
    await demo.go("#/room/demo")
    await expect(demo.page.get_by_text("There is no such room")).to_be_visible()


async def test_nothing_is_offered_that_cannot_succeed(demo, ada, bob, join):
    page = demo.page
    question = (await ada.say("well?", kind="question_asked")).message
    await ada.say("do it", kind="task_handed_over")
    await ada.submit_review("comment", [{"text": "a finding"}])
    await bob.react(question.message_id, "👍")
    await demo.button("👍 1").press("Enter")
    await demo.button("👍 2").press("Enter")
    await expect(demo.button("👍 1")).to_be_focused()
    await bob.react(question.message_id, "👍", remove=True)
    await expect(demo.message("well?")).to_be_focused()

    await ada.close()
    await expect(page.get_by_text("This room is closed")).to_be_visible()
    await demo.until_read()
    await demo.refresh()
    await demo.message("well?").hover()
    names = "all => all.map(one => one.ariaLabel ?? one.textContent)"
    offered = await page.locator(".conversation button:visible, .panel-body button").evaluate_all(
        names
    )
    assert offered == ["Show thread", "More actions", "a finding"]
    await demo.button("Room actions").click()
    choices = ["Save the transcript", "Leave the room", "Delete the room"]
    await expect(page.get_by_role("menuitem")).to_have_text(choices)
    await demo.keyboard.press("Escape")

    other = await (await join("cyd")).open_room("other")
    await demo.place("other").click()
    await demo.button("Join room").click()
    await expect(demo.composer).to_be_visible()
    await other.remove("operator")
    await expect(page.get_by_text("You were removed")).to_be_visible()
    await expect(demo.button("Join room").or_(demo.composer)).to_have_count(0)


async def test_a_key_that_may_only_read_is_offered_no_way_to_write(site, browser, ada):
    await ada.say("hello")
    await ada.set_budget(5)
    await site.station.create_key("viewer", human=True, read_rooms=["demo"])
    tab = Tab(await browser.new_page())
    await tab.page.goto(f"{site.url}/#sign-in={await sign_in_token(site.station, 'viewer')}")
    await tab.button("Join room").click()
    await expect(tab.page.get_by_text("Your key may only read this room.")).to_be_visible()
    await tab.message("hello").focus()
    await expect(tab.button("More actions")).to_be_visible()
    for control in (tab.composer, *map(tab.button, ("Reply", "React", "5 left", "New room"))):
        await expect(control).to_have_count(0)


async def test_a_key_for_some_rooms_rings_only_into_those(site, browser, ada):
    await site.station.create_key("guest", human=True, write_rooms=["demo"])
    tab = Tab(await browser.new_page())
    await tab.page.goto(f"{site.url}/#sign-in={await sign_in_token(site.station, 'guest')}")
    await tab.button("Join room").click()
    await expect(tab.composer).to_be_visible()
    await tab.place("Agents").click()
    await tab.button("Ring").first.click()
    await expect(tab.page.get_by_role("dialog").get_by_role("option")).to_have_text(["demo"])
