"""What a run changes in its own process, and puts back: signal handlers, thread counts, malloc and seeds."""

from __future__ import annotations

import ctypes
import functools
import platform
import random
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import threadpoolctl

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_HEAP_BLOCK, _KEPT_BYTES = 32 * 2**20, 512 * 2**20


class DeferredSignals:
    """Owns the handlers of Ctrl-C and SIGTERM, from `defer` until it is left, and then delivers the first that came.

    A second Ctrl-C is delivered at once. Off the main thread it does nothing.
    """

    def __init__(self) -> None:
        self._received: list[int] = []
        self._handlers: dict[int, Any] = {}

    def defer(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._note)

    def came(self) -> bool:
        return bool(self._received)

    def _note(self, number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in self._received:
            raise KeyboardInterrupt
        self._received.append(number)

    def __enter__(self) -> DeferredSignals:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._received and failure is None:
            signal.raise_signal(self._received[0])


@contextmanager
def numeric_libraries(threads: int | None, uses_torch: bool) -> Iterator[None]:
    """None keeps their own thread counts. Idle threads spin, which on a busy machine costs far more than it gains."""
    with _thread_pools(len(sys.modules)).limit(limits=1 if uses_torch else threads, user_api="blas"):
        if not (uses_torch and threads):
            yield
            return
        import torch

        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)


@functools.lru_cache(1)
def _thread_pools(modules: int) -> Any:
    """Finding them takes longer than a small iteration, and only an import brings another."""
    return threadpoolctl.ThreadpoolController()


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Or glibc hands each gradient step's arrays back to the kernel, and the next step waits for cleared pages.

    Its limits cannot be read, so afterwards they are those that it settles on in any program with large arrays.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
    mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
    try:
        yield
    finally:
        mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_HEAP_BLOCK)


class TorchDraws:
    """Owns a run's own state of torch's generator, for dropout and for what the user's algorithm draws."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._state: Any = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        import torch

        from xcluster.rl.models.networks import seeding

        with seeding:
            before = torch.get_rng_state()
            if self._state is None:
                torch.manual_seed(self._seed)
            else:
                torch.set_rng_state(self._state)
        try:
            yield
        finally:
            with seeding:
                self._state = torch.get_rng_state()
                torch.set_rng_state(before)


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Many environments draw from the global generators."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed % 2**32)
        yield
