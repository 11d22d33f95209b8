"""The job gate, on a cluster with two workers whose environments differ from the driver's."""

import json
import textwrap

import pytest

from support.cluster import Cluster, run_script
from support.venvs import make_venv

FRAME = "class Frame:\n    def {}(self): return 1\n"
PARSER = "def parse(text):\n    return {!r}.index(text)\n"
PRELUDE = """
import atexit, json, sys, warnings, xcluster

seen = []
warnings.simplefilter("always")
warnings.showwarning = lambda message, *_: seen.extend(getattr(message, "findings", ()))
atexit.register(lambda: print(json.dumps([[f.kind, f.subject] for f in seen])))

def refusal(action):
    try:
        action()
    except xcluster.EnvironmentMismatchError as error:
        return str(error)
"""


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    driver, full, poor = venvs = [make_venv(folder / name) for name in ("driver", "full", "poor")]
    for venv in (driver, full):
        venv.add("onlyone", "1.0")
    driver.add("nowhere", "1.0")
    for venv in venvs:
        ours = venv is driver
        venv.add("counted", "1.0", {"counted.py": f"open({str(folder / 'imports')!r}, 'a').write('.')"})
        venv.add("major", "1.0" if ours else "2.0")
        venv.add("frames", "1.0" if ours else "1.1", {"frames.py": FRAME.format("applymap" if ours else "map")})
        venv.add("dates", "1.1" if ours else "1.0", {"dates.py": PARSER.format(["M", "ME"] if ours else ["M"])})
        result = "class Old: pass\ndef make(): return Old()" if ours else "class New: pass\ndef make(): return New()"
        venv.add("results", "1.0" if ours else "1.1", {"results.py": result})
        venv.add("crashing", "1.0" if ours else "1.1", {"crashing.py": "" if ours else "import os; os.abort()"})
    with Cluster(folder, cpus=0, python=driver.python) as cluster:
        cluster.add_worker(cpus=8, python=poor.python)
        cluster.add_worker(cpus=3, python=full.python)
        yield cluster, driver, full


def drive(world, source, policy=None):
    """What the script printed, and the kinds and subjects of its warnings."""
    cluster, driver, _ = world
    script = f"{PRELUDE}\nxcluster.connect(policy={policy!r})\n{textwrap.dedent(source)}"
    *lines, last = cluster.run(script, python=driver.python).stdout.splitlines()
    return "\n".join(lines), json.loads(last)


def test_actors_go_only_to_the_worker_that_passes(world):
    printed, warned = drive(
        world,
        """
        import onlyone
        @xcluster.remote_class
        class Job:
            def where(self):
                return onlyone and sys.executable
        jobs = [Job() for _ in range(3)]
        print(*{job.where() for job in jobs})
        """,
    )
    assert (printed, warned) == (world[2].python, [])


def test_a_job_that_no_worker_can_load_is_refused_with_a_fix_for_each(world):
    printed, _ = drive(
        world,
        """
        import crashing, nowhere
        class Lacking:
            module = nowhere
        class Crashing:
            module = crashing
        print(refusal(xcluster.remote_class(Lacking)), refusal(xcluster.remote_class(Crashing)))
        """,
    )
    assert printed.count("pip install nowhere==1.0") == 2
    assert "importing crashing fails" in printed and "SIGABRT" in printed


def test_a_warning_appears_once_for_many_actors_workers_and_calls(world):
    source = """
        import major
        @xcluster.remote_class
        class Job:
            def where(self, anything):
                return major and sys.executable
        jobs = []
        print(refusal(lambda: jobs.extend(Job() for _ in range(10))) or len({job.where(major) for job in jobs}))
    """
    assert drive(world, source) == ("2", [["major-version", "major"]])
    assert "major-version" in drive(world, source, "strict")[0]


def test_a_package_that_appears_only_in_a_call_is_judged_with_the_class_s_code(world):
    printed, warned = drive(
        world,
        """
        import frames
        @xcluster.remote_class
        class Job:
            def apply(self, frame, really):
                return frame.applymap() if really else 0
        job = Job()
        print(len(seen), job.apply(frames.Frame(), False))
        """,
    )
    assert (printed, warned) == ("0 0", [["missing-attribute", "frames"]])


def test_a_call_that_brings_no_new_library_needs_no_new_trial(world):
    printed, _ = drive(
        world,
        f"""
        import counted, pathlib
        imports = pathlib.Path({str(world[0].folder / "imports")!r})
        @xcluster.remote_class
        class Job:
            module = counted
            def run(self, function):
                return function()
        job = Job()
        before = imports.read_text()
        print(job.run(lambda: counted.__name__), job.run(lambda: counted.__doc__), imports.read_text() == before)
        """,
    )
    assert printed == "counted None True"


def test_a_failure_that_no_check_could_foresee_is_traced_to_the_differing_package(world):
    printed, warned = drive(
        world,
        """
        import contextlib, dates, results
        @xcluster.remote_class
        class Job:
            def parse(self, text):
                return dates.parse(text)
            def make(self):
                return results.make()
            def refuse(self):
                raise KeyError("on purpose")
        job = Job()
        with contextlib.suppress(KeyError):
            job.refuse()
        print(job.parse("M"), len(seen), refusal(job.make))
        with contextlib.suppress(ValueError):
            job.parse("ME")
        """,
    )
    assert printed.startswith("0 0 ")
    assert all(fact in printed for fact in ("results (load-failure)", "1.0 on the driver", "1.1 on worker"))
    assert warned == [["suspected-cause", "dates"]]


def test_a_driver_that_upgraded_a_package_after_importing_it_is_told_to_restart(tmp_path):
    venv = make_venv(tmp_path / "venv")
    venv.add("lab", "1.0")
    source = f"""
        import lab, os, pathlib, time
        site = pathlib.Path({str(venv.site)!r})
        info = (site / "lab-1.0.dist-info").rename(site / "lab-2.0.dist-info")
        (info / "METADATA").write_text("Name: lab\\nVersion: 2.0\\n")
        os.utime(info / "RECORD", (time.time() + 5,) * 2)
        class Job:
            module = lab
        xcluster.connect()
        xcluster.remote_class(Job)()
    """
    done = run_script(PRELUDE + textwrap.dedent(source), tmp_path / "project", python=venv.python)
    assert json.loads(done.stdout) == [["stale-process", "lab"]]
