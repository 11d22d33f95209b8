"""Seconds from each fault until it has been dealt with, at the default timeouts. The cut-offs need root."""

import os
import signal
import tempfile
import time
from pathlib import Path

from cluster_kit import Cluster, Driver, Network, wait_until


def blocked(driver, folder):
    """An actor that is busy with a call for which the driver waits. Returns its pid."""
    driver("counter = Counter()")
    pid, marker = driver("counter.pid()"), folder / os.urandom(4).hex()
    driver.begin(f"counter.spin({str(marker)!r})")
    wait_until(marker.exists)
    return pid


def until_the_call_fails(driver, fault):
    began = time.monotonic()
    fault()
    answer = driver.finish()
    assert answer["error"].startswith("ActorDiedError"), answer
    return answer["at"] - began


def seconds(*steps):
    began = time.monotonic()
    for step in steps:
        step()
    return time.monotonic() - began


def on_one_host(folder):
    with Cluster(folder) as cluster, Driver(folder / "project", cluster.driver_env()) as driver:
        pid = blocked(driver, folder)
        yield "Actor killed, until its call raises", until_the_call_fails(driver, lambda: os.kill(pid, signal.SIGKILL))

        worker = cluster.status()["workers"][0]["pid"]
        for name, number in (("frozen", signal.SIGSTOP), ("killed", signal.SIGKILL)):
            blocked(driver, folder)
            took = until_the_call_fails(driver, lambda number=number: os.kill(worker, number))
            yield f"Worker {name}, until a call raises", took
            if number == signal.SIGSTOP:
                os.kill(worker, signal.SIGCONT)

        cluster.add_worker()
        blocked(driver, folder)
        before = cluster.wait_for(lambda s: len(s["workers"]) == 1 and s["actors"][0]["state"] == "running" and s)
        os.kill(before["master"]["pid"], signal.SIGKILL)

        def recovered(status):
            return status["actors"] == before["actors"] and {w["state"] for w in status["workers"]} == {"ready"}

        took = seconds(cluster.start, lambda: cluster.wait_for(recovered))
        yield "Master killed, from `xcluster start` to the same workers and actors", took
        took = seconds(driver.process.kill, lambda: cluster.wait_for(lambda status: not status["actors"]))
        yield "Driver killed, until its busy actor's slot is free", took


def between_hosts(folder):
    with Network(folder) as network:
        head, worker, laptop = map(network.host, ("head", "worker", "laptop"))
        head.cli("start", "--host", "0.0.0.0", "--cpus", 0)
        token = (head.home / "tokens" / "port-8010").read_text()
        joining = {"XCLUSTER_ADDRESS": f"{head.address}:8010", "XCLUSTER_TOKEN": token}
        worker.cli("connect", "--cpus", 1, env=joining)
        with Driver(laptop.folder, laptop.environ(joining), laptop.command) as driver:
            blocked(driver, folder)
            yield "Worker cut off, until a call raises", until_the_call_fails(driver, lambda: network.cut_off(worker))
            network.heal(worker)
            pid = blocked(driver, folder)
            took = seconds(
                lambda: network.cut_off(laptop), lambda: wait_until(lambda: not Path(f"/proc/{pid}").exists())
            )
            yield "Driver cut off, until its actor has ended", took
            driver.process.kill()


print("| Fault | Seconds |\n|---|---|")
for scenario in (on_one_host, between_hosts)[: 2 if os.geteuid() == 0 else 1]:
    with tempfile.TemporaryDirectory() as scratch:
        for fault, took in scenario(Path(scratch)):
            print(f"| {fault} | {took:.2f} |", flush=True)
