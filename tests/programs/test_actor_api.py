import asyncio
import concurrent.futures
import inspect
import os
import time

import numpy as np
import pytest

import xcluster
from support.programs import BlindCluster

pytestmark = pytest.mark.usefixtures("connected")


@xcluster.remote_class
class Counter:
    """Counts."""

    def __init__(self, start: int = 0):
        self.count = start

    def add(self, amount: int = 1) -> int:
        """Add and return the total."""
        self.count += amount
        return self.count

    def run(self, function, *args):
        return function(*args)

    def hire(self):
        self.helper = Counter(100)
        return self.helper


def test_handles_travel_to_actors_and_back_from_them():
    shared, other = Counter(), Counter()
    assert other.run(lambda handles: handles["counter"].add(5), {"counter": shared}) == 5
    assert other.run(lambda handle: handle, shared).add() == 6
    assert other.hire().add() == 101
    assert other.run(lambda: Counter(7).add()) == 8
    assert shared.count == 6


def test_many_threads_share_one_handle_and_each_gets_its_own_answer():
    counter = Counter()
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda n: counter.run(abs, -n), range(500))) == list(range(500))
        assert sorted(pool.map(lambda _: counter.add(), range(500))) == list(range(1, 501))


def test_futures_work_with_wait_as_completed_and_asyncio(tmp_path):
    def wait_for_gate():
        while not (tmp_path / "gate").exists():
            time.sleep(0.01)

    slow, fast = (Counter.options(wait=False)() for _ in range(2))
    blocked, quick = slow.run(wait_for_gate), fast.add()
    assert concurrent.futures.wait([blocked, quick], return_when="FIRST_COMPLETED") == ({quick}, {blocked})
    with pytest.raises(concurrent.futures.TimeoutError):
        blocked.get(timeout=0.01)
    (tmp_path / "gate").touch()
    assert list(concurrent.futures.as_completed([blocked, quick], timeout=60)).count(blocked) == 1

    async def gather():
        with pytest.raises(TypeError):
            await fast.add("one")
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(slow.run(time.sleep, 0.2), 0.01)
        return await asyncio.gather(fast.add(), slow.add(), fast.add())

    assert asyncio.run(gather()) == [2, 1, 3]


def test_signatures_and_docstrings_survive_the_decorator():
    assert (Counter.__name__, Counter.__doc__, Counter.__module__) == ("Counter", "Counts.", __name__)
    assert str(inspect.signature(Counter)) == "(start: int = 0)"
    counter = Counter()
    assert counter.add.__doc__ == Counter.add.__doc__ == "Add and return the total."
    assert str(inspect.signature(counter.add)) == "(amount: int = 1) -> int"
    assert "add" in dir(counter)
    assert isinstance(counter, Counter)


def test_special_methods_work_through_a_handle():
    @xcluster.remote_class
    class Buffer:
        def __init__(self):
            self.items = {}

        def __len__(self):
            return len(self.items)

        def __setitem__(self, key, value):
            self.items[key] = value

        def __getitem__(self, key):
            return self.items[key]

        def __call__(self, x):
            return -x

        @property
        def full(self):
            return len(self) > 0

    buffer = Buffer()
    buffer["a"] = 1
    assert (len(buffer), buffer["a"], buffer(2), buffer.full) == (1, 1, -2, True)
    del buffer.items
    assert not hasattr(buffer, "items")


def test_fractions_share_a_slot_and_a_full_cluster_says_who_holds_it(blind):
    script = """
        import xcluster
        Holder = xcluster.remote_class(type("Holder", (), {"size": 1}))
        xcluster.connect()
        actors = [Holder.options(cpus=cpus)() for cpus in (3, 0.1, 0.2, 0.7, 0)]
        xcluster.kill(actors[1])
        print(Holder.options(cpus=0.1)().size)
        xcluster.disconnect()

        xcluster.connect(placement_timeout=2)
        actor = Holder.options(cpus=3.5)()
        Holder()
    """
    done = blind.project({"run.py": script}).python("run.py", expect=1)
    assert done.stdout == "1\n"
    assert "held by 1 Holder" in done.stderr.partition("ResourceError:")[2]


@pytest.mark.parametrize(("request_", "named"), [({"cpus": 5}, "CPU"), ({"gpus": 64}, "GPU")])
def test_a_request_that_no_worker_could_meet_fails_without_waiting(blind, request_, named):
    script = f"""
        import xcluster
        xcluster.connect(placement_timeout=3600)
        xcluster.remote_class(**{request_})(type("Big", (), {{}}))()
    """
    last_line = blind.project({"run.py": script}).python("run.py", expect=1).stderr.partition("ResourceError:")[2]
    assert named in last_line


def test_an_actor_dies_past_its_memory_limit_and_not_before():
    def hold(mebibytes, seconds):
        block = b"x" * (mebibytes << 20)
        time.sleep(seconds)
        return len(block) >> 20

    modest, greedy = (Counter.options(max_memory=150)() for _ in range(2))
    modest.ballast = b"x" * (40 << 20)
    with pytest.raises(xcluster.ActorDiedError, match="memory"):
        greedy.run(hold, 300, 60)
    assert modest.add() == 1


def test_blas_threads_match_the_cpu_share():
    threadpoolctl = pytest.importorskip("threadpoolctl")

    def threads():
        np.ones((2, 2)) @ np.ones(2)
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}, os.environ["OMP_NUM_THREADS"]

    assert Counter.options(cpus=0.5)().run(threads) == ({1}, "1")
    assert Counter.options(cpus=2)().run(threads) == ({min(2, len(os.sched_getaffinity(0)))}, "2")


def test_a_thread_count_that_the_user_set_is_kept(blind):
    script = """
        import os, xcluster

        @xcluster.remote_class
        class Probe:
            def threads(self):
                return os.environ["OMP_NUM_THREADS"]

        xcluster.connect()
        print(Probe().threads())
    """
    project = blind.project({"run.py": script})
    project.variables = {}
    assert project.python("run.py", env={"OMP_NUM_THREADS": "3"}).stdout == "3\n"


def test_each_actor_is_shown_only_its_own_gpus(tmp_path):
    script = """
        import os, xcluster

        @xcluster.remote_class
        class Probe:
            def visible(self):
                return os.environ["CUDA_VISIBLE_DEVICES"]

        xcluster.connect()
        one, two, none = (Probe.options(gpus=count, cpus=0)() for count in (1, 2, 0))
        print(len(one.visible()), *sorted([one.visible(), *two.visible().split(",")]), repr(none.visible()))
    """
    with BlindCluster(tmp_path, "--cpus", "1", "--gpus", "0,2,5") as cluster:
        assert cluster.output_of(script) == "1 0 2 5 ''\n"


def test_a_worker_pinned_to_one_core_offers_one_cpu(tmp_path):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        with BlindCluster(tmp_path) as cluster:
            assert cluster.status()["cpus"]["total"] == 1
    finally:
        os.sched_setaffinity(0, allowed)
