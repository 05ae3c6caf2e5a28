"""Queues: tickets and schedules, on top of streams and their consumer groups."""
