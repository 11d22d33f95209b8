"""Which modules travel. Each case runs in an interpreter of its own, since the answer depends on its state."""

import json
import os
import subprocess
import sys
import textwrap
import zipfile

import pytest

from support.files import write_files

PRELUDE = """
import importlib, json, os, site, sys
from xcluster.code.collect import Collector

def shipped(*modules, collector=None):
    manifest = (collector or Collector()).collect(modules).manifest
    return sorted(os.path.relpath(file.path, manifest.workdir) for file in manifest.files)

def answer(value):
    print(json.dumps(value, default=os.path.relpath))
"""


@pytest.fixture
def drive(tmp_path):
    def drive(files, code, **variables):
        folder = write_files(tmp_path / "project", {**files, "run.py": PRELUDE + textwrap.dedent(code)})
        output = subprocess.check_output([sys.executable, "-B", "run.py"], cwd=folder, env=os.environ | variables)
        return json.loads(output)

    return drive


def test_own_modules_are_told_from_installed_ones_without_importing_any(drive):
    files = {"mine.py": "1/0", "pkg/__init__.py": "1/0", "pkg/sub.py": "1/0", "space/deep/m.py": "1/0", "numpy/": ""}
    own = {"mine": "mine.py", "pkg.sub": "pkg/sub.py", "space.deep": "space/deep", "space.deep.m": "space/deep/m.py"}
    others = ["numpy", "numpy.linalg", "os.path", "sys", "xcluster.code", "__main__", "absent", "mine.x", "", ".", "/"]
    names = [*own, *others]
    assert drive(files, f"answer({{n: Collector().own_source(n) for n in {names}}})") == own | dict.fromkeys(others)


def test_editable_and_target_installs_are_environment_but_a_hand_made_link_is_not(drive, tmp_path):
    files = {
        "../site-packages/lib.pth": f"{tmp_path}/checkout",
        "../site-packages/lib-1.dist-info/RECORD": "lib.pth,,",
        "../site-packages/mine.pth": f"{tmp_path}/loose",
        "../checkout/lib.py": "",
        "../loose/linked.py": "",
        "vendored/__init__.py": "",
        "dist-1.dist-info/RECORD": "vendored/__init__.py,,",
    }
    assert drive(files, "site.addsitedir('../site-packages'); answer(shipped('lib', 'linked', 'vendored'))") == [
        "../loose/linked.py",
        "run.py",
    ]


def test_loose_modules_of_a_project_that_is_installed_editable_still_travel(drive, tmp_path):
    files = {"../site-packages/_editable_lib.pth": f"{tmp_path}/project", "../site-packages/lib-1.dist-info/RECORD": ""}
    files |= {"lib/__init__.py": "", "helper.py": ""}
    code = "site.addsitedir('../site-packages'); answer(shipped('lib', 'helper'))"
    assert drive(files, code) == ["helper.py", "run.py"]


def test_pythonpath_is_own_code_unless_it_shadows_a_distribution(drive, tmp_path):
    files = {"../extra/numpy/__init__.py": "", "../extra/tools.py": "", "../extra/unused.py": ""}
    code = "answer(shipped('numpy', 'tools'))"
    assert drive(files, code, PYTHONPATH=str(tmp_path / "extra")) == ["../extra/tools.py", "run.py"]


def test_an_imported_module_travels_though_ignored_and_a_guessed_one_does_not(drive):
    files = {".gitignore": "log*\ngen/", "agent.py": "def f():\n    import logic", "logic.py": "from gen import stub"}
    files |= {"gen/stub.py": "", "logbook.py": "", "logged.py": "", "logs/__init__.py": "x = 'logs.a'"}
    code = "importlib.import_module('log' + 'ged'); answer(shipped('agent'))"
    assert drive(files, code) == ["agent.py", "gen/stub.py", "logged.py", "logic.py", "run.py"]


def test_a_module_named_like_a_secret_travels_only_if_an_actor_imports_it(drive):
    files = {"credentials.py": "", "agent.py": "import credentials"}
    assert drive(files, "import credentials; answer([shipped(), shipped('agent')])") == [
        ["agent.py", "run.py"],
        ["agent.py", "credentials.py", "run.py"],
    ]


def test_modules_that_a_computed_name_may_reach_travel_and_other_folders_do_not(drive):
    wanted = ["beside.py", "pkg/__init__.py", "pkg/deep/any.py", "plugins/a.py"]
    unwanted = ["scratch/x.py", "env/pyvenv.cfg", "env/__init__.py", "pkg/data.bin", "notes.txt"]
    code = "load = lambda name: importlib.import_module(f'plugins.{name}'); answer(shipped())"
    assert drive(dict.fromkeys(wanted + unwanted, ""), code) == [*wanted, "run.py"]


def test_roots_keep_the_drivers_order_and_later_ones_move_nothing(drive):
    files = {"../a/one.py": "import two", "../b/two.py": "", "../a/twin.py": "", "../b/twin.py": ""}
    code = """
        collector = Collector()
        sys.path.append("../a")
        before = collector.collect(["one"]).manifest
        sys.path.insert(0, "../b")
        after = collector.collect([]).manifest
        assert set(before.files) < set(after.files) and before.workdir == after.workdir
        answer([os.path.relpath(root, after.workdir) for root in after.roots])
    """
    assert drive(files, code) == ["../b", ".", "../a"]


def test_links_loops_pipes_and_broken_files_beside_the_script_do_no_harm(drive):
    code = """
        for link, target in {"pkg": "../real", "../real/loop": ".", "self.py": "self.py"}.items():
            os.symlink(target, link)
        os.mkfifo("pipe.py")
        importlib.invalidate_caches()
        answer(shipped("pkg", "broken", "pipe", "self"))
    """
    files = {"../real/__init__.py": "", "broken.py": b"def (:\0\xff"}
    assert drive(files, code) == ["broken.py", "pkg/__init__.py", "run.py"]


def test_a_zip_on_the_path_travels_whole(drive, tmp_path):
    with zipfile.ZipFile(tmp_path / "lib.zip", "w") as archive:
        archive.writestr("zipped/__init__.py", "")
    assert drive({}, "sys.path.append('../lib.zip'); import zipped; answer(shipped('zipped'))") == [
        "../lib.zip",
        "run.py",
    ]


def test_a_running_job_keeps_the_version_that_the_driver_runs_until_it_reloads(drive):
    code = """
        import agent
        collector = Collector()
        first = collector.collect(["agent"])
        open("agent.py", "w").write("import late")
        open("late.py", "w").close()
        assert collector.collect(["agent"]) is first
        importlib.invalidate_caches()
        importlib.reload(agent)
        bundle = collector.collect([])
        answer([bundle.read(file.sha256).decode() for file in bundle.manifest.files][:2])
    """
    assert drive({"agent.py": "x = 1"}, code) == ["import late", ""]
