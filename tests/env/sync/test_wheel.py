import io
import subprocess
import zipfile

from support.venvs import make_venv
from xcluster import __version__
from xcluster.env.snapshot import take_snapshot
from xcluster.env.sync.wheel import build_wheel, required_names


def test_the_wheel_installs_the_same_xcluster_which_can_copy_itself_in_turn(tmp_path):
    name, data = build_wheel()
    (tmp_path / name).write_bytes(data)
    venv = make_venv(tmp_path / "venv", bare=True)
    venv.install("--no-deps", tmp_path / name)

    installed = take_snapshot(venv.python, deep=True)
    package = installed.packages["xcluster-orchestrator"]
    assert (package.version, dict(package.problems), dict(package.edited)) == (__version__, {}, {})
    assert installed.xcluster_source == take_snapshot().xcluster_source
    assert (venv.root / "bin" / "xcluster").exists()

    code = "import sys, xcluster.env.sync.wheel as w; sys.stdout.buffer.write(w.build_wheel()[1])"
    assert subprocess.run([venv.python, "-c", code], capture_output=True, check=True, cwd=tmp_path).stdout == data


def test_the_wheel_holds_data_files_and_no_bytecode():
    names = zipfile.ZipFile(io.BytesIO(build_wheel()[1])).namelist()
    assert {"xcluster/py.typed", "xcluster_cli/main.py"} <= set(names)
    assert not [name for name in names if name.endswith(".pyc")]


def test_the_wheel_needs_grpc_but_not_torch():
    assert required_names(build_wheel()[1]) & {"grpcio", "torch"} == {"grpcio"}
