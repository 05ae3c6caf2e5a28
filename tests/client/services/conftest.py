import pytest

from broker import Station
from tests.server.mesh.conftest import mesh, mesh_database, nats  # noqa: F401


@pytest.fixture(params=["alone", "mesh"])
def place(request):
    return request.getfixturevalue("mesh") if request.param == "mesh" else None


@pytest.fixture
async def stations(place, tmp_path, exits):
    """Two stations of a mesh, or one station twice."""
    if place is not None:
        return await place.stations(2)
    return [await exits.enter_async_context(Station(tmp_path / "alone", port=0))] * 2
