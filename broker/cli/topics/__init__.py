"""The commands on topics and services."""
