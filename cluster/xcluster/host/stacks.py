"""Stack dumps on request. They are written from a signal handler in C, so one that holds the GIL answers too."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal

# Ignored by default, so asking a process that has no handler does it no harm.
REQUEST = signal.SIGURG
FILE_VARIABLE = "XCLUSTER_STACK_FILE"

_answering = False


def answer_requests() -> None:
    """Does nothing in a process that no worker started."""
    global _answering
    if not _answering and (path := os.environ.get(FILE_VARIABLE)):
        with contextlib.suppress(OSError, RuntimeError):
            faulthandler.register(REQUEST, os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600))
            _answering = True
