"""The commands that start and wake agents."""
