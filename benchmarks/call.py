"""An empty call against a bare Unix-socket round trip, with every process on one core. Needs no peer and no root."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path


def microseconds(system):
    script = Path(__file__).with_name("systems") / f"on_{system}.py"
    output = subprocess.check_output([sys.executable, script, "pinned"], text=True)
    return json.loads(output.rpartition("RESULT ")[2])["call_pinned"]


os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
rounds = [(microseconds("xcluster"), microseconds("floor")) for _ in range(5)]
call, floor = map(statistics.median, zip(*rounds, strict=True))
print(f"empty call {call:.1f} µs, bare round trip {floor:.1f} µs: {call / floor:.2f} times")
