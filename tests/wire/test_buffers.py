import os

import numpy as np

from xcluster.wire import buffers

SIZE = 3 * buffers.MIN_REUSED_BYTES


def address_of(view):
    return np.frombuffer(view, np.uint8).ctypes.data


def test_a_block_is_used_again_only_when_not_even_a_slice_refers_to_it():
    buffers.trim()
    array = np.ndarray(SIZE, np.uint8, buffers.allocate(SIZE))
    first, corner = array.ctypes.data, array[:1]
    del array
    second = buffers.allocate(SIZE)
    assert address_of(second) != first
    del corner
    assert address_of(buffers.allocate(SIZE)) == first


def test_a_forked_childs_writes_stay_its_own():
    block = buffers.allocate(SIZE)
    block[0] = 1
    if not (pid := os.fork()):
        block[0] = 2
        os._exit(0)
    os.waitpid(pid, 0)
    assert block[0] == 1
