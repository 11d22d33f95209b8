import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xcluster.wire import frames
from xcluster.wire.connection import Connection
from xcluster.wire.frames import HEADER, FrameDecoder, FrameError

blobs = st.builds(lambda seed, times: seed * times, st.binary(max_size=9), st.sampled_from([1, 1, 1, 700, 30_000]))
messages = st.lists(
    st.tuples(st.integers(0, frames.ERROR), st.integers(0, 2**64 - 1), blobs, st.lists(blobs, max_size=3))
)


def as_stream(kind, number, body, buffers):
    if not buffers and len(body) <= frames.MAX_SIMPLE_BYTES:
        return HEADER.pack(len(body), number, kind, 0) + body
    return frames.table(kind, number, [len(part) for part in (body, *buffers)]) + b"".join([body, *buffers])


def plain(decoded):
    return [(kind, number, bytes(body), [bytes(part) for part in parts]) for kind, number, body, parts in decoded]


@given(messages, st.randoms(use_true_random=True))
def test_a_stream_split_anywhere_gives_the_same_frames(sent, chance):
    stream, decoder, received = b"".join(as_stream(*message) for message in sent), FrameDecoder(), []
    while stream:
        size = chance.choice([1, 7, 24, 1000, 100_000])
        if (window := decoder.window()) and chance.random() < 0.5:
            size = min(size, len(window))
            window[:size] = stream[:size]
            received += decoder.advance(size)
        else:
            received += decoder.feed(stream[:size])
        stream = stream[size:]
    assert plain(received) == sent and decoder.between_frames


@pytest.mark.parametrize("local", [True, False])
@given(sent=messages, one_by_one=st.booleans())
def test_shared_memory_and_the_shortcuts_deliver_what_the_plain_stream_does(local, sent, one_by_one):
    sender, receiver = (Connection(sock, local) for sock in socket.socketpair())
    received = []

    def deliver(count):
        while not sender.flush() or len(received) < count:
            received.extend(receiver.receive())

    try:
        sender.sock.setblocking(False)
        receiver.sock.setblocking(False)
        for count, message in enumerate(sent, 1):
            if one_by_one:
                sender.send(*message)
                deliver(count)
            else:
                sender.queue(*message)
        deliver(len(sent))
    finally:
        sender.close()
        receiver.close()
    assert plain(received) == sent


@pytest.mark.parametrize(
    "start",
    [
        HEADER.pack(0, 0, 99, 0),
        HEADER.pack(frames.MAX_SIMPLE_BYTES + 1, 0, frames.CALL, 0),
        HEADER.pack(frames.MAX_FRAME_BYTES + 1, 0, frames.CALL, 1),
        HEADER.pack(8, 0, frames.CALL, frames.MAX_PARTS + 1),
        HEADER.pack(8, 0, frames.CALL, 1) + bytes(8) + (2**60).to_bytes(8, "little"),
        frames.table(frames.CALL, 0, [8], segment=5),
    ],
)
def test_a_bad_or_oversized_frame_is_refused_on_its_header(start):
    with pytest.raises(FrameError):
        FrameDecoder().feed(start)


@given(st.binary(max_size=200))
def test_any_bytes_give_frames_or_a_frame_error(data):
    try:
        decoded = FrameDecoder(max_frame_bytes=2**16).feed(data)
    except FrameError:
        return
    assert sum(HEADER.size + len(body) + sum(map(len, parts)) for _, _, body, parts in decoded) <= len(data)
