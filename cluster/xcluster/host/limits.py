"""Limits that the system puts on a process."""

from __future__ import annotations

import contextlib
import resource

_WANTED_DESCRIPTORS = 65536


def raise_descriptor_limit() -> None:
    """Each actor costs a few descriptors, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _WANTED_DESCRIPTORS)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
