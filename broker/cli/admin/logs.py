"""The station's log on stderr, as text or as JSON Lines."""

import json
import logging
from datetime import UTC, datetime
from typing import Literal

from broker.cli import failures, terminal

Level = Literal["debug", "info", "warning", "error"]
Format = Literal["text", "json"]


class _Text(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def formatMessage(self, record: logging.LogRecord) -> str:
        return terminal.clean(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        lines = failures.redact(super().format(record)).split("\n")
        return "\n  ".join(map(terminal.clean, lines))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": failures.redact(record.getMessage()),
        }
        if record.exc_info:
            line["exception"] = failures.redact(self.formatException(record.exc_info))
        return json.dumps(line)


def log_to_stderr(level: Level, form: Format) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if form == "json" else _Text())
    # Libraries stay at warnings: at lower levels they log each packet and request.
    wanted = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(level=max(wanted, logging.WARNING), handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("broker").setLevel(wanted)
    if level != "debug":
        # The engines warn of each failed handshake, which would let any stranger fill the log.
        logging.getLogger("quic").setLevel(logging.ERROR)
