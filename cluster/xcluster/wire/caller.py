"""A caller's connection to an actor."""

from __future__ import annotations

import functools
import select
import socket
from collections.abc import Callable
from typing import Any

from xcluster.wire.calls import CallState, Preparation
from xcluster.wire.connection import Connection
from xcluster.wire.frames import PART, Frame
from xcluster.wire.spinning import Spinner
from xcluster.wire.values import Encoded


class ActorConnection(Connection):
    """Also owns the state of its calls. The methods here are for a blocking socket with no other call in flight."""

    def __init__(self, sock: socket.socket, local: bool) -> None:
        super().__init__(sock, local)
        self.calls: CallState[Any] = CallState()
        self.on_imports: Callable[[Frame], object] = lambda frame: None
        self.is_relayed = False
        readable = select.poll()
        readable.register(sock, select.POLLIN)
        self._spin = Spinner(functools.partial(readable.poll, 0)).spin

    def retire(self) -> None:
        """The next `request` fails with nothing sent. A call under way goes on, so any thread may call this."""
        vars(self)["request"] = _refuse  # in place of a flag that every call would have to test

    def request(self, kind: int, request: Encoded, preparation: Preparation | None = None) -> None:
        if preparation is None:
            self.send(kind, self.calls.begin(True, kind), request.body, request.buffers)
        else:
            self.send(*self.calls.begin_prepared(True, kind, request, preparation))

    def reply(self, on_part: Callable[[Frame], object] = lambda part: None) -> Frame:
        """Wait for the RESULT, ERROR or STREAM that ends the call."""
        self._spin()
        while True:
            for frame in self.receive():
                if self.calls.receive(frame) is None:
                    self.send(*self.calls.release())
                elif frame.kind < PART:
                    return frame
                elif frame.kind == PART:
                    on_part(frame)
                else:
                    self.on_imports(frame)


def _refuse(*_: object) -> None:
    raise ConnectionAbortedError("the connection has been retired")
