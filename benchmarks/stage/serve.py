"""Servers that are Python programs: `SYSTEM ARGS` for a station, or `SYSTEM ENDPOINT CERT KEY`."""

import runpy
import signal
import sys
from unittest.mock import patch

from benchmarks.stage.extras import hide_fast_extra


def _route(system: str, endpoint: str, certificate: str, key: str) -> None:
    """The wheel holds the whole Rust router; no message passes through Python."""
    from benchmarks.clients.zenoh import open_session

    tls = {"listen_certificate": certificate, "listen_private_key": key}
    # Only an orderly exit removes its files of shared memory.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with open_session(system, "router", endpoint, tls):
        print("ready", flush=True)
        signal.pause()


if __name__ == "__main__":
    system = sys.argv.pop(1)
    if system.startswith("zenoh"):
        _route(system, *sys.argv[1:])
    else:
        if system == "aioquic":
            hide_fast_extra()
        elif system == "unindexed":
            patch("broker.server.rooms.log.search.behind", return_value=[]).start()
        runpy.run_module("broker", run_name="__main__")
