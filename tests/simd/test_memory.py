import numpy as np

from manyfit.simd.memory import allocate_aligned, as_kernel_input


def test_aligned_buffers_start_on_64_byte_boundary():
    buffers = [allocate_aligned(size) for size in range(1, 40)]
    assert [len(buffer) for buffer in buffers] == list(range(1, 40))
    assert all(buffer.ctypes.data % 64 == 0 for buffer in buffers)


def test_kernel_input_is_read_only_view_and_leaves_source_writeable():
    source = np.zeros((3, 2), np.float32)
    view = as_kernel_input(source)
    assert np.shares_memory(view, source)
    assert (view.flags.writeable, source.flags.writeable) == (False, True)
