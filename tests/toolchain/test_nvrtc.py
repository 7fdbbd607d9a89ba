import enum
import os
import re
import sys
from types import SimpleNamespace

import pytest

from rlxbuf.errors import DeviceError, ProgramError
from rlxbuf.toolchain import _nvrtc, _sources

KERNEL = _sources.read("prelude.h")
KERNEL += 'extern "C" __global__ void run(f32 *x) { x[0] = x[1] * x[2] + x[3] / sqrt(x[4]); }'


def compile_cubin(source=KERNEL, arch=90):
    return _nvrtc.compile_cubin(source, arch=arch, what="program 'step'")[0]


def test_cubin_holds_ieee_arithmetic(nvrtc):
    cubin = compile_cubin()
    assert cubin.startswith(b"\x7fELF")
    assert set(re.findall(rb"\b((?:mul|add|fma|div|sqrt)[\w.]*\.f(?:32|64))", cubin)) == {
        b"mul.rn.f32",
        b"add.rn.f32",
        b"div.rn.f32",
        b"sqrt.rn.f32",
    }


def test_cubins_are_cached_by_architecture(nvrtc, cache, monkeypatch):
    cubins = [compile_cubin(arch=80), compile_cubin(arch=90)]
    monkeypatch.setattr(nvrtc, "_compile", None)
    assert [compile_cubin(arch=80), compile_cubin(arch=90)] == cubins
    assert len(set(cubins)) == len(os.listdir(cache)) == 2


def test_plain_functions_and_tables_work_as_in_c(nvrtc):
    source = """
        static const float table[2] = {1, 2};
        static float pick(int k) { return table[k]; }
        extern "C" __global__ void run(float *x, int k) { *x = pick(k); }
    """
    assert b"table" in compile_cubin(source)


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ('#line 7 "body"\n__global__ void run() { nowhere(); }', r'body\(7\): error: identifier "nowhere"'),
        ("__device__ int f(int x) { if (x) return 1; }", "missing return"),
        ("__global__ void run() {}\0 nonsense", "error"),
    ],
)
def test_mistake_is_an_error_with_the_log(nvrtc, source, complaint):
    with pytest.raises(ProgramError, match=rf"(?s)^program 'step' does not compile for CUDA.*{complaint}.*\nFix: "):
        compile_cubin(source)


@pytest.mark.parametrize(("arch", "fix"), [(20, r"an older NVRTC.*\[cuda12\]"), (990, r"a newer NVRTC.*\[cuda\]")])
def test_unsupported_architecture_names_the_fix(nvrtc, arch, fix):
    with pytest.raises(DeviceError, match=f"cannot compile program 'step' for sm_{arch}: it supports .*90.*{fix}"):
        compile_cubin(arch=arch)


def test_missing_bindings_are_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
    with pytest.raises(DeviceError, match=r'bindings for Python cannot be imported.*pip install "\.\[cuda\]"'):
        _nvrtc.version()


def test_missing_library_is_explained(monkeypatch):
    def absent():
        raise RuntimeError("libnvrtc.so not found\nand a list of folders")

    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", SimpleNamespace(nvrtcVersion=absent))
    with pytest.raises(DeviceError, match=r"NVRTC library cannot be loaded \(libnvrtc.so not found\).*\[cuda12\]"):
        _nvrtc.version()


def test_failing_call_is_named():
    status = enum.IntEnum("Result", ["NVRTC_ERROR_OUT_OF_MEMORY"])(1)

    def nvrtcGetCUBIN():
        return (status,)

    with pytest.raises(DeviceError, match="nvrtcGetCUBIN failed with NVRTC_ERROR_OUT_OF_MEMORY"):
        _nvrtc._call(nvrtcGetCUBIN)
