"""One job at a time: the same load with lots of one, and a table of its own."""

from benchmarks.loads.jobs import run

__all__ = ["run"]
