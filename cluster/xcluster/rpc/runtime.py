"""gRPC, imported quietly. Every module of ours takes it from here."""

from __future__ import annotations

import os
from typing import Any

# These are read when gRPC starts. Its fork handlers stall and log; our forks never use it.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
# The system's resolver, so that a name means the same to gRPC as to the data plane.
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")

import grpc

from xcluster.rpc.v1 import control_pb2_grpc

__all__ = ["COMMON_OPTIONS", "MAX_MESSAGE_BYTES", "TOKEN_HEADER", "grpc", "services"]

services: Any = control_pb2_grpc

MAX_MESSAGE_BYTES = 32 * 2**20
TOKEN_HEADER = "authorization"

COMMON_OPTIONS: list[tuple[str, object]] = [
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.http2.max_pings_without_data", 0),
]
