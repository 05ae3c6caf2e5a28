"""The process that holds all the clients of one sample: a job on stdin, its figures on stdout."""

import asyncio
import sys
from importlib import import_module

import msgspec

from benchmarks.job import Failed, Job
from benchmarks.stage.extras import hide_fast_extra


def main() -> None:
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=Job)
    if job.system == "aioquic":
        hide_fast_extra()
        new_loop = asyncio.new_event_loop
    else:
        new_loop = import_module("uvloop").new_event_loop
    load = import_module(f"benchmarks.loads.{job.work.load}")
    try:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            figures = runner.run(load.run(job))
    except Failed as failure:
        sys.exit(str(failure))
    print(msgspec.json.encode(figures).decode(), flush=True)


if __name__ == "__main__":
    main()
