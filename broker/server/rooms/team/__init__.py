"""Agents that work unattended: what wakes them, how their runs end, and the digest."""
