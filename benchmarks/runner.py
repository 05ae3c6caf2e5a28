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
        cells = {case.name: Cell() for case in row.cases}
        for repeat in range(repeats_of(row, self._settings)):
            first = repeat % len(row.cases)
            for case in row.cases[first:] + row.cases[:first]:
                cell = cells[case.name]
                try:
                    if not (cell.failed or cell.left_out):
                        cell.samples.append(self._sample(row, case))
                except Failed as failure:
                    cell.failed = str(failure)
                except Unavailable as lack:
                    cell.left_out = str(lack)
                self._progress(row, case, cell)
        return Measured(row, self._settings, cells)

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


def repeats_of(row: Row, settings: Settings) -> int:
    return 1 if row.once else settings.repeats
