"""The source of another commit, to run beside the present one with the same libraries."""

import subprocess
import tempfile
from pathlib import Path

from benchmarks.job import Unavailable
from benchmarks.stage.process import CACHE, ROOT, environment, output_of, python

_PROBE_SECONDS = 60


def resolve(name: str) -> str:
    """The short id of what `name` stands for now."""
    words = ("rev-parse", "--verify", "--short", "--end-of-options", f"{name}^{{commit}}")
    return _git(*words).decode().strip()


def source_of(commit: str) -> Path:
    kept = CACHE / f"source-{commit}"
    if not kept.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            archive = _git("archive", commit, "broker", "protocol")
            subprocess.run(["tar", "-x"], input=archive, cwd=draft, check=True)
            draft.rename(kept)
    return kept


def features_of(source: Path) -> set[str]:
    """The names that a row's `needs` may hold."""
    command, env = python("benchmarks.clients.station"), environment(CACHE, source)
    return set(output_of(command, env, b"", _PROBE_SECONDS).decode().split())


def _git(*words: str) -> bytes:
    done = subprocess.run(["git", *words], cwd=ROOT, capture_output=True, check=False)
    if done.returncode:
        raise Unavailable(f"`git {' '.join(words)}` failed: {done.stderr.decode().strip()}")
    return done.stdout
