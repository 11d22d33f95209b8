"""What a submitted job wrote in its folder: the files, and the learning curves among them."""

from __future__ import annotations

import contextlib
import json
import math
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from xcluster.code.unpack import written_files
from xcluster.errors import InputError
from xcluster.host import logs
from xcluster.host.home import home

MAX_FILES = 50_000
PART_BYTES = 2**20
MAX_CURVES = 8
MAX_POINTS = 400
MAX_SERIES = 40

_MAX_LINE_BYTES = 64 * 1024
_NOT_SERIES = ("format", "time", "steps", "total_steps", "iteration")


def find_folder(job: str) -> Path | None:
    """Also one that an earlier worker of this home left."""
    found = list((home() / "jobs").glob(f"{job}-w-*")) if logs.is_id(job) else []
    return max(found, key=lambda path: path.stat().st_mtime, default=None)


def _open(folder: Path, name: str) -> BinaryIO:
    path = os.path.realpath(folder / name) if "\0" not in name else ""
    if not Path(path).is_relative_to(folder.resolve()) or not stat.S_ISREG(os.stat(path).st_mode):
        raise InputError(f"{name!r} is not a regular file inside the job's folder")
    return open(path, "rb")


def list_files(folder: Path) -> list[tuple[str, int, bool]]:
    """Name, size and whether it is executable. Links that leave the folder, and special files, are left out."""
    if len(names := written_files(folder)) > MAX_FILES:
        raise InputError(f"the job wrote more than {MAX_FILES:,} files; copy them from {folder} on its worker")
    files = []
    for name in names:
        with contextlib.suppress(OSError, InputError), _open(folder, name) as file:
            status = os.fstat(file.fileno())
            files.append((name, status.st_size, bool(status.st_mode & stat.S_IXUSR)))
    return files


def read_part(folder: Path, name: str, offset: int) -> logs.Page:
    with _open(folder, name) as file:
        size = os.fstat(file.fileno()).st_size
        file.seek(min(offset, size))
        return logs.Page(file.read(PART_BYTES), offset, size)


def curves(folder: Path) -> list[dict[str, Any]]:
    """For each metrics.jsonl: the steps, and each numeric field at those steps."""
    found = []
    for name in [name for name in written_files(folder) if os.path.basename(name) == "metrics.jsonl"][:MAX_CURVES]:
        with contextlib.suppress(OSError, InputError), _open(folder, name) as file:
            rows = dict(_points(file))
            steps = sorted(rows)
            keys = list(dict.fromkeys(key for row in rows.values() for key in row))[:MAX_SERIES]
            series = {key: [rows[step].get(key) for step in steps] for key in keys}
            if series:
                found.append({"run": os.path.dirname(name) or ".", "steps": steps, "series": series})
    return found


def _points(file: BinaryIO) -> Iterator[tuple[float, dict[str, float]]]:
    for line in _sampled_lines(file):
        with contextlib.suppress(ValueError, RecursionError):
            row = json.loads(line)
            if isinstance(row, dict) and _is_number(row.get("steps")):
                yield row["steps"], {k[:80]: v for k, v in row.items() if _is_number(v) and k not in _NOT_SERIES}


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300 and math.isfinite(value)


def _sampled_lines(file: BinaryIO) -> Iterator[bytes]:
    """Evenly spaced lines and the last ones, so that a long run costs no more than a short one."""
    size = os.fstat(file.fileno()).st_size
    for point in range(MAX_POINTS):
        if (wanted := size * point // MAX_POINTS) > file.tell():
            file.seek(wanted - 1)
            file.readline(_MAX_LINE_BYTES)
        yield file.readline(_MAX_LINE_BYTES)
    file.seek(max(0, size - _MAX_LINE_BYTES))
    yield from file.read(_MAX_LINE_BYTES).splitlines()[-2:]
