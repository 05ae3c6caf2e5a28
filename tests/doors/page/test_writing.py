"""Drafts, sends, answers and files."""

import asyncio

from playwright.async_api import expect

from broker import Station, connect
from tests.doors.http.clients import sign_in_token
from tests.doors.page.setups import not_on, shared_loop
from tests.doors.page.tab import Tab
from tests.processes import StationProcess
from tests.servers import free_port

pytestmark = shared_loop


async def said_by_people(room):
    entries = (await room.read(after_seq=0, mark=False)).messages
    return [each for each in entries if (each.type, each.author.kind) == ("message", "human")]


async def test_the_whole_draft_survives_and_is_posted_once(demo, ada, tmp_path):
    question = (await ada.say("Which quarter?", kind="question_asked")).message
    await demo.button("Answer", demo.section("Open questions")).click()
    await demo.composer.fill("This one.")
    (tmp_path / "Q3 report.csv").write_text("a,b")
    await demo.page.locator("input[type=file]").set_input_files(tmp_path / "Q3 report.csv")
    await expect(demo.button("Send")).to_be_enabled()
    await expect(demo.button("Take off Q3 report.csv")).to_be_visible()
    await demo.place("lobby").click()
    await expect(demo.composer).to_have_value("")
    await demo.place("demo").click()
    await expect(demo.composer).to_have_value("This one.")
    await demo.page.reload()
    await expect(demo.composer).to_have_value("This one.")

    await demo.lose_next_answer("/messages")
    await demo.composer.press("Enter")
    await expect(demo.message("This one.")).to_contain_text("Q3 report.csv")
    await demo.page.reload()
    await demo.say("And that is all.")
    await expect(demo.message("And that is all.")).to_be_visible()
    answer, remark = await said_by_people(ada)
    assert (answer.kind, answer.in_reply_to) == ("answer_given", question.message_id)
    assert [(file.name, file.size) for file in answer.files] == [("Q3 report.csv", 3)]
    assert (remark.kind, remark.in_reply_to, remark.refs) == ("remark_made", None, [])


async def test_an_upload_joins_the_draft_of_someone_who_left_and_came_back(demo, ada, tmp_path):
    await demo.page.evaluate(
        """() => {
            const real = fetch, held = new Promise((resolve) => (window.release = resolve));
            window.fetch = async (url, request) => {
                if (url.includes("/artifacts?")) await held;
                return real(url, request);
            };
        }"""
    )
    (tmp_path / "slow.csv").write_text("a,b")
    await demo.page.locator("input[type=file]").set_input_files(tmp_path / "slow.csv")
    for room in ("lobby", "demo"):
        await demo.place(room).click()
        await expect(demo.heading).to_have_text(room)
    await demo.composer.fill("Here it is.")
    await expect(demo.button("Send")).to_be_disabled()
    await demo.page.evaluate("release()")
    await expect(demo.button("Take off slow.csv")).to_be_visible()
    await demo.composer.press("Enter")
    await expect(demo.message("Here it is.")).to_contain_text("slow.csv")


@not_on("nginx", "mesh", reason="it has a station of its own")
async def test_sends_to_a_frozen_station_are_shown_and_keep_their_order(browser, exits, tmp_path):
    async with Station(tmp_path / "frozen", port=0) as before:
        token = await sign_in_token(before)
    http = f"127.0.0.1:{free_port()}"
    process = await exits.enter_async_context(StationProcess(tmp_path / "frozen", http=http))
    tab = Tab(await browser.new_page())
    await tab.page.goto(f"http://{http}/#sign-in={token}")
    await tab.composer.wait_for()
    process.freeze()
    for text in ("first", "second"):
        await tab.say(text)
    pending = tab.page.get_by_role("list", name="Not sent yet").get_by_role("listitem")
    await expect(pending).to_have_text(["firstSending…", "secondSending…"])
    process.thaw()
    await expect(tab.texts).to_have_text(["first", "second"])
    await expect(pending).to_have_count(0)
    async with connect(process.url) as node:
        await node.room("lobby").join()
        assert [each.text for each in await said_by_people(node.room("lobby"))] == [
            "first",
            "second",
        ]


async def test_a_refused_send_holds_back_the_next_and_can_be_edited(demo, ada):
    await demo.say(" ".join(f"@n{number}" for number in range(101)))
    await expect(demo.page.get_by_role("alert")).to_contain_text("Not sent. The text has 101")
    await demo.say("after it")
    await expect(demo.page.get_by_text("Held back by the one above")).to_be_visible()
    await expect(demo.page).to_have_title("(1) demo · station")
    await demo.page.set_viewport_size({"width": 360, "height": 640})
    await demo.button("Hide this panel").click()
    await expect(demo.button("Edit")).to_be_in_viewport()
    assert await said_by_people(ada) == []
    await demo.button("Edit").click()
    await expect(demo.texts).to_have_text(["after it"])
    assert (await demo.composer.input_value()).endswith("@n100")
    await expect(demo.page.get_by_role("alert")).to_have_count(0)


async def test_the_composer_answers_who_waits_but_never_turns_a_begun_draft(demo, ada):
    notice = demo.page.locator(".composer .notice")
    asking = asyncio.create_task(ada.ask("@operator may I deploy?", timeout=600))
    await expect(notice).to_have_text("ada is waiting for your answer")
    await demo.say("yes")
    assert ((await asking).text, (await asking).kind) == ("yes", "answer_given")
    await expect(notice).to_be_hidden()

    await demo.composer.fill("yes, lunch at one")
    await ada.say("@operator may I drop the table?", kind="question_asked")
    await expect(demo.button("Make this the answer")).to_be_visible()
    await demo.composer.press("Enter")
    await demo.button("Make this the answer").click()
    await expect(demo.page.locator(".context")).to_contain_text("may I drop the table?")
    await demo.composer.press("Escape")
    await demo.say("by the way")
    await expect(demo.message("by the way")).to_be_visible()
    assert [each.in_reply_to for each in (await said_by_people(ada))[1:]] == [None, None]


async def test_a_thread_answers_its_open_question_and_keeps_the_composer(demo, ada):
    await demo.say("Please tidy the logs")
    await expect(demo.message("Please tidy")).to_be_visible()
    (root,) = await said_by_people(ada)
    asking = asyncio.create_task(
        ada.say(
            "Old ones too?",
            kind="question_asked",
            in_reply_to=root.seq,
            direct=True,
            wait_reply_seconds=600,
        )
    )
    await demo.button("1 reply").press("Enter")
    composer = demo.page.get_by_role("textbox", name="Reply in this thread")
    await expect(composer).to_be_focused()
    await expect(demo.panel.locator(".context")).to_contain_text("Old ones too?")
    await demo.keyboard.type("Those too\n")
    assert (await asking).answered
    await demo.keyboard.type("And thanks\n")
    thread = ["Please tidy the logs", "Old ones too?", "Those too", "And thanks"]
    await expect(demo.panel.locator(".prose")).to_have_text(thread)
    await demo.keyboard.press("Escape")
    await expect(demo.message("Please tidy")).to_be_focused()


async def test_a_file_is_downloaded_by_name(demo, join):
    painter = await join("painter")
    await painter.room("demo").say("", refs=[await painter.put(b"picture", name="chart.png")])
    async with demo.page.expect_download() as download:
        await demo.page.get_by_role("link", name="chart.png").click()
    assert (await download.value).suggested_filename == "chart.png"
    assert (await (await download.value).path()).read_bytes() == b"picture"
