"""`python -m chaos.fuzzer PARSER [libFuzzer's options]`: atheris on one parser, under a memory cap.

Given a file that it saved, it repeats the failure. The parser `bombs` is a fixed list instead.
"""

import json
import resource
import sys

MEMORY_CAP = 1024 * 2**20

if __name__ == "__main__":
    parser = sys.argv.pop(1)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    if parser == "bombs":
        from chaos.bombs import defuse

        print(json.dumps(defuse()))
    else:
        import atheris

        with atheris.instrument_imports(include=["station_protocol", "broker"]):
            import broker.doors.nats.parser
            import broker.doors.nats.wire
            import broker.server.rooms.log.addressing
            import broker.server.routing.router  # noqa: F401
        from chaos.invariants import INVARIANTS

        atheris.Setup(sys.argv, INVARIANTS[parser])
        atheris.Fuzz()
