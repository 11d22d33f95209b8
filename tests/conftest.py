import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("XCLUSTER_")]:
            patch.delenv(name)
        patch.setenv("XCLUSTER_HOME", str(tmp_path_factory.mktemp("home")))
        yield
