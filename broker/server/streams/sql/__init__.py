"""The tables of streams, in SQL that both databases run."""
