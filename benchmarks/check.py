"""What the environment checks cost, beside the start of a bare interpreter in the same run.

python benchmarks/check.py
"""

import os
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


def seconds(code: str, home: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], env={**os.environ, "XCLUSTER_HOME": home}, check=True)
    return time.perf_counter() - start


def main() -> None:
    from xcluster.env.snapshot import take_snapshot

    packages = take_snapshot().packages
    if "torch" not in packages:
        sys.exit("install the rl extra first: the figures are for an environment with torch")
    print(f"{len(packages)} packages, torch {packages['torch'].version}; medians of {ROUNDS} new processes")
    print(f"{'':34}{'cold adds':>10}{'warm adds':>11}{'warm / bare':>13}")
    for name, code in CASES.items():
        bare, cold, warm = [], [], []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as home:
                bare.append(seconds("pass", home))
                cold.append(seconds(f"{PRELUDE}; {code}", home))
                warm.append(seconds(f"{PRELUDE}; {code}", home))
        base, first, later = map(statistics.median, (bare, cold, warm))
        print(f"{name:34}{first - base:9.2f}s{later - base:10.2f}s{later / base:12.1f}x")


if __name__ == "__main__":
    main()
