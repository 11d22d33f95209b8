import pytest

import xcluster
from support.programs import BlindCluster


@pytest.fixture(scope="module")
def blind(tmp_path_factory):
    with BlindCluster(tmp_path_factory.mktemp("blind"), "--cpus", "4") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def connected(blind):
    """This process is the driver."""
    blind.connect()
    yield blind
    xcluster.disconnect()
