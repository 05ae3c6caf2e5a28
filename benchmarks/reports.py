"""What is concluded from the figures, and the report and the pages that hold it all."""

import re
from collections.abc import Callable
from functools import partial

from benchmarks.job import more_is_better
from benchmarks.results import Measured, Results
from benchmarks.rows import BY_NAME, HEADLINES, SYSTEMS
from benchmarks.tables import METRICS, TABLES, cell_text, figures, markdown, number, with_range
from benchmarks.targets import TARGETS, Target

_TIMES = "\N{MULTIPLICATION SIGN}"
_MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

_README_ROWS = ("128", "veth-128", "fanout", "16k", "veth-16k", "latency")
_README_COLUMNS = {
    "station": "quic-station",
    "aioquic": "without `fast`",
    "nats": "NATS, nats-py",
    "zenoh": "Zenoh, its Python client",
}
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


def _summary(results: Results) -> str:
    lines = []
    for name, metric in HEADLINES.items():
        if (each := results.rows.get(name)) is None:
            continue
        ours, best = each.spread("station", metric), each.best_peer(metric)
        if ours and best and (theirs := each.spread(best, metric)):
            ratio = number(ours.median / theirs.median) + _TIMES
            reached = [number(ours.median), number(theirs.median), SYSTEMS[best], ratio]
        else:
            reached = [_median(each, "station", metric), "", "", "not measured"]
        lines.append([each.row.path, each.row.title, METRICS[metric], *reached])
    return markdown(["Path", "Row", "Figure", "Station", "Best peer", "Which", "Ratio"], lines)


def _readme(results: Results) -> str:
    lines = []
    for each in (results.rows[name] for name in _README_ROWS if name in results.rows):
        metric = HEADLINES.get(each.row.name, "rate")
        cells = [_median(each, case, metric) for case in _README_COLUMNS]
        lines.append([each.row.path, each.row.title, METRICS[metric], *cells])
    return markdown(["Path", "Row", "Figure", *_README_COLUMNS.values()], lines)


def _median(measured: Measured, case: str, metric: str) -> str:
    spread = measured.spread(case, metric)
    return number(spread.median) if spread else cell_text(measured, case, metric)


def _targets(results: Results) -> str:
    lines = [_verdict(target, results) for target in TARGETS if target.row in results.rows]
    return markdown(["Path", "Row", "Figure", "Target", "Against", "Reached", "Result"], lines)


def _verdict(target: Target, results: Results) -> list[str]:
    row = BY_NAME[target.row]
    titles = {case.name: case.title for case in row.cases}
    times = _TIMES if target.against else ""
    others = (
        "the best peer" if len(target.against) > 1 else "".join(map(titles.get, target.against))
    )
    subject = row.title if target.case == "station" else f"{row.title}: {titles[target.case]}"
    reached, own = target.reached(results), results.rows[target.row].cells.get(target.case)
    if reached is None:
        outcome = ["", "**failed**" if own and own.failed else "not measured"]
    else:
        outcome = [number(reached) + times, "met" if target.is_met(reached) else "**missed**"]
    goal = f"{target.relation} {target.bound:g}{times}"
    return [row.path, subject, METRICS[target.metric], goal, others, *outcome]


def _paired(results: Results) -> str:
    lines = [
        _pair(each, twin.name, metric)
        for each in results.rows.values()
        for twin in each.row.cases
        if twin.commit
        for metric in _compared(each, twin.name.partition("@")[0])
    ]
    return markdown(["Row", "Case", "Figure", "Now", "Then", "Ratio", "Result"], lines)


def _compared(measured: Measured, case: str) -> list[str]:
    """The row's figures in the first table that shows it, but for CPU."""
    row = measured.row
    shown = (t.metrics.get(row.work.load) for t in TABLES.values() if row.group in t.groups)
    metrics = next(filter(None, shown))
    return [each for each in metrics if measured.spread(case, each) and not each.endswith("_cpu")]


def _pair(measured: Measured, twin: str, metric: str) -> list[str]:
    case = twin.partition("@")[0]
    outcome = ["", "not measured"]
    if ratios := measured.ratios(case, twin, metric):
        loss = 1 - ratios.median if more_is_better(metric) else ratios.median - 1
        outcome = [with_range(ratios), f"**{loss:.0%} worse**" if loss > _TOLERANCE else "held"]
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
        f"{s.repeats} of {s.seconds:g} s, each after {s.warm_up:g} s of warm-up; a window of "
        f"{s.window_messages:,} messages or {s.window_bytes // 1024:,} KiB"
        for s in (each.settings for each in results.rows.values())
    )
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    facts = results.machine | {"versions": versions, "samples": " / ".join(methods)}
    return markdown(["", ""], [[name.capitalize(), value] for name, value in facts.items()])


PARTS: dict[str, tuple[str, Callable[[Results], str]]] = {
    "summary": ("Summary", _summary),
    **{name: (table.title, partial(figures, table)) for name, table in TABLES.items()},
    "targets": ("Targets", _targets),
    "machine": ("Machine", _machine),
    "sizing": ("", _sizing),
    "readme": ("", _readme),
}
"""By its mark in a page: the title of each table in a run's report, if it has a place there."""
