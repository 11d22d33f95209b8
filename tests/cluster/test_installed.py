"""The built wheel in environments of its own, away from the checkout. These tests need the package index."""

import subprocess
import sys

import pytest

from support.cluster import Cluster
from support.venvs import ROOT, tool_variables

JOB = """
    import numpy, xcluster

    @xcluster.remote_class(wait=False)
    class Doubler:
        def double(self, array):
            print("doubling")
            return 2 * array

    assert "site-packages" in xcluster.__file__
    assert Doubler().double(numpy.ones(100_000)).get().sum() == 200_000
"""


def uv(*arguments):
    subprocess.run(["uv", "--quiet", *map(str, arguments)], env=tool_variables(), check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the oldest dependencies have no builds for this Python")
def test_the_oldest_declared_dependencies_serve_a_call_under_tls(wheel, tmp_path):
    python = tmp_path / "venv" / "bin" / "python"
    uv("venv", "--python", sys.executable, tmp_path / "venv")
    install = ["pip", "install", "--python", python, "--only-binary", ":all:"]
    uv(*install, "--resolution", "lowest-direct", "--requirement", ROOT / "pyproject.toml")
    uv(*install, "--no-deps", wheel)
    versions = "import grpc, google.protobuf as p; print(grpc.__version__[:4], p.__version__[:4])"
    assert subprocess.check_output([python, "-c", versions], text=True) == "1.62 4.25\n"

    with Cluster(tmp_path, "--host", "0.0.0.0", python=python) as cluster:
        assert cluster.run(JOB, python=python).stdout == "doubling\n"
        for command in (["status"], ["jobs"], ["check", "--address", cluster.address]):
            assert cluster.cli(*command, python=python).stderr == ""
