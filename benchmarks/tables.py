"""Results as markdown."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchmarks.results import Measured, Results
from benchmarks.rows import ROWS
from benchmarks.targets import TARGETS, Target

METRICS = {
    "rate": "messages/s",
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
    "claim_status": "`claim_status`, µs",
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
_LINKS = ("loopback", "veth", "lossy")
TABLES = {
    "throughput": Table("Throughput", _LINKS, {"throughput": ["rate"]}),
    "cpu": Table("CPU", _LINKS, {"throughput": _CPU, "latency": _CPU}),
    "latency": Table("Latency", _LINKS, {"latency": _PERCENTILES, "paced": _PERCENTILES}),
    "crowd": Table("Unrelated subscriptions", ("crowd",), {"throughput": _ALL}),
    "idle": Table("Idle connections", ("idle",), {"idle": _ALL}),
    "durable": Table("Durable sends", ("durable",), {"durable": _ALL}),
    "history": Table("Long rooms", ("history",), {"history": _ALL}),
    "artifact": Table("Artifacts", ("artifact",), {"artifact": _ALL}),
    "mesh": Table(
        "Mesh", ("mesh",), {"throughput": _ALL, "latency": _PERCENTILES, "durable": ["rate", "p50"]}
    ),
}
_TITLES = {"targets": "Targets", "machine": "Machine"} | {n: t.title for n, t in TABLES.items()}
_MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def number(value: float) -> str:
    """Three significant digits: no run repeats more closely."""
    if value == 0:
        return "0"
    places = 2 - math.floor(math.log10(abs(value)))
    return f"{round(value, places):,.{max(places, 0)}f}"


def render(results: Results) -> dict[str, str]:
    """Each table by its name. One with nothing to show is empty."""
    tables = {name: _figures(table, results) for name, table in TABLES.items()}
    return tables | {"targets": _targets(results), "machine": _machine(results)}


def report(results: Results) -> str:
    shown = [(_TITLES[name], text) for name, text in render(results).items() if text]
    return "\n".join(f"## {title}\n\n{text}" for title, text in shown)


def rewrite(page: str, results: Results) -> str:
    """Fill every marked table, so that no figure of an older run stays beside new ones."""
    tables = render(results)
    return _MARKED.sub(lambda m: m[1] + (tables[m[2]] or "Not measured.\n") + m[3], page)


def _figures(table: Table, results: Results) -> str:
    rows = [
        each
        for each in results.rows.values()
        if each.row.group in table.groups and each.row.work.load in table.metrics
    ]
    cases = {case.name: case.title for each in rows for case in each.row.cases}
    lines, notes = [], []
    for each in rows:
        wanted = table.metrics[each.row.work.load]
        found = [metric for metric in wanted if any(each.spread(case, metric) for case in cases)]
        for metric in found or [""]:
            cells = [_cell(each, case, metric) for case in cases]
            lines.append([each.row.title, METRICS.get(metric, ""), *cells])
        for case, cell in each.cells.items():
            if cell.failed:
                notes.append(f"{each.row.title}, {cases[case]}: {cell.failed.splitlines()[-1]}")
            elif cell.left_out:
                notes.append(f"Left out: {cell.left_out}")
    listed = "".join(f"- {note}\n" for note in dict.fromkeys(notes))
    return _markdown(["Row", "Figure", *cases.values()], lines) + (listed and f"\n{listed}")


def _cell(measured: Measured, case: str, metric: str) -> str:
    cell, spread = measured.cells.get(case), measured.spread(case, metric)
    if cell is None:
        return ""
    if spread is None:
        return "**failed**" if cell.failed else "left out"
    if len(cell.samples) == 1:
        return number(spread.median)
    return f"{number(spread.median)} ({number(spread.low)}\N{EN DASH}{number(spread.high)})"


def _targets(results: Results) -> str:
    lines = [_verdict(target, results) for target in TARGETS if target.row in results.rows]
    return _markdown(["Row", "Figure", "Target", "Against", "Reached", "Result"], lines)


def _verdict(target: Target, results: Results) -> list[str]:
    row = next(row for row in ROWS if row.name == target.row)
    titles = {case.name: case.title for case in row.cases}
    times = "\N{MULTIPLICATION SIGN}" if target.against else ""
    others = ", ".join(titles[case] for case in target.against)
    if len(target.against) > 1:
        others = f"the better of {others}"
    subject = row.title if target.case == "station" else f"{row.title}: {titles[target.case]}"
    reached, own = target.reached(results), results.rows[target.row].cells.get(target.case)
    if reached is None:
        outcome = ["", "**failed**" if own and own.failed else "not measured"]
    else:
        outcome = [number(reached) + times, "met" if target.is_met(reached) else "**missed**"]
    goal = f"{target.relation} {target.bound:g}{times}"
    return [subject, METRICS[target.metric], goal, others, *outcome]


def _machine(results: Results) -> str:
    methods = dict.fromkeys(
        f"{s.repeats} of {s.seconds:g} s, each after {s.warm_up:g} s of warm-up; a window of "
        f"{s.window_messages:,} messages or {s.window_bytes // 1024:,} KiB"
        for s in (each.settings for each in results.rows.values())
    )
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    facts = results.machine | {"versions": versions, "samples": " / ".join(methods)}
    return _markdown(["", ""], [[name.capitalize(), value] for name, value in facts.items()])


def _markdown(head: list[str], lines: Iterable[list[str]]) -> str:
    body = list(lines)
    table = [head, ["---"] * len(head), *body] if body else []
    return "".join(f"| {' | '.join(cells)} |\n" for cells in table)
