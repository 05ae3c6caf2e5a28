"""Reaches the PostgreSQL server, and explains its failures without its password."""

import ipaddress
import os
import re
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.numeric import Int8BinaryDumper

from broker.server.store.database import Collided, DatabaseFailed, unfit_value
from station_protocol.errors import Damaged, InvalidRequest, TooLarge

ANSWER_SECONDS = 5
"""How long the server may be silent, and how long a station may be while it holds locks."""
STATEMENT_SECONDS = 15

DOWN = "PostgreSQL does not answer; try again when it is back"

_OF_THE_SERVER = (
    psycopg.OperationalError
    | psycopg.InterfaceError
    | psycopg.InternalError
    | psycopg.NotSupportedError
)
_GOING_DOWN = ("08", "57P", "25P03")
"""The codes of a lost connection, a shutdown, and a session that was ended for idling."""
_DEFAULTS: dict[str, Any] = {
    "application_name": "quic-station",
    "target_session_attrs": "primary",
    "connect_timeout": ANSWER_SECONDS,
    "keepalives_idle": ANSWER_SECONDS,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": STATEMENT_SECONDS * 1000,
}
# Every query has an index, so the last two stop a plan made for an empty table from outliving it.
_SETTINGS = f"""
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off';
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '{ANSWER_SECONDS}s';
    SET statement_timeout = '{STATEMENT_SECONDS}s';
    SET tcp_user_timeout = '{ANSWER_SECONDS}s';
    SET tcp_keepalives_idle = {ANSWER_SECONDS};
    SET tcp_keepalives_interval = 2;
    SET tcp_keepalives_count = 3;
    SET enable_seqscan = off;
    SET jit = off
"""


class Server:
    def __init__(self, url: str) -> None:
        self._options = {**_DEFAULTS, **_without_home(), **_parse(url), "client_encoding": "UTF8"}
        if _needs_tls(self._options):
            self._options["sslmode"] = "require"

    def connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(
            autocommit=True, cursor_factory=psycopg.RawCursor, **self._options
        )
        connection.prepared_max = 512
        connection.adapters.register_dumper(int, Int8BinaryDumper)
        try:
            connection.execute(_SETTINGS.encode())
        except psycopg.Error:
            connection.close()
            raise
        return connection

    def reason(self, error: Exception) -> str:
        """For the operator: it may name the host and the user."""
        reason = " ".join(str(error).partition("\n")[0].split())
        for option in ("password", "sslpassword"):
            if secret := self._options.get(option):
                reason = reason.replace(secret, "***")
        if "SSL was required" in reason:
            reason += "; to send the store's data in clear, add sslmode=disable to its URL"
        return reason


def explained(error: Exception) -> Exception:
    """For a client: whether the database, the value or the SQL was at fault."""
    if not isinstance(error, psycopg.Error) or isinstance(error, errors.NumericValueOutOfRange):
        return unfit_value(error)
    if isinstance(error, errors.ProgramLimitExceeded):
        return TooLarge("a value is too long for PostgreSQL to index; use a shorter one")
    if isinstance(error, errors.DeadlockDetected | errors.SerializationFailure):
        return Collided("PostgreSQL undid a transaction that collided with another; try again")
    if isinstance(error, errors.DiskFull):
        return DatabaseFailed("PostgreSQL's disk is full; free some space and try again")
    if isinstance(error, errors.QueryCanceled | errors.LockNotAvailable):
        return DatabaseFailed("PostgreSQL took too long; try again")
    if isinstance(error, errors.ReadOnlySqlTransaction | errors.InsufficientPrivilege):
        return DatabaseFailed(
            f"PostgreSQL refused ({error.diag.message_primary}); "
            "the station needs the primary server, and a role that owns its database"
        )
    if isinstance(error, errors.DataCorrupted | errors.IndexCorrupted):
        return Damaged(f"PostgreSQL's files are damaged ({error.diag.message_primary})")
    if isinstance(error, _OF_THE_SERVER):
        if error.sqlstate is None or error.sqlstate.startswith(_GOING_DOWN):
            return DatabaseFailed(DOWN)
        return DatabaseFailed(f"PostgreSQL refused ({error.diag.message_primary})")
    return error


def _needs_tls(options: dict[str, Any]) -> bool:
    """Left to itself, libpq goes on in clear wherever TLS fails."""

    def given(name: str) -> str:
        return str(options.get(name) or os.environ.get(f"PG{name.upper()}", ""))

    def is_here(host: str) -> bool:
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host in ("", "localhost") or host.startswith(("/", "@"))

    if given("sslmode") or given("sslrootcert") == "system":
        return False
    hosts = f"{given('host')},{given('hostaddr')}".split(",")
    return bool(given("service")) or not all(map(is_here, hosts))


def _without_home() -> dict[str, Any]:
    """libpq gives up TLS, silently, if it may not look for a client certificate in the home."""
    try:
        os.stat(os.path.expanduser("~/.postgresql/postgresql.crt"))  # noqa: PTH111, PTH116
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError:
        return {"sslcert": os.environ.get("PGSSLCERT") or f"{os.devnull}/none"}
    return {}


def _parse(url: str) -> dict[str, Any]:
    """No error quotes the URL: in a malformed one, any part may be the password."""
    try:
        options = (
            conninfo_to_dict(url) if url.startswith(("postgresql://", "postgres://")) else None
        )
    except (psycopg.Error, UnicodeError):
        options = None
    if (
        options is None
        or "@" in f"{options.get('host')}{options.get('dbname')}"
        or not re.fullmatch("[0-9,]*", str(options.get("port", "")))
    ):
        raise InvalidRequest(
            "the store's URL is malformed; write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with any @ / : ? or % in the password percent-encoded"
        )
    return options
