"""A process that runs an errand whenever its parent has gone quiet.

It is started by its path, and so imports nothing of ours until that happens. Its input is a series
of pickles: an order, which replaces the last, or None, which only shows that the parent runs.
"""

import os
import pickle
import sys
from queue import Empty, SimpleQueue
from threading import Thread

Order = tuple[list[str], float, bytes]
"""Where to import from, the seconds of quiet that it waits for, and the pickled errand."""


def _listen(heard: SimpleQueue[Order | None]) -> None:
    try:
        while True:
            heard.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _watch() -> None:
    heard: SimpleQueue[Order | None] = SimpleQueue()
    Thread(target=_listen, args=(heard,), daemon=True).start()
    seconds, errand = None, b""
    while True:
        try:
            if order := heard.get(timeout=seconds):
                sys.path[:], seconds, errand = order
        except Empty:
            pickle.loads(errand)()


if __name__ == "__main__":
    try:
        _watch()
    finally:
        os._exit(0)
