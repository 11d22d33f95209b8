"""Paths and URLs in place of a version: what they reveal about the package."""

from __future__ import annotations

import configparser
import contextlib
import os
import re
from pathlib import Path
from urllib.parse import parse_qs, unquote

from packaging.utils import parse_sdist_filename, parse_wheel_filename

from xcluster.env.demands.model import MAX_FILE_BYTES, Place, Source
from xcluster.env.demands.syntax import package_name, without_secrets
from xcluster.env.demands.tables import project_table
from xcluster.host.text import read_text

_VCS = re.compile(r"(git|hg|svn|bzr)\+(.+)", re.IGNORECASE)


def fragment(url: str, key: str) -> str:
    return parse_qs(url.partition("#")[2]).get(key, [""])[0]


def url_source(url: str, editable: bool = False) -> Source:
    """A URL in pip's spelling: `git+https://host/repo@revision#subdirectory=folder`."""
    location = without_secrets(url.partition("#")[0])
    subdirectory = fragment(url, "subdirectory")
    if not (found := _VCS.fullmatch(location)):
        return Source(location, subdirectory=subdirectory, editable=editable)
    # An "@" before the path belongs to the host, as in ssh://git@host/repo.
    pinned = re.fullmatch(r"([^/]*//[^/]*/[^@]*)@(.+)", found[2])
    location, revision = pinned.groups() if pinned else (found[2], "")
    return Source(location, found[1].lower(), revision, subdirectory, editable)


def path_source(path: str, place: Place, editable: bool = False) -> Source:
    """A path, taken from the file's folder or else, as pip does, from the current one."""
    path = os.path.expanduser(path.replace("\\", "/"))
    beside = os.path.abspath(place.file.parent / path)
    own = os.path.normpath(path) == "."
    is_there = os.path.exists(os.path.join(beside, "pyproject.toml") if own else beside)
    location = os.path.abspath(path) if not is_there and os.path.exists(path) else beside
    return Source(location, editable=editable, own_project=own)


def local_path(source: Source) -> str | None:
    if source.vcs:
        return None
    if source.location.lower().startswith("file:"):
        return unquote(re.sub(r"(?i)^file:(//(localhost)?)?", "", source.location))
    return None if "://" in source.location else source.location


def archive_identity(source: Source) -> tuple[str, str]:
    """The name and version in the file name of a wheel or source archive, else two empty strings."""
    file = unquote(source.location.rpartition("/")[2])
    for parse in (parse_wheel_filename, parse_sdist_filename):
        with contextlib.suppress(ValueError):
            name, version = parse(file)[:2]
            return name, str(version)
    return "", ""


def folder_name(source: Source, place: Place) -> str:
    """The name that a local project declares, found without running its build."""
    if (location := local_path(source)) is None:
        return ""
    folder, name = Path(location, source.subdirectory), ""
    if project := project_table(folder):
        name = project.table("project").text("name") or project.table("tool", "poetry").text("name")
    if not name and os.path.isfile(folder / "setup.cfg"):
        setup = configparser.RawConfigParser(strict=False)
        with contextlib.suppress(configparser.Error):
            setup.read_string(read_text(folder / "setup.cfg", MAX_FILE_BYTES))
            name = setup.get("metadata", "name", fallback="")
    return package_name(name, place) if name else ""
