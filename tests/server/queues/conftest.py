from tests.server.streams.conftest import clock, lone, node, station, store_url, streams_database

__all__ = ["clock", "lone", "node", "station", "store_url", "streams_database"]
