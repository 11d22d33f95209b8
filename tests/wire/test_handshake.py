import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xcluster import AuthenticationError, InputError
from xcluster.rpc.address import Address
from xcluster.rpc.tokens import Token
from xcluster.wire import handshake

KEY = b"k" * 32
routes = st.builds(
    handshake.Route, st.integers(0, 3), st.from_regex(r"[a-z0-9-]{0,32}", fullmatch=True), st.integers(0, 2**32 - 1)
)


@given(routes, st.integers(0, 8 * handshake.PREAMBLE_BYTES - 1))
def test_a_preamble_gives_its_route_and_any_changed_bit_is_refused(route, bit):
    data = bytearray(handshake.preamble(KEY, route))
    assert handshake.parse_preamble(KEY, bytes(data)) == route
    data[bit // 8] ^= 1 << bit % 8
    with pytest.raises(AuthenticationError):
        handshake.parse_preamble(KEY, bytes(data))


def converse(listener, key):
    ours, theirs = socket.socketpair()

    def listen():
        with theirs:
            return listener(theirs)

    with ThreadPoolExecutor(2) as pool, ours:
        heard, greeted = pool.submit(listen), pool.submit(handshake.greet, ours, key, handshake.Caller(b"c" * 16, 3))
        greeted.exception()
    return heard, greeted


def test_both_sides_prove_the_key():
    heard, greeted = converse(lambda sock: handshake.answer(sock, KEY), KEY)
    assert (heard.result(), greeted.result()) == ((b"c" * 16, 3), None)

    heard, _ = converse(lambda sock: handshake.answer(sock, KEY), b"guess")
    assert isinstance(heard.exception(), AuthenticationError)

    def reflect_the_callers_proof(sock):
        sock.sendall(bytes(16))
        sock.sendall(sock.recv(1000)[-32:])

    _, greeted = converse(reflect_the_callers_proof, KEY)
    assert isinstance(greeted.exception(), AuthenticationError)


@given(
    st.one_of(st.ip_addresses().map(str), st.from_regex(r"[a-z][a-z0-9-]{0,20}", fullmatch=True)), st.integers(1, 65535)
)
def test_an_address_reads_back_as_it_is_written(host, port):
    assert Address.parse(f" {Address(host, port)}\n".upper()) == (host, port)


@pytest.mark.parametrize(
    "text", ["", "host", ":1", "host:", "host:0", "::1:8010", "unix:/tmp/x", "a..b:1", "a:1;b", 8010]
)
def test_what_is_not_an_address_is_refused(text):
    with pytest.raises(InputError, match="HOST:PORT"):
        Address.parse(text)


def test_a_token_does_not_show_in_a_traceback_or_log():
    token = Token.parse(f"xc1.{'a' * 32}.{'b' * 64}")
    assert Token.parse(token.reveal()) == token and "aaaa" not in f"{token} {token!r} {[token]}"
