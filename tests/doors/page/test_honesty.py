"""The page shows nothing false, loses nothing typed, and sends nothing astray."""

import asyncio
from urllib.parse import urlsplit

import pytest
from playwright.async_api import expect

from broker import Station, connect
from tests.doors.http.clients import sign_in_token
from tests.doors.page.setups import not_on, shared_loop, thorough
from tests.doors.page.tab import Tab, say_many
from tests.doors.page.test_writing import said_by_people

pytestmark = shared_loop

STORED = "JSON.stringify([{ ...sessionStorage }, { ...localStorage }])"


async def ask(room, text, **options):
    return (await room.say(text, kind="question_asked", **options)).message


async def attach(tab, *names):
    files = [{"name": name, "mimeType": "text/plain", "buffer": b"same"} for name in names]
    await tab.page.locator("input[type=file]").set_input_files(files)
    await expect(tab.button(f"Take off {names[-1]}")).to_be_attached()


async def test_an_answer_goes_only_where_it_was_aimed(demo, ada, bob):
    context, notice = demo.page.locator(".context"), demo.page.locator(".composer .notice")
    lint = await ask(ada, "@operator may I lint?")
    await expect(context).to_contain_text("may I lint?")
    drop = await ask(bob, "@operator may I drop the table?")
    await expect(notice).to_contain_text("bob asked you: @operator may I drop the table?")
    for line in ("yes", "go ahead"):
        await demo.say(line)
    await expect(demo.message("go ahead")).to_be_visible()
    await demo.button("Make this the answer").click()
    await demo.say("never")
    await expect(demo.message("never")).to_be_visible()
    answered = [each.in_reply_to for each in await said_by_people(ada)]
    assert answered == [lint.message_id, None, drop.message_id]

    for room in (ada, bob):
        await ask(room, "@operator and now?")
    await demo.page.reload()
    await expect(demo.button("Make this the answer")).to_have_count(2)
    await expect(context).to_be_hidden()


async def test_chatter_hides_no_mention_and_the_count_is_whole(tab, ada, station, exits):
    key = await station.create_key("grace", human=True)
    other = await (await exits.enter_async_context(connect(key))).open_room("other")
    for name in ("demo", "other"):
        await tab.api("POST", f"/rooms/{name}/join")
    await tab.go("#/needs")
    await ada.say("@operator the site is down")
    await say_many(other, ["chatter"] * 55)
    await expect(tab.place("other")).to_contain_text("56 unread")
    await expect(tab.section("Mentions").get_by_role("article")).to_contain_text(["site is down"])
    await expect(tab.page).to_have_title("(1) Needs you · station")
    await say_many(other, ["@operator look"] * 55)
    await expect(tab.page).to_have_title("(56) Needs you · station")


@thorough
async def test_what_comes_of_a_persons_asks_needs_them(demo, ada, bob, join):
    async def say(kind, body):
        sent = await demo.api("POST", "/rooms/demo/messages", kind=kind, body=body)
        return sent["message"]["seq"]

    await demo.go("#/needs")
    task, question = await say("task_handed_over", "@ada do it"), await say("question_asked", "ok?")
    result = (await ada.say("it is done", kind="result_reported", in_reply_to=task)).message
    await bob.say("it is ok", kind="answer_given", in_reply_to=question)
    blocker = {"text": "it leaks", "severity": "blocker"}
    await bob.submit_review("request_changes", [blocker], result=result.seq)
    cyd = await join("cyd")
    ring = await demo.api("POST", "/rings", who="cyd", purpose="a word")
    await cyd.answer_ring(ring["id"], accept=False)
    await expect(demo.section("Findings")).to_contain_text("it leaks")
    await expect(demo.section("Rings")).to_contain_text("cyd declined your ring")
    await demo.button("Done", demo.section("Rings")).click()
    await expect(demo.section("Rings")).to_be_hidden()
    await expect(demo.section("Mentions").locator(".prose")).to_have_text(
        ["it is done", "it is ok"]
    )


@thorough
async def test_only_who_waits_on_a_question_is_said_to_and_a_task_can_be_finished(demo, ada, bob):
    await ask(ada, "@operator some day?")
    waiting = asyncio.create_task(ada.ask("@bob now?", timeout=600))
    await expect(demo.section("Members")).to_contain_text("waiting for a reply")
    await expect(demo.page.locator(".composer .notice")).to_have_text("ada asked you")
    waiting.cancel()
    await ada.say("sign it", kind="task_handed_over", to=["operator"])
    await demo.button("Finish").click()
    await demo.keyboard.type("signed")
    await demo.button("Report the result").click()
    await expect(demo.message("signed")).to_contain_text("Result")
    assert [task.state for task in await ada.tasks()] == ["done"]


@thorough
async def test_a_pending_send_never_reaches_another_room_of_its_name(tab, join):
    ada = await join("ada")
    secret = await ada.open_room("demo", private=True)
    await secret.invite("operator")
    await tab.api("POST", "/rooms/demo/join")
    await tab.go("#/room/demo")
    await tab.page.get_by_placeholder("Message demo").wait_for()
    await tab.page.route("**/messages", lambda route: route.abort())
    await tab.say("for your eyes only")
    await tab.composer.fill("and a draft")
    await secret.delete()
    await expect(tab.page.get_by_text("There is no such room")).to_be_visible()
    await expect(tab.page.locator(".pending p")).to_have_text(["for your eyes only", "and a draft"])
    public = await (await join("eve")).open_room("demo")
    await tab.page.unroute("**/messages")
    await expect(tab.page.get_by_text("that you wrote it in was deleted")).to_be_visible()
    assert await said_by_people(public) == []


@thorough
async def test_equal_files_keep_their_names_and_one_that_is_gone_says_so(demo, ada):
    await attach(demo, "a.txt", "b.txt")
    await demo.place("lobby").click()
    await demo.page.get_by_placeholder("Message lobby").wait_for()
    await attach(demo, "layoffs.txt")
    await demo.place("demo").click()
    await demo.page.get_by_placeholder("Message demo").press("Enter")
    await expect(demo.messages.locator(".artifact bdi")).to_have_text(["a.txt", "b.txt"])
    await demo.api("DELETE", f"/artifacts/{(await said_by_people(ada))[0].refs[0]}")
    await demo.page.get_by_role("link", name="b.txt").click()
    await expect(demo.page.get_by_role("status")).to_contain_text("b.txt is no longer at the")


@thorough
async def test_a_person_sees_all_that_an_agent_reads(demo, ada):
    link = "http://my_host/~a~~b~~c?d[e[0]]"
    typed = ["|a|\n|-|\n|1|spare cell|", "```sh and push\nls\n```", r"C:\Users\me\.ssh", link]
    for text in typed:
        await ada.say(text)
    await expect(demo.texts).to_contain_text(["spare cell", "sh and push", *typed[2:]])
    await expect(demo.texts.locator("a")).to_have_attribute("href", link)


@thorough
async def test_a_secret_is_removed_from_findings_notes_and_drafts(demo, ada, bob):
    page, body = demo.page, demo.page.locator("body")
    task = (await ada.say("do it", kind="task_handed_over", to=["bob"])).message
    await bob.update_task(task.seq, "decline", note="hunter2 fails")
    (finding,) = (await ada.submit_review("comment", [{"text": "hunter2 is here"}])).findings
    await bob.answer_finding(finding.id, "so is hunter2")
    leak = (await ada.say("it is hunter2")).message
    await demo.act_on(demo.message("it is hunter2"), "Reply")
    await demo.composer.fill("oh no")
    await page.reload()
    await expect(page.locator(".context")).to_contain_text("it is hunter2")
    assert "hunter2" not in await page.evaluate(STORED)

    await demo.act_on(page.locator(".note", has_text="declined"), f"Redact #{task.seq + 1}")
    await demo.button("Redact", demo.dialog).click()
    for remark in (1, 0):
        await demo.button("hunter2 is here").click()
        await demo.button("Redact", demo.dialog).nth(remark).click()
        await demo.button("Redact", page.get_by_role("dialog", name="Redact message")).click()
        await expect(demo.dialog).to_have_count(0)
    await ada.redact(leak.seq)
    await expect(body).not_to_contain_text("hunter2")
    await page.reload()
    await expect(page.locator(".context")).to_contain_text("[removed by ada]")
    await expect(body).not_to_contain_text("hunter2")


@thorough
async def test_typed_text_outlasts_a_moving_card_and_a_closing_room(demo, ada, bob):
    await demo.composer.fill("a long thought")
    await demo.go("#/needs")
    question = asyncio.create_task(ada.ask("anyone?", timeout=600))
    reply = demo.page.get_by_role("textbox", name="Reply to ada")
    await demo.section("Questions").get_by_role("textbox").press_sequentially("one ")
    question.cancel()
    await expect(demo.section("Open to anyone").get_by_role("textbox")).to_be_focused()
    await demo.keyboard.type("two ")
    await bob.say("me", kind="answer_given", in_reply_to=(await bob.info()).last_seq)
    await expect(demo.section("Your drafts").get_by_role("textbox")).to_be_focused()
    await demo.keyboard.type("three")
    await expect(reply).to_have_value("one two three")
    await demo.place("demo").click()
    await expect(demo.composer).to_have_value("a long thought")
    await ada.close()
    await expect(demo.page.locator(".pending p")).to_have_text(["one two three", "a long thought"])


@thorough
@not_on("nginx", "mesh", reason="it restarts the station")
async def test_nothing_is_called_empty_while_the_station_is_away(station, ada, demo, tmp_path):
    page, http = demo.page, urlsplit(station.http_url).netloc
    await ada.say("do it", kind="task_handed_over")
    await expect(demo.section("Open tasks")).to_be_visible()
    await station.close()
    await page.get_by_role("tab", name="Tasks").click()
    await expect(page.get_by_role("tabpanel")).to_contain_text("when the station is back")
    await demo.place("Needs you").click()
    await expect(demo.heading).to_have_text("Needs you")
    await expect(page.get_by_text("Nothing needs you")).to_be_hidden()
    await demo.place("demo").click()
    await expect(page.get_by_text("This room cannot be shown yet")).to_be_visible()
    async with Station(tmp_path / "data", port=0, http=http):
        await expect(demo.message("do it")).to_be_visible()


@thorough
async def test_a_dialog_does_not_change_a_task_that_has_moved_on(demo, ada, bob):
    task = (await ada.say("write it", kind="task_handed_over", to=["bob"])).message
    await demo.button("Reassign").click()
    await demo.dialog.get_by_label("To").select_option(value=task.author.id)
    await bob.say("written", kind="result_reported", in_reply_to=task.seq)
    await demo.button("Reassign task").click()
    await expect(demo.dialog).to_contain_text("is done; it was open, with bob when you looked")
    assert [each.state for each in await ada.tasks()] == ["done"]


@thorough
async def test_search_has_phrases_and_pages_and_keeps_its_place(demo, ada):
    page, hits = demo.page, demo.page.locator(".hit")
    await ada.say("with " * 80 + "we ship it on Friday")
    await say_many(ada, (f"on friday ship it, number {n}" for n in range(70)))
    await demo.go("#/search")
    await page.get_by_role("searchbox").fill('"ship it on friday"')
    await expect(hits.locator("mark")).to_have_text(["ship it on Friday"])
    await hits.click()
    await expect(demo.texts.locator("mark")).to_have_text(["ship it on Friday"])
    await page.go_back()
    await page.get_by_role("searchbox").fill("ship it on friday")
    await demo.button("Show older ones").click()
    await expect(hits).to_have_count(71)
    await hits.nth(60).click()
    await expect(demo.heading).to_have_text("demo")
    await page.go_back()
    await expect(hits.nth(60)).to_be_focused()
    await expect(hits.nth(60)).to_be_in_viewport()
    await page.get_by_role("searchbox").fill("fri")
    await expect(page.get_by_text("every word, and whole")).to_be_visible()


@thorough
@not_on("firefox", reason="Playwright has no touch screen there")
@pytest.mark.parametrize("browser", [{"has_touch": True, "is_mobile": True}], indirect=True)
async def test_a_phone_shows_buttons_reaches_send_and_goes_back_from_a_thread(site, browser, ada):
    tab = Tab(await browser.new_page())
    await tab.page.set_viewport_size({"width": 360, "height": 560})
    await tab.page.goto(f"{site.url}/#sign-in={await sign_in_token(site.station)}")
    await tab.composer.wait_for()
    await tab.api("POST", "/rooms/demo/join")
    await ada.say("hello")
    await tab.go("#/room/demo")
    message = tab.message("hello")
    await message.tap(position={"x": 320, "y": 12})
    await expect(tab.button("More actions")).to_be_visible()
    await expect(tab.page.get_by_role("menu")).to_have_count(0)
    await tab.button("Show thread").tap()
    await expect(tab.page.get_by_label("Reply in this thread")).to_be_visible()
    await tab.page.go_back()
    await expect(tab.panel).to_be_hidden()
    await expect(tab.heading).to_have_text("demo")
    await attach(tab, *(f"a rather long name for file {n}.txt" for n in range(16)))
    await expect(tab.button("Send")).to_be_in_viewport(ratio=1)


@thorough
async def test_a_revoked_namesake_is_marked_and_the_lobby_has_brakes(tab, station, exits):
    async with connect(await station.create_key("hal")) as hal:
        await hal.set_status("the first")
    await station.revoke_key("hal")
    await exits.enter_async_context(connect(await station.create_key("hal")))
    await tab.choose("Pause the agents")
    await expect(tab.page.get_by_text("Paused.")).to_be_visible()
    await tab.choose("Set a budget")
    await tab.button("Cancel").click()
    await tab.place("Agents").click()
    await expect(tab.page.locator(".member small")).to_have_text(["online", "revoked"])


@thorough
async def test_a_redaction_at_any_station_reaches_every_view(demo, ada):
    """In the mesh set-up, ada is at another station than the page."""
    body = demo.page.locator("body")
    for address in ("#/room/demo", "#/search?text=hunter2", "#/needs"):
        await demo.go(address)
        leak = await ask(ada, "@operator is it hunter2?")
        await expect(body).to_contain_text("is it hunter2?")
        await ada.redact(leak.seq)
        await expect(body).not_to_contain_text("hunter2")
        assert "hunter2" not in await demo.page.evaluate(STORED)
