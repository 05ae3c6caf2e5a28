"""This station beside NATS, Zenoh and Redis. docs/performance.md gives the method."""
