import importlib.util
import os
import subprocess
import sys
import sysconfig

import numpy as np
import pytest

import rlxbuf as rb

DOWNSTREAM = """
from libc.stdint cimport int64_t, uintptr_t
from rlxbuf_api cimport RLXBUF_ANY_RANK, RLXBUF_CUDA, RLXBUF_WRITABLE, rlxbuf_get_view, rlxbuf_native_fn, rlxbuf_view

ANY_RANK, CUDA, WRITABLE = RLXBUF_ANY_RANK, RLXBUF_CUDA, RLXBUF_WRITABLE

cdef struct Particle:
    unsigned char alive
    double x
    float v[3]

def describe(buffer, dtype, int ndim, int flags):
    cdef rlxbuf_view view
    rlxbuf_get_view(buffer, dtype, ndim, flags, &view)
    return <uintptr_t>view.data, [view.shape[k] for k in range(view.ndim)], view.size, view.nbytes, view.device

cdef int count_up(void *const *args, const int64_t *dims, int64_t begin, int64_t end) noexcept nogil:
    cdef int64_t i
    for i in range(begin, end):
        (<float *>args[0])[i] = dims[0] + i
    return 0

cdef rlxbuf_native_fn native = count_up
NATIVE = <uintptr_t>native

def double_corner(float[:, ::1] x):
    x[x.shape[0] - 1, x.shape[1] - 1] *= 2

def speed(Particle[::1] particles):
    return particles[1].v[2]
"""
CC = [*os.environ.get("CC", "cc").split(), f"-I{rb.get_include()}", "-Werror=incompatible-pointer-types"]


def run(*command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def downstream(tmp_path_factory):
    """An extension built from nothing of ours but the folder that get_include() names."""
    folder = tmp_path_factory.mktemp("downstream")
    (folder / "downstream.pyx").write_text(DOWNSTREAM)
    run(sys.executable, "-m", "cython", "-3", "-I", rb.get_include(), "downstream.pyx", folder=folder)
    link = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    python = f"-I{sysconfig.get_path('include')}"
    run(*CC, python, "-shared", "-fPIC", *link, "downstream.c", "-o", "downstream.so", folder=folder)
    spec = importlib.util.spec_from_file_location("downstream", folder / "downstream.so")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_header_stands_alone_as_strict_c(tmp_path):
    (tmp_path / "kernel.c").write_text('#include "rlxbuf.h"\n#include "rlxbuf.h"\nrlxbuf_native_fn kernel;\n')
    run(*CC, "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-c", "kernel.c", folder=tmp_path)
    assert (tmp_path / "kernel.o").exists()


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (1, 2, 1, 2, 1, 2)])
def test_view_gives_the_address_and_shape(downstream, device, shape):
    buffer = rb.zeros(shape, rb.i16, device)
    flags, number = (0, -1) if device == "cpu" else (downstream.CUDA, 0)
    for ndim in (len(shape), downstream.ANY_RANK):
        found = downstream.describe(buffer, rb.i16, ndim, flags | downstream.WRITABLE)
        assert found == (buffer.ptr, list(shape), buffer.size, buffer.nbytes, number)


def test_view_checks_what_the_extension_asks_for(downstream, cuda):
    host, frozen = rb.zeros(2, rb.u8), rb.wrap(b"ab")
    assert downstream.describe(frozen, "uint8", 1, 0)[0] == frozen.ptr
    for arguments, error, message in [
        ((np.zeros(2), rb.f64, 1, 0), TypeError, "got ndarray.*rb.wrap"),
        ((None, rb.u8, 1, 0), TypeError, "got NoneType"),
        ((host, rb.i8, 1, 0), rb.DTypeError, "asks for i8"),
        ((host, None, 1, 0), rb.DTypeError, "a dtype was expected"),
        ((host, rb.u8, 2, 0), rb.ShapeError, "asks for rank 2"),
        ((host, rb.u8, 1, 64), ValueError, "unknown flags"),
        ((host, rb.u8, 1, downstream.CUDA), rb.DeviceError, "cannot use a buffer on cpu"),
        ((host.to_device(cuda), rb.u8, 1, 0), rb.DeviceError, "cannot use a buffer on cuda:0"),
        ((frozen, rb.u8, 1, downstream.WRITABLE), rb.LayoutError, "read-only"),
    ]:
        with pytest.raises(error, match=message):
            downstream.describe(*arguments)
    with pytest.raises(rb.CaptureError, match="extension's access"), rb.capture():
        downstream.describe(host, rb.u8, 1, 0)


def test_device_view_is_ready_on_the_legacy_stream(downstream, cuda):
    from buffer.foreign import OtherLibrary
    from cudasim.harness import open_gpu

    with open_gpu() as gpu:
        buffer = rb.full(2, 7, rb.i32, cuda, stream=rb.Stream(cuda))
        copy = OtherLibrary(gpu).read_later(downstream.describe(buffer, rb.i32, 1, downstream.CUDA)[0], 8, 1)
        assert gpu.download(copy, 2, np.int32).tolist() == [7, 7]


def test_cython_function_is_a_native_kernel(downstream):
    out = rb.zeros(3, rb.f32)
    rb.Program("count_up", [rb.Out("x", rb.f32, "n")], native=downstream.NATIVE).compile().run(out)
    assert out.tolist() == [3, 4, 5]


def test_typed_memoryview_writes_in_place_and_checks_the_type(downstream):
    buffer = rb.array([[1, 2], [3, 4]], rb.f32)
    downstream.double_corner(buffer)
    assert buffer.tolist() == [[1, 2], [3, 8]]
    with pytest.raises(ValueError, match="dtype mismatch"):
        downstream.double_corner(buffer.view(rb.i32))
    with pytest.raises(BufferError, match="read-only"):
        downstream.double_corner(rb.wrap(bytes(4)).view(rb.f32, (1, 1)))


def test_typed_memoryview_reads_records(downstream):
    particles = rb.zeros(2, rb.struct("Particle", alive=rb.u8, x=rb.f64, v=(rb.f32, 3)))
    particles[1] = (1, 2.0, (3, 4, 5))
    assert downstream.speed(particles) == 5
