"""The `station` command."""

import sys
from collections.abc import Sequence

from broker.cli import app, failures, terminal


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    terminal.prepare()
    try:
        app.run(arguments)
    except (Exception, KeyboardInterrupt) as error:
        return failures.report(error)
    return 0
