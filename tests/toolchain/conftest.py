import ctypes
import shutil

import numpy as np
import pytest

from rlxbuf.errors import DeviceError
from rlxbuf.toolchain import _cc, _nvrtc, _sources

C_TYPES = {"float32": "f32", "float64": "f64", "int32": "i32", "int64": "i64", "uint8": "u8", "uint32": "u32"}
C_TYPES |= {"uint64": "u64", "uint16": "u16", "bfloat16": "bf16", "float16": "f16"}
C_TYPES |= {"float8_e4m3fn": "f8e4m3", "float8_e5m2": "f8e5m2"}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache in place of the user's."""
    folder = tmp_path / "compile cache"
    monkeypatch.setenv("RLXBUF_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(params=["gcc", "clang"])
def compiler(request, monkeypatch):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    monkeypatch.setenv("CC", request.param)
    return request.param


@pytest.fixture
def nvrtc():
    try:
        _nvrtc.version()
    except DeviceError as error:
        pytest.skip(str(error))
    return _nvrtc


@pytest.fixture
def loop_source():
    """Wrap a body in the loop that a kernel has. Keywords give each parameter's C type."""

    def make(body, name="run", **types):
        params = ", ".join(f"{c_type} *RLX_RESTRICT {param}" for param, c_type in types.items())
        return (
            _sources.read("prelude.h")
            + f"""
            RLX_FN void {name}_body(i64 i, {params}) {{ {body} }}
            void {name}(i64 n, {params}) {{ for (i64 i = 0; i < n; i++) {name}_body(i, {", ".join(types)}); }}
        """
        )

    return make


@pytest.fixture
def run(loop_source):
    """Run a body for ``count`` indices over NumPy arrays, given by name."""

    def call(body, count, **arrays):
        source = loop_source(body, **{name: C_TYPES[array.dtype.name] for name, array in arrays.items()})
        library = _cc.load(source, what="the test's kernel")
        assert all(isinstance(array, np.ndarray) and array.flags.c_contiguous for array in arrays.values())
        function = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(arrays))(
            library.address("run", "it")
        )
        function(count, *(array.ctypes.data for array in arrays.values()))

    return call
