"""The tables of rooms, one module each, in SQL that both databases run."""
