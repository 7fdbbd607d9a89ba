"""Exchange with numba-cuda, through the CUDA array interface and its streams. Needs hardware."""

import numpy as np
from runtime.support import add, ints, stall, values

import rlxbuf as rb


def test_a_numba_kernel_works_in_our_memory_after_our_stream(numba_cuda):
    @numba_cuda.jit("void(int32[::1])")
    def double(x):
        x[0] *= 2

    x, ours = ints([0], "cuda"), rb.Stream()
    stall(ours)
    x.fill(7, stream=ours)
    double[1, 1](x)
    numba_cuda.synchronize()
    assert values(x) == [14]


def test_our_work_waits_for_numbas_stream_and_shares_its_memory(numba_cuda):
    stream, source = numba_cuda.stream(), numba_cuda.to_device(np.full(2, 7, np.int32))
    array = numba_cuda.to_device(np.zeros(2, np.int32), stream=stream)
    stall(stream)
    array.copy_to_device(source, stream=stream)
    x, ours = rb.wrap(array), rb.Stream()
    assert (x.to_host(stream=ours).tolist(), x.ptr) == ([7, 7], array.__cuda_array_interface__["data"][0])


def test_a_numba_stream_can_carry_our_work(numba_cuda):
    stream = numba_cuda.stream()
    array = numba_cuda.to_device(np.full(2, 5, np.int32), stream=stream)
    add("cuda").run(array, ints([1, 1], "cuda"), stream=stream)
    seen = array.copy_to_host(stream=stream)
    stream.synchronize()
    assert seen.tolist() == [6, 6]
