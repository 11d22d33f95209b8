from pathlib import Path

import pytest
from packaging.markers import default_environment

from xcluster.env.demands.model import MAX_FILE_BYTES
from xcluster.env.demands.read import read_demand
from xcluster.host.text import read_text

LINUX = {
    **default_environment(),
    "os_name": "posix",
    "platform_system": "Linux",
    "python_full_version": "3.11.7",
    "python_version": "3.11",
    "sys_platform": "linux",
}


class Files:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def demand(self, path, **markers):
        return read_demand(Path(path), read_text(Path(path), MAX_FILE_BYTES), {**LINUX, **markers})

    def wants(self, path, **markers):
        """Each want as text; `?` marks one that may be absent."""
        wants = self.demand(path, **markers).wants
        return sorted(f"{want.name}{want.versions}{'' if want.required else '?'}" for want in wants)

    def read(self, name, text, **markers):
        return self.wants(self.write(name, text), **markers)


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.fixture(scope="module")
def shared_files(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("files"))
