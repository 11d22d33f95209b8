"""The work that every system does. Each on_*.py says how to do it there, and calls `main`."""

import json
import os
import statistics
import sys
import threading
import time

CROWD = 32


class System:
    def start(self, slots):
        """A cluster on this machine."""
        raise NotImplementedError

    def actor(self):
        """Two functions that call a new actor and wait: `nothing()` and `echo(value)`."""
        raise NotImplementedError

    def through_future(self):
        """A function that calls a new actor's `nothing()` and waits for its future. None where every call does that."""

    def pipeline(self):
        """A function that sends `echo(i)` for each i below its argument without waiting, then gathers the answers."""
        raise NotImplementedError

    def torch_actors(self, count):
        """Start them together, and return each one's `torch.ones(3).sum()` and a function that ends them."""
        raise NotImplementedError


def median_seconds(work, budget, at_least=5):
    work()
    times, deadline = [], time.perf_counter() + budget
    while len(times) < at_least or time.perf_counter() < deadline:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def empty_call(nothing):
    def batch():
        for _ in range(100):
            nothing()

    assert nothing() is None
    median_seconds(batch, 0.3, at_least=2)
    return median_seconds(batch, 0.7) / 100 * 1e6


def echo_ms(echo, mebibytes):
    import numpy as np  # only here, so that it adds to nobody's cold start or memory

    array = np.random.default_rng(0).integers(0, 256, mebibytes * 2**20, dtype=np.uint8)
    assert np.array_equal(echo(array), array)
    return median_seconds(lambda: echo(array), 0.7) * 1e3


def empty_calls(system, nothing):
    call, through_future = empty_call(nothing), system.through_future()
    return call, empty_call(through_future) if through_future else call


def pinned(system):
    system.start(2)
    return dict(zip(("call_pinned", "future_pinned"), empty_calls(system, system.actor()[0]), strict=True))


def calls(system):
    system.start(3)
    nothing, echo = system.actor()
    found = dict(zip(("call", "future"), empty_calls(system, nothing), strict=True))
    found |= {"echo_1": echo_ms(echo, 1), "echo_64": echo_ms(echo, 64)}
    pipeline = system.pipeline()
    assert pipeline(1000) == list(range(1000))
    return found | {"pipelined": 1000 / median_seconds(lambda: pipeline(1000), 1, at_least=2)}


def cold_start(system):
    system.start(1)
    assert system.actor()[1](7) == 7
    return {"cold_start": time.time() - float(os.environ["LAUNCHED_AT"])}


def new_home(system):
    return {"new_home": cold_start(system)["cold_start"]}


def crowd(system):
    """Far more busy actors than cores, each with a thread that calls it."""
    system.start(CROWD)
    from concurrent.futures import ThreadPoolExecutor

    calls, go = [system.actor()[0] for _ in range(CROWD)], threading.Barrier(CROWD)

    def keep_busy(nothing):
        nothing()
        go.wait()
        count, deadline = 0, time.perf_counter() + 2
        while time.perf_counter() < deadline:
            count += nothing() is None
        return count / 2

    with ThreadPoolExecutor(CROWD) as threads:
        return {"crowd": sum(threads.map(keep_busy, calls))}


def memory(system):
    system.start(9)
    actors = [system.actor() for _ in range(9)]
    assert [echo(number) for number, (_, echo) in enumerate(actors)] == list(range(9))
    time.sleep(1)
    earlier, kibibytes = set(os.environ["EARLIER_PIDS"].split()), 0
    for pid in {name for name in os.listdir("/proc") if name.isdigit()} - earlier:
        try:
            with open(f"/proc/{pid}/smaps_rollup") as file:
                kibibytes += sum(int(line.split()[1]) for line in file if line.startswith("Pss:"))
        except OSError:
            continue
    return {"memory": kibibytes * 1024 / 1e6}


def torch_actors(system):
    system.start(8)
    system.actor()[0]()
    found = {}
    for name in ("torch_first", "torch_warm"):
        began = time.perf_counter()
        sums, end = system.torch_actors(8)
        found[name] = time.perf_counter() - began
        assert sums == [3.0] * 8
        end()
        time.sleep(1)
    return found


def report(found):
    print("\nRESULT", json.dumps(found), flush=True)


def main(system):
    workloads = {work.__name__: work for work in (pinned, calls, crowd, cold_start, new_home, memory, torch_actors)}
    report(workloads[sys.argv[1]](system))
