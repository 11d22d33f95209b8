import os
import shutil
import signal
import socket
import subprocess
import sys

import click
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import xcluster
from support.cli import xcluster as cli
from support.cluster import Cluster
from support.jobs import operator, wait_for_state
from support.venvs import ROOT
from support.waiting import wait_until
from xcluster.rpc.runtime import grpc, services
from xcluster.rpc.v1 import control_pb2 as pb
from xcluster_cli.main import group


def commands(command=group, name="xcluster"):
    yield name, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            yield from commands(command.get_command(context, child), f"{name} {child}")


def test_every_commands_help_has_an_example_of_it():
    assert [name for name, command in commands() if name not in command.help.partition("Example")[2]] == []


def test_the_version_is_the_packages():
    assert xcluster.__version__ in cli("--version").stdout


def test_the_shell_completes_commands_and_options():
    def completions(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split()) - 1)}
        return cli(env={"_XCLUSTER_COMPLETE": "bash_complete", **words}).stdout.split()

    assert completions("xcluster da") == ["plain,dashboard"]
    assert completions("xcluster submit --w") == ["plain,--wait"]


def test_a_health_probe_needs_no_token_and_everything_else_does(cluster):
    with operator(cluster) as asker, asker.target.channel() as channel:
        health, request = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest()
        assert health.Check(request, timeout=30).status == health_pb2.HealthCheckResponse.SERVING

        calls = [
            lambda: next(health.Watch(request, timeout=30)),
            lambda: services.OperationsStub(channel).ListJobs(pb.Empty(), timeout=30),
            lambda: services.OperationsStub(channel).Ask(pb.Question(subject="master", log_from=0), timeout=30),
        ]
        for call in calls:
            with pytest.raises(grpc.RpcError) as refusal:
                call()
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_as_process_1_it_says_when_it_is_ready_reaps_orphans_and_stops_on_sigterm(tmp_path):
    namespace = ["unshare", *["--map-root-user"] * bool(os.geteuid()), "--pid", "--mount-proc", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*namespace, "true"], capture_output=True).returncode:
        pytest.skip("this machine does not allow a PID namespace")
    cluster, notify = Cluster(tmp_path), f"xcluster-test-{os.urandom(8).hex()}"
    start = [sys.executable, "-m", "xcluster_cli", "start", "--foreground", "--port", str(cluster.port)]
    variables = {**os.environ, **cluster.env, "NOTIFY_SOCKET": f"@{notify}"}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{notify}")
        systemd.settimeout(60)
        pipe = subprocess.PIPE
        with subprocess.Popen([*namespace, *start], env=variables, stdout=pipe, stderr=pipe, text=True) as outer:
            try:
                assert systemd.recv(100) == b"READY=1"
                (first,) = psutil.Process(outer.pid).children()
                there = ["--address", cluster.address]
                job = cluster.cli("submit", *there, "sh", "-c", "sleep 600 & sleep 600 &").stdout.strip()
                wait_for_state(cluster, job, "succeeded")
                wait_until(lambda: len(first.children()) == 2)  # zombies would count
                assert "the master listens" in cluster.cli("logs", *there).stdout

                first.send_signal(signal.SIGTERM)
                output, errors = outer.communicate(timeout=60)
            finally:
                outer.kill()

    assert outer.returncode == 0
    assert "the master listens" in errors
    assert cluster.token not in output + errors


@pytest.mark.parametrize("unit", ["xcluster-master.service", "xcluster-worker.service"])
def test_the_example_units_start_commands_that_exist(unit):
    lines = (ROOT / "examples" / "systemd" / unit).read_text().splitlines()
    _, name, *arguments = next(line for line in lines if line.startswith("ExecStart=")).split()

    assert dict(commands())[f"xcluster {name}"].make_context(name, arguments).params["foreground"]
