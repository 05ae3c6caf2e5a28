"""Each system's Python client, behind the few calls that the loads need."""

from benchmarks.clients.base import Clients
from benchmarks.job import Job

__all__ = ["Clients", "clients_for"]


def clients_for(job: Job) -> Clients:
    """Only the library that is measured gets loaded."""
    if job.system == "nats":
        from benchmarks.clients.nats import NatsClients

        return NatsClients(job)
    if job.system == "zenoh":
        from benchmarks.clients.zenoh import ZenohClients

        return ZenohClients(job)
    from benchmarks.clients.station import StationClients

    return StationClients(job)
