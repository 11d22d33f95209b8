"""An actor's connections. Calls run one at a time on the main thread; handshakes run beside them."""

from __future__ import annotations

import functools
import os
import pickle
import select
import socket
import threading
from collections import deque
from time import monotonic
from typing import NoReturn

from xcluster.actor import imports, messages
from xcluster.actor.context import ProcessContext
from xcluster.actor.folder import FolderWatch
from xcluster.actor.instance import Instance
from xcluster.actor.streams import Source, Streams, no_offer, report_unheard
from xcluster.errors import AuthenticationError
from xcluster.wire import buffers, handshake, sockets
from xcluster.wire.connection import Connection
from xcluster.wire.frames import CONSTRUCT, IMPORTS, NEXT, PREPARE, STREAM, Frame
from xcluster.wire.shared import shared_memory
from xcluster.wire.spinning import Spinner

MAX_HANDSHAKES = 128
IDLE_SECONDS = 5.0

_PATIENCE_MS = 50  # with one slow reader, while other callers wait
_MAX_READY = 64
_LARGE_REPLY_BYTES = 32 * 1024
_asked = imports.asked


def is_large(frame: Frame) -> bool:
    """Whether it may have taken pooled memory."""
    return bool(frame.buffers) or len(frame.body) > _LARGE_REPLY_BYTES


def trim_memory() -> None:
    shared_memory.trim()
    buffers.trim()


class Server:
    """Owns the connections, on the main thread. Other threads hand one over through `_arrivals`, and then let go."""

    def __init__(
        self, control: socket.socket, context: ProcessContext, instance: Instance, folder: FolderWatch | None
    ) -> None:
        self._control = control
        self._context = context
        self._key = bytes.fromhex(context.key)
        self._answer = instance.answer
        self._folder = folder
        self._poller = select.epoll()
        self._waker = sockets.Waker()
        self._handshakes = threading.Semaphore(MAX_HANDSHAKES)
        self._arrivals: deque[tuple[handshake.Caller, Connection, list[Frame]]] = deque()
        self._connections: dict[int, Connection] = {}
        self._callers: dict[Connection, handshake.Caller] = {}
        self._told: dict[Connection, int] = {}  # how many of the imports each has heard of
        self._holds_memory = False
        self._serving: Connection | None = None
        self._broken: deque[Connection] = deque()  # while a reply was being sent in the background
        self._streams = Streams(instance)
        if not context.is_lease:  # A stream would outlive the lease.
            instance.open_stream = self._streams.add

    def serve(self) -> NoReturn:
        self._open()
        try:
            self._serve()
        finally:
            for reader in self._streams.readers():
                self._close_streams(reader)

    def _open(self) -> None:
        threading.Thread(target=self._accept, name="xcluster-accept", daemon=True).start()
        self._poller.register(self._waker, select.EPOLLIN)

    def _serve(self) -> NoReturn:
        poll, connections = self._poller.poll, self._connections
        spin = Spinner(functools.partial(poll, 0, _MAX_READY)).spin
        while True:
            ready = spin() or poll(IDLE_SECONDS if self._holds_memory else -1, _MAX_READY)
            if not ready:
                self._holds_memory = False
                trim_memory()
            elif len(ready) > 1 and (readers := self._streams.readers()):
                # A stream that was dropped before a call is closed before it.
                ready.sort(key=lambda event: connections.get(event[0]) not in readers)
            for descriptor, _ in ready:
                if connection := connections.get(descriptor):
                    try:
                        frames = connection.receive()
                    except OSError:
                        self._close(connection)
                    else:
                        self._run(connection, frames)
                        del frames
                else:
                    self._admit_arrivals()

    def _run(self, connection: Connection, frames: list[Frame]) -> None:
        self._serving, folder = connection, self._folder
        for request in frames:
            if folder and monotonic() > folder.next_look:
                folder.look()
            if request.kind == NEXT:
                source, count = self._streams.claim(request, connection)
                kind, number, body, buffers = source.pull(request.number, count, self._offer)
            else:
                kind, number, body, buffers = self._answer(request, self._send_part)
                if kind == STREAM:
                    self._streams.assign(body, connection)
            if buffers or request.buffers or len(body) > _LARGE_REPLY_BYTES or type(request.body) is not bytes:
                self._holds_memory = True
            try:
                if self._told.get(connection) != len(_asked):
                    self._tell_imports(connection, request)
                if not connection.send(kind, number, body, buffers) and not self._finish_sending(connection):
                    self._send_in_background(connection, [later for later in frames if later.number > number])
                    return
            except OSError:
                self._close(connection)
                return

    def _tell_imports(self, connection: Connection, request: Frame) -> None:
        """It goes out with the reply."""
        if news := self._news_of_imports(connection, request):
            connection.queue(*news)

    def _news_of_imports(self, connection: Connection, request: Frame) -> Frame | None:
        """With every constructor and with each caller's first call, and later whenever there are new ones."""
        known, now = self._told.get(connection), len(_asked)
        if request.kind == PREPARE or known == now:
            return None
        if request.kind != CONSTRUCT:
            self._told[connection] = now
        if self._context.mirrored:
            return None
        return Frame(IMPORTS, request.number, pickle.dumps(imports.report(known or 0, self._context.workspace), 5))

    def _offer(self, part: Frame) -> bool:
        """It never waits: the reader may be calling this actor. The generator stands still until all has gone."""
        assert self._serving
        self._holds_memory |= is_large(part)
        try:
            return self._serving.send(*part)
        except OSError:
            self._serving.interrupt()  # so that the reply fails too
            return False

    def _send_part(self, part: Frame) -> None:
        """All of it, before the method goes on: it may crash in its next step."""
        assert self._serving
        self._serving.queue(*part)
        while not self._finish_sending(self._serving):
            pass

    def _finish_sending(self, connection: Connection) -> bool:
        """False if the reader has stalled and someone else is waiting."""
        writable, descriptor = select.poll(), connection.sock.fileno()
        writable.register(descriptor, select.POLLOUT)
        while not connection.flush():
            if not writable.poll(_PATIENCE_MS) and any(ready != descriptor for ready, _ in self._poller.poll(0)):
                return False
        return True

    def _send_in_background(self, connection: Connection, unanswered: list[Frame]) -> None:
        def finish() -> None:
            try:
                connection.sock.setblocking(True)
                connection.flush()
            except OSError:
                connection.close()
                self._broken.append(connection)
                self._waker.wake()
            else:
                self._hand_over(caller, connection, unanswered)

        caller = self._callers[connection]
        self._remove(connection).copy_unsent()
        threading.Thread(target=finish, name="xcluster-reply", daemon=True).start()

    def _close(self, connection: Connection) -> None:
        self._remove(connection).close()
        self._close_streams(connection)

    def _close_streams(self, reader: object) -> None:
        for source in self._streams.take(reader):
            self._close_source(source)

    def _close_source(self, source: Source) -> None:
        report_unheard(source.pull(0, 0, no_offer))

    def _remove(self, connection: Connection) -> Connection:
        self._poller.unregister(connection.sock)
        del self._connections[connection.sock.fileno()], self._callers[connection]
        self._told.pop(connection, None)
        return connection

    def _admit_arrivals(self) -> None:
        self._waker.clear()
        while self._broken:
            self._close_streams(self._broken.popleft())
        while self._arrivals:
            caller, connection, unanswered = self._arrivals.popleft()
            # A handle reconnects after an interrupted call, which must not run behind its later calls.
            rival = next((other for other, known in self._callers.items() if known.id == caller.id), None)
            if rival and self._callers[rival].generation > caller.generation:
                connection.close()
                self._close_streams(connection)
                continue
            if rival:
                self._close(rival)
            self._callers[connection] = caller
            self._connections[connection.sock.fileno()] = connection
            self._poller.register(connection.sock, select.EPOLLIN)
            self._run(connection, unanswered)

    def _hand_over(self, caller: handshake.Caller, connection: Connection, unanswered: list[Frame]) -> None:
        connection.sock.setblocking(False)
        self._arrivals.append((caller, connection, unanswered))
        self._waker.wake()

    def _accept(self) -> None:
        while True:
            message, descriptors = messages.receive(self._control)
            if message is None:
                os.killpg(0, 9)  # the worker is gone
                return
            for descriptor in descriptors:
                if self._handshakes.acquire(blocking=False):
                    arguments = (socket.socket(fileno=descriptor), message["local"])
                    threading.Thread(target=self._authenticate, args=arguments, daemon=True).start()
                else:
                    os.close(descriptor)

    def _authenticate(self, sock: socket.socket, local: bool) -> None:
        try:
            sock.settimeout(handshake.HANDSHAKE_SECONDS)
            sockets.tune(sock)
            if not local and self._context.certificate_file:
                sock = handshake.server_context(self._context.certificate_file).wrap_socket(sock, server_side=True)
            self._hand_over(handshake.answer(sock, self._key), Connection(sock, local), [])
        except (OSError, AuthenticationError):
            sock.close()
        finally:
            self._handshakes.release()
