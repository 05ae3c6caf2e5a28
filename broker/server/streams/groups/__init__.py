"""Consumer groups, which share out a stream's records as jobs."""
