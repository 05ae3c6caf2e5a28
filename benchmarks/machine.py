"""The hardware and the versions that figures were measured on."""

import os
import platform
import re
import shutil
import sqlite3
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import psutil  # type: ignore[import-untyped]

from benchmarks.stage.process import ROOT

_PACKAGES = "quic-station qh3 aioquic uvloop nats-py eclipse-zenoh redis hiredis psycopg"
_PROGRAMS = ("nats-server", "redis-server", "psql")


def describe() -> dict[str, str]:
    processor = platform.processor() or platform.machine()
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            processor = named[1]
    return {
        "processor": processor,
        "cores": str(os.cpu_count()),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "system": f"{platform.system()} {platform.release()}",
        "date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "load before the run": f"{os.getloadavg()[0]:.2f}",
        "commit": _said_by("git", "describe", "--always", "--dirty") or "unknown",
    }


def versions() -> dict[str, str]:
    found = {"Python": platform.python_version(), "SQLite": sqlite3.sqlite_version}
    for package in _PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    for program in _PROGRAMS:
        if number := re.search(r"\d+(\.\d+)+", _said_by(program, "--version")):
            found[program] = number[0]
    return found


def _said_by(program: str, *words: str) -> str:
    path = shutil.which(program) or shutil.which(program, path="/usr/sbin")
    if path is None:
        return ""
    done = subprocess.run([path, *words], cwd=ROOT, capture_output=True, text=True, check=False)
    return done.stdout.strip()
