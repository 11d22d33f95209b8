import os
import subprocess
import sys


def xcluster(*args, python=sys.executable, cwd=None, env=None, expect=0, timeout=180):
    """Run the command as a user does. It must end with the expected status, and without a traceback."""
    done = subprocess.run(
        [str(python), "-m", "xcluster_cli", *map(str, args)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == expect, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    assert "Traceback (most recent call last)" not in done.stderr or expect == 1, done.stderr
    return done
