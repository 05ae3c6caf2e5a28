"""Child processes that never outlive the run."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.job import Failed

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / "benchmarks" / ".cache"
_START_SECONDS = 120

Process = subprocess.Popen[bytes]
Environment = dict[str, str]


def python(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def environment(home: Path, source: Path = ROOT) -> Environment:
    """Nothing of the user's own station may reach a measurement, or be changed by one.

    `source` holds the `broker` and `protocol` to run.
    """
    kept = {name: value for name, value in os.environ.items() if not name.startswith("STATION_")}
    path = os.pathsep.join(map(str, (source, source / "protocol", ROOT)))
    return kept | {"STATION_HOME": str(home), "PYTHONPATH": path}


@contextmanager
def running(
    command: Sequence[str], ready: str, env: Environment, given: bytes = b""
) -> Iterator[Process]:
    """Enters once the process has printed `ready`, or at once if that is empty."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, cwd=ROOT, env=env
        )
        try:
            assert process.stdin is not None
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(given)
            deadline = time.monotonic() + _START_SECONDS
            while (
                ready and ready not in (said := Path(log.name).read_text(errors="replace")).split()
            ):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise Failed(f"a server did not start:\n{said[-2000:]}")
                time.sleep(0.02)
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
            process.wait()


def output_of(command: Sequence[str], env: Environment, given: bytes, timeout: float) -> bytes:
    try:
        done = subprocess.run(
            command,
            input=given,
            capture_output=True,
            cwd=ROOT,
            env=env,
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise Failed(f"the clients did not finish in {timeout:g} s") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise Failed(said[-2000:] or f"the clients ended with status {done.returncode}")
    return done.stdout
