"""A room's log: saying, reading, searching and redacting."""
