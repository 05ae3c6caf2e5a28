"""The owner at the console."""

import asyncio

import pytest
from playwright.async_api import expect

from broker import Station, StationError, connect
from broker.server.console import trouble
from tests.doors.page.screens import run_once
from tests.doors.page.setups import SETUP, not_on, shared_loop, thorough

pytestmark = shared_loop

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def station(site):
    """Topics and connections are those of the station that serves the page."""
    return site.station


def cells(tab, section, row):
    return tab.section(section).get_by_role("row").filter(has_text=row).get_by_role("cell")


async def test_topics_are_watched_published_to_and_asked_by_keyboard(tab, join):
    page, ada = tab.page, await join("ada")
    events = await ada.subscribe("plant.kiln")
    await ada.serve("plant.sum", lambda request: {"sum": sum(request.payload) + 2**62})
    await tab.go("#/station/topics")
    await page.get_by_role("link", name="Open plant").press("Enter")
    await expect(page.get_by_role("link", name="Close plant")).to_be_focused()
    await page.get_by_role("link", name="kiln").press("Enter")
    await expect(tab.section("Events")).to_contain_text("Waiting for an event")

    await page.get_by_label("Payload as").select_option("Text")
    await page.get_by_label("Headers").fill("unit: °C")
    await page.get_by_role("textbox", name="Payload").fill(MARKUP)
    await tab.button("Publish").press("Enter")
    event = await anext(events)
    assert (event.payload, event.headers) == (MARKUP, {"unit": "°C"})
    await expect(tab.section("Events").locator("li")).to_contain_text([f'unit: °C"{MARKUP}"'])
    await expect(cells(tab, "Topics", "kiln")).to_contain_text(["kiln", "", "operator", "ada"])

    await page.get_by_label("Payload as").select_option("JSON")
    await page.get_by_label("Topic", exact=True).fill("plant.sum")
    await page.get_by_role("textbox", name="Payload").fill("[1, 2]")
    await tab.button("Send a request").press("Enter")
    await expect(page.locator(".outcome pre")).to_have_text(f'{{"sum":{2**62 + 3}}}')
    await page.reload()
    await expect(page.get_by_role("link", name="kiln")).to_be_visible()


async def test_a_loss_reaches_the_owner_who_tells_namesakes_apart_and_ends_one(tab, join):
    page, nodes = tab.page, [await join(None), await join(None)]
    inboxes = [await node.subscribe(topic) for node, topic in zip(nodes, "ab", strict=True)]
    for number in range(300):
        await nodes[1].publish("a", number)
    await tab.go("#/needs")
    await tab.section("Trouble").get_by_role("link", name="has lost events on a").click()
    await expect(cells(tab, "Its subscriptions", "local")).to_contain_text(["256 / 256", "44"])
    await page.get_by_role("button", name="End local at 127.0.0.1:").click()
    await expect(tab.dialog).to_contain_text("End the connection of local?")
    await tab.button("End connection").click()
    await expect(tab.section("Ended with a loss")).to_contain_text("300Cut off at ")
    with pytest.raises(StationError, match="owner ended"):
        await nodes[0].flush()
    await nodes[1].publish("b", "still here")
    assert (await anext(inboxes[1])).payload == "still here"
    await tab.place("Needs you").click()
    await tab.button("Dismiss").click()
    await expect(page.get_by_text("Nothing needs you")).to_be_visible()


@thorough
async def test_charts_are_full_on_arrival_and_a_selection_outlasts_updates(tab, join):
    page, ada = tab.page, await join("ada")
    await ada.subscribe("a", capacity=100)
    await ada.publish("a", 1)
    while len(await tab.api("GET", "/stats/history")) < 2:  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    await tab.go("#/station")
    points = await page.locator("polyline").first.get_attribute("points")
    assert len(points.split()) >= 2
    depth = cells(tab, "Inboxes", "ada").nth(2)
    await expect(depth).to_have_text("1 / 100")
    await depth.select_text()
    await ada.publish("a", 2)
    await expect(page.locator("figure", has_text="Published")).to_contain_text("2 in all")
    assert (await page.evaluate("getSelection().toString()")).strip() == "1 / 100"
    await page.evaluate("getSelection().removeAllRanges()")
    await expect(depth).to_have_text("2 / 100")


@thorough
async def test_failing_and_stuck_groups_stand_out_and_dead_letters_are_dealt_with(
    tab, join, monkeypatch
):
    page, stream = tab.page, await (await join("ada")).open_stream("jobs")
    await stream.append_many("jobs.a", [f"{MARKUP} {n}" for n in range(1, 151)])
    failing, stuck = aiter(stream.consume("failing")), aiter(stream.consume("stuck", prefetch=1))
    for _ in range(150):
        await (await anext(failing)).reject("KeyError: 'size'")
    await anext(stuck)
    await tab.go("#/station/streams")
    await expect(tab.section("Groups").locator(".chip")).to_have_text(["Failing", "Behind"])
    monkeypatch.setattr(trouble, "STUCK_SECONDS", 0.5)
    await expect(tab.section("Groups").locator(".chip")).to_have_text(["Failing", "Stuck"])
    await page.get_by_role("link", name="jobs / failing").click()
    letters = tab.section("Dead letters").get_by_role("listitem")
    await expect(letters.first.locator("pre")).to_have_text([f'"{MARKUP} 1"', "KeyError: 'size'"])
    await tab.button("Run again").first.click()
    assert (await anext(failing)).seq == 1
    await expect(letters.first).to_contain_text("#2")
    await tab.button("Discard").first.click()
    await expect(tab.dialog).to_contain_text("Discard dead letter #2 of jobs / failing?")
    await tab.button("Discard", tab.dialog).click()
    await expect(letters.first).to_contain_text("#3")
    await tab.button("Discard all").click()
    await expect(tab.dialog).to_contain_text("all 148 dead letters")
    await tab.button("Discard", tab.dialog).click()
    await expect(letters).to_have_count(0)

    await page.get_by_role("link", name="jobs", exact=True).click()
    records = tab.section("Records").get_by_role("listitem")
    await expect(records.first).to_contain_text("#150")
    await page.get_by_role("link", name="Older").click()
    await expect(records.first).to_contain_text("#125")


@thorough
async def test_a_job_is_found_read_run_again_and_cancelled(tab, join):
    page, queue = tab.page, await (await join("ada")).open_queue("images", max_deliveries=1)
    sizes, jobs = {}, tab.section("Jobs").get_by_role("listitem")

    async def resize(job):
        if job.payload == "slow":
            await job.report({"percent": 40})
            await asyncio.Event().wait()
        return sizes[job.payload]

    await queue.schedule("nightly", "images.sweep", None, every=7200)
    failed, slow = await queue.submit_many("images.resize", [MARKUP, "slow"])
    await queue.work(resize)
    await tab.go("#/needs")
    await page.get_by_role("link", name="images has jobs that failed").click()
    await expect(jobs).to_contain_text(["return sizes[job.payload]"])
    await expect(tab.section("Workers")).to_contain_text("ada")
    await expect(tab.section("Schedules")).to_contain_text("in 1 h")
    sizes[MARKUP] = 640
    await tab.button("Run again").click()
    await expect(jobs).to_have_count(0)
    await page.get_by_label("A job").fill(failed.id)
    await tab.keyboard.press("Enter")
    await expect(jobs).to_contain_text(["Result640"])

    await page.get_by_role("link", name="running").click()
    await expect(jobs).to_contain_text(['Progress{"percent":40}'])
    await tab.button("Cancel").click()
    await expect(tab.dialog).to_contain_text(f"Cancel job {slow.id} of images?")
    await tab.button("Cancel job").click()
    await expect(jobs).to_have_count(0)
    assert (await slow.status()).state == "cancelled"


@thorough
async def test_a_failed_run_and_a_lost_uplink_need_the_owner(tab, station, join, ada, tmp_path):
    await tab.go("#/station/network")
    async with Station(tmp_path / "leaf", port=0, uplink=await station.create_key("p7", leaf=True)):
        await expect(cells(tab, "Uplinks", "p7")).to_contain_text(["p7", "below", "up"])
    if SETUP == "mesh":
        await expect(tab.section("Mesh").locator(".chip")).to_have_text(["up"])
    bob = await join("bob")
    await bob.room("demo").join()
    task = (await ada.say("@bob build it", kind="task_handed_over")).message
    await run_once(bob, ada.topic, task.seq, "failed")
    await tab.place("Needs you").click()
    await expect(tab.section("Trouble").locator(".chip")).to_have_text(["Down", "Failed"])
    await tab.page.get_by_role("link", name="bob's last run").click()
    await expect(tab.section("Runs of bob")).to_contain_text("ended with 1")
    await tab.page.get_by_role("link", name="All agents").click()
    await expect(cells(tab, "demo", "build it")).to_contain_text(["build it", "Stuck"])


@thorough
@not_on("nginx", "mesh", reason="it stops the station")
async def test_the_console_says_how_old_it_is_while_the_station_is_away(tab, station):
    async with connect(station.url, name="ada"):
        await tab.go("#/station/connections")
        await expect(tab.section("Connections")).to_contain_text("ada")
        await station.close()
    await expect(tab.page.locator(".bar")).to_contain_text("As it was at")
    await tab.page.get_by_role("link", name="Streams").click()
    await expect(tab.page.locator(".console")).to_have_text(
        "This will show when the station is back"
    )
