import re
import sys

import pytest

import rlxbuf as rb
from rlxbuf.runtime import _bindings

WITHOUT_CUDA = """
import rlxbuf as rb
assert not rb.cuda_available() and rb.devices() == ["cpu"]
assert rb.full(2, 7, rb.i32).tolist() == [7, 7]
rb.synchronize(), rb.release_pool(), rb.stats()
messages = set()
for call in (lambda: rb.zeros(1, rb.u8, "cuda"), lambda: rb.empty(1, rb.u8, pinned=True), rb.Stream):
    try:
        call()
    except rb.DeviceError as error:
        messages.add(str(error))
    else:
        raise AssertionError("no error")
(message,) = messages
print(message)
"""


def test_missing_bindings_are_named_and_the_cpu_works(run_python):
    message = run_python("import sys; sys.modules['cuda'] = None" + WITHOUT_CUDA)
    assert "CUDA bindings for Python cannot be imported" in message
    assert 'pip install ".[cuda]"' in message


def test_missing_nvrtc_is_named_and_the_cpu_works(cuda, run_python):
    hide = "from cuda.bindings import nvrtc\ndef fail(): raise RuntimeError('no libnvrtc')\nnvrtc.nvrtcVersion = fail"
    assert "NVRTC library cannot be loaded (no libnvrtc)" in run_python(hide + WITHOUT_CUDA)


def test_missing_driver_is_named_and_the_cpu_works(simulator, run_python):
    message = run_python(WITHOUT_CUDA, LD_LIBRARY_PATH="")
    assert "NVIDIA driver" in message
    assert "Fix: " in message


def test_missing_gpu_is_named_and_the_cpu_works(cuda, run_python):
    assert "finds no GPU. Fix: check nvidia-smi" in run_python(WITHOUT_CUDA, CUDA_VISIBLE_DEVICES="")


@pytest.mark.parametrize(
    ("function", "reply", "message"),
    [
        ("cuDriverGetVersion", (999, None), r"did not give its version \(CUDA_ERROR_UNKNOWN\)"),
        ("cuDriverGetVersion", (0, 11080), "supports CUDA 11, but NVRTC is from CUDA 1[23].*upgrade the driver"),
        ("cuGetProcAddress", (0, 0, 1), "lacks cuMemFreeAsync. Fix: install an NVIDIA driver"),
    ],
)
def test_an_unfit_driver_is_explained(cu, monkeypatch, function, reply, message):
    monkeypatch.setattr(cu, function, lambda *_: (cu.CUresult(reply[0]), *reply[1:]))
    with pytest.raises(rb.DeviceError, match=message):
        _bindings.addresses(["cuMemFreeAsync"], 12000)


def test_a_driver_that_does_not_start_is_explained(simulator, run_python):
    source = """
        import cudasim, rlxbuf as rb
        rb.Device("cuda")
        cudasim.fail_call(1, 3)
        try:
            rb.zeros(1, rb.u8, "cuda")
        except rb.DeviceError as error:
            print(error)
    """
    assert re.search(r"did not start \(CUDA_ERROR_NOT_INITIALIZED\).*'spawn'", run_python(source))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_import_loads_neither_numpy_nor_cuda_and_starts_no_thread(run_python):
    printed = run_python("""
        import os, sys
        import rlxbuf as rb
        rb.zeros(4, rb.f32).fill(1), rb.stats(), rb.synchronize(), rb.release_pool()
        print([name for name in ("numpy", "cuda") if name in sys.modules], len(os.listdir("/proc/self/task")))
        print([name for name in ("libcuda", "libnvrtc") if name in open("/proc/self/maps").read()])
    """)
    assert printed == "[] 1\n[]"
