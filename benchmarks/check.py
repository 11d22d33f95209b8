"""What the environment checks cost, beside the start of a bare interpreter in the same run.

python benchmarks/check.py
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

ROUNDS = 7
PRELUDE = "from xcluster.env import job, rules, settings, snapshot, usage; s = snapshot.take_snapshot"
CASES = {
    "snapshot": "s()",
    "check (every file verified)": "rules.judge_health(rules.Side('here', s(deep=True)), settings.Settings())",
    "sources of a job that uses torch": "job.trial_request(usage.Usage(eager=frozenset(['torch'])), s())",
}


def seconds(code: str, home: str) -> tuple[float, float]:
    """Wall time, and CPU time, which a busy machine distorts less."""

    def clocks() -> tuple[float, float]:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), used.ru_utime + used.ru_stime

    start = clocks()
    subprocess.run([sys.executable, "-c", code], env={**os.environ, "XCLUSTER_HOME": home}, check=True)
    end = clocks()
    return end[0] - start[0], end[1] - start[1]


def main() -> None:
    from xcluster.env.snapshot import take_snapshot

    packages = take_snapshot().packages
    if "torch" not in packages:
        sys.exit("install the rl extra first: the figures are for an environment with torch")
    print(f"{len(packages)} packages, torch {packages['torch'].version}; medians of {ROUNDS} new processes")
    print(f"{'seconds added':34}{'cold':>7}{'cold CPU':>10}{'warm':>7}{'warm CPU':>10}{'warm / bare':>13}")
    for name, code in CASES.items():
        bare, cold, warm = [], [], []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as home:
                bare.append(seconds("pass", home))
                cold.append(seconds(f"{PRELUDE}; {code}", home))
                warm.append(seconds(f"{PRELUDE}; {code}", home))
        base, first, later = ([*map(statistics.median, zip(*runs, strict=True))] for runs in (bare, cold, warm))
        added = "".join(f"{wall - base[0]:7.2f}{cpu - base[1]:10.2f}" for wall, cpu in (first, later))
        print(f"{name:34}{added}{later[0] / base[0]:12.1f}x")


if __name__ == "__main__":
    main()
