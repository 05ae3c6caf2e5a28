"""`python -m benchmarks`"""

import argparse
import os
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from benchmarks import machine, reports, tables
from benchmarks.job import Failed, Settings, Unavailable
from benchmarks.results import Cell, Results
from benchmarks.rows import ROWS, SYSTEMS, Case, Row
from benchmarks.runner import Runner
from benchmarks.stage import commits
from benchmarks.stage.process import ROOT

PAGES = [ROOT / "docs" / "performance.md", ROOT / "README.md"]
PLOT = ROOT / "docs" / "images" / "performance.png"
_OPEN_FILES = 16_384


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    rows = choose(options.only, options.systems)
    if not rows:
        parser.error("none of those rows has any of those systems; see --list")
    if options.nats_server:
        if options.nats_server.name != "nats-server" or not shutil.which(options.nats_server):
            parser.error("--nats-server takes the path of a program that is named nats-server")
        os.environ["PATH"] = f"{options.nats_server.absolute().parent}:{os.environ['PATH']}"
    if options.against:
        try:
            commit = commits.resolve(options.against)
            features = commits.features_of(commits.source_of(commit))
        except (Failed, Unavailable) as error:
            parser.error(f"--against takes a commit of this project: {error}")
        rows = [row.against(commit, features) for row in rows]
    if options.list:
        for row in rows:
            cases = ", ".join(case.name for case in row.cases)
            print(f"{row.name:16}{row.group:10}{row.path}: {row.title} ({cases})")
        return 0
    out: Path = options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    if options.load:
        try:
            runs = [msgspec.json.decode(file.read_bytes(), type=Results) for file in options.load]
        except (OSError, msgspec.DecodeError) as error:
            parser.error(f"--from takes the JSON file of an earlier run: {error}")
        results, complete = Results.merged(runs), True
    else:
        given = {n: v for n, v in vars(options).items() if v and hasattr(Settings, n)}
        exactly = {"most_repeats": options.repeats} if options.repeats else {}
        settings = Settings(**exactly | given)
        results = Results(machine.describe(), machine.versions())
        complete = _run(rows, settings, out, results)
    _write(results, out, plot=options.plot, publish=options.publish and complete)
    return 130 if not complete else int(results.failed)


def choose(only: Sequence[str] | None, systems: Sequence[str] | None) -> list[Row]:
    chosen = []
    for row in ROWS:
        cases = tuple(case for case in row.cases if not systems or case.system in systems)
        if cases and (not only or row.name in only or row.group in only):
            chosen.append(msgspec.structs.replace(row, cases=cases))
    return chosen


def _run(rows: list[Row], settings: Settings, out: Path, results: Results) -> bool:
    """False if it was interrupted. `results` then holds the rows that were finished."""
    start = time.monotonic()

    def progress(row: Row, case: Case, cell: Cell) -> None:
        said = f"FAILED: {cell.failed}" if cell.failed else f"left out: {cell.left_out}"
        if not (cell.failed or cell.left_out):
            figures = cell.samples[-1].items()
            said = "  ".join(f"{n} {tables.number(v)}" for n, v in figures if n in tables.METRICS)
        place = f"[row {rows.index(row) + 1}/{len(rows)}, {time.monotonic() - start:4.0f} s]"
        print(f"{place} {row.name:15} {case.name:9} {said}", file=sys.stderr, flush=True)

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Beside the results, because /tmp is often in memory, where an fsync costs nothing.
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(dir=out, prefix="scratch-") as scratch,
        Runner(settings, Path(scratch), progress) as runner,
    ):
        for row in rows:
            results.rows[row.name] = runner.measure(row)
    return len(results.rows) == len(rows)


def _write(results: Results, out: Path, *, plot: bool, publish: bool) -> None:
    stem = out / time.strftime("%Y%m%d-%H%M%S")
    stem.with_suffix(".json").write_bytes(msgspec.json.format(msgspec.json.encode(results)))
    report = reports.report(results)
    stem.with_suffix(".md").write_text(report, "utf-8")
    print(report)
    pictures = [stem.with_suffix(".png")] * plot + [PLOT] * publish
    for picture in pictures:
        from benchmarks.plot import draw

        if not draw(results, picture):
            picture.unlink(missing_ok=True)
    for page in PAGES * publish:
        page.write_text(reports.rewrite(page.read_text("utf-8"), results), "utf-8")
    print(f"written to {stem}.*", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure this station beside NATS, Zenoh and Redis.",
    )
    add, usual = parser.add_argument, Settings()
    names = list(dict.fromkeys(name for row in ROWS for name in (row.group, row.name)))
    add("--list", action="store_true", help="show the rows and their groups, and stop")
    add("--only", type=_among(names), metavar="ROW,…", help="rows or groups of rows")
    add("--systems", type=_among(list(SYSTEMS)), metavar="NAME,…", help=", ".join(SYSTEMS))
    add("--against", metavar="COMMIT", help="pair each of the station's samples with that commit's")
    add("--nats-server", type=Path, metavar="FILE", help="in place of the one on the PATH")
    for name, meaning in {
        "seconds": "of each sample",
        "warm_up": "seconds before each sample",
        "repeats": "samples of each case; if not given, the least",
        "most_repeats": "the most samples of a case",
        "precision": "of a ratio, at which sampling ends",
        "window_messages": "the most messages in flight",
        "window_bytes": "the most bytes in flight",
    }.items():
        default, flag = getattr(usual, name), f"--{name.replace('_', '-')}"
        kind = _positive(type(default))
        add(flag, type=kind, metavar="N", help=f"{meaning} ({default})")
    results = ROOT / "benchmarks" / "results"
    add("--out", type=Path, default=results, metavar="DIR", help="for results, and servers' data")
    add("--no-plot", dest="plot", action="store_false", help="write no picture")
    add("--from", dest="load", type=Path, nargs="+", metavar="JSON", help="report earlier runs")
    add("--publish", action="store_true", help="rewrite the figures in docs/ and the README")
    return parser


def _among(known: list[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in known]:
            raise argparse.ArgumentTypeError(f"no {unknown[0]!r}; choose from {', '.join(known)}")
        return text.split(",")

    return names


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < kind(text) < float("inf"):
            raise argparse.ArgumentTypeError("must be above 0")
        return kind(text)

    return number
