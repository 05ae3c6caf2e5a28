"""Queues: submitting jobs, following their tickets, and working on them."""
