"""Frames over one socket, blocking or not, with or without TLS."""

from __future__ import annotations

import array
import contextlib
import os
import socket
from collections import deque
from collections.abc import Sequence

from xcluster.wire import frames
from xcluster.wire.frames import HEADER, MAX_SIMPLE_BYTES, Buffer, Frame, FrameDecoder, FrameError, quick_frame
from xcluster.wire.shared import MIN_SHARED_BYTES, Segment, shared_memory

READ_BYTES = 64 * 1024

_DESCRIPTOR_SPACE = socket.CMSG_SPACE(4)
_CLOSE_ON_EXEC = int(getattr(socket, "MSG_CMSG_CLOEXEC", 0))
_MAX_WRITE_BYTES = 2**30  # the system stops a single write just under 2 GiB
_HEADER_BYTES, _pack_header, _unpack_header = HEADER.size, HEADER.pack, HEADER.unpack_from


class Connection:
    """Owns a socket and the bytes on their way through it.

    Used by one thread at a time; only `interrupt` may come from another.
    `local` means a Unix socket to the peer itself, over which shared memory can be passed.
    """

    def __init__(self, sock: socket.socket, local: bool) -> None:
        self.sock = sock
        self.local = local
        self._descriptors: deque[int] = deque()
        self._decoder = FrameDecoder(self._read_segment) if local else FrameDecoder()
        self._between_frames = True
        self._outbox: deque[Buffer | tuple[bytes, Segment]] = deque()
        self._not_now: tuple[type[OSError], ...] = (BlockingIOError,)
        if type(sock) is not socket.socket:
            import ssl

            self._not_now += (ssl.SSLWantReadError, ssl.SSLWantWriteError)

    def receive(self) -> list[Frame]:
        """Read once, and return the frames completed. Raises OSError at the end of the stream."""
        try:
            if not self._between_frames and (window := self._decoder.window()) and len(window) >= READ_BYTES:
                if count := self.sock.recv_into(window[:_MAX_WRITE_BYTES]):
                    return self._decoder.advance(count)
                data = b""
            elif self.local:
                data, extras, _, _ = self.sock.recvmsg(READ_BYTES, _DESCRIPTOR_SPACE, _CLOSE_ON_EXEC)
                if extras:
                    self._descriptors.extend(array.array("i", extras[0][2]))
            else:
                data = self.sock.recv(READ_BYTES)
        except self._not_now:
            return []
        # Most reads are exactly one small frame, which needs no decoder.
        if self._between_frames and len(data) >= _HEADER_BYTES:
            size, number, kind, count = _unpack_header(data)
            if not count and size + _HEADER_BYTES == len(data):
                return [quick_frame((kind, number, data[_HEADER_BYTES:], ()))]
        if not data:
            raise ConnectionResetError("the connection was closed")
        completed = self._decoder.feed(data)
        self._between_frames = self._decoder.between_frames
        return completed

    def send(self, kind: int, number: int, body: Buffer, buffers: Sequence[Buffer] = ()) -> bool:
        """Send a frame, behind any that are queued. False means that the rest awaits `flush`."""
        if buffers or self._outbox or len(body) > MAX_SIMPLE_BYTES:
            self.queue(kind, number, body, buffers)
            return self.flush()
        data = _pack_header(len(body), number, kind, 0) + body
        try:
            sent = self.sock.send(data)
        except self._not_now:
            sent = 0
        if sent == len(data):
            return True
        self._outbox.append(memoryview(data)[sent:])
        return self.flush()

    def queue(self, kind: int, number: int, body: Buffer, buffers: Sequence[Buffer] = ()) -> None:
        if not buffers and len(body) <= MAX_SIMPLE_BYTES:
            self._outbox.append(_pack_header(len(body), number, kind, 0) + body)
            return
        parts = [body, *buffers]
        sizes = [len(part) for part in parts]
        if self.local and sum(sizes) >= MIN_SHARED_BYTES and (segment := shared_memory.write(parts, self)):
            self.queue_segment(kind, number, segment)
        else:
            self._outbox.append(frames.table(kind, number, sizes))
            self._outbox.extend(part for part in parts if len(part))

    def queue_bytes(self, rest: bytes) -> None:
        """Of a frame whose start somebody else has written."""
        if rest:
            self._outbox.append(rest)

    def queue_segment(self, kind: int, number: int, segment: Segment) -> None:
        if self.local:
            segment.borrower = self
            self._outbox.append((frames.table(kind, number, segment.sizes, segment.id), segment))
        else:
            body, *buffers = segment.take_back()
            self.queue(kind, number, body, buffers)

    def flush(self) -> bool:
        """Send what the socket takes. True once nothing is left."""
        outbox = self._outbox
        try:
            while outbox:
                head = outbox[0]
                if isinstance(head, tuple):
                    head, segment = head
                    sent = socket.send_fds(self.sock, [head], [segment.descriptor])
                else:
                    if len(outbox) > 1 and len(head) < READ_BYTES:
                        head = self._join_small_writes()
                    sent = self.sock.send(memoryview(head)[:_MAX_WRITE_BYTES])
                if sent == len(head):
                    outbox.popleft()
                else:
                    outbox[0] = memoryview(head)[sent:]
        except self._not_now:
            return False
        return True

    def copy_unsent(self) -> None:
        """Stop referring to the sender's own memory, which is about to change."""
        self._outbox = deque(bytes(item) if isinstance(item, memoryview) else item for item in self._outbox)

    def interrupt(self) -> None:
        """Make every read and write fail, also one that is blocked now."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self.sock, socket.SHUT_RDWR)  # SSLSocket's own would drop the encryption

    def close(self) -> None:
        self.interrupt()  # a forked child may hold the descriptor too
        self.release()

    def release(self) -> None:
        """Let go of this process's share, and leave the stream to whoever else holds it."""
        self.sock.close()
        self._outbox.clear()
        self._decoder = FrameDecoder()
        while self._descriptors:
            os.close(self._descriptors.pop())
        shared_memory.forget(self)

    def _join_small_writes(self) -> bytes:
        pieces, size = [], 0
        while self._outbox and size < READ_BYTES:
            piece = self._outbox[0]
            if isinstance(piece, tuple) or len(piece) >= READ_BYTES:
                break
            pieces.append(piece)
            size += len(piece)
            self._outbox.popleft()
        joined = b"".join(pieces)
        self._outbox.appendleft(joined)
        return joined

    def _read_segment(self, segment: int, parts: Sequence[memoryview]) -> None:
        if not self._descriptors:
            raise FrameError("shared memory arrived without its descriptor; is this process out of descriptors?")
        descriptor = self._descriptors.popleft()
        try:
            shared_memory.read(segment, descriptor, parts, self)
        finally:
            os.close(descriptor)
