"""A lone call, which its caller writes and reads, behaves as one that goes through the handle's thread."""

import asyncio
import concurrent.futures
import contextlib
import os
import random
import resource
import signal
import threading

import numpy as np
import pytest

import xcluster
from support.waiting import wait_until
from xcluster.client.calls.shortcut import LoneFuture

pytestmark = pytest.mark.usefixtures("cluster")


def log_class():
    class Log:
        def __init__(self):
            self.items = []

        def add(self, item):
            self.items.append(item)
            return item

        def all(self):
            return self.items

        def pid(self):
            return os.getpid()

        def zeros(self, count):
            return np.zeros(count)

        def text(self, length):
            return "x" * length

        def rows(self):
            yield from range(3)

        def fail(self):
            raise KeyError("lost")

        def note(self):
            class NotesItsLoader:
                def __reduce__(self):
                    return threading.get_ident, ()

            return NotesItsLoader()

        def use_up_descriptors(self):
            resource.setrlimit(resource.RLIMIT_NOFILE, (0, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

        def queue(self):
            return xcluster.Queue()

    return Log


Log = xcluster.remote_class(log_class(), wait=False)


@pytest.fixture
def log():
    made = Log()
    yield made
    xcluster.kill(made)


def lone(log, method, *args):
    """The future of a call that took the shortcut, which opens after calls that came one at a time."""

    def attempt():
        for _ in range(20):
            log.pid().result()
        future = getattr(log, method)(*args)
        if isinstance(future, LoneFuture):
            return [future]
        future.exception()
        return None

    return wait_until(attempt)[0]


def outcome(future):
    if error := future.exception():
        return type(error), error.args
    result = future.result()
    return type(result), list(result) if hasattr(result, "__iter__") else result


@pytest.mark.parametrize(
    "call", [("add", {"a": (1, None)}), ("zeros", 3), ("zeros", 10**5), ("text", 10**6), ("fail",)], ids=str
)
def test_each_kind_of_answer_is_that_of_the_plain_path(log, call):
    first = getattr(log, call[0])(*call[1:])
    assert not isinstance(first, LoneFuture)
    assert outcome(first) == outcome(lone(log, *call))


def test_a_stream_comes_between_lone_calls(log):
    lone(log, "pid").result()
    assert list(log.rows()) == [0, 1, 2]
    assert lone(log, "add", 1).result() == 1


def test_a_handle_in_a_result_stays_usable(log):
    queue = lone(log, "queue").result()
    queue.put(1)
    assert queue.get() == 1


def test_a_result_that_runs_code_to_load_is_loaded_where_no_signal_comes(log):
    assert all(lone(log, "note").result() != threading.get_ident() for _ in range(20))


def test_calls_go_on_in_a_process_that_has_no_descriptor_left(log):
    log.use_up_descriptors().result()
    for number in range(1000):
        assert log.add(number).result() == number


def test_it_finishes_though_nobody_waits_for_its_result(log):
    async def awaited():
        return await lone(log, "add", 4)

    heard = concurrent.futures.Future()
    lone(log, "add", 1).add_done_callback(lambda future: heard.set_result(future.result()))
    assert heard.result(30) == 1
    wait_until(lone(log, "add", 2).done)
    assert [future.result() for future in concurrent.futures.wait([lone(log, "add", 3)], 30).done] == [3]
    assert asyncio.run(awaited()) == 4
    assert log.add(lone(log, "add", 5)).result() == 5


def test_a_waiting_call_hears_of_its_actors_death(log):
    pid = log.pid().result()

    def stalls():
        for _ in range(20):
            log.pid().result()
        os.kill(pid, signal.SIGSTOP)
        if isinstance(future := log.add(1), LoneFuture):
            return [future]
        os.kill(pid, signal.SIGCONT)
        return None

    (future,) = wait_until(stalls)
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(xcluster.ActorDiedError):
        future.result(30)


def test_calls_of_several_threads_run_once_each_and_in_each_threads_order(log):
    def work(thread):
        chance, pending = random.Random(thread), []
        for number in range(400):
            pending.append((number, log.add((thread, number))))
            while pending and chance.random() < 0.9:
                expected, future = pending.pop()
                assert future.result() == (thread, expected)

    lone(log, "pid").result()
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    items = log.all().result()
    assert [[number for owner, number in items if owner == thread] for thread in range(3)] == [list(range(400))] * 3


class Interrupt(BaseException):
    pass


@contextlib.contextmanager
def alarms(handler):
    """At random moments, about as far apart as a few calls take. Gives a function that sets the next one."""
    chance, before = random.Random(0), signal.signal(signal.SIGALRM, lambda *_: handler())
    try:
        yield lambda: signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 2e-4))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def test_an_interrupt_at_any_point_loses_no_answer_and_repeats_no_call(log):
    def interrupt():
        raise Interrupt

    futures = {}
    lone(log, "pid").result()
    with alarms(interrupt) as set_alarm:
        for _ in range(1500):
            try:
                set_alarm()
                while True:
                    futures[number := len(futures)] = None
                    futures[number] = log.add(number)
                    futures[number].result()
            except Interrupt:
                assert not futures or futures[number] is None or futures[number].result(30) == number
    made = {number: future.result(30) for number, future in futures.items() if future}
    assert list(made) == list(made.values())
    assert any(isinstance(future, LoneFuture) for future in futures.values())
    items = log.all().result(30)
    assert items == sorted(set(items))
    assert set(items) >= set(made)


@pytest.mark.parametrize("is_queued", [False, True])
def test_a_signal_handler_can_call_the_handle_that_it_interrupts(log, is_queued):
    inner = []
    lone(log, "pid").result()
    with alarms(lambda: inner.append(log.add("inner").result(30))) as set_alarm:
        for round_number in range(500):
            set_alarm()
            while len(inner) == round_number:
                future = log.add("outer")
                if is_queued:
                    future.done()  # which ends the shortcut
                assert future.result(30) == "outer"
    assert inner == ["inner"] * 500
    assert log.all().result().count("inner") == 500
