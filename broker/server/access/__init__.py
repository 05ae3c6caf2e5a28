"""Who may come in, and under what name."""

from broker.server.access.service import Access

__all__ = ["Access"]
