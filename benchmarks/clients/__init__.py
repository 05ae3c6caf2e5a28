"""Each system's Python client, behind the few calls that the loads need."""

from benchmarks.clients.base import Clients
from benchmarks.job import Job

__all__ = ["Clients", "clients_for"]


def clients_for(job: Job) -> Clients:
    """Only the library that is measured gets loaded."""
    if job.system in ("nats", "door"):
        from benchmarks.clients.nats import NatsClients

        return NatsClients(job)
    if job.system.startswith("zenoh"):
        from benchmarks.clients.zenoh import ZenohClients

        return ZenohClients(job)
    if job.system == "bare":
        from benchmarks.clients.bare import BareClients

        return BareClients(job)
    if job.work.calls == "blocking":
        from benchmarks.clients.blocking import BlockingClients

        return BlockingClients(job)
    from benchmarks.clients.station import BatchClients, StationClients

    return BatchClients(job) if job.work.calls == "batch" else StationClients(job)
