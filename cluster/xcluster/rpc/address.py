"""HOST:PORT, parsed once."""

from __future__ import annotations

import ipaddress
import re
import socket
from typing import NamedTuple

from xcluster.errors import InputError

DEFAULT_PORT = 8010

_FORM = re.compile(r"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<name>[\w-]{1,63}(?:\.[\w-]{1,63})*\.?)):(?P<port>\d{1,5})", re.A)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Address:
        match = _FORM.fullmatch(text.strip()) if isinstance(text, str) else None
        if not match or not 0 < int(match["port"]) < 65536:
            raise InputError(f"{text!r} is not an address: write HOST:PORT, such as 127.0.0.1:{DEFAULT_PORT}")
        return cls((match["v6"] or match["name"]).lower(), int(match["port"]))

    @classmethod
    def of(cls, host: str, port: int) -> Address:
        """From a host as a user types it by itself."""
        try:
            return cls.parse(f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}")
        except InputError:
            raise InputError(f"{host!r} is not a host name or an IP address") from None

    def same_as(self, other: Address) -> bool:
        spellings = {"localhost", "127.0.0.1"}
        return self == other or (self.port == other.port and {self.host, other.host} == spellings)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    """Whether every address of this host is this machine's loopback."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        pass
    try:
        return all(ipaddress.ip_address(info[4][0]).is_loopback for info in socket.getaddrinfo(host, None))
    except (OSError, ValueError):
        return False


def dialable(host: str) -> str:
    """How a process on this machine reaches a socket that is bound to `host`."""
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
