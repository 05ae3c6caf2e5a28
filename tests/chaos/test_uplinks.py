"""The short form of `make chaos ARGS=uplinks`."""

import os
import shutil

import pytest

from chaos.outcome import Outcome, Plan
from chaos.uplinks import namespaces, scale, simulated


def test_a_simulated_tree_keeps_its_promises(tmp_path):
    outcome = simulated.simulate(Plan(tmp_path), "world 00", rounds=1)
    assert outcome.broken == []
    assert outcome.figures["records forwarded"] and outcome.figures["cycles refused"]


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.skipif(not shutil.which("ip") or os.geteuid(), reason="it needs iproute2, and root")
async def test_real_stations_in_namespaces_keep_them(tmp_path):
    await namespaces.play(Plan(tmp_path, size=0.2), outcome := Outcome("namespaces"))
    assert outcome.broken == []
    assert outcome.figures["restores"] and outcome.figures["cycles refused"]


@pytest.mark.long
@pytest.mark.parametrize("play", [scale.many_leaves, scale.long_backlog])
async def test_at_a_small_scale(tmp_path, play):
    await play(Plan(tmp_path, size=0.02), outcome := Outcome("scale"))
    assert outcome.broken == []
