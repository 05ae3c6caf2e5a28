"""Time, CPU and memory, of the servers and of this process."""

from collections.abc import Sequence
from time import perf_counter, process_time

import psutil  # type: ignore[import-untyped]

from benchmarks.job import Figures


class Meter:
    """Counts from when it is made."""

    def __init__(self, pids: Sequence[int]) -> None:
        self._servers = [psutil.Process(pid) for pid in pids]
        self._server_cpu, self._own_cpu = self._server_seconds(), process_time()
        self._start = perf_counter()

    @property
    def elapsed(self) -> float:
        return perf_counter() - self._start

    @property
    def server_cpu(self) -> float:
        return self._server_seconds() - self._server_cpu

    def per_message(self, count: int) -> Figures:
        elapsed, own_cpu = self.elapsed, process_time() - self._own_cpu
        return {
            "messages": count,
            "rate": count / elapsed,
            "broker_cpu": self.server_cpu / count * 1e6,
            "client_cpu": own_cpu / count * 1e6,
        }

    def _server_seconds(self) -> float:
        times = [server.cpu_times() for server in self._servers]
        return float(sum(each.user + each.system for each in times))


def resident_bytes(pid: int) -> int:
    return int(psutil.Process(pid).memory_info().rss)
