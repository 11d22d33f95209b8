import itertools

import pytest

import xcluster


@pytest.fixture(scope="module")
def connected():
    with xcluster.LocalCluster(cpus=6) as cluster:
        xcluster.connect(cluster.address)
        try:
            yield cluster
        finally:
            xcluster.disconnect()


@pytest.fixture
def train(connected, tmp_path):
    """`xcluster.rl.train`, into a fresh folder."""
    numbers = itertools.count()

    def run(env=None, **arguments):
        if "resume" not in arguments:
            arguments.setdefault("out", tmp_path / f"run-{next(numbers)}")
        return xcluster.rl.train(env, **arguments)

    return run
