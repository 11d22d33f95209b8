"""Calls between two network namespaces under TLS, beside gRPC alone on the same link. Needs root."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from cluster_kit import Network

sys.path.insert(0, str(Path(__file__).with_name("systems")))

import workloads

LIMITS = [("grpc.max_send_message_length", -1), ("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


def serve_grpc(host, pem_file):
    from concurrent.futures import ThreadPoolExecutor

    from xcluster.rpc import tls
    from xcluster.rpc.runtime import grpc

    methods = {
        "Unary": grpc.unary_unary_rpc_method_handler(lambda request, _: request),
        "Stream": grpc.stream_stream_rpc_method_handler(lambda requests, _: requests),
    }
    server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("Echo", methods)], options=LIMITS)
    server.add_secure_port(
        f"{host}:9000", grpc.ssl_server_credentials([tls.Identity.parse(Path(pem_file).read_bytes())])
    )
    server.start()
    print(flush=True)
    sys.stdin.read()


def call_both(host, pem_file):
    from queue import SimpleQueue

    import numpy as np

    import xcluster
    from xcluster.rpc import tls
    from xcluster.rpc.runtime import grpc

    @xcluster.remote_class
    class Mirror:
        def nothing(self):
            pass

        def echo(self, value):
            return value

    trust = grpc.ssl_channel_credentials(tls.Identity.parse(Path(pem_file).read_bytes()).certificate)
    channel = grpc.secure_channel(f"{host}:9000", trust, [*LIMITS, ("grpc.ssl_target_name_override", tls.MASTER_NAME)])
    unary, requests = channel.unary_unary("/Echo/Unary"), SimpleQueue()
    replies = channel.stream_stream("/Echo/Stream")(iter(requests.get, None))

    def streamed(data):
        requests.put(data)
        return next(replies)

    def through(send):
        return lambda: send(b"") or None, lambda array: np.frombuffer(send(array.tobytes()), np.uint8)

    mirror = Mirror()
    ways = {"xcluster": (mirror.nothing, mirror.echo), "gRPC, unary": through(unary), "gRPC, stream": through(streamed)}
    rounds = {name: [] for name in ways}
    for _ in range(3):
        for name, (nothing, echo) in ways.items():
            rounds[name].append((workloads.empty_call(nothing), workloads.echo_ms(echo, 64)))
    requests.put(None)
    print(json.dumps({name: [*map(statistics.median, zip(*found, strict=True))] for name, found in rounds.items()}))


def main():
    with tempfile.TemporaryDirectory() as scratch, Network(scratch) as network:
        head, laptop = network.host("head"), network.host("laptop")
        head.cli("start", "--host", "0.0.0.0", "--cpus", 1)
        token = (head.home / "tokens" / "port-8010").read_text()
        joining = {"XCLUSTER_ADDRESS": f"{head.address}:8010", "XCLUSTER_TOKEN": token}
        me, where = [sys.executable, Path(__file__).resolve()], [head.address, head.home / "clusters/8010/master.pem"]
        with subprocess.Popen(
            head.command(*me, "serve", *where), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as server:
            server.stdout.readline()
            results = json.loads(laptop.run(*me, "call", *where, env=joining).stdout)
    our_call, our_echo = results["xcluster"]
    print("| Under TLS | Empty call, µs | Echo of 64 MiB, ms |\n|---|---|---|")
    for name, (call, echo) in results.items():
        print(f"| {name} | {call:.0f} ({call / our_call:.1f}x) | {echo:.0f} ({echo / our_echo:.1f}x) |")


if __name__ == "__main__":
    {"serve": serve_grpc, "call": call_both}[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main()
