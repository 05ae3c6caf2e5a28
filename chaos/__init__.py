"""Breaks real stations and clients on purpose, and checks each promise. See docs/reliability.md."""
