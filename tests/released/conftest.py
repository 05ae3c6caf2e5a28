import pytest

from tests.released.sources import unpack_release


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("released"))
