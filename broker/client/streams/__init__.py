"""Appending to streams, reading them, and consuming their jobs."""
