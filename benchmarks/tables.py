"""The measured figures, as markdown tables."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchmarks.arithmetic import Interval
from benchmarks.results import Measured, Results

METRICS = {
    "rate": "messages/s",
    "job_rate": "jobs/s",
    "slowdown": "p99 over its p99 alone",
    "default_rate": "messages/s, in batches of 1,024",
    "p50": "p50, µs",
    "p99": "p99, µs",
    "broker_cpu": "broker CPU, µs/message",
    "client_cpu": "client CPU, µs/message",
    "connection_kib": "KiB per connection",
    "core_share": "% of a core",
    "connect_rate": "connections made/s",
    "say": "`say`, µs",
    "read": "`read`, µs",
    "unseen": "unseen count, µs",
    "lanes": "`lanes`, µs",
    "pending": "`pending`, µs",
    "overview": "`overview`, µs",
    "search": "`search` for a rare word, µs",
    "claim_status": "`claim_status`, µs",
    "append": "`append`, µs",
    "replay": "100 records from the middle, µs",
    "last": "`last`, µs",
    "start": "start-up, ms",
    "resident": "station's memory, MiB",
    "put_rate": "`put`, MiB/s",
    "get_rate": "`get`, MiB/s",
    "quiet_p50": "p50 with no transfer, µs",
    "quiet_p99": "p99 with no transfer, µs",
    "put_p50": "p50 during `put`, µs",
    "put_p99": "p99 during `put`, µs",
    "get_p50": "p50 during `get`, µs",
    "get_p99": "p99 during `get`, µs",
    "broker_growth": "station's growth, MiB",
    "client_growth": "client's growth, MiB",
}


class Table(NamedTuple):
    title: str
    groups: tuple[str, ...]
    metrics: dict[str, Sequence[str]]
    """By load."""


_ALL, _PERCENTILES, _CPU = list(METRICS), ("p50", "p99"), ("broker_cpu", "client_cpu")
_RATES = ("rate", "default_rate")
_PATHS = ("loopback", "veth", "tcp", "local", "lossy")
TABLES = {
    "throughput": Table("Throughput", _PATHS, {"throughput": ["rate"]}),
    "latency": Table(
        "Latency", _PATHS, dict.fromkeys(("latency", "request", "paced"), _PERCENTILES)
    ),
    "programs": Table("Programs", ("programs",), {"bare_loop": ["rate"], "throughput": ["rate"]}),
    "services": Table("Services", ("services",), {"serve": _RATES}),
    "crowd": Table("Unrelated subscriptions", ("crowd",), {"throughput": _RATES}),
    "idle": Table("Idle connections", ("idle",), {"idle": _ALL}),
    "durable": Table("Durable sends", ("durable",), {"durable": ["rate", "p50"]}),
    "indexing": Table("The search index", ("indexing",), {"indexing": ["rate"]}),
    "streams": Table(
        "Streams", ("streams",), dict.fromkeys(("append", "consume", "replay"), _RATES)
    ),
    "queues": Table("Queues", ("queues",), {"jobs": ["job_rate"], "job": _PERCENTILES}),
    "beside": Table("Rooms beside streams", ("beside",), {"beside": _ALL}),
    "backlog": Table("Long streams", ("backlog",), {"backlog": _ALL}),
    "history": Table("Long rooms", ("history",), {"history": _ALL}),
    "artifact": Table("Artifacts", ("artifact",), {"artifact": _ALL}),
    "door": Table("NATS clients", ("door",), {"throughput": _RATES, "request": _PERCENTILES}),
    "mesh": Table("Mesh", ("mesh",), {"throughput": _RATES, "latency": ["p50"], "durable": _RATES}),
    "cpu": Table(
        "CPU",
        (*_PATHS, "services", "durable", "streams", "door", "mesh"),
        dict.fromkeys(("throughput", "latency", "serve", "durable", "append"), _CPU),
    ),
}


def figures(table: Table, results: Results) -> str:
    rows = [
        each
        for each in results.rows.values()
        if each.row.group in table.groups and each.row.work.load in table.metrics
    ]
    shown = (case for each in rows for case in each.row.cases if not case.commit)
    cases = {case.name: results.titled(case) for case in shown}
    lines, notes = [], []
    for each in rows:
        wanted = table.metrics[each.row.work.load]
        found = [metric for metric in wanted if any(each.spread(case, metric) for case in cases)]
        for metric in found or [""]:
            cells = [cell_text(each, case, metric) for case in cases]
            lines.append([each.row.path, each.row.title, METRICS.get(metric, ""), *cells])
        for case in each.row.cases:
            if (cell := each.cells[case.name]).failed:
                why = cell.failed.splitlines()[-1]
                notes.append(f"{each.row.path}, {each.row.title}, {case.title}: {why}")
            elif cell.left_out:
                notes.append(f"Left out: {cell.left_out}")
    listed = "".join(f"- {note}\n" for note in dict.fromkeys(notes))
    return markdown(["Path", "Row", "Figure", *cases.values()], lines) + (listed and f"\n{listed}")


def compared(measured: Measured, case: str) -> list[str]:
    """The row's figures in the first table that shows it, but for CPU."""
    row = measured.row
    shown = (t.metrics.get(row.work.load) for t in TABLES.values() if row.group in t.groups)
    metrics = next(filter(None, shown))
    return [each for each in metrics if measured.spread(case, each) and not each.endswith("_cpu")]


def cell_text(measured: Measured, case: str, metric: str) -> str:
    cell, spread = measured.cells.get(case), measured.spread(case, metric)
    if cell is None:
        return ""
    if spread is None:
        return "**failed**" if cell.failed else "left out"
    return number(spread.median)


def times(ratio: Interval) -> str:
    """With its interval, unless it is of one pair and so has none."""
    said = f"{ratio.mean:.2f}\N{MULTIPLICATION SIGN}"
    return f"{said} ({ratio.low:.2f}\N{EN DASH}{ratio.high:.2f})" if ratio.low else said


def number(value: float) -> str:
    """Three significant digits: no run repeats more closely."""
    if value == 0:
        return "0"
    places = 2 - math.floor(math.log10(abs(value)))
    return f"{round(value, places):,.{max(places, 0)}f}"


def markdown(head: list[str], lines: Iterable[list[str]]) -> str:
    body = list(lines)
    table = [head, ["---"] * len(head), *body] if body else []
    return "".join(f"| {' | '.join(cells)} |\n" for cells in table)
