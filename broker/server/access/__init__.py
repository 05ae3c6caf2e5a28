"""Who may come in, and under what name."""
