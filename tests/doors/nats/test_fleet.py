from tests.test_examples import ROOT, output_of


async def test_the_fleet_with_its_member_in_node():
    assert await output_of(ROOT / "examples/fleet/fleet.py") == [
        "sensors.attic Reading(celsius=27.5)",
        "sensors.cellar Reading(celsius=12.0)",
        "sensors.hall Reading(celsius=21.5)",
        *(f"{place} stops" for place in ("attic", "cellar", "hall")),
    ]
