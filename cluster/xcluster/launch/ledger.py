"""What `up` has made for one cluster file. A worker is recorded before it is started, so `down` finds them all."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from xcluster.errors import InputError, XClusterError
from xcluster.host import records
from xcluster.host.home import folder, home, write_private
from xcluster.host.records import Record

FORMAT = 1


class Launch(NamedTuple):
    file: str
    host: str  # where `up` ran; a home may be shared over the network
    address: str


class Entry(NamedTuple):
    name: str
    group: str
    settings: dict[str, Any]


class Ledger:
    def __init__(self, identity: str) -> None:
        self.id = identity
        self.folder = home() / "launches" / identity

    @classmethod
    def of(cls, file: Path) -> Ledger:
        return cls(hashlib.sha256(os.fsencode(os.path.realpath(file))).hexdigest()[:8])

    @classmethod
    def all(cls) -> list[Ledger]:
        return [cls(path.parent.name) for path in sorted((home() / "launches").glob("*/launch.json"))]

    @property
    def log(self) -> Path:
        return folder("logs") / f"controller-{self.id}.log"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """One `up` or `down` at a time in this home, since two files may share a master."""
        with open(folder("launches") / f".{socket.gethostname()}.lock", "a") as file:
            with contextlib.suppress(OSError):  # some network file systems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def launch(self) -> Launch | None:
        fields = self._read("launch.json", *Launch._fields)
        return Launch(**fields) if fields else None

    def open(self, launch: Launch) -> None:
        folder("launches", self.id, "workers")
        self._write("launch.json", launch._asdict())

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def process(self, role: str) -> Record | None:
        """The master or the controller that this launch started, if it still runs."""
        own = self._read(f"{role}.json", "pid", "birth")
        return next((r for r in records.running() if own == {"pid": r.pid, "birth": r.birth}), None)

    def claim(self, role: str, pid: int) -> None:
        self._write(f"{role}.json", {"pid": pid, "birth": records.birth_of(pid)})

    def new_name(self) -> str:
        return f"xcluster-{self.id}-{os.urandom(4).hex()}"

    def owns(self, name: str) -> bool:
        return name.startswith(f"xcluster-{self.id}-")

    def entries(self) -> list[Entry]:
        paths = sorted(self.folder.glob("workers/[!.]*.json"))
        return [Entry(**fields) for path in paths if (fields := self._read(f"workers/{path.name}", *Entry._fields))]

    def add(self, entry: Entry) -> None:
        self._write(f"workers/{entry.name}.json", entry._asdict())

    def forget(self, name: str) -> None:
        (self.folder / "workers" / f"{name}.json").unlink(missing_ok=True)

    def progress(self) -> dict[str, Any]:
        return self._read("progress.json", "pid", "rows") or {"pid": 0, "rows": []}

    def set_progress(self, rows: list[dict[str, Any]]) -> None:
        self._write("progress.json", {"pid": os.getpid(), "rows": rows})

    def _write(self, name: str, fields: dict[str, Any]) -> None:
        try:
            write_private(self.folder / name, json.dumps({"format": FORMAT, **fields}).encode())
        except OSError as error:
            raise XClusterError(f"cannot write {self.folder / name}: {error.strerror}") from None

    def _read(self, name: str, *keys: str) -> dict[str, Any] | None:
        path = self.folder / name
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] <= FORMAT:
                return {key: stored[key] for key in keys}
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"the record {path} is damaged; delete it, and run this again") from None
        raise InputError(f"{path} has format {stored['format']}, which needs a newer xcluster")


def by_group(entries: list[Entry]) -> list[list[Entry]]:
    """Those that one launcher started go together."""
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(json.dumps([entry.group, entry.settings], sort_keys=True), []).append(entry)
    return list(groups.values())
