import pytest

from support.cluster import Cluster
from support.jobs import operator


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), "--gpus", "0,1", cpus=1) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """One CPU slot and two declared GPUs, with nothing running on them."""
    with operator(shared_cluster) as asker:
        for job in asker.status()["jobs"]:
            asker.cancel(job["id"])
    shared_cluster.wait_for(lambda status: not (status["jobs"] or status["actors"]))
    return shared_cluster
