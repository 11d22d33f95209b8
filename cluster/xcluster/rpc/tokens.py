"""The join token, and where it is kept.

A token is `xc1.SECRET` for a cluster on loopback, and `xc1.SECRET.HASH` for one under TLS, where HASH is the
SHA-256 of the master's certificate.
"""

from __future__ import annotations

import hmac
import os
import re
from pathlib import Path
from typing import NamedTuple

from xcluster.errors import AuthenticationError
from xcluster.host.home import folder, write_private
from xcluster.rpc.address import Address, is_loopback

_FORM = re.compile(r"xc1\.([0-9a-f]{32})(?:\.([0-9a-f]{64}))?")


class Token(NamedTuple):
    secret: str
    authority_hash: str = ""

    @classmethod
    def parse(cls, text: str) -> Token:
        if not (match := _FORM.fullmatch(text.strip().lstrip("\ufeff"))):
            raise AuthenticationError("that is not a whole xcluster token: it is one line that starts with 'xc1.'")
        return cls(match[1], match[2] or "")

    def reveal(self) -> str:
        return ".".join(filter(None, ("xc1", *self)))

    def __repr__(self) -> str:
        return "Token(...)"

    @property
    def data_key(self) -> bytes:
        """What data connections prove. Actors hold this, and not the token."""
        return hmac.digest(self.secret.encode(), b"data plane", "sha256")


def new_secret() -> str:
    return os.urandom(16).hex()


def master_token_file(port: int) -> Path:
    return folder("tokens") / f"port-{port}"


def _remembered_file(address: Address) -> Path:
    return folder("tokens") / f"{address.host}-{address.port}".replace(":", "_")


def remember(address: Address, token: Token) -> None:
    """After `xcluster connect`, other commands on that machine need no token."""
    write_private(_remembered_file(address), token.reveal().encode() + b"\n")


def candidates(address: Address, given: str | None) -> list[Token]:
    """The token that the user gave, else those of this home that may belong to the address."""
    if given := given or os.environ.get("XCLUSTER_TOKEN"):
        return [Token.parse(given)]
    found = []
    for path in (master_token_file(address.port), _remembered_file(address)):
        try:
            token = Token.parse(path.read_text())
        except (OSError, ValueError, AuthenticationError):
            continue
        # A token with a hash is only ever sent to the holder of that certificate.
        if token not in found and (token.authority_hash or is_loopback(address.host)):
            found.append(token)
    return found
