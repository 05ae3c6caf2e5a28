import sys

import pytest

from chaos import nats
from chaos.outcome import Plan


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.long
async def test_a_forbidden_flood_reaches_nobody_and_ends_with_its_key(tmp_path):
    way = "forbidden floods, then revoked"
    outcome = await nats.endure(Plan(tmp_path, size=0.25), way, timed=False)
    assert outcome.broken == []
