"""Asking an actor's or a job's processes where they are."""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
from pathlib import Path

from xcluster.host import stacks

ANSWER_SECONDS = 2.5
MAX_PROCESSES = 8

_QUIET_SECONDS = 0.05
_MAX_BYTES = 2**18


class StackDumps:
    """All of a worker's processes write to one file, so they are asked one at a time."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._turn = asyncio.Lock()

    async def dump(self, pid: int) -> bytes:
        """With its descendants: a job's driver may run under a shell, and an actor may wait for a child."""
        import psutil

        processes, text = [], b""
        with contextlib.suppress(psutil.Error):
            processes.append(psutil.Process(pid))
            processes += processes[0].children(recursive=True)
        async with self._turn:
            for process in processes[:MAX_PROCESSES]:
                with contextlib.suppress(psutil.Error):
                    heading = f"Process {process.pid} ({process.name()}, {process.status()}):\n"
                    answer = b"No stack: it is not a Python process that has connected to the cluster.\n"
                    if _has_handler(process.pid):
                        self.file.write_bytes(b"")
                        process.send_signal(stacks.REQUEST)
                        answer = await self._answer()
                    text += heading.encode(errors="backslashreplace") + answer + b"\n"
        if len(processes) > MAX_PROCESSES:
            text += b"And %d more processes.\n" % (len(processes) - MAX_PROCESSES)
        return text or b"The process has ended.\n"

    async def _answer(self) -> bytes:
        deadline, seen = time.monotonic() + ANSWER_SECONDS, 0
        while time.monotonic() < deadline:
            await asyncio.sleep(_QUIET_SECONDS)
            if (size := self.file.stat().st_size) and size == seen:
                break
            seen = size
        with self.file.open("rb") as file:
            return file.read(_MAX_BYTES) or b"No answer: it is stopped, or waits inside the kernel.\n"


def _has_handler(pid: int) -> bool:
    """True where the system does not say."""
    with contextlib.suppress(OSError):
        if caught := re.search(rb"(?m)^SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_bytes()):
            return bool(int(caught[1], 16) >> (stacks.REQUEST - 1) & 1)
    return True
