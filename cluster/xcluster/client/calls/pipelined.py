"""Calls that return futures. One thread per handle owns the socket, so no signal can leave it half-written.

While calls come one at a time, that thread lends the socket to a `Shortcut`.
"""

from __future__ import annotations

import contextlib
import select
import socket
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from queue import Empty, SimpleQueue
from typing import Any

from xcluster.client import outcomes
from xcluster.client.calls.channel import Channel
from xcluster.client.calls.future import Future
from xcluster.client.calls.interface import Interface
from xcluster.client.calls.shortcut import TICK_MS, Shortcut, Trip
from xcluster.client.calls.streams import Reader, Stream
from xcluster.errors import XClusterError
from xcluster.wire.caller import ActorConnection
from xcluster.wire.deferred import Deferred
from xcluster.wire.frames import CALL, IMPORTS, MAX_SIMPLE_BYTES, STREAM, Frame
from xcluster.wire.shared import MIN_SHARED_BYTES, Segment, shared_memory
from xcluster.wire.sockets import Waker
from xcluster.wire.spinning import Backoff
from xcluster.wire.values import Encoded, detached, encode_call

MAX_QUEUED_BYTES = 256 * 2**20

_CALL_BYTES = 2048  # what a future and its bookkeeping take

_Request = Encoded | Segment | Deferred | None


class _Call:
    __slots__ = ("cost", "future", "kept", "kind", "name", "request")

    def __init__(self, kind: int, name: str, request: _Request, cost: int, kept: object) -> None:
        self.future: Future[Any] = Future()
        self.kind = kind
        self.name = name
        self.request = request  # until it has been sent
        self.cost = cost  # in bytes, against MAX_QUEUED_BYTES
        self.kept = kept


def _fill(what: str, call: _Call, deferred: Deferred) -> Encoded:
    request = call.request = outcomes.filled(what, deferred)
    call.kept = (call.kept, request.definitions, deferred if Interface in request.definitions else None)
    return request


class PipelinedChannel(Channel):
    """Any thread may add a call to the inbox. Only the handle's own thread takes from it, or uses the connection."""

    def _reset(self) -> None:
        super()._reset()
        self._room: SimpleQueue[None] = SimpleQueue()  # wakes a caller that is held back
        self._inbox: deque[_Call] = deque()
        self._charged = 0  # written by callers
        self._refunded = 0  # written by the thread
        self._held_back = False
        self._is_woken = False  # The thread will look at the inbox before it sleeps.
        self._is_waking = False  # For a signal handler that calls before the interrupted caller has woken it.
        self._shortcut: Shortcut | None = None
        self._lone_calls = 0
        self._lending = Backoff()
        self._waker: Waker | None = None
        self._thread: threading.Thread | None = None
        self._released = False
        self._leaving: ActorConnection | None = (
            None  # It takes no more calls, and is closed once its own have finished.
        )
        self._failure: BaseException | None = None  # of the constructor

    def construct(self) -> None:
        self._start(build=True)

    def call(self, kind: int, name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> Future[Any]:
        try:
            request = encode_call(name, args, kwargs)
        except Exception as error:
            call = self._deferred_call(kind, name, args, kwargs, error)
            cost = call.cost
        else:
            buffers, definitions = request.buffers, request.definitions
            if (
                (shortcut := self._shortcut)
                and not buffers
                and kind == CALL
                and len(request.body) <= MAX_SIMPLE_BYTES
                and (not definitions or (Interface not in definitions and self._checked.issuperset(definitions)))
                and (future := shortcut.send(kind, name, request))
            ):
                self._lone_calls += 1
                return future
            cost = _CALL_BYTES + len(request.body) + (sum(map(len, buffers)) if buffers else 0)
            if self._charged - self._refunded + cost > MAX_QUEUED_BYTES:
                self._wait_for_room(cost)
            # An actor or a shared value that is only an argument must live until the call is over.
            kept = (args, kwargs, definitions) if definitions and Interface in definitions else definitions
            call = _Call(kind, name, self._copy(request, cost) if buffers else request, cost, kept)
        with self._lock:
            try:
                if shortcut := self._shortcut:
                    shortcut.close()
                self._charged += cost
                self._inbox.append(call)
                if self._thread is None:
                    self._start(build=False)
                elif self._is_waking or not self._is_woken:
                    self._is_waking = self._is_woken = True
                    self._wake()
                    self._is_waking = False
            except BaseException:
                self._wake()
                raise
        return call.future

    def call_and_wait(self, kind: int, name: str, args: Sequence[object] = ()) -> Any:
        if threading.current_thread() is self._thread:
            raise XClusterError("a future's callback cannot wait for the same handle: it runs on that handle's thread")
        return self.call(kind, name, args, {}).result()

    def lend(self) -> None:
        """The master takes an actor that it has not heard of for dead, so nobody may ask before it has."""
        if self._creator and not self._creator.view.update.state:
            self._creator.view.wait(lambda update: update.state)

    def release(self) -> None:
        self._released = True
        if self._thread is None:
            self._end_if_owned()
        self._wake()

    def let_go(self, by: object) -> None:
        super().let_go(by)
        self._wake()

    def leave_relay(self) -> None:
        if (connection := self._connection) and connection.is_relayed:
            self._leaving = connection
            self._wake()

    def _wake(self) -> None:
        if waker := self._waker:
            waker.wake()

    def _deferred_call(
        self, kind: int, name: str, args: Sequence[object], kwargs: Mapping[str, object], error: Exception
    ) -> _Call:
        what = f"{self.name}.{name}"
        deferred = outcomes.defer(what, name, args, kwargs, error)
        self._wait_for_room(cost := _CALL_BYTES + deferred.size)
        call = _Call(kind, name, deferred, cost, (args, kwargs) if Interface in deferred.definitions else None)
        if deferred.is_ready() and deferred.failure() is None:  # The caller may change the values next.
            _fill(what, call, deferred)
        else:
            deferred.when_ready(self._wake)
        return call

    def _copy(self, request: Encoded, cost: int) -> Encoded | Segment:
        """The caller may change its arrays as soon as the call returns."""
        connection = self._connection
        if (
            connection
            and connection.local
            and cost >= MIN_SHARED_BYTES
            and self._checked.issuperset(request.definitions)
        ):
            return shared_memory.write([request.body, *request.buffers], self) or detached(request)
        return detached(request)

    def _wait_for_room(self, cost: int) -> None:
        if threading.current_thread() is self._thread:
            return
        while self._charged - self._refunded + cost > MAX_QUEUED_BYTES and self._has_calls():
            self._held_back = True
            with contextlib.suppress(Empty):
                self._room.get(timeout=0.05)

    def _has_calls(self) -> bool:
        connection = self._connection
        return bool(self._inbox or (connection and connection.calls.unanswered))

    def _start(self, build: bool) -> None:
        with self._lock:
            try:
                self._waker = Waker()
                thread = threading.Thread(target=self._run, args=(build,), name=f"xcluster-{self.name}", daemon=True)
                self._thread = thread
                thread.start()
            except BaseException as error:
                # Out of threads or descriptors, or interrupted. Later calls must not wait for this thread.
                self._thread = None
                self._fail(self._take_all(), error)
                raise

    # The rest runs on the handle's thread.

    def _run(self, build: bool) -> None:
        with self._lock:
            if self._thread is not threading.current_thread():  # `_start` has given it up.
                return
        try:
            if build:
                self._build()
        except BaseException as error:
            self._failure = error
        while True:
            if self._inbox and not self._connection:
                try:
                    if self._failure is not None:
                        raise self._failure.with_traceback(None)
                    self._connect()
                except BaseException as error:
                    self._fail(self._take_all(), error)
            if connection := self._connection:
                try:
                    self._serve(connection)
                except BaseException as error:  # Whatever it is, no future may be left waiting.
                    # Calls made from here on are "later calls", which wait for a rebuild.
                    doomed = self._take_all()
                    self._fail(doomed, self._loss(error) if isinstance(error, OSError) else error)
                    del doomed
                self._hang_up()
            # With nothing to talk to, the thread ends, and the next call starts another.
            with self._lock:
                if not self._inbox:
                    self._thread = self._waker = None
                    break
        shared_memory.forget(self)
        if self._released:
            self._end_if_owned()

    def _serve(self, connection: ActorConnection) -> None:
        """Until the connection breaks, or is no longer wanted and its calls have finished."""
        waker, inbox, calls = self._waker, self._inbox, connection.calls
        assert waker
        connection.sock.setblocking(False)
        descriptor, poller = connection.sock.fileno(), select.poll()
        poller.register(waker, select.POLLIN)
        poller.register(descriptor, select.POLLIN)
        flushed, idle_at = True, calls.last_number
        while True:
            self._is_woken, is_leaving = False, self._leaving is connection
            while inbox and not calls.held and not is_leaving and self._queue_next(connection):
                pass
            if flushed != (flushed := connection.flush()):
                poller.modify(descriptor, select.POLLIN if flushed else select.POLLIN | select.POLLOUT)
            if (is_leaving or (self._released and not inbox and not self._retainers)) and not calls.unanswered:
                return
            if not calls.unanswered and not inbox and idle_at != calls.last_number:
                if calls.last_number == idle_at + 1:
                    self._lend(connection, waker)
                idle_at = calls.last_number
                continue
            for ready, events in poller.poll():
                if ready != descriptor:
                    waker.clear()
                elif events != select.POLLOUT:
                    self._deliver(connection)

    def _lend(self, connection: ActorConnection, waker: Waker) -> None:
        """After a call that came alone, and for as long as more do."""
        if self._lending.skips or type(connection.sock) is not socket.socket:
            self._lending.skips = max(self._lending.skips - 1, 0)
            return
        if not self._lock.acquire(blocking=False):
            return
        shortcut = self._shortcut = None if self._inbox else Shortcut(connection, self._lock, waker)
        self._lock.release()
        if shortcut is None:
            return
        poller, trips, is_over = select.poll(), None, False
        poller.register(waker, select.POLLIN)
        while trips is None:
            before = shortcut.last_number
            if is_over := bool(poller.poll(TICK_MS)) or is_over or shortcut.last_number == before:
                waker.clear()
                trips = shortcut.take_back()
        self._shortcut, connection.calls.last_number = None, shortcut.last_number
        for trip in trips:
            self._finish_trip(connection, trip)
        if shortcut.has_served:
            self._lending.penalty = 0
        else:
            self._lending.fail()

    def _finish_trip(self, connection: ActorConnection, trip: Trip) -> None:
        call = _Call(CALL, trip.name, None, 0, trip.request.definitions)
        call.future = trip.future
        if reply := trip.reply:
            self._answer(call, reply)
        else:
            connection.calls.unanswered[trip.number] = call
            connection.queue_bytes(trip.unsent)

    def _queue_next(self, connection: ActorConnection) -> bool:
        """False if it waits for futures among its arguments, and so all later calls do."""
        call, calls = self._inbox[0], connection.calls
        request, preparation = call.request, None
        assert request is not None
        if isinstance(request, Deferred):
            if not request.is_ready():
                return False
            try:
                request = _fill(f"{self.name}.{call.name}", call, request)
            except BaseException as error:  # A future may hold any.
                self._fail([self._inbox.popleft()], error)
                return True
        if isinstance(request, Segment):
            connection.queue_segment(call.kind, calls.begin(call, call.kind), request)
        else:
            if request.definitions and not self._checked.issuperset(request.definitions):
                connection.flush()  # the check may take a while
                try:
                    preparation = self._check(call.name, request)
                except Exception as error:
                    self._fail([self._inbox.popleft()], error)
                    return True
            if preparation:
                connection.queue(*calls.begin_prepared(call, call.kind, request, preparation))
            else:
                connection.queue(call.kind, calls.begin(call, call.kind), request.body, request.buffers)
        call.request = None
        self._inbox.popleft()
        return True

    def _deliver(self, connection: ActorConnection) -> None:
        calls = connection.calls
        for reply in connection.receive():
            if (call := calls.receive(reply)) is None:
                connection.queue(*calls.release())
                continue
            if reply.kind == IMPORTS:
                connection.on_imports(reply)
                continue
            self._answer(call, reply)
        if self._held_back:
            self._held_back = False
            self._room.put(None)

    def _answer(self, call: _Call, reply: Frame) -> None:
        self._refunded += call.cost
        try:
            value = self._outcome(reply, call.name)
        except BaseException as error:
            call.future.set_exception(error.with_traceback(None))  # this frame would tie it to the future
        else:
            call.future.set_result(value)

    def _explained_outcome(self, reply: Frame, method: str) -> Any:
        if reply.kind == STREAM:
            return Stream(Reader(self, lambda: self._charged + self._lone_calls, reply, method))
        return super()._explained_outcome(reply, method)

    def _take_all(self) -> list[_Call]:
        with self._lock:
            taken = [*(self._connection.calls.abandon() if self._connection else ()), *self._inbox]
            self._inbox.clear()
        return taken

    def _fail(self, calls: list[_Call], error: BaseException) -> None:
        for call in calls:
            self._refunded += call.cost
            call.future.set_exception(error)
