"""What an actor writes to its standard output and error."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Callable

_READ_BYTES = 64 * 1024
_TAIL_BYTES = 16 * 1024
_TAIL_LINES = 10
_LINE_PATIENCE_SECONDS = 0.2
# The end of a crash report is our own frames and a list of modules, which would push out what matters.
_CRASH_NOISE = re.compile(r'Extension modules:|  File "(.*/xcluster/actor/\w+\.py|<string>)", line \d+ in ')


class OutputPipe:
    """Passes on whole lines where it can, so that those of different actors do not mix."""

    def __init__(self, on_data: Callable[[bytes], None]) -> None:
        self._descriptor, self.writer = os.pipe()
        os.set_blocking(self._descriptor, False)
        self._on_data = on_data
        self._partial = b""
        self._timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._descriptor, self._read)

    def close(self) -> None:
        # Bounded, since a child that left the actor's process group may write for ever.
        for _ in range(32):
            if not self._read():
                break
        self._flush()
        self._loop.remove_reader(self._descriptor)
        os.close(self._descriptor)

    def _read(self) -> bool:
        try:
            data = os.read(self._descriptor, _READ_BYTES)
        except BlockingIOError:
            return False
        if not data:
            self._loop.remove_reader(self._descriptor)
            return False
        lines, newline, self._partial = (self._partial + data).rpartition(b"\n")
        if newline:
            self._cancel_timer()
            self._on_data(lines + newline)
        if len(self._partial) >= _READ_BYTES:
            self._flush()
        elif self._partial and not self._timer:
            self._timer = self._loop.call_later(_LINE_PATIENCE_SECONDS, self._flush)
        return True

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _flush(self) -> None:
        self._cancel_timer()
        if self._partial:
            partial, self._partial = self._partial, b""
            self._on_data(partial)


class Tail:
    """The last lines, for the report of a death."""

    def __init__(self) -> None:
        self._data = b""

    def add(self, data: bytes) -> None:
        self._data = (self._data + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def __str__(self) -> str:
        lines = [line for line in self._data.decode(errors="replace").splitlines() if line.strip()]
        kept = [line for line in lines if not _CRASH_NOISE.match(line)]
        return "\n".join(f"  {line[:300]}" for line in kept[-_TAIL_LINES:])
