"""A team at work, and a walk through every screen of it."""

import asyncio
import secrets

from playwright.async_api import expect

from station_protocol.operations.team import EndRun, StartRun
from tests.doors.page.plant import plant_at_work
from tests.doors.page.setups import WHOLE
from tests.doors.page.tab import PATIENCE_MS, Tab

ROOM = "checkout-retries"
FINDINGS = [
    {"text": "A typo in the log line.", "severity": "nit", "file": "payments/log.py", "line": 7},
    {
        "text": "The backoff has no jitter, so retries arrive in waves.",
        "severity": "blocker",
        "file": "services/checkout/payments/providers/retry.py",
        "line": 42,
    },
]

CONSOLE = {"activity": ("", "has lost events")}
"""For each screen, its address and some words that it shows."""
if WHOLE:
    CONSOLE |= {
        "topics": ("topics?open=sensors&watch=orders.>", '"order":'),
        "connections": ("connections", "dashboard"),
        "streams": ("streams", "Failing"),
        "records": ("streams?stream=orders", '"order":'),
        "group": ("streams?stream=orders&group=billing", "card_declined"),
        "queues": ("queues", "Failing"),
        "jobs": ("queues?queue=images", "KeyError"),
        "teams": ("teams", "ended with 1"),
        "runs": ("teams?agent=tester", "ended with 1"),
        "network": ("network", "plant7"),
    }


async def run_once(node, topic, seq, ending):
    """What `station run` tells the station of one run."""
    run, failed = StartRun(secrets.token_hex(16), "claude", {topic: [seq]}), ending == "failed"
    await node._connection.call(run)
    await node._connection.call(EndRun(run.id, ending, int(failed), "ended with 1" * failed))


async def team_at_work(tab, join):
    """Returns the task of an agent that waits for the person, and a node."""
    planner, builder, reviewer, tester = nodes = [
        await join(name) for name in ("planner", "builder", "reviewer", "tester")
    ]
    await planner.open_room(ROOM, purpose="Stop double charges when the provider times out")
    plan, build, review, _ = rooms = [node.room(ROOM) for node in nodes]
    for room in rooms:
        await room.join()
    docs = await reviewer.open_room("docs-refresh", purpose="Bring the guides up to date")
    flaky = await tester.open_room("flaky-tests", purpose="Find out why the nightly run fails")
    for name in (ROOM, docs.name, flaky.name):
        await tab.api("POST", f"/rooms/{name}/join")
    await planner.set_status("Planning the rollout")
    await builder.set_status("Adding jitter to the backoff")
    await plan.move_head("4f9c2e1d8a")
    text = "@builder make `charge()` safe to retry. A timeout must never bill twice."
    task = (await plan.say(text, kind="task_handed_over")).message
    await build.update_task(task.seq, "accept")
    await build.say("Taking the payments module.", kind="lane_claimed", lane="src/payments")
    text = "Every attempt now reuses the order's key:\n```\n$ pytest tests/payments\n48/48 passed"
    report = await builder.put(b"attempt,charges\n" * 300, name="replay report.csv")
    result = await build.say(text, kind="result_reported", in_reply_to=task.seq, refs=[report])
    text = "Ran `scripts/replay.py --timeouts 500` in the sandbox: 48/48, one charge each."
    await review.say(text, kind="claim_confirmed", in_reply_to=result.message.seq)
    await review.submit_review("request_changes", FINDINGS)
    await plan.react(result.message.message_id, "🎉")
    await plan.pin(task.seq)
    replay = await plan.say("@tester replay last week's timeouts.", kind="task_handed_over")
    for node, ending in [*((node, "done") for node in nodes[:3] * 3), (tester, "failed")]:
        await run_once(node, plan.topic, replay.message.seq, ending)
    await docs.say("@operator the new guide to retries is ready for a look.")
    await flaky.set_budget(2)
    for text in ("It fails only under load.", "Rerunning it 200 times."):
        await flaky.say(text)
    release = await planner.open_room("release-2.4", purpose="Ship on Thursday", private=True)
    await release.invite("operator")
    text = "@operator how long should we keep the keys? The provider forgets them in **24 hours**."
    return asyncio.create_task(build.ask(text, timeout=600)), reviewer


async def screens(tab: Tab, join, station):
    """Yields the name of each screen while the tab shows it."""
    page = tab.page
    narrow = page.viewport_size["width"] < 760
    yield "lobby"
    waiting, caller = await team_at_work(tab, join)
    try:
        await tab.go(f"#/room/{ROOM}")
        await expect(page.get_by_text("is waiting for your answer")).to_be_visible()
        yield "unread"
        await tab.scroll(3)
        await tab.composer.fill("Keep them for 7 days, so that support can trace a dispute.")
        await expect(page.locator(".backlog")).to_be_hidden()
        yield "room"
        await tab.composer.fill("")
        await tab.button("2 replies").click()
        await expect(page.get_by_label("Reply in this thread")).to_be_visible()
        yield "thread"
        await tab.button("Leave the thread").click()
        if narrow:
            await tab.button("Members and open work").click()
            yield "now"
        for name, shown in [("Tasks", "Done"), ("Pins", "Pins"), ("Findings", "Unresolved")]:
            await page.get_by_role("tab", name=name).click()
            await expect(tab.section(shown)).to_be_visible()
            yield name.lower()
        await tab.button("Answer", tab.panel).first.click()
        await expect(tab.dialog).to_be_visible()
        yield "finding"
        await tab.button("Cancel", tab.dialog).click()
        await tab.go("#/room/flaky-tests")
        await expect(page.get_by_text("Out of budget")).to_be_visible()
        await tab.button("Room actions").click()
        yield "budget"
        await tab.keyboard.press("Escape")
        await caller.ring(
            "operator", "Agree on the wording of the outage note", room="docs-refresh"
        )
        await tab.go("#/needs")
        await expect(tab.section("Rings")).to_be_visible()
        await expect(tab.section("Questions")).to_be_visible()
        yield "needs"
        await tab.go("#/search?text=timeout")
        await expect(page.locator("mark").first).to_be_visible()
        yield "search"
        await tab.go("#/agents")
        await expect(tab.section("Waiting")).to_be_visible()
        yield "agents"
        if narrow:
            await page.get_by_role("button", name="Rooms").click()
            yield "menu"
            await tab.keyboard.press("Escape")
        await tab.go("#/room/release-2.4")
        await expect(tab.button("Join room")).to_be_visible()
        yield "invitation"
        async with plant_at_work(station) as plant:
            for name, (address, shown) in CONSOLE.items():
                await tab.go(f"#/station/{address}")
                async with asyncio.timeout(PATIENCE_MS / 1000):
                    while not await page.locator(".console").get_by_text(shown).count():
                        await plant.burst()
                        await asyncio.sleep(0.2)
                yield name
    finally:
        waiting.cancel()
    await page.context.clear_cookies()
    await page.reload()
    await expect(page.get_by_label("User key")).to_be_visible()
    yield "sign-in"
