"""Programs and stand-ins for other libraries, shared by the runtime's tests."""

import functools
import time
import types
from concurrent.futures import ThreadPoolExecutor

import cudasim

import rlxbuf as rb

_ADD = rb.Program("add", [rb.InOut("total", rb.i32, "n"), rb.In("x", rb.i32, "n")], body="total[i] += x[i];")
_SPIN = rb.Program(
    "spin",
    [rb.Out("unused", rb.u8, 1)],
    cuda=rb.CudaSource(
        """__global__ void spin(unsigned char *unused) {
            for (long long start = clock64(); clock64() - start < 100000000;) {}
        }""",
        block=1,
        grid=(1,),
    ),
)


@functools.cache
def add(device):
    """The kernel ``total += x``."""
    return _ADD.compile(device)


def stall(stream):
    """Delays a stream's later work. The simulator does so by itself, until somebody waits."""
    if not cudasim.is_simulated():
        # A kernel's first use compiles it, which would outlast the delay and hide a missing wait.
        device = stream.device if isinstance(stream, rb.Stream) else "cuda"
        rb.full(1, 1, rb.i32, device, stream=stream)
        add(device)
        _SPIN.compile(device).run(rb.empty(1, rb.u8, device, stream=stream), stream=stream)


def values(buffer):
    return buffer.to_host().tolist()


def ints(data, device):
    return rb.array(data, rb.i32, device)


def pinned(data):
    buffer = rb.empty(len(data), rb.i32, pinned=True)
    buffer.numpy()[:] = data
    return buffer


def foreign(handle):
    """Another library's stream object."""
    return types.SimpleNamespace(__cuda_stream__=lambda: (0, int(handle)))


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def blocks_fall_to(count):
    """Whether no more blocks stay alive. The driver reports the end of a graph later, from a thread of its own."""
    for _ in range(500):
        rb.release_pool()
        if rb.stats().live_blocks <= count:
            return True
        time.sleep(0.01)
    return False


class Lender:
    """Another library's array of int32 over a buffer's memory."""

    def __init__(self, buffer):
        self.buffer = buffer
        self.__cuda_array_interface__ = buffer.__cuda_array_interface__
