"""Small JSON messages, with descriptors, between a worker and the processes under it."""

from __future__ import annotations

import json
import os
import socket
from typing import Any

_MAX_BYTES = 192 * 1024
_MAX_DESCRIPTORS = 4


def pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def send(sock: socket.socket, message: dict[str, Any], *descriptors: int) -> None:
    socket.send_fds(sock, [json.dumps(message).encode()], descriptors)


def receive(sock: socket.socket) -> tuple[dict[str, Any] | None, list[int]]:
    """The next message, or None at the end."""
    try:
        data, descriptors, _, _ = socket.recv_fds(sock, _MAX_BYTES, _MAX_DESCRIPTORS)
    except ConnectionError:
        return None, []
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return json.loads(data) if data else None, descriptors
