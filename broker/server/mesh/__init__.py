"""Many stations as one mesh: live traffic crosses NATS, and all that is durable is in the store."""

from broker.server.mesh.backplane import Backplane

__all__ = ["Backplane"]
