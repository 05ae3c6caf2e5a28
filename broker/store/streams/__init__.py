"""The tables of streams. The rules are in `broker.streams`."""
