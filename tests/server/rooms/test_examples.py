import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"


def run(name):
    done = subprocess.run(
        [sys.executable, EXAMPLES / name], capture_output=True, text=True, timeout=100
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_conversation():
    output = run("rooms.py")
    assert "bob answered: 4433" in output
    assert "duplicate of seq 5: True" in output
    assert "had missed bob: Wait, 4433 is taken" in output
    assert re.findall(r"> (Deploying|All agreed on \d+)", output) == [
        "Deploying",
        "All agreed on 4434",
    ]


@pytest.mark.long
def test_a_killed_workers_lane_is_taken_over_and_the_result_verified():
    output = run("coordinator.py")
    story = (
        r"worker-1 holds part/0\nworker-1 is killed\n.*"
        r"worker-1's lane part/0 is free: its time ran out\n.*"
        r"worker-[23] holds part/0\n.*"
        r"worker-[23] reports 'Part 0: 1229/10000 are prime': verified\n.*"
        r"all 3 parts are verified"
    )
    assert re.search(story, output, re.DOTALL), output
