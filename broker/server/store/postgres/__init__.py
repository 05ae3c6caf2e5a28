"""PostgreSQL, which several stations can share. It needs the extra `cluster`."""

from station_protocol.errors import InvalidRequest

try:
    import psycopg  # noqa: F401
except ImportError:
    raise InvalidRequest(
        "a PostgreSQL store needs psycopg; run: pip install 'quic-station[cluster]'"
    ) from None
