import asyncio
import contextlib
import gc
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import psutil
import pytest

import xcluster
from support.cluster import run_script
from support.leaks import is_alive
from support.waiting import wait_until
from xcluster.operate.operator import Operator
from xcluster.wire.shared import shared_memory


@pytest.fixture(scope="module")
def local_cluster():
    with xcluster.LocalCluster(cpus=3) as cluster:
        yield cluster


@pytest.fixture
def status(local_cluster, nothing_left_behind):
    xcluster.connect(local_cluster.address, placement_timeout=20)
    with Operator(local_cluster.address) as admin:
        yield admin.status


@pytest.fixture
def Agent(status):
    @xcluster.remote_class
    class Agent:
        def __init__(self, gain=1):
            if gain is None:
                raise ValueError("no gain")
            self.gain = gain
            self.heard = []

        def scale(self, value):
            return value * self.gain

        def hear(self, value):
            self.heard.append(value)
            return len(self.heard)

        def wait_for(self, path):
            while not os.path.exists(path):
                time.sleep(0.01)

        def run(self, function):
            return function()

    return Agent


def test_calls_attributes_and_errors_reach_a_process_of_its_own(Agent):
    agent = Agent(gain=2)
    assert (agent.scale(value=21), agent.gain) == (42, 2)
    agent.gain = 3
    assert agent.scale(2) == 6
    with pytest.raises(TypeError) as caught:
        agent.scale(None)
    assert isinstance(caught.value, xcluster.RemoteError)
    assert "return value * self.gain" in str(caught.value) and __file__ in caught.value.remote_traceback
    assert not hasattr(agent, "absent")
    assert agent.run(os.getpid) != os.getpid()


def test_an_actor_is_forked_warm_with_no_grpc_and_its_own_random_numbers(Agent):
    @xcluster.remote_class
    class Sampler:
        def draw(self):
            return np.random.random(), os.getppid(), "grpc" in sys.modules

    first, second = Sampler().draw(), Sampler().draw()
    assert first[0] != second[0] and first[1] == second[1] and not first[2]
    assert "numpy" in psutil.Process(first[1]).cmdline()


def test_futures_keep_their_order_and_their_arguments_as_they_were(Agent, tmp_path):
    agent, array = Agent.options(wait=False)(), np.zeros(100_000)
    agent.scale(array).get()
    blocked = agent.wait_for(tmp_path / "go")
    counts = [agent.hear(number) for number in range(2000)]
    copies = []
    for number in range(50):  # more than the pool has segments
        array[:] = number
        copies.append(agent.scale(array))
    with pytest.raises(TimeoutError):
        blocked.get(timeout=0.01)

    (tmp_path / "go").touch()

    assert [count.get() for count in counts] == list(range(1, 2001))
    assert [set(copy.result()) for copy in copies] == [{number} for number in range(50)]
    assert agent.heard == list(range(2000))


@pytest.mark.parametrize("size", [0, 1, 4095, 4096, 61_000, 70_000, 300_000, 5_000_000])
def test_values_of_every_size_arrive_whole_and_stay_so_while_later_ones_come(Agent, size):
    agent, generator = Agent(), np.random.default_rng(size)
    sent = [generator.integers(0, 256, size, dtype=np.uint8) for _ in range(3)]
    arrays, blobs = [agent.scale(array)[1:] for array in sent], [agent.scale(array.tobytes()) for array in sent]
    assert [array.tobytes() for array in arrays] == [array[1:].tobytes() for array in sent]
    assert blobs == [array.tobytes() for array in sent]


def test_large_values_on_one_host_go_through_one_reused_segment(Agent):
    def descriptors():
        return sum("memfd:xcluster" in os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())

    agent = Agent()
    agent.hear(np.zeros(1))  # Earlier tests and a first call may leave segments, which are not counted.
    gc.collect()
    shared_memory.trim()
    before = descriptors()
    for _ in range(5):
        agent.hear(np.zeros(2**17))
    # The segment's own descriptor, and its mapping's.
    assert descriptors() == before + 2


def test_a_failed_constructor_raises_and_frees_its_slot(Agent, status):
    with pytest.raises(ValueError, match="no gain"):
        Agent(None)
    with pytest.raises(ValueError, match="no gain"):
        Agent.options(wait=False)(None).scale(1).get()
    wait_until(lambda: status()["cpus"]["free"] == 3)


def test_an_actor_waits_for_a_slot_and_gets_it_when_another_is_killed(Agent, status):
    holder = Agent.options(cpus=2.5)()
    late = Agent.options(wait=False)(5)
    answer = late.scale(2)
    (reason,) = wait_until(lambda: [actor["reason"] for actor in status()["actors"] if actor["state"] == "waiting"])
    assert "1 Agent of this job" in reason
    with pytest.raises(xcluster.ResourceError, match="needs 4 CPUs, and the largest worker has 3"):
        Agent.options(cpus=4)()

    xcluster.kill(holder)

    assert answer.get() == 10
    with pytest.raises(xcluster.ActorDiedError, match="killed"):
        holder.scale(1)


def test_killing_an_actor_that_still_waits_fails_its_calls(Agent, status):
    holder, late = Agent.options(cpus=3)(), Agent.options(wait=False)()
    answer = late.scale(1)
    xcluster.kill(late)
    assert isinstance(answer.exception(), xcluster.ActorDiedError)
    xcluster.kill(holder)
    wait_until(lambda: not status()["actors"])


def test_a_dropped_handle_ends_its_actor_after_the_pending_calls(Agent, tmp_path):
    agent = Agent.options(wait=False)()
    pid, _, last = agent.run(os.getpid).get(), agent.wait_for(tmp_path / "go"), agent.scale(7)
    del agent
    gc.collect()
    (tmp_path / "go").touch()
    assert last.get() == 7
    wait_until(lambda: not is_alive(pid))

    pid = Agent().run(os.getpid)
    wait_until(lambda: not is_alive(pid))


def test_a_kill_from_another_thread_wakes_a_blocked_call(Agent, tmp_path):
    agent = Agent()

    def forever():
        (tmp_path / "running").touch()
        time.sleep(600)

    killer = threading.Thread(target=lambda: (wait_until((tmp_path / "running").exists), xcluster.kill(agent)))
    killer.start()
    with pytest.raises(xcluster.ActorDiedError, match=r"xcluster\.kill"):
        agent.run(forever)
    killer.join()


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("sys.exit(3)", "status 3"),
        ("ctypes.string_at(0)", "SIGSEGV"),
        ("kept = b'x' * 2**28; time.sleep(600)", "memory"),
    ],
)
def test_a_death_gives_its_cause_and_the_last_output(Agent, ending, cause):
    code = f"import ctypes, sys, time; print('last words', end=''); {ending}"
    with pytest.raises(xcluster.ActorDiedError, match=f"(?s){cause}.*last words"):
        Agent.options(max_memory=100)().run(lambda: exec(code))


@pytest.mark.parametrize("wait", [True, False])
def test_a_delegated_or_aliased_method_runs_in_the_actor(status, wait):
    @xcluster.remote_class(wait=wait)
    class Wrapper:
        def __init__(self):
            self.inner = []
            self.add, self.rounding = self.inner.append, round

        def __getattr__(self, name):
            return getattr(self.inner, name)

    wrapper = Wrapper()
    wrapper.add(1)
    wrapper.extend([2, 3])
    assert wrapper.inner == [1, 2, 3] and wrapper.rounding is round


def test_files_that_an_actor_left_open_are_written_at_its_end(status, tmp_path):
    @xcluster.remote_class
    class Recorder:
        def record(self, folder):
            self.itself, self.file, sys.kept = self, (folder / "held").open("w"), (folder / "global").open("w")
            self.file.write("one")
            threading.Timer(0.2, sys.kept.write, ["two"]).start()
            return os.getpid()

    pid = Recorder().record(tmp_path)
    wait_until(lambda: not is_alive(pid))
    assert [(tmp_path / name).read_text() for name in ("held", "global")] == ["one", "two"]


def test_a_handle_that_only_a_caught_error_refers_to_gives_up_its_slot(Agent):
    def attempt():
        agent = Agent.options(wait=False, cpus=3)()
        future = agent.scale(None)
        with contextlib.suppress(TypeError):
            future.get()
        return future.exception().remote_type

    gc.disable()
    try:
        assert [attempt(), attempt()] == ["TypeError"] * 2
    finally:
        gc.enable()


def test_received_arrays_of_many_sizes_do_not_add_up_to_the_memory_limit(status):
    @xcluster.remote_class(max_memory=110)
    class Summer:
        def total(self, array):
            time.sleep(0.25)  # long enough for the worker to look
            return int(array.sum())

    summer = Summer()
    for size in (40, 31, 24, 19, 15, 11):
        assert summer.total(np.ones(size * 2**20, np.uint8)) == size * 2**20


def test_errors_that_python_treats_specially_still_show(Agent):
    async def exhaust():
        return await Agent.options(wait=False)().run(iter(()).__next__)

    with pytest.raises(RuntimeError, match="StopIteration"):
        asyncio.run(exhaust())
    with pytest.raises(SyntaxError) as caught:
        Agent().run(lambda: compile("1 +", "typo.py", "exec"))
    assert "Raised in Agent.run" in "".join(traceback.format_exception_only(caught.value))


def test_a_signal_handler_may_call_the_handle_that_is_busy(Agent):
    agent, driver, answers = Agent(2), os.getpid(), []
    previous = signal.signal(signal.SIGUSR1, lambda *_: answers.append(agent.scale(1)))
    try:
        answers.append(agent.run(lambda: os.kill(driver, signal.SIGUSR1) or time.sleep(0.2) or "outer"))
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert answers == [2, "outer"]


def test_a_callback_that_exits_does_not_stop_the_handle(Agent, tmp_path):
    agent = Agent.options(wait=False)()
    agent.wait_for(tmp_path / "go").add_done_callback(sys.exit)
    (tmp_path / "go").touch()
    assert agent.scale(3).get(60) == 3


def test_a_script_needs_no_set_up_and_shows_all_that_its_actors_print(tmp_path):
    (tmp_path / "helper.py").write_text("GREETING = 'from beside the script'")
    script = """
        import os, sys, xcluster, helper

        @xcluster.remote_class(wait=False)
        class Talker:
            def talk(self):
                for number in range(3000):
                    print(number)
                print("to stderr", file=sys.stderr)
                os.system("echo from a child")
                print(helper.GREETING, os.getcwd(), end="")

        Talker().talk().get()
    """
    done = run_script(script, tmp_path)
    assert done.stdout.splitlines() == [*map(str, range(3000)), "from a child", f"from beside the script {tmp_path}"]
    assert done.stderr == "to stderr\n"


def test_a_forked_driver_uses_inherited_handles_and_makes_actors_without_harming_its_parent(tmp_path):
    script = """
        import multiprocessing, os, sys, xcluster

        @xcluster.remote_class(cpus=0.1)
        class Counter:
            count = 0

            def add(self):
                self.count += 1
                return self.count

        def child():
            assert (counter.add(), Counter().add()) in [(2, 1), (3, 1)]

        counter = Counter()
        counter.add()
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        if not (pid := os.fork()):
            child()
            sys.exit()
        print(process.exitcode, os.waitpid(pid, 0)[1], counter.add(), Counter().add())
    """
    assert run_script(script, tmp_path).stdout == "0 0 4 1\n"


def test_closing_a_local_cluster_disconnects_and_another_can_follow():
    for _ in range(2):
        with xcluster.LocalCluster(cpus=1) as cluster:
            xcluster.connect(cluster.address)
            xcluster.connect(cluster.address.replace("127.0.0.1", "localhost"))
            with pytest.raises(xcluster.XClusterError, match="already connected"):
                xcluster.connect("127.0.0.1:1")
            words = xcluster.remote_class(list)(["a"])
            assert (len(words), words[0]) == (1, "a")
        assert not xcluster.is_connected()
        with pytest.raises(xcluster.ActorDiedError):
            words.pop()
