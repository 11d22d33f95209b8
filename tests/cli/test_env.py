import json
import re

import pytest

from support.cli import xcluster
from support.cluster import Cluster
from support.venvs import make_venv


@pytest.fixture
def pair(tmp_path):
    venvs = [make_venv(tmp_path / name, bare=True) for name in "ab"]
    for venv in venvs:
        venv.add("same", "1.0")
    return venvs


def test_a_snapshot_holds_no_credentials(pair, tmp_path):
    origin = {"url": "https://me:secret@example.org/lab.git?key=secret", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    pair[0].add("lab", "1.0", metadata={"direct_url.json": json.dumps(origin)})
    variables = {"PIP_INDEX_URL": "https://me:secret@example.org", "XCLUSTER_TOKEN": "secret"}
    done = xcluster("env", "snapshot", "--python", pair[0].python, "-o", tmp_path / "a.json", env=variables)
    text = (tmp_path / "a.json").read_text()
    assert done.stdout == "" and "example.org/lab.git" in text and "secret" not in text


def test_equal_environments_at_other_paths_do_not_differ_however_the_snapshot_was_saved(pair, tmp_path):
    text = xcluster("env", "snapshot", "--python", pair[0].python).stdout
    (tmp_path / "a.json").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert "no differences" in xcluster("env", "diff", tmp_path / "a.json", pair[1].root).stdout


def test_differences_stand_side_by_side(pair):
    a, b = pair
    a.add("lab", "1.26.4")
    b.add("lab", "2.2.6")
    a.add("only-a", "1.0")
    a.add("fork", "1.0", {"fork.py": "GAIN = 1"})
    b.add("fork", "1.0", {"fork.py": "GAIN = 2"})
    text = xcluster("env", "diff", a.python, b.python, expect=1).stdout
    rows = [re.split(r" {2,}", line.strip()) for line in text.splitlines()[3:]]
    assert rows[1:] == [["lab", "1.26.4", "2.2.6", "major"], ["only-a", "1.0", "not installed", "missing"]]
    assert rows[0][::3] == ["fork", "source"] and a.python in text and b.python in text
    listed = json.loads(xcluster("env", "diff", a.python, b.python, "--json", expect=1).stdout)["differences"]
    assert listed[2] == {"subject": "only-a", "a": "1.0", "b": None, "kind": "missing"}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["diff", "absent.json"], "absent.json: no such file"),
        (["snapshot", "-o", "absent/a.json"], "cannot write absent/a.json"),
        (["sync", "--from", "a.json", "--address", "head:8010"], "cannot be combined"),
    ],
)
def test_bad_input_is_named_with_exit_2(args, message, tmp_path):
    assert message in xcluster("env", *args, cwd=tmp_path, expect=2).stderr


def test_a_snapshot_is_synced_into_a_master_whose_copy_a_refused_worker_then_joins_from(tmp_path):
    """With the real index. The master is itself a synced copy, which keeps its environment small."""
    small = make_venv(tmp_path / "small", bare=True)
    small.install("six==1.16.0")
    downloads = {"UV_CACHE_DIR": str(tmp_path / "downloads")}
    xcluster("env", "snapshot", "--python", small.python, "-o", "small.json", cwd=tmp_path)
    master = xcluster("env", "sync", "--from", "small.json", cwd=tmp_path, env=downloads).stdout.strip()

    worker = make_venv(tmp_path / "worker")
    worker.disguise("numpy", "1.20.0")
    with Cluster(tmp_path, cpus=0, python=master) as cluster:
        cluster.cli("connect", "--address", cluster.address, python=worker.python, expect=1)
        cluster.add_worker("--sync", python=worker.python, env=downloads)
        script = """
            import sys, six, xcluster
            xcluster.connect()
            @xcluster.remote_class
            class Where:
                def tell(self):
                    return f"{six.__version__} {sys.executable}"
            print(Where().tell())
        """
        ran = cluster.run(script, python=master).stdout.split()
        again = json.loads(cluster.cli("env", "sync", "--json", python=worker.python, env=downloads).stdout)
    assert again == {"ok": True, "python": ran[1], "reused": True, "findings": []}
    assert ran[0] == "1.16.0" and ran[1].startswith(str(cluster.home))
