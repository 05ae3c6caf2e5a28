"""Takes the samples of a row, its cases in turn, so that a slow minute falls on all alike."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from benchmarks.job import Failed, Figures, Settings, Unavailable, Work
from benchmarks.results import Cell, Measured
from benchmarks.rows import Case, Row
from benchmarks.stage import archive, commits
from benchmarks.stage.network import Link, Network, network
from benchmarks.stage.process import ROOT
from benchmarks.stage.servers import Servers
from benchmarks.tables import compared
from benchmarks.targets import TARGETS

_SET_UP_SECONDS = 240


class Runner(ExitStack):
    """Rows of one group share their servers. Closing stops all of them."""

    def __init__(
        self, settings: Settings, scratch: Path, progress: Callable[[Row, Case, Cell], None]
    ) -> None:
        super().__init__()
        self._settings, self._scratch, self._progress = settings, scratch, progress
        self._group = ""
        self._networks: dict[Link, Network] = {}
        self._servers: dict[object, Servers] = {}

    def measure(self, row: Row) -> Measured:
        if row.group != self._group:
            self.close()
            self._group, self._networks, self._servers = row.group, {}, {}
        measured = Measured(row, self._settings, {case.name: Cell() for case in row.cases})
        cases, repeat = row.cases, 0
        while cases:
            first = repeat % len(cases)
            for case in cases[first:] + cases[:first]:
                cell = measured.cells[case.name]
                try:
                    if not (cell.failed or cell.left_out):
                        cell.samples.append(self._sample(row, case))
                except Failed as failure:
                    cell.failed = str(failure)
                except Unavailable as lack:
                    cell.left_out = str(lack)
                self._progress(row, case, cell)
            repeat += 1
            if row.once or repeat >= max(self._settings.repeats, self._settings.most_repeats):
                break
            if repeat >= self._settings.repeats:
                # A case that has left never returns, so samples of one number are of one round.
                cases = tuple(case for case in cases if case.name in unsettled(measured))
        return measured

    def _sample(self, row: Row, case: Case) -> Figures:
        alike = replace(case, name="", title="", mesh="none" if case.mesh == "none" else "across")
        key = (row.link, row.transport, alike)
        servers = self._servers.pop(key, None) or self._start(row, case)
        work = replace(row.work, count=case.history or case.records or row.work.count)
        addresses = servers.addresses[:1] if case.mesh == "within" else servers.addresses
        timeout = _SET_UP_SECONDS + (self._settings.seconds + self._settings.warm_up) * work.stretch
        try:
            figures = servers.measure(case.system, work, self._settings, addresses, timeout)
        except Failed:
            servers.close()
            raise
        if row.fresh:
            servers.close()
        else:
            self._servers[key] = servers
        return figures

    def _start(self, row: Row, case: Case) -> Servers:
        if row.link not in self._networks:
            self._networks[row.link] = self.enter_context(network(row.link, self._scratch))
        source = commits.source_of(case.commit) if case.commit else ROOT
        servers = Servers(self._networks[row.link], self._scratch, row.transport, source)
        self.enter_context(servers)
        if case.history:
            archive.restore(servers, case.system, case.history)
        (servers.start if case.mesh == "none" else servers.mesh)(case.system)
        if case.crowd:
            servers.hold(case.system, Work("crowd", count=case.crowd))
        return servers


def unsettled(measured: Measured) -> set[str]:
    """The cases of the row's ratios that are not precise yet. A p99 never would be."""
    pairs = [
        (case, best, target.metric)
        for target in TARGETS
        for case in (target.case, "bare")
        if target.row == measured.row.name and target.metric != "p99"
        if (best := measured.best_of(target.against, target.metric))
    ]
    for twin in (case.name for case in measured.row.cases if case.commit):
        case = twin.partition("@")[0]
        pairs += [(case, twin, metric) for metric in compared(measured, case)[:1]]
    return {
        case
        for *cases, metric in pairs
        if (ratio := measured.ratio(*cases, metric))
        and not ratio.is_within(measured.settings.precision)
        for case in cases
    }
