from tests.test_examples import ROOT, output_of


async def test_a_worker_is_killed_and_a_poisonous_job_becomes_a_dead_letter():
    assert await output_of(ROOT / "examples/job_queue.py") == [
        "results: [1, 4, 9, 16, 25, 36, 49, 64, 81]",
        "workers left: 2",
        "dead letter 'ten', tried 3 times: invalid literal for int() with base 10: 'ten'",
    ]
