"""What an agent's last runs printed: a file for each, which keeps its end."""

import asyncio
import os
from datetime import datetime
from pathlib import Path

from broker import system

KEPT, LOG_BYTES = 20, 2**20
_CUT = b"[the start was cut]\n"


async def keep(output: asyncio.StreamReader, directory: Path) -> None:
    """Until the output ends."""
    with _new_log(directory).open("w+b", buffering=0) as file:
        while chunk := await output.read(65_536):
            if file.tell() + len(chunk) > LOG_BYTES:
                file.seek(-LOG_BYTES // 2, os.SEEK_END)
                chunk = _CUT + file.read() + chunk
                file.truncate(file.seek(0))
            file.write(chunk)


def listed(directory: Path) -> list[Path]:
    """The oldest first."""
    return sorted(directory.glob("*.log"), key=lambda log: log.stat().st_mtime_ns)


def _new_log(directory: Path) -> Path:
    system.private_directory(directory)
    for old in listed(directory)[: 1 - KEPT]:
        old.unlink()
    return directory / f"{datetime.now():%Y%m%d-%H%M%S-%f}.log"
