"""Clients that have logged in, and the frames that they send."""
