"""Taking a snapshot of this interpreter, or of another."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from typing import Any

from xcluster.env.snapshot import probe
from xcluster.env.snapshot.model import FORMAT, MAX_SNAPSHOT_BYTES, Snapshot
from xcluster.errors import InputError
from xcluster.host.home import folder

PROBE_SECONDS = 150
TURN_SECONDS = 1.0


def cache_folder() -> str:
    """Empty where the home cannot be written: a check then works without its cache."""
    try:
        return str(folder("cache", "env"))
    except InputError:
        return ""


def take_snapshot(python: str | None = None, *, deep: bool = False) -> Snapshot:
    """Describe this process's environment, or that of another interpreter.

    `deep` also hashes the source of every package, which shows edited files. Jobs do that for what they use.
    """
    if python is None:
        with _after_others(cache := cache_folder()):
            data = probe.probe(cache, deep)
    else:
        data = _probe_other(python, deep)
    return Snapshot.from_data({"format": FORMAT, **data})


@contextlib.contextmanager
def _after_others(cache: str) -> Iterator[None]:
    """If another process is filling this interpreter's cache, wait a little for it, and then only read that."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Without the lock, the work is merely done twice.
            if cache:
                lock = stack.enter_context(open(f"{cache}/turn-{probe.short_hash(sys.executable)}", "a+b"))
                deadline, mode = time.monotonic() + TURN_SECONDS, fcntl.LOCK_EX
                while not _try_lock(lock.fileno(), mode) and time.monotonic() < deadline:
                    mode = fcntl.LOCK_SH
                    time.sleep(0.002)
                stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # a forked child may share the descriptor
        yield


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _probe_other(python: str, deep: bool) -> dict[str, Any]:
    import signal
    import subprocess
    import tempfile

    executable = os.path.expanduser(python)
    if os.path.isdir(executable):
        executable = os.path.join(executable, "bin", "python")
    command = [executable, "-c", probe.launcher(), "probe", json.dumps({"cache_folder": cache_folder(), "deep": deep})]
    with tempfile.TemporaryFile() as output:
        try:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        except (OSError, ValueError) as error:
            raise InputError(f"cannot run {python}: {getattr(error, 'strerror', error)}") from None
        try:
            child.wait(PROBE_SECONDS)
        except subprocess.TimeoutExpired:
            raise InputError(f"{python} did not describe itself within {PROBE_SECONDS} s") from None
        finally:
            if child.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        output.seek(0)
        text = output.read(2 * MAX_SNAPSHOT_BYTES).decode(errors="replace")
    if found := re.search(r"(?m)^snapshot (\{.*\})$", text):
        with contextlib.suppress(ValueError):
            return dict(json.loads(found[1]))
    last = text.strip().rpartition("\n")[2][:200] or f"it printed nothing, and ended with status {child.returncode}"
    raise InputError(f"{python} is not a working Python 3.8 or later: {last}")
