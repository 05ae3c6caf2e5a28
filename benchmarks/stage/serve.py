"""Servers that are Python programs: `station ARGS`, `aioquic ARGS` or `zenoh ENDPOINT CERT KEY`."""

import runpy
import signal
import sys

from benchmarks.stage.extras import hide_fast_extra


def _route(endpoint: str, certificate: str, key: str) -> None:
    """The wheel holds the whole Rust router; no message passes through Python."""
    from benchmarks.clients.zenoh import open_session

    tls = {"listen_certificate": certificate, "listen_private_key": key}
    with open_session("router", endpoint, tls):
        print("ready", flush=True)
        signal.pause()


if __name__ == "__main__":
    system = sys.argv.pop(1)
    if system == "zenoh":
        _route(*sys.argv[1:])
    else:
        if system == "aioquic":
            hide_fast_extra()
        runpy.run_module("broker", run_name="__main__")
