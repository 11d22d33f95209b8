"""Findings to and from their messages."""

from __future__ import annotations

from collections.abc import Iterable

from xcluster.errors import Finding
from xcluster.rpc.v1 import control_pb2 as pb


def to_messages(findings: Iterable[Finding]) -> list[pb.Finding]:
    return [pb.Finding(**{name: valid_text(text) for name, text in f._asdict().items()}) for f in findings]


def from_messages(messages: Iterable[pb.Finding]) -> list[Finding]:
    return [Finding(*(getattr(message, name) for name in Finding._fields)) for message in messages]


def valid_text(text: str) -> str:
    """Protobuf refuses the surrogates that stand for undecodable bytes in a path."""
    return text.encode(errors="backslashreplace").decode()
