import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import xcluster
from support.programs import BlindCluster
from support.waiting import wait_until
from xcluster.compat import parl


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """One slot: every test also proves that the one before it freed its actors."""
    cluster = BlindCluster(tmp_path_factory.mktemp("parl"), "--cpu_num", "1")
    with cluster, pytest.MonkeyPatch.context() as patch:
        patch.setenv("XCLUSTER_HOME", str(cluster.home))
        yield cluster


@pytest.fixture
def connected(cluster):
    parl.connect(cluster.address)
    yield
    parl.disconnect()


class RefusesToLoad:
    def __reduce__(self):
        return int, ("not a number",)


class Plain:
    LIMIT = 3

    def __init__(self, value=0, then=None):
        self.value = value
        if then:
            then(self)

    def add(self, amount=1, name=None):
        self.value += amount
        return self.value

    def run(self, function, *args):
        return function(self, *args)

    def destroy(self):
        return "mine"


@parl.remote_class
class Agent(Plain):
    def __init__(self, *args, **kwargs):
        super(Agent, self).__init__(*args, **kwargs)  # noqa: UP008

    def nested(self):
        return type(Later()).__name__, Later(4).add()


@parl.remote_class(wait=False)
class Later(Plain):
    pass


def until_exists(_, path):
    while not path.exists():
        time.sleep(0.01)
    return "opened"


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: parl.connect("localhost"),
        lambda: parl.connect("localhost:1", "a.txt"),
        lambda: parl.connect("localhost:1", distributed_files=["/a.txt"]),
        lambda: parl.remote_class(cpus=1),
        lambda: parl.remote_class(len),
        lambda: parl.remote_class(n_gpu=9)(Plain),
        lambda: Agent(),
        lambda: Later(),
    ],
)
def test_mistakes_are_assertion_errors_and_start_no_cluster(mistake):
    with pytest.raises(AssertionError):
        mistake()
    assert not xcluster.is_connected()


def test_the_plain_class_needs_no_cluster():
    assert parl.remote_class(300)(Plain)._original(1).add() == 2
    parl.disconnect()


def test_connect_refuses_an_empty_glob_and_ignores_a_second_call(cluster):
    with pytest.raises(ValueError, match=r"no-such-\*"):
        parl.connect(cluster.address, ["no-such-*"])
    parl.connect(master_address=cluster.address)
    parl.connect("nonsense", 5)
    assert Agent().add() == 1
    parl.disconnect()
    with pytest.raises(AssertionError):
        Agent()


def test_connect_waits_for_a_master_that_is_still_starting_and_then_gives_up(tmp_path, monkeypatch):
    late = BlindCluster(tmp_path, "--cpu_num", "0")
    monkeypatch.setenv("XCLUSTER_HOME", str(late.home))
    monkeypatch.setattr(parl, "_MASTER_WAIT_SECONDS", 0.3)
    with pytest.raises(Exception, match="cannot connect") as caught:
        parl.connect(late.address)
    assert type(caught.value) is Exception
    monkeypatch.setattr(parl, "_MASTER_WAIT_SECONDS", 60)
    monkeypatch.setattr(parl, "_PLACEMENT_SECONDS", 0.3)
    with ThreadPoolExecutor() as pool:
        connecting = pool.submit(parl.connect, late.address)
        with late:
            connecting.result()
            with pytest.raises(parl.ResourceError):
                Agent()
    parl.disconnect()


def test_xparls_commands_work_with_their_own_flags(tmp_path):
    script = """
        import os
        from xcluster.compat import parl

        @parl.remote_class(n_gpu=2)
        class Trainer:
            def gpus(self):
                return os.environ["CUDA_VISIBLE_DEVICES"]

        parl.connect(os.environ["XCLUSTER_ADDRESS"])
        print(Trainer().gpus())
    """
    ports = ("--log_server_port_range", "8000-9000")
    with BlindCluster(tmp_path, "--cpu_num", "0", "--gpu_cluster", "--monitor_port", "8110", "--debug", *ports) as gpus:
        gpus.cli("connect", "--address", gpus.address, "--cpu_num", 0, "--gpu", "0,1", *ports)
        assert gpus.output_of(script) == "0,1\n"


def test_attributes_are_values_and_every_other_name_is_a_callable(connected):
    agent = Agent(value=5)
    assert (agent.value, agent.add(2, name="kept"), agent.destroy(), agent.nested()) == (5, 7, "mine", ("Later", 5))
    assert callable(agent.LIMIT)
    assert callable(agent.later)
    agent.run(setattr, "later", [1])
    agent.add = "hidden"
    assert (agent.later, agent.add) == ([1], "hidden")
    agent.run(delattr, "add")
    assert agent.add() == 8
    assert isinstance(agent, Agent)


def test_reserved_names_are_refused(connected):
    for create in (lambda: Agent(_xparl_x=1), lambda: Later(_xparl_x=1)):
        with pytest.raises(AssertionError, match="_xparl_x"):
            create()
    with pytest.raises(AssertionError, match="_xparl_y"):
        Agent(then=lambda self: setattr(self, "_xparl_y", 1))
    with pytest.raises(parl.FutureFunctionError, match="_xparl_y"):
        Later(then=lambda self: setattr(self, "_xparl_y", 1)).add()


@pytest.mark.parametrize(
    ("call", "expected", "text"),
    [
        (lambda agent: agent.add("one"), parl.RemoteError, r"(?s)add failed.*unsupported operand.*self.value \+="),
        (lambda agent: agent.absent(), parl.RemoteAttributeError, "absent"),
        (lambda agent: agent.run(lambda self: threading.Lock()), parl.RemoteSerializeError, "lock"),
        (lambda agent: agent.add(RefusesToLoad()), parl.RemoteDeserializeError, "not a number"),
        (lambda agent: agent.run(lambda self: __import__("sys").exit(3)), parl.RemoteError, "run failed"),
        (lambda agent: setattr(agent, "__dict__", 1), parl.RemoteError, "__dict__"),
    ],
)
def test_a_failure_ends_the_actor_and_frees_its_slot(connected, call, expected, text):
    agent = Agent()
    with pytest.raises(expected, match=text) as caught:
        call(agent)
    assert type(caught.value) is expected
    with pytest.raises(parl.RemoteError, match="has ended"):
        agent.add()
    assert Agent().add() == 1


def test_constructor_failures_and_values_that_fail_in_the_driver(connected):
    with pytest.raises(parl.RemoteError, match="absent") as caught:
        Agent(then=lambda self: self.absent)
    assert type(caught.value) is parl.RemoteError
    with pytest.raises(parl.RemoteSerializeError):
        Agent(threading.Lock())
    agent = Agent()
    with pytest.raises(parl.RemoteSerializeError):
        agent.add(threading.Lock())
    with pytest.raises(parl.RemoteDeserializeError):
        agent.run(lambda self: RefusesToLoad())
    assert agent.add() == 1


def test_an_actor_that_outgrows_max_memory_is_a_remote_error(connected):
    def grow(self):
        self.ballast = b"x" * (200 << 20)
        time.sleep(60)

    agent = parl.remote_class(max_memory=100)(Plain)()
    assert agent.add() == 1
    with pytest.raises(parl.RemoteError, match="memory"):
        agent.run(grow)


def test_a_future_is_taken_once(connected, tmp_path):
    actor = Later()
    future = actor.run(until_exists, tmp_path / "gate")
    assert isinstance(future, parl.FutureObject)
    assert future.empty()
    for get in (future.get_nowait, lambda: future.get(False), lambda: future.get(timeout=0.01)):
        with pytest.raises(parl.FutureObjectEmpty):
            get()
    with pytest.raises(AssertionError):
        future.get(timeout=0)
    (tmp_path / "gate").touch()
    wait_until(lambda: not future.empty())
    assert (future.get(), future.empty()) == ("opened", True)
    with pytest.raises(parl.FutureGetRepeatedlyError):
        future.get()


def test_a_call_waits_for_the_one_before_and_reads_give_values(connected):
    actor = Later(1)
    actor.value = 10
    first = actor.run(lambda self: time.sleep(0.1))
    second = actor.add()
    assert not first.empty()
    assert (actor.value, second.get_nowait()) == (11, 11)


def test_a_failed_future_poisons_its_handle_and_frees_the_slot(connected, capsys):
    actor = Later()
    future = actor.add("one")
    assert Agent().add() == 1
    for use in (future.get, future.get, lambda: actor.add(), lambda: actor.value, lambda: setattr(actor, "value", 1)):
        with pytest.raises(parl.FutureFunctionError, match="unsupported operand"):
            use()
    assert "unsupported operand" in capsys.readouterr().err
    actor.destroy()
    for unborn in (Later(then=lambda self: 1 / 0), Later(threading.Lock())):
        with pytest.raises(parl.FutureFunctionError, match=r"division by zero|lock"):
            unborn.add()


def test_destroy_returns_at_once_and_lets_pending_work_finish(connected, tmp_path):
    actor = Later()
    future = actor.run(until_exists, tmp_path / "gate")
    actor.destroy()
    waiting = Later()
    (tmp_path / "gate").touch()
    assert (future.get(), waiting.add().get()) == ("opened", 1)


def test_a_parl_program_runs_with_only_its_import_changed(cluster):
    main = """
        import multiprocessing, os, threading
        from xcluster.compat import parl
        import agents

        @parl.remote_class(max_memory=300)
        class Reader(object):
            def __init__(self):
                super(Reader, self).__init__()
            def read(self):
                import generated, tools.text
                with open("config/a.txt") as file:
                    return file.read(), os.listdir("config/empty"), generated.N, tools.text.N
            def gpus(self):
                return os.environ["CUDA_VISIBLE_DEVICES"]

        parl.connect(os.environ["XCLUSTER_ADDRESS"], distributed_files=["./config", "tools/*.py"])
        reader = Reader()
        print(reader.read(), repr(reader.gpus()))
        del reader

        counter = agents.Counter()
        threads = [threading.Thread(target=counter.add) for _ in range(8)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(counter.count, flush=True)
        del counter

        def child(connects):
            if connects:
                parl.connect(os.environ["XCLUSTER_ADDRESS"])
            print(agents.Counter().add(), flush=True)

        for connects in (True, False):
            process = multiprocessing.get_context("fork").Process(target=child, args=(connects,))
            process.start(), process.join()
        print(agents.Counter().add())
    """
    agents = """
        import os, threading
        from xcluster.compat import parl
        LOCK = threading.Lock()
        if "XCLUSTER_ADDRESS" not in os.environ:  # Only on the worker, where it must do nothing.
            parl.connect("127.0.0.1:0")

        @parl.remote_class
        class Counter:
            count = 0
            def add(self):
                with LOCK:
                    self.count += 1
                return self.count
    """
    files = {"src/main.py": main, "src/agents.py": agents, "src/generated.py": "N = 1", ".gitignore": "generated.py"}
    files |= {"tools/text.py": "N = 2", "config/a.txt": "a", "config/empty/": ""}
    assert cluster.project(files).python("src/main.py").stdout == "('a', [], 1, 2) ''\n8\n1\n1\n1\n"
