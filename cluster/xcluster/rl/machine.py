"""Refusing a run that this machine has no memory for."""

from __future__ import annotations

from xcluster import InputError
from xcluster.host.capacity import memory_capacity


def require_memory(needed: int, subject: str, remedy: str) -> None:
    memory = memory_capacity() * 2**20
    if needed > memory:
        raise InputError(
            f"{subject} needs {needed / 2**30:,.0f} GiB, and this machine has {memory / 2**30:,.0f}; {remedy}"
        )
