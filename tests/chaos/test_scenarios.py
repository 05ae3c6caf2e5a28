"""The short form of `make chaos`."""

import asyncio
import sys
from importlib.util import find_spec
from itertools import cycle, product

import pytest

from chaos import abuse, confusion, fuzz, kills, network, soak, storm, workers
from chaos.invariants import INVARIANTS, corpus
from chaos.outcome import ENGINES, Plan

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def assert_held(outcomes, cases):
    assert len(outcomes) == cases
    assert {each.case: each.broken for each in outcomes if each.broken} == {}


@pytest.mark.long
async def test_kills_and_pauses_lose_nothing(tmp_path):
    assert_held(await kills.run(Plan(tmp_path, size=0.02)), 3)


@pytest.mark.long
async def test_long_jobs_run_once_through_restarts(tmp_path):
    assert_held(await workers.run(Plan(tmp_path, size=0.03, cases=("alone",))), 1)


@pytest.mark.long
async def test_each_fault_of_the_network_on_one_pair_of_engines_and_some_on_tcp(tmp_path):
    # The others take many seconds whatever the size.
    faults = [name for name in network.FAULTS if name not in ("750 ms delay", "30% handshake loss")]
    # In this order the address changes meet aioquic, which follows them: at this pace a redial
    # would often lose its address in mid-handshake, and wait out its deadline.
    pairs = cycle(pair[::-1] for pair in product(ENGINES, repeat=2))
    cases = tuple(f"{name}, {a} to {b}" for name, (a, b) in zip(faults, pairs, strict=False))
    cases += ("outage, tcp", "address change every 5 s, tcp")
    outcomes = await network.run(Plan(tmp_path, size=0.1, cases=cases))
    assert_held(outcomes, len(faults))
    assert outcomes[0].figures["clients that redialled"] == 4


@pytest.mark.long
async def test_clients_come_back_after_a_restart(tmp_path):
    assert_held(await storm.run(Plan(tmp_path, size=0.02, cases=("qh3",))), 1)


@pytest.mark.skipif(not find_spec("atheris"), reason="atheris has no wheel for this platform")
@pytest.mark.long
async def test_the_fuzzer_runs_and_no_bomb_goes_off(tmp_path):
    bombs, frames = await asyncio.gather(
        fuzz.defuse(), fuzz.fuzz(Plan(tmp_path, size=0.01), "runs")
    )
    assert_held([bombs, frames], 2)


@pytest.mark.parametrize("parser", INVARIANTS)
def test_a_parser_keeps_its_invariant_on_damaged_samples(parser, tmp_path):
    chance = Plan(tmp_path).chance(parser)
    samples = corpus(parser)
    assert samples
    for sample in chance.choices(samples, k=500):
        at = chance.randrange(len(sample))
        INVARIANTS[parser](sample[:at] + chance.randbytes(chance.randrange(2)) + sample[at + 1 :])


@pytest.mark.long
async def test_a_station_that_is_sent_nonsense_stays_sound(tmp_path):
    assert_held([await confusion.confuse(Plan(tmp_path, size=0.05), "live", "qh3")], 1)


async def test_a_flood_starves_nobody(tmp_path):
    way = "mixed runs to 10,000 subscriptions"
    assert_held([await abuse.endure(Plan(tmp_path, size=0.25), way, "quic", timed=False)], 1)


@pytest.mark.long
async def test_churn_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr("chaos.soak.FEWEST_ROUNDS", 1)
    assert_held(await soak.run(Plan(tmp_path, size=0.0005)), 2)
