import pytest

from tests.test_examples import ROOT, output_of


@pytest.mark.long
async def test_a_worker_is_restarted_and_a_poisonous_job_fails(monkeypatch):
    monkeypatch.setenv("STATION_TRANSPORT", "tcp")  # On QUIC, a death takes seconds to show.
    assert await output_of(ROOT / "examples/job_queue.py") == [
        "primes below 100: 25",
        "primes below 1000: 168",
        "primes below ten: ValueError: invalid literal for int() with base 10: 'ten'",
    ]
