from urllib.parse import urlsplit

from playwright.async_api import expect

from broker import Station
from tests.doors.http.clients import MESSAGES, Script, waits
from tests.doors.page.setups import SETUP, not_on, shared_loop
from tests.doors.page.tab import Tab
from tests.processes import until

pytestmark = shared_loop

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
    return set(station._backend.rooms._watches.by_participant.on(None))


async def test_a_person_takes_part_by_keyboard_and_pointer(demo, ada, bob):
    page, keyboard = demo.page, demo.keyboard
    assert "sign-in" not in page.url
    task = (await ada.say("@operator check **this**", kind="task_handed_over")).message
    await expect(demo.texts.locator("strong")).to_have_text("this")
    await expect(demo.texts.locator(".mention[data-me]")).to_have_text("@operator")
    await expect(demo.section("Open tasks")).to_contain_text("check this")

    await demo.log.focus()
    for key in ("ArrowUp", "r"):
        await keyboard.press(key)
    await keyboard.type("Ask @b")
    await expect(page.get_by_role("listbox").get_by_role("option")).to_have_count(1)
    await keyboard.press("Enter")
    await keyboard.type("and @nobody")
    await keyboard.press("Enter")
    (reply,) = (await bob.wait(after_seq=task.seq)).messages
    assert (reply.text, reply.in_reply_to) == ("Ask @bob and @nobody", task.message_id)
    assert (reply.author.kind, len(reply.mentions)) == ("human", 1)
    await expect(page.get_by_role("status")).to_contain_text("called @nobody")

    await bob.say("mine", kind="lane_claimed", lane="src/api")
    await bob.say("9/9 pass", kind="result_reported", in_reply_to=task.seq)
    await expect(demo.section("Claims")).to_contain_text("unconfirmed")
    await demo.button("Release").click()
    await demo.button("Release", demo.dialog).click()
    await expect(demo.section("Lanes")).to_have_count(0)

    await demo.button("New room").click()
    await keyboard.type("mine\n")
    await expect(demo.heading).to_have_text("mine")
    await demo.choose("Change the purpose")
    await demo.dialog.get_by_role("textbox").fill("a better one")
    await demo.button("Save").click()
    await expect(page.locator(".bar")).to_contain_text("a better one")
    await demo.choose("Close the room")
    await demo.button("Close room").click()
    await expect(demo.composer).to_have_count(0)
    assert (await demo.info("mine"))["closed"]


async def test_hostile_text_stays_text_at_any_width(station, script, tab):
    dialogs = []
    tab.page.on("dialog", lambda dialog: dialogs.append(dialog.message))
    eve = await script("e" * 60)
    await eve("POST", "/rooms", name="demo", purpose=SCRIPTED)
    await tab.place("demo").click()
    await tab.button("Join room").click()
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
    links = await tab.page.locator(".prose a").evaluate_all("all => all.map(link => link.href)")
    assert (links, dialogs) == (["https://images.example/pixel.png"], [])
    parsing = "() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.name } }"
    if SETUP != "firefox":  # It reports even a caught violation as an error of the page.
        assert await tab.page.evaluate(parsing) == "TypeError"
    policy = (await eve.get(station.http_url + "/")).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy

    await tab.page.set_viewport_size({"width": 360, "height": 640})
    await tab.button("Hide this panel").click()
    overflows = "all => all.map(one => one.scrollWidth - one.clientWidth)"
    assert await tab.page.locator("html, .scroller").evaluate_all(overflows) == [0, 0]
    await expect(tab.composer).to_be_in_viewport(ratio=1)
    await tab.page.get_by_role("button", name="Rooms").click()
    await tab.page.get_by_role("link", name="lobby").click()
    await expect(tab.page.get_by_role("navigation")).to_be_hidden()


@not_on("nginx", "mesh", reason="it restores a data directory")
async def test_it_catches_up_after_a_restart_and_after_a_restore(station, ada, demo, tmp_path):
    tab, http = demo, urlsplit(station.http_url).netloc
    await ada.say("before")
    await station.backup(tmp_path / "backup")
    await tab.page.set_viewport_size({"width": 360, "height": 640})
    await tab.button("Hide this panel").click()
    await station.close()
    await tab.say("while it was down")
    await tab.choose("Pause the agents")
    errors = tab.page.get_by_text("The station does not answer")
    await expect(errors).to_have_count(2)
    banner, bar = [await tab.page.locator(each).bounding_box() for each in (".offline", ".bar")]
    assert banner["y"] + banner["height"] <= bar["y"]

    async def say_at(data_dir, text):
        async with (
            Station(data_dir, port=0, http="127.0.0.1:0") as unseen,
            Script(unseen.http_url, unseen.url, "cyd") as client,
        ):
            await client.say(text)

    await say_at(tmp_path / "data", "meanwhile")
    typed_in = await tab.composer.element_handle()
    async with Station(tmp_path / "data", port=0, http=http):
        await expect(tab.texts).to_have_text(["before", "meanwhile", "while it was down"])
        await expect(errors.filter(visible=True)).to_have_count(0)
        assert await typed_in.is_visible()

    await say_at(tmp_path / "backup", "another history")
    async with Station(tmp_path / "backup", port=0, http=http):
        await expect(tab.texts).to_have_text(["before", "another history"])


async def test_tabs_share_one_stream_and_one_session(site, script, browser, tab):
    station, ada = site.station, await script("ada")
    others = [Tab(await browser.new_page()) for _ in range(2)]
    for other in others:
        await other.page.goto(site.url)
    await ada("POST", "/rooms/lobby/messages", body="to every tab")
    for each in (tab, *others):
        await expect(each.message("to every tab")).to_be_attached()
    assert waits(station) == 1

    first = streams(station)
    await tab.page.close()
    await until(lambda: streams(station) - first)
    await others[0].button("Sign out").click()
    await expect(others[-1].page.get_by_label("User key")).to_be_visible()


async def test_only_the_owner_has_the_console_and_a_revoked_key_is_signed_out(station, tab):
    page = tab.page
    await expect(tab.place("Console")).to_be_visible()
    await tab.button("Sign out").click()
    key = page.get_by_label("User key")
    await key.fill(station.url)
    await key.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("An agent key cannot sign in")
    await key.fill(await station.create_key("guest", human=True))
    await key.press("Enter")
    await expect(page.locator(".me")).to_contain_text("guest")
    await tab.go("#/station/topics")
    await expect(page.locator(".screens a")).to_have_text(["Teams"])
    await station.revoke_key("guest")
    await expect(page.get_by_role("alert")).to_contain_text("revoked")
    await expect(key).to_be_visible()
