"""start, connect, status and stop."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from support.cli import xcluster
from support.cluster import Cluster, free_port
from support.driver import Driver
from support.leaks import is_alive
from support.waiting import wait_until

COMMAND = [sys.executable, "-m", "xcluster_cli"]


@pytest.fixture
def home(tmp_path):
    return {"XCLUSTER_HOME": str(tmp_path / "home")}


def test_a_cluster_starts_takes_a_worker_shows_its_actors_and_stops(tmp_path):
    with Cluster(tmp_path, cpus=2) as cluster, Driver(tmp_path / "project", cluster.driver_env()) as driver:
        joined = cluster.add_worker("--label", "room=B\udcff", cpus=1)
        assert joined["labels"] == {"room": "B\\udcff"}
        driver("counter = Counter.options(cpus=1)()")
        pid = driver("counter.pid()")
        cluster.wait_for(lambda status: status["actors"][0]["state"] == "running")

        status = json.loads(cluster.cli("status", "--json").stdout)
        assert status["address"] == cluster.address and is_alive(status["master"]["pid"])
        assert (status["cpus"], status["refused"]) == ({"total": 3, "free": 2}, [])
        assert [(w["state"], w["cpus"], w["host"]) for w in status["workers"]] == [
            ("ready", cpus, socket.gethostname()) for cpus in (2, 1)
        ]
        (actor,) = status["actors"]
        assert (actor["class"], actor["pid"], actor["worker"]) == ("Counter", pid, status["workers"][0]["id"])
        table = cluster.cli("status")
        assert all(text in table.stdout for text in (joined["id"], actor["id"], "Counter", "2 of 3 CPUs free"))
        assert "\x1b" not in table.stdout and table.stderr == ""

        assert cluster.cli("stop").stdout.count("Stopped") == 3
        assert not any(is_alive(row["pid"]) for row in [status["master"], *status["workers"], actor])
        assert cluster.cli("stop").stdout == "Nothing is running.\n"
        assert cluster.address in cluster.cli("status", "--address", cluster.address, expect=3).stderr


def test_watch_follows_the_cluster_through_a_restart_of_its_master(tmp_path):
    with Cluster(tmp_path, cpus=0) as cluster:
        command, env = [*COMMAND, "status", "--watch", "--json"], cluster.driver_env()
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watch:
            first = json.loads(watch.stdout.readline())
            assert first["workers"] == []
            cluster.cli("stop")
            assert "does not answer" in watch.stderr.readline()
            cluster.start()
            wait_until(lambda: json.loads(watch.stdout.readline())["master"]["pid"] != first["master"]["pid"])
            watch.send_signal(signal.SIGINT)
            assert watch.wait() == 0 and "Traceback" not in watch.stderr.read()


def test_a_port_in_use_is_named_and_its_owner_is_left_alone(tmp_path, home):
    with Cluster(tmp_path / "first", cpus=0) as first:
        master = first.status()["master"]["pid"]
        again = first.cli("start", "--port", first.port, expect=1).stderr
        assert first.address in again and f"pid {master}" in again and sys.executable in again

        other_home = xcluster("start", "--port", first.port, env=home, expect=1).stderr
        assert other_home == f"error: port {first.port} is already in use on 127.0.0.1; choose another with --port\n"
        assert {first.status()["master"]["pid"] for _ in range(10)} == {master}


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["status", "--address", "nonsense"], 2, "HOST:PORT"),
        (["connect", "--address", "127.0.0.1:99999"], 2, "HOST:PORT"),
        (["stop", "--address", "http://127.0.0.1:1"], 2, "HOST:PORT"),
        (["start", "--cpus", "nan"], 2, "--cpus"),
        (["start", "--gpus", "0,0"], 2, "--gpus"),
        (["start", "--host", "a b"], 2, "not a host name"),
        (["start", "--driver-timeout", "nan"], 2, "--driver-timeout"),
        (["connect", "--address", "127.0.0.1:PORT", "--advertise", "127.0.0..1"], 2, "not a host name"),
        (["connect", "--address", "127.0.0.1:PORT", "--token-file", "absent.txt"], 2, "absent.txt"),
        (["connect", "--address", "127.0.0.1:PORT"], 3, "no master answers"),
        (["check", "--address", "127.0.0.1:PORT"], 3, "no master answers"),
    ],
)
def test_a_mistake_gets_a_short_message_and_its_exit_status(home, arguments, status, words):
    port = str(free_port())
    done = xcluster(*(argument.replace("PORT", port) for argument in arguments), env=home, expect=status)
    assert words in done.stderr and len(done.stderr.splitlines()) <= 4 and done.stdout == ""


def test_a_server_that_is_no_master_is_unreachable(home):
    server = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", str(port := free_port())]
    with subprocess.Popen(
        server, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env={"PYTHONUNBUFFERED": "1"}
    ) as web:
        web.stdout.readline()
        try:
            done = xcluster(
                "status", "--address", f"127.0.0.1:{port}", "--token", "xc1." + "0" * 32, env=home, expect=3
            )
        finally:
            web.kill()
    assert done.stderr == f"error: no xcluster master answers at 127.0.0.1:{port}\n"


def test_stop_leaves_alone_a_namesake_and_a_process_that_took_over_a_recorded_pid(tmp_path):
    namesake = [sys.executable, "-c", "import sys; sys.stdin.read()  # xcluster.master.server xcluster start"]
    with Cluster(tmp_path, cpus=0) as cluster, subprocess.Popen(namesake, stdin=subprocess.PIPE) as stranger:
        (record,) = cluster.home.glob("processes/*/*.json")
        taken_over = record.with_name(f"{stranger.pid}.json")
        taken_over.write_text(json.dumps({**json.loads(record.read_text()), "pid": stranger.pid}))
        record.with_name("1.json").write_text('{"role": "mas')

        assert cluster.cli("stop").stdout.count("Stopped") == 1

        assert stranger.poll() is None
        assert not list(record.parent.iterdir())


def test_stop_lists_several_clusters_and_ends_only_the_one_chosen_even_if_frozen(tmp_path):
    with Cluster(tmp_path, cpus=0) as first, Cluster(tmp_path, cpus=0) as second:
        listing = first.cli("stop", expect=2).stderr
        assert first.address in listing and second.address in listing
        frozen = first.status()["master"]["pid"]
        os.kill(frozen, signal.SIGSTOP)

        first.cli("stop", "--address", f"localhost:{first.port}")

        assert not is_alive(frozen)
        assert json.loads(second.cli("status", "--json").stdout)["address"] == second.address


def test_a_proxy_in_the_environment_is_ignored(tmp_path):
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), f"http://127.0.0.1:{free_port()}")
    proxies |= {"no_proxy": "", "NO_PROXY": ""}
    with Cluster(tmp_path, env=proxies) as cluster, Driver(tmp_path, {**cluster.driver_env(), **proxies}) as driver:
        assert driver("Counter().add()") == 1


def test_a_terminal_is_shown_the_token_and_a_pipe_only_its_path(tmp_path):
    with Cluster(tmp_path, cpus=0) as cluster:
        cluster.cli("stop")
        piped = cluster.start().stdout
        assert cluster.token not in piped and f"tokens/port-{cluster.port}" in piped
        cluster.cli("stop")
        screen, terminal = pty.openpty()
        start = [*COMMAND, "start", "--port", str(cluster.port), "--cpus", "0"]
        subprocess.run(start, env=cluster.driver_env(), stdout=terminal, check=True)
        assert cluster.token in os.read(screen, 4096).decode()
        os.close(screen)
        os.close(terminal)


def test_foreground_ends_its_cluster_on_sigterm(home):
    start = [*COMMAND, "start", "--port", str(free_port()), "--cpus", "1", "--foreground"]
    with subprocess.Popen(start, env={**os.environ, **home}, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        assert b"The master runs" in run.stdout.readline()
        family = psutil.Process(run.pid).children(recursive=True)
        run.terminate()
        assert run.wait() == 0
    assert len(family) >= 3 and not any(is_alive(process.pid) for process in family)


def test_help_and_import_load_neither_grpc_nor_torch():
    code = (
        "import sys, xcluster; xcluster.remote_class(dict); from xcluster_cli.main import group;"
        "group(['--help'], standalone_mode=False); print({'grpc', 'torch', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")
