import contextlib
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xcluster.code.manifest import MAX_FILES, MAX_MANIFEST_BYTES, MAX_TOTAL_BYTES, File, Manifest
from xcluster.errors import InputError

HASH = "a" * 64
FORMAT_1 = {"format": 1, "files": [["p/é a.py", HASH, 3, True]], "folders": ["p/e"], "roots": ["p"], "workdir": "p"}


def read(**changes):
    return Manifest.from_json(json.dumps(FORMAT_1 | changes).encode())


def test_format_1_opens():
    assert read() == Manifest((File("p/é a.py", HASH, 3, True),), ("p/e",), ("p",), "p")


@given(st.sets(st.binary(min_size=1, max_size=20).filter(lambda raw: not {0, 47} & set(raw)), max_size=5))
def test_any_file_name_survives_a_round_trip(names):
    manifest = Manifest(tuple(File("d/x" + os.fsdecode(name), HASH, 1) for name in sorted(names)))
    copy = Manifest.from_json(manifest.to_json())
    assert (copy, copy.digest) == (manifest, manifest.digest)


def test_the_digest_covers_every_field():
    changes = [{}, {"files": [["p/é a.py", HASH, 3, False]]}, {"folders": []}, {"roots": []}, {"workdir": "."}]
    assert len({read(**change).digest for change in changes}) == len(changes)


@pytest.mark.parametrize("path", ["../x", "a/../../x", "/x", "..", "a//b", "a/./b", "", "a\0", ".xcluster-job/lock"])
def test_an_entry_that_leaves_its_folder_is_refused_by_name(path):
    for change in ({"files": [[path, HASH, 1, False]]}, {"folders": [path]}, {"roots": [path]}, {"workdir": path}):
        with pytest.raises(InputError) as caught:
            read(**change)
        assert repr(path) in str(caught.value)


@pytest.mark.parametrize("paths", [["a", "a"], ["a", "a b", "a/b"], ["p"], ["p/e"], ["."]])
def test_a_path_cannot_be_two_things(paths):
    with pytest.raises(InputError, match="listed twice"):
        read(files=[[path, HASH, 1, False] for path in paths])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "newer xcluster"),
        ({"files": [["a", HASH, MAX_TOTAL_BYTES + 1, False]]}, "512 MiB"),
        ({"files": [["a", "../" + HASH[3:], 1, False]]}, "malformed"),
        ({"files": [["a", HASH, -1, False]]}, "malformed"),
        ({"folders": ["a"] * (MAX_FILES + 1)}, "at most 50,000"),
        ({"workdir": "x" * 300}, "too long"),
    ],
)
def test_limits_are_stated(change, message):
    with pytest.raises(InputError, match=message):
        read(**change)


@pytest.mark.parametrize("data", [b"", b"\xff", b"[" * 100_000, b" " * (MAX_MANIFEST_BYTES + 1)], ids=len)
def test_what_is_not_a_manifest_is_refused(data):
    with pytest.raises(InputError):
        Manifest.from_json(data)


@given(
    st.sampled_from(list(FORMAT_1)),
    st.recursive(st.none() | st.integers() | st.text("./a\ud800") | st.just(HASH), st.lists, max_leaves=8),
)
def test_any_json_is_refused_or_stays_inside(key, value):
    with contextlib.suppress(InputError):
        manifest = read(**{key: value})
        for path in [*(file.path for file in manifest.files), *manifest.folders, *manifest.roots, manifest.workdir]:
            assert (os.path.normpath(os.path.join("/job", path)) + "/").startswith("/job/")
