"""What is concluded from the figures, and the report and the pages that hold it all."""

import re
from collections.abc import Callable
from functools import partial

from benchmarks.arithmetic import Interval
from benchmarks.job import more_is_better
from benchmarks.results import Measured, Results
from benchmarks.rows import BY_NAME
from benchmarks.tables import METRICS, TABLES, cell_text, compared, figures, markdown, number, times
from benchmarks.targets import TARGETS, Target

_TIMES = "\N{MULTIPLICATION SIGN}"
_MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

_README_ROWS = {
    "128": ("Events of 128 B", "rate"),
    "veth-16k": ("Events of 16 KiB, MTU 1500", "rate"),
    "local-1m": ("Events of 1 MiB, on one host", "rate"),
    "request": ("A request's round trip (less is better)", "p50"),
    "stream-batch": ("Durable appends, in batches", "rate"),
    "stream-64": ("Durable appends, from 64 connections", "rate"),
    "jobs": ("Empty jobs, with results", "job_rate"),
}
_UNITS = {"rate": "a second", "job_rate": "a second", "p50": "µs"}
_TOLERANCE = 0.05
"""How much worse than another commit a figure may be."""
_NODES = 100_000


def report(results: Results) -> str:
    shown = [(title, make(results)) for title, make in PARTS.values() if title]
    shown.append(("Beside another commit", _paired(results)))
    return "\n".join(f"## {title}\n\n{text}" for title, text in shown if text)


def rewrite(page: str, results: Results) -> str:
    """Fill every marked table, so that no figure of an older run stays beside new ones."""
    return _MARKED.sub(lambda m: m[1] + (PARTS[m[2]][1](results) or "Not measured.\n") + m[3], page)


def _readme(results: Results) -> str:
    lines = []
    for name, (what, metric) in _README_ROWS.items():
        if (each := results.rows.get(name)) is None:
            continue
        ours = each.row.cases[0].name
        best = each.best_of(BY_NAME[name].peers, metric)
        if best and (ratio := each.ratio(ours, best, metric)):
            [peer] = (results.titled(case) for case in each.row.cases if case.name == best)
            lines.append(
                [what, f"{_median(each, ours, metric)} {_UNITS[metric]}", peer, times(ratio)]
            )
    return markdown(["", "quic-station", "Best peer", "Ratio to it (95% interval)"], lines)


def _median(measured: Measured, case: str, metric: str) -> str:
    spread = measured.spread(case, metric)
    return number(spread.median) if spread else cell_text(measured, case, metric)


def _targets(results: Results) -> str:
    lines = [_verdict(target, results) for target in TARGETS if target.row in results.rows]
    return markdown(
        ["Path", "Row", "Figure", "Target", "Against", "Reached", "Result", "The floor"], lines
    )


def _verdict(target: Target, results: Results) -> list[str]:
    row, measured = BY_NAME[target.row], results.rows[target.row]
    titles = {case.name: results.titled(case) for case in row.cases}
    others = titles.get(measured.best_of(target.against, target.metric) or "", "")
    plain = target.case in ("station", "queue")
    subject = row.title if plain else f"{row.title}: {titles[target.case]}"
    reached, own = target.reached(measured), measured.cells.get(target.case)
    if reached is None:
        outcome = ["", "**failed**" if own and own.failed else "not measured"]
    else:
        outcome = [_figure(target, reached), "met" if target.is_met(reached.mean) else "**missed**"]
    sign = {"at least": "≥", "at most": "≤", "under": "<"}[target.relation]
    goal = f"{sign} {target.bound:g}{_TIMES * bool(target.against)}"
    floor = _figure(target, target._replace(case="bare").reached(measured))
    return [row.path, subject, METRICS[target.metric], goal, others, *outcome, floor]


def _figure(target: Target, reached: Interval | None) -> str:
    return "" if reached is None else times(reached) if target.against else number(reached.mean)


def _paired(results: Results) -> str:
    lines = [
        _pair(each, twin.name, metric)
        for each in results.rows.values()
        for twin in each.row.cases
        if twin.commit
        for metric in compared(each, twin.name.partition("@")[0])
    ]
    return markdown(["Row", "Case", "Figure", "Now", "Then", "Ratio", "Result"], lines)


def _pair(measured: Measured, twin: str, metric: str) -> list[str]:
    case = twin.partition("@")[0]
    outcome = ["", "not measured"]
    if ratio := measured.ratio(case, twin, metric):
        loss = 1 - ratio.mean if more_is_better(metric) else ratio.mean - 1
        outcome = [times(ratio), f"**{loss:.0%} worse**" if loss > _TOLERANCE else "held"]
    medians = [_median(measured, each, metric) for each in (case, twin)]
    return [measured.row.name, twin, METRICS[metric], *medians, *outcome]


def _sizing(results: Results) -> str:
    def median(row: str, metric: str, case: str = "station") -> float | None:
        spread = row in results.rows and results.rows[row].spread(case, metric)
        return spread.median if spread else None

    each, share = median("idle", "connection_kib"), median("idle", "core_share")
    dials, lone = median("idle", "connect_rate"), median("latency", "broker_cpu")
    if each is None or share is None or dials is None or not lone:
        return ""
    nodes = BY_NAME["idle"].work.count
    stations = _NODES // nodes
    lines = [
        ["Stations", f"{nodes:,} nodes each", f"{stations}"],
        [
            "Memory for connections",
            f"{_NODES:,} {_TIMES} KiB per idle connection",
            f"{number(_NODES * each / 2**20)} GiB",
        ],
        [
            "Heartbeats",
            f"{stations} {_TIMES} the idle share of a core",
            f"{number(stations * share / 100)} cores",
        ],
        [
            "One event a second from each node, to one reader",
            f"{_NODES:,} {_TIMES} the broker's CPU for *one at a time*",
            f"{number(_NODES * lone / 1e6)} cores",
        ],
        [
            "Events from each node that fill a station's core",
            "what heartbeats leave, at that cost",
            f"{number((1 - share / 100) * 1e6 / lone / nodes)} a second",
        ],
        [
            "A station's restart",
            f"{nodes:,} ÷ connections made a second",
            f"{number(nodes / dials)} s",
        ],
    ]
    if sends := median("mesh-durable", "rate", "across"):
        reckoning = f"{_NODES:,} ÷ the durable sends across two stations"
        lines.append(["Time between a node's room sends", reckoning, f"{number(_NODES / sends)} s"])
    return markdown(["", "Reckoning", "Estimate"], lines)


def _machine(results: Results) -> str:
    methods = dict.fromkeys(
        f"{s.seconds:g} s each, after {s.warm_up:g} s of warm-up; a window of "
        f"{s.window_messages:,} messages or {s.window_bytes // 1024:,} KiB"
        for s in (each.settings for each in results.rows.values())
    )
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    counts = [len(c.samples) for each in results.rows.values() for c in each.cells.values()] or [0]
    samples = f"{min(counts)} to {max(counts)} of a case; {' / '.join(methods)}"
    facts = results.machine | {"versions": versions, "samples": samples}
    return markdown(["", ""], [[name.capitalize(), value] for name, value in facts.items()])


PARTS: dict[str, tuple[str, Callable[[Results], str]]] = {
    **{name: (table.title, partial(figures, table)) for name, table in TABLES.items()},
    "targets": ("Targets", _targets),
    "machine": ("Machine", _machine),
    "sizing": ("", _sizing),
    "readme": ("", _readme),
}
"""By its mark in a page: the title of each table in a run's report, if it has a place there."""
