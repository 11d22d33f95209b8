"""A training run under random kills, after which nothing may have grown. Start it through scripts/soak."""

import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from support.cluster import Cluster
from support.leaks import MARK, is_alive, marked_processes
from support.waiting import wait_until

SAMPLERS, WORKERS = 3, 2
CALM_SECONDS = 6


def settled(status):
    workers, actors = [w["state"] for w in status["workers"]], [a["state"] for a in status["actors"]]
    return workers == ["ready"] * WORKERS and actors == ["running"] * SAMPLERS


def measure(trainer):
    """Fork servers are left out of the count: a new worker starts the one for samplers only when it gets one."""
    processes = marked_processes(os.environ[MARK])
    counted = [p for p in processes if "forkserver" not in " ".join(p.cmdline()) or p.name().startswith("xc:")]
    return {
        "processes": len(counted),
        "descriptors": sum(process.num_fds() for process in counted),
        "memory (MB)": sum(process.memory_full_info().pss for process in processes) / 1e6,
        "the driver's descriptors": trainer.num_fds(),
        "the driver's threads": trainer.num_threads(),
        "the driver's memory (MB)": trainer.memory_info().rss / 1e6,
    }


def kill_something(cluster, status, chance):
    victim = chance.choice(["sampler", "sampler", "worker", "master"])
    rows = {"sampler": status["actors"], "worker": status["workers"], "master": [status["master"]]}[victim]
    pid = chance.choice(rows)["pid"]
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid))
    if victim == "worker":
        cluster.add_worker(cpus=SAMPLERS)
    elif victim == "master":
        time.sleep(chance.uniform(0, 3))
        cluster.start()
    return victim, pid


def soak(folder, seconds, chance):
    kills, samples = Counter(), []
    with Cluster(folder, cpus=0) as cluster:
        for _ in range(WORKERS):
            cluster.add_worker(cpus=SAMPLERS)
        train = ["train", "CartPole-v1", "--samplers", str(SAMPLERS), "--steps", str(10**10), "--out", folder / "run"]
        command = [sys.executable, "-m", "xcluster_cli", *train, "--set", f"max_seconds={seconds}"]
        with open(folder / "train.log", "w") as log:
            trainer = psutil.Popen(command, env=cluster.driver_env(), stdout=log, stderr=subprocess.STDOUT)
        try:
            last_kill_at, pid = time.monotonic() + seconds - 3 * CALM_SECONDS, 0
            while time.monotonic() < last_kill_at and trainer.poll() is None:
                time.sleep(CALM_SECONDS)
                status = cluster.wait_for(lambda s, pid=pid: settled(s) and f'"pid": {pid},' not in json.dumps(s) and s)
                samples.append(measure(trainer))
                victim, pid = kill_something(cluster, status, chance)
                kills[victim] += 1
            trainer.wait(seconds)
        finally:
            if trainer.poll() is None:
                trainer.kill()
            if trainer.wait():
                print((folder / "train.log").read_text()[-3000:])
    assert trainer.returncode == 0, "the run did not finish"
    wait_until(lambda: not marked_processes(os.environ[MARK]))
    return kills, samples, json.loads((folder / "run" / "summary.json").read_text())


def main(minutes="10", seed="0"):
    os.environ[MARK] = os.urandom(8).hex()
    with tempfile.TemporaryDirectory() as scratch:
        kills, samples, summary = soak(Path(scratch), float(minutes) * 60, random.Random(seed))
    print(f"{summary['steps']:,} steps, mean return {summary['mean_return']:.0f}; killed: {dict(kills)}")
    third, grown = max(len(samples) // 3, 1), []
    for name in samples[0]:
        first, last = (statistics.median(s[name] for s in part) for part in (samples[:third], samples[-third:]))
        print(f"{name}: {first:.0f} in the first third, {last:.0f} in the last")
        grown += [name] * (last > 1.1 * first)
    sys.exit(f"grew by more than a tenth: {', '.join(grown)}" if grown else 0)


main(*sys.argv[1:])
