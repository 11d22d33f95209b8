"""A question about a log, answered from this machine's disk."""

from __future__ import annotations

from xcluster.host.logs import Log
from xcluster.rpc.v1 import control_pb2 as pb


def read_log(log: Log, question: pb.Question) -> pb.Answer:
    if not log.exists():
        return pb.Answer(absent=True)
    tail = question.log_tail
    page = log.tail(tail.lines, tail.within_bytes) if question.HasField("log_tail") else log.read(question.log_from)
    return pb.Answer(**page._asdict())
