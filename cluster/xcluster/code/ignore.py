"""What stays behind when a folder is swept: ignored files, environments, version control and secrets."""

from __future__ import annotations

import codecs
import contextlib
import fnmatch
import os
import re
from typing import Any

from xcluster.code.manifest import STATE_FOLDER

_TOOL_FOLDERS = {
    *(".git", ".hg", ".svn", "__pycache__", ".ipynb_checkpoints", "node_modules", "site-packages", STATE_FOLDER),
    *(".tox", ".nox", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis"),
}
_SECRET_NAMES = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".pypirc", ".npmrc", ".pgpass", ".git-credentials", ".*_history"),
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.tfstate", "*.token", "token", "token.json"),
    *("secret", "secret.*", "secrets", "secrets.*", ".secrets*", "*[-_]secret.*", "*[-_]secrets.*", "client_secret*"),
    *("credentials", "credentials.*", "*[-_]credentials.*", "service[-_]account*.json", "kaggle.json"),
)
_SECRET = re.compile("|".join(map(fnmatch.translate, _SECRET_NAMES)), re.IGNORECASE)
_IGNORE_FILES = (".gitignore", ".xclusterignore")


def is_secret(name: str) -> bool:
    return _SECRET.match(name) is not None


def is_tool_folder(path: str) -> bool:
    """Whether this is a virtual environment, under any name, or a tool's own folder."""
    marks = (os.path.join(path, mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return os.path.basename(path) in _TOOL_FOLDERS or any(map(os.path.exists, marks))


def is_excluded(path: str, is_folder: bool) -> bool:
    """Whether no sweep may take this, whatever the ignore files say."""
    name = os.path.basename(path)
    return is_secret(name) or name == ".git" or (is_folder and is_tool_folder(path))


class IgnoreRules:
    """The ignore files that apply inside one folder. As in git, the deepest and last matching line decides."""

    def __init__(self, specs: tuple[tuple[str, Any], ...] = ()) -> None:
        self._specs = specs

    @classmethod
    def above(cls, folder: str, project: str) -> IgnoreRules:
        """The rules that a folder inherits from its repository or project. Lines that ignore it whole are dropped."""
        chain = [folder]
        while not os.path.exists(os.path.join(chain[-1], ".git")):
            if chain[-1] == (parent := os.path.dirname(chain[-1])):
                chain = chain[: chain.index(project) + 1] if project in chain else [folder]
                break
            chain.append(parent)
        specs = []
        for parent in reversed(chain[1:]):
            inside = os.path.relpath(folder, parent) + "/"
            patterns = [line for line in _patterns(parent) if not (line.include and line.match_file(inside))]
            specs += _spec(parent, patterns)
        return cls(tuple(specs))

    def entering(self, folder: str) -> IgnoreRules:
        return IgnoreRules((*self._specs, *_spec(folder, _patterns(folder))))

    def ignores(self, path: str, is_folder: bool) -> bool:
        for prefix, spec in reversed(self._specs):
            verdict = spec.check_file(path.removeprefix(prefix) + "/" * is_folder).include
            if verdict is not None:
                return bool(verdict)
        return False


def _spec(folder: str, patterns: list[Any]) -> list[tuple[str, Any]]:
    if not patterns:
        return []
    import pathspec

    return [(os.path.join(folder, ""), pathspec.GitIgnoreSpec(patterns))]


def _patterns(folder: str) -> list[Any]:
    patterns: list[Any] = []
    for name in _IGNORE_FILES:
        for line in _lines(os.path.join(folder, name)):
            if line.strip() and not line.startswith("#"):
                patterns += _parse(line)
    return patterns


def _parse(line: str) -> list[Any]:
    import pathspec

    # "a/**" means what is in a, but pathspec also matches a itself, which would hide a later "!a/keep".
    line = re.sub(r"/\*\*\s*$", "/**/*", line)
    with contextlib.suppress(ValueError, re.error):  # Git skips a malformed line too.
        return [
            pattern for pattern in pathspec.GitIgnoreSpec.from_lines([line]).patterns if pattern.include is not None
        ]
    return []


def _lines(path: str) -> list[str]:
    if not os.path.isfile(path):
        return []
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError:
        return []
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace").splitlines()
    return data.decode("utf-8-sig", "surrogateescape").splitlines()
