"""SQLite: two files in the data directory, in WAL mode, with an fsync for each commit."""
