"""The tables of this folder, in SQL that both databases run."""
