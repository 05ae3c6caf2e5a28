"""Every screen, in both themes. With PAGE_PICTURES=DIRECTORY it leaves a picture of each there."""

import os
from pathlib import Path

import pytest

from tests.doors.page.screens import screens
from tests.doors.page.setups import WHOLE, not_on, shared_loop

pytestmark = [
    shared_loop,
    pytest.mark.long,
    not_on("firefox", "nginx", "mesh", reason="one set-up will do"),
]

AXE = Path(__file__).parents[3] / "node_modules" / "axe-core" / "axe.min.js"
PICTURES = os.environ.get("PAGE_PICTURES")
SERIOUS_FAULTS = """async options => (await axe.run({ ...options, resultTypes: ["violations"] }))
    .violations.filter(fault => ["serious", "critical"].includes(fault.impact))
    .flatMap(fault => fault.nodes.map(node => `${fault.id} ${node.target} ${node.failureSummary}`))
"""
# Only colours differ between the themes.
RULES = {"light": {}, "dark": {"runOnly": ["color-contrast", "link-in-text-block"]}}


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("width", "height"), [(1360, 868), (375, 720)][: 2 if WHOLE else 1])
async def test_no_screen_has_a_serious_fault_or_scrolls_sideways(tab, join, station, width, height):
    page, faults = tab.page, {}
    await page.set_viewport_size({"width": width, "height": height})
    await page.reload()
    await tab.composer.wait_for()
    async for screen in screens(tab, join, station):
        if await page.evaluate("!window.axe"):
            await page.evaluate(AXE.read_text())
        for theme, rules in RULES.items():
            await page.evaluate("t => { document.documentElement.style.colorScheme = t }", theme)
            if PICTURES:
                await page.screenshot(path=f"{PICTURES}/{width}-{theme}-{screen}.png")
            if found := await page.evaluate(SERIOUS_FAULTS, rules):
                faults[screen, theme] = found
        boxes = page.locator("html, .scroller, .sheet, .console, .block, .panel-body, dialog")
        if await boxes.evaluate_all("all => all.some(box => box.scrollWidth > box.clientWidth)"):
            faults[screen] = "it scrolls sideways"
    assert faults == {}
