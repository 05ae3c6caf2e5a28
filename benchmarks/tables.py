"""The measured figures, as markdown tables."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchmarks.arithmetic import Spread
from benchmarks.results import Measured, Results

METRICS = {
    "rate": "messages/s",
    "default_rate": "messages/s, in batches of 256",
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
_PATHS = ("loopback", "veth", "tcp", "local", "lossy")
TABLES = {
    "throughput": Table("Throughput", _PATHS, {"throughput": ["rate"]}),
    "latency": Table(
        "Latency", _PATHS, dict.fromkeys(("latency", "request", "paced"), _PERCENTILES)
    ),
    "programs": Table("Programs", ("programs",), {"bare_loop": ["rate"], "throughput": ["rate"]}),
    "services": Table("Services", ("services",), {"serve": ["rate", *_CPU]}),
    "cpu": Table("CPU", _PATHS, {"throughput": _CPU, "latency": _CPU}),
    "crowd": Table("Unrelated subscriptions", ("crowd",), {"throughput": _ALL}),
    "idle": Table("Idle connections", ("idle",), {"idle": _ALL}),
    "durable": Table("Durable sends", ("durable",), {"durable": _ALL}),
    "indexing": Table("The search index", ("indexing",), {"indexing": _ALL}),
    "streams": Table("Streams", ("streams",), dict.fromkeys(("append", "consume", "replay"), _ALL)),
    "beside": Table("Rooms beside streams", ("beside",), {"beside": _ALL}),
    "backlog": Table("Long streams", ("backlog",), {"backlog": _ALL}),
    "history": Table("Long rooms", ("history",), {"history": _ALL}),
    "artifact": Table("Artifacts", ("artifact",), {"artifact": _ALL}),
    "door": Table("NATS clients", ("door",), {"throughput": _ALL, "request": _PERCENTILES}),
    "mesh": Table(
        "Mesh", ("mesh",), {"throughput": _ALL, "latency": _PERCENTILES, "durable": ["rate", "p50"]}
    ),
}


def figures(table: Table, results: Results) -> str:
    rows = [
        each
        for each in results.rows.values()
        if each.row.group in table.groups and each.row.work.load in table.metrics
    ]
    cases = {case.name: case.title for each in rows for case in each.row.cases if not case.commit}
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


def cell_text(measured: Measured, case: str, metric: str) -> str:
    cell, spread = measured.cells.get(case), measured.spread(case, metric)
    if cell is None:
        return ""
    if spread is None:
        return "**failed**" if cell.failed else "left out"
    return number(spread.median) if len(cell.samples) == 1 else with_range(spread)


def with_range(spread: Spread) -> str:
    return f"{number(spread.median)} ({number(spread.low)}\N{EN DASH}{number(spread.high)})"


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
