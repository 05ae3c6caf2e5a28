import math
import re

import pytest

from benchmarks import plot, reports, tables
from benchmarks.arithmetic import Interval, latencies, percentile
from benchmarks.command import PAGES, choose
from benchmarks.job import Job, Settings, Site, Work
from benchmarks.results import Cell, Measured, Results
from benchmarks.rows import BY_NAME, HEADLINES, ROWS
from benchmarks.runner import unsettled
from benchmarks.targets import TARGETS, Target

BEST = ("nats", "zenoh")


def run_of(row, metric, **values):
    cells = {case: Cell([{metric: value} for value in each]) for case, each in values.items()}
    return Results({}, {}, {row: Measured(choose([row], list(values))[0], Settings(), cells)})


def test_percentiles_are_by_nearest_rank():
    assert [percentile(range(200, 0, -1), each) for each in (50, 99, 100)] == [100, 198, 200]
    assert percentile([7], 99) == 7
    assert latencies([0, 1, 2], [0.25, 3, 2.5]) == {"p50": 500_000, "p99": 2_000_000}


@pytest.mark.parametrize(("size", "window"), [(128, 1000), (1024, 256), (2**20, 1)])
def test_the_window_is_bounded_in_messages_and_in_bytes(size, window):
    settings = Settings(window_messages=1000, window_bytes=2**18)
    assert Job("nats", Work("throughput", size), Site([], [], "", ""), settings).window == window


def test_numbers_keep_three_digits():
    shown = map(tables.number, (1_234_567, 45.67, 0.012345, 0))
    assert list(shown) == ["1,230,000", "45.7", "0.0123", "0"]


def test_the_best_peer_has_the_highest_rate_or_the_lowest_latency():
    values = {"station": [90, 300, 1000], "nats": [100] * 3, "zenoh": [200] * 3}
    faster, sooner = (
        Target("128", "rate", "at least", 1.5, BEST),
        Target("latency", "p50", "at most", 1.5, BEST),
    )
    assert faster.reached(run_of("128", "rate", **values).rows["128"]).mean == pytest.approx(1.5)
    assert sooner.reached(run_of("latency", "p50", **values).rows["latency"]).mean == pytest.approx(
        3
    )
    assert [faster.is_met(ratio) for ratio in (1.49, 1.5)] == [False, True]
    assert [sooner.is_met(ratio) for ratio in (1.5, 1.51)] == [True, False]


def test_a_peer_that_failed_or_is_missing_is_not_beaten():
    target = Target("128", "rate", "at least", 1.5, BEST)
    assert target.reached(run_of("128", "rate", station=[900], nats=[1]).rows["128"]) is None
    results = run_of("128", "rate", station=[900], nats=[1], zenoh=[1])
    results.rows["128"].cells["zenoh"].failed = "a reader got 3 of 4"
    assert target.reached(results.rows["128"]) is None
    assert results.failed
    assert "| 1.00 | **failed** |\n\n- QUIC, 128 B, Zenoh: a reader got" in reports.report(results)
    assert "|  |  | not measured |" in reports.report(results)


def test_each_target_names_a_row_its_cases_and_a_metric():
    cases = {row.name: {case.name for case in row.cases} for row in ROWS}
    for target in TARGETS:
        assert {target.case, *target.against} <= cases[target.row]
        assert target.metric in tables.METRICS
    assert HEADLINES.keys() <= BY_NAME.keys()


def test_each_row_has_a_name_of_its_own_and_a_table():
    assert len(BY_NAME) == len(ROWS)
    for row in ROWS:
        assert any(
            row.group in t.groups and row.work.load in t.metrics for t in tables.TABLES.values()
        )


def test_a_ratio_has_students_interval_of_its_pairs():
    # The logarithms are 0, 1 and 2, so their mean is 1 and their deviation 1.
    margin = 4.30 / math.sqrt(3)
    wanted = [math.exp(1), math.exp(1 - margin), math.exp(1 + margin)]
    assert list(Interval.of([1, math.e, math.e**2])) == pytest.approx(wanted)
    assert not Interval.of([2]).is_within(1000)


def test_only_the_cases_of_an_imprecise_ratio_are_sampled_further():
    def more(*station):
        run = run_of("16k", "rate", station=station, nats=[1, 1, 1, 1], zenoh=[2, 4, 2, 4])
        return unsettled(run.rows["16k"])

    assert more(4, 8, 4, 8) == set()
    assert more(8, 4, 8, 4) == {"station", "zenoh"}


def test_a_target_names_the_best_peer_and_the_version_of_nats():
    results = run_of("16k", "rate", station=[300], nats=[200], zenoh=[100])
    results.versions["nats-server"] = "2.12.1"
    assert "| NATS 2.12.1 | 1.50\N{MULTIPLICATION SIGN} | met |" in reports.report(results)


@pytest.mark.parametrize(
    ("row", "metric", "then", "verdict"),
    [
        ("128", "rate", [104, 208, 312], "held"),
        ("128", "rate", [110, 220, 330], "**9% worse**"),
        ("latency", "p50", [110, 220, 330], "held"),
        ("latency", "p50", [80, 160, 240], "**25% worse**"),
    ],
)
def test_another_commit_is_compared_pair_by_pair(row, metric, then, verdict):
    results = run_of(row, metric, station=[100, 200, 300])
    measured = results.rows[row]
    measured.row = measured.row.against("abc1234", set())
    measured.cells["station@abc1234"] = Cell([{metric: value} for value in then])
    before, paired = reports.report(results).split("## Beside another commit")
    assert paired.endswith(f"| {verdict} |\n")
    assert "abc1234" not in before


def test_a_commit_is_paired_only_in_rows_that_it_can_run():
    def paired(*features):
        twinned = (row.against("abc1234", set(features)) for row in ROWS)
        return {row.name for row in twinned if any(case.commit for case in row.cases)}

    assert {"128", "veth-16k", "mesh-128"} <= paired()
    assert not {"history", "batch", "bare-loop", "local-128"} & paired()
    assert {"local-128", "tcp-1k"} <= paired("transport") - paired()
    assert "local-bare-loop" in paired("transport", "overflow") - paired("transport")


def test_publishing_fills_every_table_of_the_page_and_keeps_its_prose():
    page = "".join(each.read_text("utf-8") for each in PAGES)
    results = run_of("1k", "rate", station=[120], nats=[100], zenoh=[60])
    assert set(re.findall(r"<!-- table: (\w+) -->", page)) == set(reports.PARTS) - {"cpu"}

    published = reports.rewrite(page, results)
    assert "| 1 KiB | messages/s | 120 | 100 | 60.0 |" in published
    verdicts = re.findall(r"\| 1\.20. \| (\S+) \|", published)
    assert verdicts == ["met", "**missed**"]
    assert "<!-- table: readme -->\nNot measured.\n" in published
    tables_of = re.compile(r"<!-- table.*?<!-- end -->", re.DOTALL)
    assert tables_of.sub("", published) == tables_of.sub("", page)


def test_the_sizing_is_reckoned_from_the_run():
    results = run_of("latency", "broker_cpu", station=[100])
    idle = {"connection_kib": 2**20 / 100_000, "core_share": 25, "connect_rate": 200}
    results.rows["idle"] = Measured(BY_NAME["idle"], Settings(), {"station": Cell([idle])})
    table = reports.rewrite("<!-- table: sizing -->\n<!-- end -->", results)
    estimates = re.findall(r"([^|]+) \|\n", table)[2:]
    assert "".join(estimates) == " 20 1.00 GiB 5.00 cores 10.0 cores 1.50 a second 25.0 s"


def test_the_plot_is_drawn_only_with_something_to_show(tmp_path):
    assert not plot.draw(Results({}, {}), tmp_path / "plot.png")
    assert plot.draw(run_of("128", "rate", station=[2, 3], nats=[1]), tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
