"""Showing what actors print. A thread of its own does the writing, since the driver's stdout may be slow."""

from __future__ import annotations

import contextlib
import sys
import threading
from queue import SimpleQueue

from xcluster.rpc.v1 import control_pb2 as pb

MAX_QUEUED_BYTES = 16 * 2**20

_OVERHEAD = 256


class Printer:
    def __init__(self) -> None:
        self._queue: SimpleQueue[pb.Output | None] = SimpleQueue()
        self._queued = 0
        self._dropped = 0
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def show(self, output: pb.Output) -> None:
        with self._lock:
            if self._queued > MAX_QUEUED_BYTES:
                self._dropped += len(output.data)
                return
            self._queued += len(output.data) + _OVERHEAD
            self._queue.put(output)
            if self._thread is None:
                self._thread = threading.Thread(target=self._print_all, name="xcluster-output", daemon=True)
                try:
                    self._thread.start()
                except RuntimeError:  # Python is exiting; `close` prints instead
                    self._thread = None

    def notice(self, text: str) -> None:
        self.show(pb.Output(stderr=True, data=f"xcluster: {text}\n".encode(errors="backslashreplace")))

    def close(self) -> None:
        self._queue.put(None)
        if self._thread:
            self._thread.join()
        else:
            self._print_all()

    def _print_all(self) -> None:
        while (output := self._queue.get()) is not None:
            _write(output.data.decode(errors="replace"), output.stderr)
            with self._lock:
                self._queued -= len(output.data) + _OVERHEAD
                dropped, self._dropped = (0, self._dropped) if self._queued else (self._dropped, 0)
            if dropped:
                _write(f"xcluster: {dropped:,} bytes of output came too fast to show; see: xcluster logs\n", True)


def _write(text: str, stderr: bool) -> None:
    stream = sys.stderr if stderr else sys.stdout
    with contextlib.suppress(OSError, ValueError, AttributeError):
        try:
            stream.write(text)
        except UnicodeEncodeError:
            stream.write(text.encode("ascii", "backslashreplace").decode())
        stream.flush()
