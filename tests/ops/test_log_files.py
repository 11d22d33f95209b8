import os
import time

from hypothesis import given
from hypothesis import strategies as st

from xcluster.host import logs

pieces = st.lists(st.text("ab\n", min_size=1, max_size=12).map(str.encode), min_size=1, max_size=20)


@given(pieces, st.integers(0, 200), st.integers(0, 8))
def test_positions_and_tails_mean_the_same_through_rotations(written, offset, lines):
    log, writer, whole = logs.output_log("a-rotated"), logs.OutputWriter("a-rotated", 30), b"".join(written)
    log.remove()
    for piece in written:
        writer.write(piece)
    writer.close()

    kept = log.read(0)
    assert min(len(whole), 19) <= len(kept.data) <= 60
    assert (kept.data, kept.size) == (whole[kept.offset :], len(whole))
    assert log.read(offset, 7).data == whole[max(offset, kept.offset) :][:7]
    assert log.tail(lines).data == b"".join(kept.data.splitlines(keepends=True)[-lines:] if lines else [])


def test_a_file_that_others_hold_open_is_rotated_under_them(tmp_path):
    log, whole = logs.Log(tmp_path / "master.log"), b""
    with log.path.open("ab", 0) as held:
        for number in range(100):
            whole += (line := b"line %d\n" % number)
            held.write(line)
            logs.rotate_in_place(log, 100)

    kept = log.read(0)
    assert 100 < len(kept.data) < 220
    assert kept.data == whole[kept.offset :]


def test_pruning_removes_the_expired_then_the_oldest_and_spares_the_running(tmp_path, monkeypatch):
    monkeypatch.setenv("XCLUSTER_HOME", str(tmp_path))
    for name, days in {"running": 30, "expired": 8, "older": 2, "newer": 1}.items():
        writer = logs.OutputWriter(name)
        writer.write(b"x" * 100)
        writer.close()
        os.utime(logs.output_log(name).path, (time.time() - days * 86400,) * 2)

    def left(max_bytes):
        logs.prune_output({"running"}, max_bytes)
        return {path.stem for path in tmp_path.glob("logs/output/*")}

    assert left(1000) == {"running", "older", "newer"}
    assert left(200) == {"running", "newer"}
