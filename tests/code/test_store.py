import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from xcluster.code.store import BlobStore
from xcluster.errors import InputError, XClusterError


def put(store, data):
    sha256 = hashlib.sha256(data).hexdigest()
    store.put(sha256, data)
    return sha256


def test_only_what_is_not_stored_is_missing(tmp_path):
    stored = put(BlobStore(tmp_path), b"a")
    assert BlobStore(tmp_path).missing([stored, "0" * 64, "0" * 64]) == ["0" * 64]
    assert BlobStore(tmp_path).read(stored) == b"a"


def test_content_with_another_hash_is_not_stored(tmp_path):
    with pytest.raises(InputError, match="another hash"):
        BlobStore(tmp_path).put("0" * 64, b"a")
    assert not list(tmp_path.iterdir())


def test_a_name_that_is_no_hash_never_becomes_a_path(tmp_path):
    (tmp_path / "neighbour").write_text("private")
    with pytest.raises(InputError, match="not a SHA-256"):
        BlobStore(tmp_path / "store").read("../neighbour")


def test_a_damaged_copy_is_dropped_so_that_it_is_sent_again(tmp_path):
    store = BlobStore(tmp_path)
    sha256 = put(store, b"whole")
    (tmp_path / sha256).write_bytes(b"wh")
    with pytest.raises(XClusterError, match="damaged"):
        store.read(sha256)
    assert store.missing([sha256]) == [sha256]


def test_pruning_drops_the_least_recently_used_and_spares_what_is_in_use(tmp_path):
    store = BlobStore(tmp_path, max_bytes=30_000)
    kept, reread, asked_for, *unused = (put(store, bytes([number]) * 10_000) for number in range(5))
    store.read(reread)
    store.missing([asked_for])
    store.prune({kept})
    assert store.missing([kept, reread, asked_for, *unused]) == unused


def test_writers_and_pruners_can_share_a_root(tmp_path):
    shared = {hashlib.sha256(b"shared").hexdigest()}

    def work(number):
        store = BlobStore(tmp_path, max_bytes=0)
        put(store, b"%d" % number)
        sha256 = put(store, b"shared")
        store.prune(shared)
        return store.read(sha256)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, range(200))) == {b"shared"}
    assert {path.name for path in tmp_path.iterdir()} == shared
