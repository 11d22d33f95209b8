"""What no system can beat: a byte there and back between two Python processes, and one copy each way."""

import os
import socket
import sys

import workloads


def bare_round_trip():
    ours, theirs = socket.socketpair()
    if not os.fork():
        ours.close()
        while data := theirs.recv(64):
            theirs.send(data)
        os._exit(0)

    def nothing():
        ours.send(b"x")
        ours.recv(64)

    return nothing


def copy_both_ways():
    import numpy as np

    targets = {}

    def echo(array):
        if len(array) not in targets:
            targets[len(array)] = (np.empty_like(array), np.empty_like(array))
        there, back = targets[len(array)]
        there[:] = array
        back[:] = there
        return back

    return echo


call = workloads.empty_call(bare_round_trip())
if sys.argv[1] == "pinned":
    workloads.report({"call_pinned": call})
else:
    echoes = {f"echo_{size}": workloads.echo_ms(copy_both_ways(), size) for size in (1, 64)}
    workloads.report({"call": call, **echoes})
