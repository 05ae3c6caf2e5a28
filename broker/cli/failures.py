"""One line and one exit code for each way in which a command can fail."""

import os
import re
import sys

import typer

from broker import system
from broker.cli import terminal
from station_protocol.errors import InvalidRequest, StationError
from station_protocol.hints import reworded
from station_protocol.operations.base import OPERATIONS

TIMED_OUT = 124
INTERRUPTED = 130
PIPE_CLOSED = 141

# A key, a URL's user and password, or a password in a connection string.
_SECRET = re.compile(r"qs[a-z]_[\w-]{8,}|(?<=://)(?!KEY@)[^\s/]+(?=@)|(?<=password=)[^\s&']+")

_OPTION_OF = {"in_reply_to": "--reply-to", "wait_reply_seconds": "--wait"}


def report(error: BaseException) -> int:
    if isinstance(error, ExceptionGroup):
        return report(error.exceptions[0])
    if isinstance(error, typer.Exit):
        return error.exit_code
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    if system.is_closed_pipe(error):
        _abandon_stdout()
        return PIPE_CLOSED
    message, code = _explain(error)
    terminal.note(f"station: {redact(message)}", "red")
    if isinstance(error, OSError) and not isinstance(error, TimeoutError):
        _abandon_stdout()
    return code


def redact(text: str) -> str:
    """A mistyped command may put a URL anywhere, and errors repeat what was typed."""
    return _SECRET.sub("***", text)


def _explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, StationError):
        commands = {
            op: f"`station {each.command}`" for op, each in OPERATIONS.items() if each.command
        }
        return reworded(
            error, commands | {"artifact.put": "`station put`"}, _OPTION_OF
        ).message, error.exit_code
    if isinstance(error, TimeoutError):
        return str(error) or "the station did not answer in time", TIMED_OUT
    if isinstance(error, OSError):
        return f"{error.filename or 'input or output failed'}: {error.strerror or error}", 1
    if isinstance(error, UnicodeEncodeError):
        return "an argument is not valid UTF-8; pass binary data on stdin", InvalidRequest.exit_code
    # Typer's usage errors have no public base class in every version that we allow.
    if hasattr(error, "format_message"):
        command = getattr(getattr(error, "ctx", None), "command_path", "station")
        message = " ".join(error.format_message().split()).rstrip(".")
        if re.match(r"No such option:? '?-([0-9.]|$)", message):
            message += "; put -- before a text that starts with -"
        return f"{message} (see `{command} --help`)", InvalidRequest.exit_code
    if os.environ.get("STATION_DEBUG"):
        raise error
    return f"unexpected {type(error).__name__}: {error}; STATION_DEBUG=1 shows where", 1


def _abandon_stdout() -> None:
    """Or Python tries once more to flush it, and complains on the way out."""
    try:
        sys.stdout.flush()
    except OSError:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
