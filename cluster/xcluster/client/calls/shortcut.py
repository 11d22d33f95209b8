"""A lone call that returns a future, written by its caller and read by whoever waits for it.

That spares two hand-overs between threads, which take longer than the call. But those threads can be interrupted at
any point, by Ctrl-C or by a handler that uses the same handle, and the call must go on. So each write or read is one
expression that runs wholly in C: it takes the socket from a list that `close` empties, and puts its result on record.
From that record the handle's thread can always finish the call.
"""

from __future__ import annotations

import functools
import io
import pickle
import select
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from xcluster.client.calls.future import FINISHED, RUNNING, Future
from xcluster.client.session.routes import is_from_socket
from xcluster.wire.caller import ActorConnection
from xcluster.wire.frames import HEADER, MAX_SIMPLE_BYTES, RESULT, Frame
from xcluster.wire.sockets import Waker
from xcluster.wire.spinning import Spinner
from xcluster.wire.values import Encoded

TICK_MS = 2  # A shortcut ends after this long with no new call.

_HEADER_BYTES, _pack_header, _unpack_header = HEADER.size, HEADER.pack, HEADER.unpack_from
_send, _receive = socket.socket.send, socket.socket.recv
_PEEK_BYTES, _PEEK = _HEADER_BYTES + MAX_SIMPLE_BYTES, int(socket.MSG_PEEK)
_NAMES_A_CLASS = pickle.STACK_GLOBAL[0]
_OF_NUMPY = {("xcluster.wire.names", "array"), ("numpy", "dtype"), ("numpy._core.multiarray", "scalar")}


class _NotPlain(Exception):
    pass


class _PlainUnpickler(pickle.Unpickler):
    """Other classes may import a module or run the user's code, which a signal or a timeout must not cut short."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _OF_NUMPY or module not in sys.modules or "numpy" not in sys.modules:
            raise _NotPlain
        return super().find_class(module, name)


class _MadeOnUse:
    """A field of a future that only its other uses need: `done`, callbacks, `concurrent.futures.wait` and so on."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, future: LoneFuture, owner: type) -> Any:
        if future is None:
            return self
        if future._state is not FINISHED:
            future._shortcut.close()
        return vars(future).setdefault(self._name, vars(Future())[self._name])


class LoneFuture(Future[Any]):
    """Any use but waiting for it hands its call to the handle's thread. So `collect` has nobody to notify."""

    _condition: Any = _MadeOnUse()
    _waiters: Any = _MadeOnUse()
    _done_callbacks: Any = _MadeOnUse()
    _unfinished: Any = _MadeOnUse()

    def __init__(self, shortcut: Shortcut) -> None:
        self._state, self._result, self._exception, self._shortcut = RUNNING, None, None, shortcut

    def _wait(self, timeout: float | None) -> None:
        if self._state is not FINISHED and (timeout is None or timeout * 1000 > TICK_MS):
            self._shortcut.collect(self)
        if self._state is not FINISHED:
            self._shortcut.close()
            super()._wait(timeout)


LoneFuture.__name__ = "Future"  # in messages


class Trip(NamedTuple):
    """The record of one call."""

    future: LoneFuture
    number: int
    name: str
    request: Encoded
    frame: bytes
    sent: list[int]  # how much of the frame, once it has been written
    permit: Iterator[socket.socket]  # to read, at most once
    received: list[bytes]  # the reply, once it has been read

    @property
    def unsent(self) -> bytes:
        return self.frame[self.sent[0] :]

    @property
    def reply(self) -> Frame | None:
        return Frame(RESULT, self.number, self.received[0][_HEADER_BYTES:]) if self.received else None


_quick_trip: Callable[[tuple[Any, ...]], Trip] = functools.partial(tuple.__new__, Trip)


class Shortcut:
    """Borrows an idle connection without TLS from the handle's thread, for one call at a time. Any thread may call it.

    Once it is closed, it never writes to the connection or takes from it again.
    """

    def __init__(self, connection: ActorConnection, lock: threading.RLock, waker: Waker) -> None:
        self._sock, self._lock = connection.sock, lock
        self._waker: Waker | None = waker
        self._open = [connection.sock]
        self._trips: dict[LoneFuture, Trip] = {}
        self._poller = select.poll()
        self._poller.register(connection.sock, select.POLLIN)
        self._spinner = Spinner(functools.partial(self._poller.poll, 0))
        self.last_number = connection.calls.last_number
        self.has_served = False

    def send(self, kind: int, name: str, request: Encoded) -> LoneFuture | None:
        """For a request that is one simple frame. None if nothing was sent: then close this, and queue the call."""
        future, body = LoneFuture(self), request.body
        sent: list[int] = []
        with self._lock:
            number = self.last_number = self.last_number + 1
            frame = _pack_header(len(body), number, kind, 0) + body
            self._trips[future] = _quick_trip((future, number, name, request, frame, sent, iter(self._open), []))
            if len(self._trips) == 1:
                try:
                    sent.extend(map(_send, self._open, (frame,)))
                except OSError as error:
                    if not is_from_socket(error):
                        raise
            if not sent:
                self._trips.pop(future, None)
                return None
        if sent[0] < len(frame):
            self.close()
        return future

    def collect(self, future: LoneFuture) -> None:
        """Finish the future, if a small result of plain data comes within a tick."""
        trip = self._trips.get(future)
        if trip is None or not self._open:
            return
        try:
            if not (self._spinner.spin() or self._poller.poll(TICK_MS)):
                return
            reply = self._sock.recv(_PEEK_BYTES, _PEEK)
        except (OSError, RuntimeError) as error:
            if is_from_socket(error) or "concurrent poll" in str(error):  # Two threads wait for this future.
                return
            raise
        size = len(reply) - _HEADER_BYTES
        if size < 0 or _unpack_header(reply) != (size, trip.number, RESULT, 0):
            return
        try:
            body = reply[_HEADER_BYTES:]
            result = _PlainUnpickler(io.BytesIO(body)).load() if _NAMES_A_CLASS in body else pickle.loads(body)
        except _NotPlain:
            return
        with self._lock:
            trip.received.extend(map(_receive, trip.permit, (len(reply),)))
            if self._open and future._state is not FINISHED:
                future._result = result
                future._state = FINISHED
                self._trips.pop(future, None)
                self.has_served = True

    def close(self) -> None:
        """Hand the connection back to the handle's thread."""
        if waker := self._waker:
            with self._lock:
                self._open.clear()
            waker.wake()

    def take_back(self) -> list[Trip] | None:
        """For the handle's thread: close it, and give the call that is unfinished, if any. None means try again.

        It never waits for the lock, whose holder may be in a signal handler that waits for this thread.
        """
        if self._open:
            if not self._lock.acquire(blocking=False):
                return None
            self._open.clear()
            self._lock.release()
        trips, self._trips, self._waker = list(self._trips.values()), {}, None
        return [trip for trip in trips if trip.sent and trip.future._state is not FINISHED]
