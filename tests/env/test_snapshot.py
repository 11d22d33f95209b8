import fcntl
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import xcluster
from xcluster.env.judge import drift, rules
from xcluster.env.settings import Settings
from xcluster.env.snapshot import Snapshot, take_snapshot
from xcluster.env.snapshot.model import MAX_SNAPSHOT_BYTES
from xcluster.env.snapshot.take import cache_folder
from xcluster.errors import InputError

SAMPLE = (Path(__file__).parent / "samples" / "snapshot-format-1.json").read_text()

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8) | st.sampled_from(["1.0", "editable", "/x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=5,
)


def test_a_snapshot_survives_json():
    snapshot = take_snapshot()
    assert Snapshot.from_json(snapshot.to_json()) == snapshot
    assert Snapshot.from_json(snapshot.to_json()).same_installation(snapshot)


def test_a_process_that_is_stuck_in_filling_the_cache_does_not_stop_a_snapshot(tmp_path, monkeypatch):
    monkeypatch.setenv("XCLUSTER_HOME", str(tmp_path))
    before = take_snapshot()
    (turn,) = Path(cache_folder()).glob("turn-*")
    with turn.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert take_snapshot().same_installation(before)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_first_format_still_opens(encoding):
    snapshot = Snapshot.from_json(SAMPLE.replace("\n", "\r\n").encode(encoding))
    assert (snapshot.python.minor, snapshot.protocol) == ("3.11", 1)
    assert snapshot.packages["numpy"].version == "1.26.4"
    assert snapshot.owner("labenv.tasks").origin == "editable"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "invalid JSON"),
        (b"[" * 100_000, "invalid JSON"),
        (b"{}", "no format number"),
        (b'{"format": 99}', "newer xcluster"),
        (SAMPLE.replace('"1.26.4"', "1.26").encode(), r"packages\.numpy\.\w+ is not a string"),
        (b" " * (MAX_SNAPSHOT_BYTES + 1), "8 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_snapshot_is_refused_with_its_cause(data, message):
    with pytest.raises(InputError, match=message):
        Snapshot.from_json(data)


@given(st.data(), JSON)
def test_any_change_to_a_snapshot_is_refused_or_can_be_judged(data, value):
    changed = holder = json.loads(SAMPLE)
    key = data.draw(st.sampled_from([*holder, *["packages"] * 10]))
    while isinstance(holder[key], dict) and holder[key] and data.draw(st.integers(0, 5)):
        holder = holder[key]
        key = data.draw(st.sampled_from(sorted(holder)))
    holder[key] = value
    try:
        snapshot = Snapshot.from_json(json.dumps(changed).encode())
    except InputError:
        return
    sides = rules.Side("a", Snapshot.from_json(SAMPLE.encode())), rules.Side("b", snapshot)
    for one, other in (sides, sides[::-1]):
        findings = rules.judge_admission(one, other, Settings()).findings + drift.changes(one.snapshot, other.snapshot)
        findings += rules.judge_health(other, Settings()).findings
        assert all(finding.kind in str(finding) for finding in findings)


def test_the_public_snapshot_is_plain_data_that_shows_later_changes():
    stored = json.loads(json.dumps(xcluster.environment_snapshot()))
    assert [f for f in xcluster.environment_changes(stored) if f.subject != "xcluster"] == []
    stored["packages"]["numpy"]["version"] = "0.9"
    (change,) = [f for f in xcluster.environment_changes(stored) if f.subject != "xcluster"]
    assert (change.severity, change.subject) == ("warning", "numpy")
    assert change.fix.endswith("numpy==0.9")
    with pytest.raises(InputError):
        xcluster.environment_changes({"numpy": "2.0"})
