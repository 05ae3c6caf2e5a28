"""The commands on streams and consumer groups."""
