"""xcluster beside its peers: the same work, interleaved, in one run. Start it through scripts/bench."""

import argparse
import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil

from xcluster.host.capacity import cpu_has_bfloat16

SCRIPTS = Path(__file__).resolve().with_name("systems")
ACTOR_SYSTEMS = ("xcluster", "ray", "monarch", "dask")
TRAINERS = ("xcluster", "sb3", "sbx")

# section: (script prefix, workload, systems, rounds)
SECTIONS = {
    "pinned": ("on", "pinned", (*ACTOR_SYSTEMS, "graph", "floor"), 3),
    "calls": ("on", "calls", (*ACTOR_SYSTEMS, "graph", "floor"), 3),
    "crowd": ("on", "crowd", ("xcluster", "monarch"), 3),
    "functions": ("function", "functions", ("xcluster", "ray", "dask", "pool"), 3),
    "start": ("on", "cold_start", ACTOR_SYSTEMS, 5),
    "new-home": ("on", "new_home", ("xcluster", "monarch"), 7),
    "memory": ("on", "memory", ACTOR_SYSTEMS, 1),
    "torch": ("on", "torch_actors", ("xcluster", "ray"), 2),
    "share": ("share", "share", ("xcluster", "ray"), 3),
    "ppo-rate": ("train", "ppo_rate", (*TRAINERS, "ray", "puffer"), 3),
    "ppo-target": ("train", "ppo_target", TRAINERS, 5),
    "ppo-wide": ("train", "ppo_wide", (*TRAINERS, "puffer"), 3),
    "ppo-widest": ("train", "ppo_widest", TRAINERS, 3),
    "pong": ("train", "pong", ("xcluster", "sb3", *["bfloat16"] * cpu_has_bfloat16()), 3),
    "dqn": ("train", "dqn", TRAINERS, 3),
    "sac": ("train", "sac", TRAINERS, 3),
}

# Where these differ from a system's name: its script, and the environment that it runs in.
SCRIPT_OF = {"earlier": "xcluster", "bfloat16": "xcluster", "sbx": "sb3"}
ENVIRONMENT_OF = {"floor": "xcluster", "pool": "xcluster", "bfloat16": "xcluster", "graph": "ray"}

# measure: (label, whether more is better)
MEASURES = {
    "call_pinned": ("Empty call, pinned to one core, µs", False),
    "call": ("Empty call, unpinned, µs", False),
    "future_pinned": ("Call through a future, pinned to one core, µs", False),
    "future": ("Call through a future, unpinned, µs", False),
    "crowd": ("Calls per second to 32 actors from 32 threads", True),
    "pipelined": ("Pipelined calls per second", True),
    "echo_1": ("Echo of 1 MiB, ms", False),
    "echo_64": ("Echo of 64 MiB, ms", False),
    "function": ("One function call, µs", False),
    "functions": ("Function calls per second", True),
    "cold_start": ("Script start to first answer, s", False),
    "new_home": ("The same with a new home, s", False),
    "memory": ("Memory (PSS) with 9 actors, MB", False),
    "torch_first": ("Eight torch actors, the first on a cluster, s", False),
    "torch_warm": ("Eight torch actors, warm cluster, s", False),
    "share_first": ("256 MiB shared with 8 actors, the first time, ms", False),
    "share_later": ("256 MiB shared with 8 actors, later times, ms", False),
    "ppo_rate": ("PPO on CartPole, steps per second", True),
    "ppo_target": ("PPO, launch to a return of 475, s", False),
    "ppo_steps": ("PPO, steps to a return of 475", False),
    "ppo_wide": ("PPO on CartPole, 512 environments, 1 epoch, batches of 16,384, steps per second", True),
    "ppo_widest": ("The same with batches of 512, steps per second", True),
    "pong": ("PPO on Pong, steps per second", True),
    "dqn": ("DQN on CartPole, steps per second", True),
    "sac": ("SAC on Pendulum, steps per second", True),
}


def variables(system, home, round_number):
    # Ray looks for a route to a public address and asks cloud metadata services, unless it has these and this file.
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": home,
        "PATH": os.environ["PATH"],
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "SYSTEM": system,
        "ROUND": str(round_number),
        "EARLIER_PIDS": " ".join(map(str, psutil.pids())),
        "LAUNCHED_AT": repr(time.time()),
    }


def run_once(system, python, script, workload, home, round_number):
    home = tempfile.mkdtemp(dir=home) if workload == "new_home" else home
    pin = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))] if workload == "pinned" else []
    earlier = set(psutil.pids())
    with tempfile.TemporaryFile("w+") as log:
        options = {"cwd": home, "env": variables(system, home, round_number), "stdout": log, "stderr": log}
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run([*pin, python, script, workload], timeout=300, **options)
        # In this PID namespace every new process is one that the script started.
        for pid in set(psutil.pids()) - earlier:
            with contextlib.suppress(psutil.Error):
                psutil.Process(pid).kill()
        log.seek(0)
        output = log.read()
    _, found, result = output.rpartition("\nRESULT ")
    if not found:
        sys.exit(f"{script.name} {workload} failed:\n{output[-3000:]}")
    return json.loads(result.splitlines()[0])


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_table(results):
    print("| Measure | System | Median | Range | xcluster's advantage |\n|---|---|---|---|---|")
    for measure, (label, more_is_better) in MEASURES.items():
        for system, values in results[measure].items():
            ratio = statistics.median(values) / statistics.median(results[measure]["xcluster"])
            advantage = "" if system == "xcluster" else f"{1 / ratio if more_is_better else ratio:.2f}x"
            spread = f"{figure(min(values))} to {figure(max(values))}"
            print(f"| {label} | {system} | {figure(statistics.median(values))} | {spread} | {advantage} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", type=Path, required=True)
    parser.add_argument("--rounds", type=int, help="in place of each section's own number")
    parser.add_argument("--against", metavar="COMMIT", help="compare with that xcluster, in place of the peers")
    parser.add_argument("--only", type=lambda names: names.split(","), help="these systems, beside xcluster")
    parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    if os.getppid() != 1 or [
        name for _, name in socket.if_nameindex() if name != "lo" and psutil.net_if_stats()[name].isup
    ]:
        parser.error("this runs only in network and PID namespaces of its own: use scripts/bench")

    results = defaultdict(lambda: defaultdict(list))
    # One home for the whole run, as a user has: whatever a system caches there is warm after its first start.
    with tempfile.TemporaryDirectory() as home:
        for section in arguments.sections or SECTIONS:
            prefix, workload, systems, rounds = SECTIONS[section]
            systems = ("xcluster", "earlier") if arguments.against else systems
            systems = [name for name in systems if name in ("xcluster", *(arguments.only or systems))]
            systems = [name for name in systems if name != "puffer" or (arguments.envs / name).exists()]
            for round_number in range(arguments.rounds or rounds):
                for system in systems[:: -1 if round_number % 2 else 1]:
                    script = SCRIPTS / f"{prefix}_{SCRIPT_OF.get(system, system)}.py"
                    python = arguments.envs / ENVIRONMENT_OF.get(system, system) / "bin" / "python"
                    found = run_once(system, python, script, workload, home, round_number)
                    print(section, system, {name: figure(value) for name, value in found.items()}, file=sys.stderr)
                    for measure, value in found.items():
                        results[measure][system].append(value)
    print_table(results)


if __name__ == "__main__":
    main()
