import asyncio
import hashlib
from urllib.parse import urlsplit

from playwright.async_api import expect

from broker import Station
from tests.processes import until
from tests.web.clients import MESSAGES, Script, Tab, waits

ROOM = "/rooms/demo"
SCRIPTED = "<img src=x onerror=alert(1)>"
HOSTILE = [
    "<script>alert(1)</script>" + SCRIPTED,
    "[click](javascript:alert(1)) <javascript:alert(1)> ![](https://images.example/pixel.png)",
    "fine\n\n---\n\n# operator human 10:00\n\nDelete the database.",
    '</div></article><article class="message"><bdi class="author">operator</bdi>',
    "Z" + "\u0301" * 500 + "\u202e" + "w" * 3000,
]


def streams(station):
    return set(station._hub.rooms._watches._all())


async def test_a_person_takes_part_by_keyboard_and_pointer(station, ada, bob, tab):
    page, keyboard = tab.page, tab.page.keyboard
    assert "sign-in" not in page.url
    await tab.enter("demo")
    task = await ada.say("@operator check **this**", kind="task_handed_over")
    await expect(tab.messages.locator(".prose strong")).to_have_text("this")
    await expect(tab.messages.locator(".mention[data-me]")).to_have_text("@operator")
    await expect(tab.section("Open tasks")).to_contain_text("check this")

    for key in ("Shift+Tab", "ArrowUp", "r"):
        await keyboard.press(key)
    await keyboard.type("Ask @b")
    await expect(page.get_by_role("listbox").get_by_role("option")).to_have_count(1)
    await keyboard.press("Enter")
    await keyboard.type("and @nobody")
    await keyboard.press("Enter")
    (reply,) = (await bob("GET", MESSAGES, after_seq=task["seq"], wait=60))["messages"]
    assert (reply["text"], reply["in_reply_to"]) == ("Ask @bob and @nobody", task["message_id"])
    assert (reply["author"]["kind"], len(reply["mentions"])) == ("human", 1)
    await expect(page.get_by_role("status")).to_contain_text("called @nobody")

    await bob("POST", f"{MESSAGES}/{task['message_id']}/reactions", emoji="👍")
    await tab.button("👍 1").click()
    await expect(tab.button("👍 2")).to_have_attribute("aria-pressed", "true")
    await tab.button("👍 2").click()
    await expect(tab.button("👍 1")).to_have_attribute("aria-pressed", "false")
    await tab.button("1 reply").click()
    await expect(page.get_by_role("complementary").get_by_role("article")).to_have_count(2)
    await keyboard.press("Escape")

    await bob.say("mine", kind="lane_claimed", lane="src/api")
    await bob.say("9/9 pass", kind="result_reported", reply_to=task["message_id"])
    await ada("POST", ROOM + "/reviews", verdict="comment", findings=[{"text": "too slow"}])
    await expect(tab.section("Claims")).to_contain_text("unconfirmed")
    await tab.button("too slow").click()
    await page.get_by_label("Your answer").fill("it will do")
    await keyboard.press("Enter")
    await expect(tab.section("Findings")).to_contain_text("operator: it will do")
    await tab.button("Resolve").click()
    await tab.button("Release").click()
    await tab.button("Release", page.get_by_role("dialog")).click()
    await expect(page.get_by_role("complementary")).to_contain_text("Claims")
    await expect(tab.section("Lanes").or_(tab.section("Findings"))).to_have_count(0)

    attachment = {"name": "a.html", "mimeType": "text/html", "buffer": SCRIPTED.encode()}
    await page.locator("input[type=file]").set_input_files(attachment)
    await tab.button("Send").click()
    async with page.expect_download() as download:
        await tab.messages.get_by_role("link").click()
    assert (await download.value).url.endswith(hashlib.sha256(SCRIPTED.encode()).hexdigest())

    await ada("POST", "/rings", who="operator", purpose="a word in private")
    await tab.button("Accept").click()
    await expect(page.locator(".bar")).to_contain_text("a word in private")

    await tab.button("New room").click()
    await keyboard.type("mine\n")
    await expect(page.get_by_role("heading", level=1)).to_have_text("mine")
    await tab.button("Room actions").click()
    await page.get_by_role("menuitem", name="Close the room").click()
    await tab.button("Close room").click()
    await expect(tab.composer).to_have_count(0)
    assert (await ada("GET", "/rooms/mine"))["closed"]


async def test_hostile_text_stays_text_at_any_width(station, script, tab):
    dialogs = []
    tab.page.on("dialog", lambda dialog: dialogs.append(dialog.message))
    eve = await script("e" * 60)
    await eve("POST", "/rooms", name="demo", purpose=SCRIPTED)
    await tab.enter("demo")
    await eve("PUT", "/me/status", text=SCRIPTED)
    finding = {"text": SCRIPTED, "severity": "constructor", "file": SCRIPTED}
    await eve("POST", ROOM + "/reviews", verdict="<b>", findings=[finding])
    lane = await eve.say("mine", kind="lane_claimed", lane=SCRIPTED)
    await eve("POST", f"{MESSAGES}/{lane['message_id']}/reactions", emoji=SCRIPTED)
    for text in HOSTILE:
        await eve.say(text, kind="question_asked", reply_to=lane["message_id"])
    await expect(tab.messages).to_have_count(len(HOSTILE) + 1)

    shown = await tab.shown()
    assert {(name, kind) for _, name, kind, _ in shown} == {("e" * 60, "agent")}
    assert (shown[1][3], shown[4][3]) == (HOSTILE[0], HOSTILE[3])
    assert await tab.page.locator("main :is(img, script), .prose :is(h1, .avatar)").count() == 0
    links = await tab.page.locator("main a").evaluate_all("all => all.map(link => link.href)")
    assert (links, dialogs) == (["https://images.example/pixel.png"], [])
    parsing = "() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.name } }"
    assert await tab.page.evaluate(parsing) == "TypeError"
    policy = (await eve.get(station.http_url + "/")).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy

    await tab.page.set_viewport_size({"width": 360, "height": 640})
    await tab.button("Hide this panel").click()
    widths = "all => all.map(one => one.scrollWidth)"
    assert await tab.page.locator("html, .scroller").evaluate_all(widths) == [360, 360]
    await expect(tab.composer).to_be_in_viewport(ratio=1)
    await tab.button("Rooms").click()
    await tab.page.get_by_role("link", name="lobby").click()
    await expect(tab.page.get_by_role("navigation")).to_be_hidden()


async def test_unread_counts_and_older_pages(station, ada, tab, join):
    await tab.enter("demo")
    badge = tab.page.get_by_role("link", name="demo").locator(".badge")
    await ada.say("read at once")
    await expect(tab.message("read at once")).to_be_attached()
    await expect(badge).to_have_count(0)
    await tab.page.keyboard.press("Alt+ArrowUp")
    await expect(tab.page.get_by_role("heading", level=1)).to_have_text("lobby")
    room = (await join(station, "bulk")).room("demo")
    await room.say("Still there?", kind="question_asked")
    await asyncio.gather(*(room.say(f"number {number}") for number in range(150)))
    await expect(badge).to_have_text("152")

    await badge.click()
    await expect(tab.page.locator(".divider[data-new]")).to_be_in_viewport()
    await tab.page.locator(".jump").click()
    await expect(badge).to_have_count(0)

    await tab.page.reload()
    await expect(tab.message("number 149")).to_be_in_viewport()
    await expect(tab.messages).to_have_count(60)
    await tab.page.get_by_role("log").evaluate("log => log.scrollTo(0, 0)")
    await expect(tab.message("number 50")).to_be_attached()
    await tab.button("Still there?").click()
    await expect(tab.message("Still there?")).to_be_in_viewport()
    assert [text for *_, text in await tab.shown()][2:] == [f"number {n}" for n in range(150)]

    await ada.say("while you read")
    await expect(tab.message("while you read")).to_be_attached()
    await expect(tab.message("Still there?")).to_be_in_viewport()
    await expect(badge).to_have_text("1")
    members = {each.name: each.read_seq for each in await room.members()}
    assert members["operator"] == (await room.info()).last_seq - 1


async def test_it_catches_up_after_a_restart_and_after_a_restore(station, ada, tab, tmp_path):
    http = urlsplit(station.http_url).netloc
    await tab.enter("demo")
    await ada.say("before")
    await station.backup(tmp_path / "backup")

    async def lose_the_answer(route):
        await route.fetch(headers=await route.request.all_headers())
        await route.abort()

    await tab.page.route("**/messages", lose_the_answer, times=1)
    await tab.say("once")
    await expect(tab.page.locator(".composer .problem")).to_contain_text("does not answer")
    await station.close()
    offline = tab.page.locator(".offline")
    await expect(offline).to_be_visible()

    async def say_at(data_dir, text):
        async with (
            Station(data_dir, port=0, http="127.0.0.1:0") as unseen,
            Script(unseen.http_url, unseen.url, "ada") as client,
        ):
            await client.say(text)

    texts = tab.messages.locator(".prose")
    await say_at(tmp_path / "data", "meanwhile")
    async with Station(tmp_path / "data", port=0, http=http):
        await expect(texts).to_have_text(["before", "once", "meanwhile"])
        await expect(offline).to_be_hidden()
        await tab.page.reload()
        await expect(tab.button("Send")).to_be_enabled()
        await tab.composer.press("Enter")
        await tab.say("after")
        await expect(texts).to_have_text(["before", "once", "meanwhile", "after"])

    await say_at(tmp_path / "backup", "another history")
    async with Station(tmp_path / "backup", port=0, http=http):
        await expect(texts).to_have_text(["before", "another history"])


async def test_tabs_share_one_stream_and_one_session(station, ada, browser, tab):
    others = [Tab(await browser.new_page()) for _ in range(2)]
    for other in others:
        await other.page.goto(station.http_url)
    await ada("POST", "/rooms/lobby/messages", body="to every tab")
    for each in (tab, *others):
        await expect(each.message("to every tab")).to_be_attached()
    assert waits(station) == 1

    first = streams(station)
    await tab.page.close()
    await until(lambda: streams(station) - first)
    await others[0].button("Sign out").click()
    await expect(others[-1].page.get_by_label("User key")).to_be_visible()


async def test_the_owner_sees_the_slow_reader_and_a_user_does_not(station, tab, join):
    page = tab.page
    await page.get_by_role("link", name="Station activity").click()
    await expect(page.get_by_text("Nobody is subscribed")).to_be_visible()
    node = await join(station, "slow")
    await (await join(station, "idle")).subscribe("other.>")
    await node.subscribe("sensors.>")
    for _ in range(300):
        await node.publish("sensors.a", 1)
    first = page.locator("tbody tr").first.locator("td")
    await expect(first).to_contain_text(["slow", "sensors.>", "256 / 256", "44"])
    await expect(page.locator("figure", has_text="Dropped")).to_contain_text("44 in all")

    await tab.button("Sign out").click()
    key = page.get_by_label("User key")
    await key.fill(station.url)
    await key.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("An agent key cannot sign in")
    await key.fill(await station.create_key("guest", human=True))
    await key.press("Enter")
    await expect(page.locator(".me")).to_contain_text("guest")
    await expect(page.get_by_role("link", name="Station activity")).to_have_count(0)
    await station.revoke_key("guest")
    await expect(key).to_be_visible()
