"""Many workers for a real master. They speak the real protocol, and run nothing."""

import asyncio
import contextlib
import json
import random
import threading

from support.jobs import operator
from xcluster.rpc.runtime import grpc, services
from xcluster.rpc.v1 import control_pb2 as pb
from xcluster.version import PROTOCOL


async def _work(stub, metadata, number, host, snapshot, joining):
    chance = random.Random(number)
    hello = pb.WorkerHello(
        protocol=PROTOCOL, snapshot=snapshot, id=f"w-{number:08x}", host=host, pid=1, millicpus=16_000, gpus=["0"]
    )
    call = stub.Join(metadata=metadata)
    async with joining:
        await call.write(pb.WorkerMessage(hello=hello))
        await call.read()
    await call.write(pb.WorkerMessage(tested=pb.Empty()))
    gpu = {"id": "0", "percent": chance.uniform(0, 100), "memory_used": chance.randrange(2**34), "memory_total": 2**34}
    usage = {"cpu_percent": chance.uniform(0, 100), "memory_used": chance.randrange(2**36), "memory_total": 2**36}
    try:
        await call.write(pb.WorkerMessage(heartbeat=pb.Heartbeat(usage=json.dumps({**usage, "gpus": [gpu]}))))
        await asyncio.Event().wait()
    finally:
        call.cancel()


@contextlib.contextmanager
def crowd(cluster, machines):
    """`machines` lists (host, snapshot as JSON). They beat once, so the master needs a long --worker-timeout."""
    with operator(cluster) as asker:
        target = asker.target
    done = threading.Event()

    async def run():
        async with target.channel(grpc.aio) as channel:
            stub, joining = services.MasterStub(channel), asyncio.Semaphore(8)
            work = [_work(stub, target.metadata, n, *machine, joining) for n, machine in enumerate(machines)]
            tasks = [asyncio.ensure_future(one) for one in work]
            await asyncio.to_thread(done.wait)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    thread = threading.Thread(target=asyncio.run, args=[run()])
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
