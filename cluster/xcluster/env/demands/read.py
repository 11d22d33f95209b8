"""Telling the formats apart. Content decides, since files get renamed; the name only breaks ties."""

from __future__ import annotations

import re
from pathlib import Path

from xcluster.env.demands.model import Demand, Markers
from xcluster.env.demands.poetry_lock import read_poetry_lock
from xcluster.env.demands.pylock import read_pylock
from xcluster.env.demands.requirements import read_requirements
from xcluster.env.demands.syntax import tidy
from xcluster.env.demands.tables import Document
from xcluster.env.demands.uv_lock import read_uv_lock
from xcluster.errors import InputError

_TOML = re.compile(r"""(?m)^[ \t]*(\[\[ ?packages? ?\]\]|\[metadata\]|lock-version *= *['"]|version = \d+ *$)""")
_YAML = re.compile(r"(?mi)^(dependencies|channels) *:")
_CONDA_LIST = re.compile(r"(?m)^(@EXPLICIT|# \$ conda create |List of packages in environment)")


def read_demand(path: Path, text: str, markers: Markers) -> Demand:
    """What the file with this text asks of the interpreter that `markers` describes."""
    name, text = path.name.lower(), tidy(path, text)
    if name.endswith((".toml", "uv.lock", "poetry.lock")) or _TOML.search(text):
        return _read_lock(Document(path, text), markers)
    if name.endswith((".yml", ".yaml")) or _YAML.search(text):
        from xcluster.env.demands.conda import read_environment_yml

        return read_environment_yml(path, text, markers)
    if _CONDA_LIST.search(text):
        from xcluster.env.demands.conda import read_package_list

        return read_package_list(path, text)
    return read_requirements(path, text, markers)


def _read_lock(document: Document, markers: Markers) -> Demand:
    keys = document.root.values.keys()
    if "lock-version" in keys or "packages" in keys:
        return read_pylock(document, markers)
    if "version" in keys:
        return read_uv_lock(document, markers)
    if "metadata" in keys or "package" in keys:
        return read_poetry_lock(document, markers)
    raise InputError(f"{document.path} is not a pylock.toml, uv.lock or poetry.lock; give a lock or requirements file")
