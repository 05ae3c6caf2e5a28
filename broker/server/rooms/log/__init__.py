"""A room's log: posting, reading and searching."""
