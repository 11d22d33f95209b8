import pytest

from support.cluster import Cluster
from support.driver import Driver


@pytest.fixture
def cluster(tmp_path, nothing_left_behind):
    with Cluster(tmp_path, "--worker-timeout", 4, "--driver-timeout", 6) as cluster:
        yield cluster


@pytest.fixture
def driver(cluster, tmp_path):
    with Driver(tmp_path / "project", cluster.driver_env()) as driver:
        yield driver
