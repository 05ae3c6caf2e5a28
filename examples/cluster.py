"""A mesh on this machine: PostgreSQL, NATS and three stations, all on loopback. Ctrl-C ends it.

It needs Debian's `postgresql` and `nats-server`, and leaves nothing behind.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from servers import Nats, Postgres

STATION = [sys.executable, "-m", "broker"]
STATIONS = 3
ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main():
    for number in ENDING:
        signal.signal(number, end)
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="station-mesh-")))
        postgres, nats = run(Postgres(fsync=True), stack), run(Nats(), stack)
        note(f"PostgreSQL is process {postgres.process.pid}, and NATS {nats.process.pid}")
        # Unlike arguments, the environment keeps the password out of the process list.
        os.environ.update(STATION_STORE=postgres.new_database(), STATION_BACKPLANE=nats.url)

        first, *others = (root / f"station-{number + 1}" for number in range(STATIONS))
        serve(first, stack)
        for data in others:
            data.mkdir(mode=0o700)
            shutil.copy(first / "certificate.pem", data)
            serve(data, stack)

        note(f"Owner's commands take --data {first}. Ctrl-C stops the mesh. Its URL:")
        subprocess.run([*STATION, "url", "--data", others[-1]], check=True)
        while True:
            time.sleep(3600)


def run(server, stack):
    server.own_session = True  # Ctrl-C would stop it before the stations that need it.
    return stack.enter_context(server)


def serve(data, stack):
    ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    command = [*STATION, "serve", "--data", data, "--log-level", "warning", *ports]
    station = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(station.send_signal, signal.SIGCONT)
    stack.callback(station.terminate)
    if not (ready := station.stdout.readline()):
        sys.exit("a station did not start")
    note(f"{ready.strip()}, process {station.pid}")


def end(*_):
    for number in ENDING:  # A second signal must not cut the cleaning up short.
        signal.signal(number, signal.SIG_IGN)
    sys.exit()


def note(text):
    print(text, file=sys.stderr, flush=True)


if __name__ == "__main__":
    try:
        main()
    except RuntimeError as error:
        sys.exit(str(error))
