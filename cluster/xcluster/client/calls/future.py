"""What a call with `wait=False` returns."""

from __future__ import annotations

import concurrent.futures
import functools
import sys
import threading
import traceback
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from xcluster.wire.deferred import reduce_future

T = TypeVar("T")

SIGNAL_SECONDS = 0.5  # The system may give Ctrl-C to another thread, and the main one sees it only when it wakes.

RUNNING, FINISHED = "RUNNING", "FINISHED"

# The two are one class from Python 3.11 on.
_Timeout = (
    TimeoutError
    if concurrent.futures.TimeoutError is TimeoutError
    else type("TimeoutError", (concurrent.futures.TimeoutError, TimeoutError), {})
)


class Future(concurrent.futures.Future[T]):
    """A standard future that can also be awaited. The call is under way, so it cannot be cancelled.

    It keeps the base class's fields, which `wait` and `as_completed` read, but has plain locks in place of its
    Condition. That one is slow to make, and Ctrl-C can leave it held, which would stop the handle's thread.
    """

    _condition: Any
    _done_callbacks: list[Any]

    def __init__(self) -> None:
        self._condition = threading.RLock()
        self._state = RUNNING
        self._result: Any = None
        self._exception: BaseException | None = None
        self._waiters = []
        self._done_callbacks = []
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def result(self, timeout: float | None = None) -> T:
        """The result. Raises the call's error, or TimeoutError, after which the call goes on."""
        if self._state is not FINISHED:
            self._wait(timeout)
        if self._exception is None:
            return self._result  # type: ignore[no-any-return]
        try:
            raise self._exception
        finally:
            del self  # the traceback would keep the future, and so itself, alive

    get = result

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return self._exception

    def cancel(self) -> bool:
        return False

    def set_result(self, result: Any) -> None:
        self._finish(result, None)

    def set_exception(self, exception: BaseException | None) -> None:
        self._finish(None, exception)

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        """`asyncio.wait` takes any future for one of its own, whose callbacks run on the loop."""
        if getattr(fn, "__module__", None) == "asyncio.tasks":
            fn = functools.partial(sys.modules["asyncio"].get_running_loop().call_soon_threadsafe, fn)
        super().add_done_callback(fn)

    def remove_done_callback(self, fn: object) -> None:
        """For `asyncio.wait`."""
        with self._condition:
            self._done_callbacks = [each for each in self._done_callbacks if getattr(each, "args", ()) != (fn,)]

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_future(self)

    def __await__(self) -> Generator[Any, None, T]:
        return self._awaited().__await__()

    async def _awaited(self) -> T:
        import asyncio

        # Only the moment goes through asyncio, which would take an actor's StopIteration for the end of the await.
        finished: concurrent.futures.Future[None] = concurrent.futures.Future()
        finished.set_running_or_notify_cancel()
        self.add_done_callback(lambda _: finished.set_result(None))
        await asyncio.wrap_future(finished)
        return self.result()

    def _wait(self, timeout: float | None) -> None:
        if self._state is FINISHED:
            return
        if timeout is None:
            while not self._unfinished.acquire(True, SIGNAL_SECONDS):
                if self.done():  # Ctrl-C has struck another waiter while it held the lock.
                    return
        elif not self._unfinished.acquire(timeout=min(max(timeout, 0), threading.TIMEOUT_MAX)):
            raise _Timeout(f"no result after {timeout:g} s")
        self._unfinished.release()

    def _finish(self, result: Any, exception: BaseException | None) -> None:
        with self._condition:
            if self._state is FINISHED:
                raise concurrent.futures.InvalidStateError("the call has already finished")
            self._result, self._exception, self._state = result, exception, FINISHED
            for waiter in self._waiters:
                (waiter.add_result if exception is None else waiter.add_exception)(self)
        self._unfinished.release()
        if self._done_callbacks:
            try:
                self._invoke_callbacks()  # type: ignore[attr-defined]
            except BaseException:  # such as SystemExit, which must not end the handle's thread
                traceback.print_exc()
