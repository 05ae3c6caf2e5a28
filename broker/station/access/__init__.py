"""Who may come in, and under what name."""

from broker.station.access.service import Access

__all__ = ["Access"]
