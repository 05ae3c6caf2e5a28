"""Durations, sizes and times, as people type and read them."""

import re
import time

import typer

from station_protocol.errors import InvalidRequest

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_BYTES = {"": 1, "b": 1} | {
    unit: base**power
    for power, letter in enumerate("kmgt", 1)
    for unit, base in ((letter, 1024), (f"{letter}ib", 1024), (f"{letter}b", 1000))
}
_NUMBER = r"([0-9]{1,15}(?:\.[0-9]+)?|\.[0-9]+)"
_PART = re.compile(rf"{_NUMBER}(ms|s|m|h|d|w)")


def duration(text: str | float) -> float:
    """Seconds, from `90`, `500ms` or `1h30m`."""
    compact = str(text).replace(" ", "")
    if re.fullmatch(_NUMBER, compact):
        return float(compact)
    # Not folded to lower case: 6M is more likely months than minutes.
    if not compact or _PART.sub("", compact):
        raise typer.BadParameter(f"{text!r} is not a duration; write it like 500ms, 30s, 5m or 30d")
    return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(compact))


def size(text: str | int) -> int:
    """Bytes, from `128`, `16KiB` or `10GB`."""
    found = re.fullmatch(rf"{_NUMBER} ?([a-z]*)", str(text).strip().lower())
    if found is None or found[2] not in _BYTES or float(found[1]) * _BYTES[found[2]] >= 2**63:
        raise typer.BadParameter(f"{text!r} is not a size; write it like 128, 16KiB or 10GiB")
    return round(float(found[1]) * _BYTES[found[2]])


def rate(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InvalidRequest(f"--rate takes a number of jobs a second, not {text!r}") from None


def show_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024 or unit == "TiB":
            break
        count /= 1024
    return f"{count:,.1f}".removesuffix(".0") + f" {unit}"


def show_duration(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def ago(unix_ms: int) -> str:
    seconds = time.time() - unix_ms / 1000
    return "just now" if seconds < 5 else f"{show_duration(seconds)} ago"


def ahead(unix_ms: int | None) -> str:
    return "" if unix_ms is None else f"in {show_duration(unix_ms / 1000 - time.time())}"


def clock(unix_ms: int) -> str:
    """Local time, with the date unless it is today's."""
    try:
        moment = time.localtime(unix_ms / 1000)
    except (OSError, OverflowError):
        return "?"
    today = moment[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if today else "%Y-%m-%d %H:%M", moment)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
