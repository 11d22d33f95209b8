"""Private memory for received values.

Touching fresh pages costs several times more than copying into them, so large blocks are used again once no
value refers to them.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import sys
import threading

MIN_REUSED_BYTES = 256 * 1024
MAX_KEPT_BYTES = 256 * 2**20
MAX_KEPT_BLOCKS = 32
MAX_MISFIT_BYTES = 16 * 2**20

_blocks: list[mmap.mmap] = []
_lock = threading.Lock()


def _references(blocks: list[mmap.mmap], index: int) -> int:
    return sys.getrefcount(blocks[index])


_UNUSED = _references([mmap.mmap(-1, 1)], 0)


def allocate(size: int) -> memoryview:
    """Writable bytes that nothing else refers to. The caller must overwrite all of them."""
    if size < MIN_REUSED_BYTES:
        return memoryview(bytearray(size))
    with _lock:
        for index in range(len(_blocks)):
            if size <= len(_blocks[index]) <= size + size // 4 and _references(_blocks, index) == _UNUSED:
                _blocks.append(_blocks.pop(index))
                return memoryview(_blocks[-1])[:size]
        _drop_misfits()
        block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):
            block.madvise(mmap.MADV_HUGEPAGE)
        if size <= MAX_KEPT_BYTES:
            _blocks.append(block)
            while len(_blocks) > MAX_KEPT_BLOCKS or sum(map(len, _blocks)) > MAX_KEPT_BYTES:
                del _blocks[0]
        return memoryview(block)


def _drop_misfits() -> None:
    """Unused blocks of other sizes would pile up, and count against an actor's memory limit."""
    unused = 0
    for index in reversed(range(len(_blocks))):
        if _references(_blocks, index) == _UNUSED and (unused := unused + len(_blocks[index])) > MAX_MISFIT_BYTES:
            del _blocks[index]


def trim() -> None:
    """Give unused blocks back to the system."""
    with _lock:
        _blocks.clear()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
