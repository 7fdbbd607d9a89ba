"""Typed CPU and CUDA buffers, checked kernels and replayed steps for Python hot loops.

The names here, in ``rlxbuf.lang`` and in ``rlxbuf.safetensors`` are the whole public interface.
"""

try:
    from rlxbuf.runtime._core import get_num_threads, set_num_threads, simd_level
except ModuleNotFoundError as _error:
    raise ImportError(
        f"rlxbuf's extension modules are not built in {__path__[0]}. "
        "Fix: run `make build` in the checkout, or `pip install .` and then start Python from another folder."
    ) from _error

from rlxbuf._install import get_include
from rlxbuf.buffer._buffer import C_API as _C_API  # noqa: F401 - rlxbuf.h looks it up here
from rlxbuf.buffer._buffer import Buffer, DeviceBuffer, HostBuffer, from_dlpack, wrap
from rlxbuf.buffer._create import array, decode, empty, full, zeros
from rlxbuf.buffer._files import map_file
from rlxbuf.dispatch._backend import Backend, DispatchConfig, Outputs, backend
from rlxbuf.dtypes._dtype import BUILT_IN as _TYPES
from rlxbuf.dtypes._dtype import DType, dtype, is_lossless
from rlxbuf.dtypes._records import sparse_bsr, struct
from rlxbuf.errors import (
    BudgetError,
    CaptureError,
    CastError,
    DeviceError,
    DTypeError,
    Error,
    KernelError,
    LaneError,
    LayoutError,
    ProgramError,
    ProgramWarning,
    ShapeError,
)
from rlxbuf.kernel._kernel import Kernel
from rlxbuf.kernel._params import CudaSource, In, InOut, Out, Scalar
from rlxbuf.kernel._program import Program
from rlxbuf.kernel._signature import OutputLayout
from rlxbuf.lanes._reset import reset_lanes
from rlxbuf.runtime import _fork  # noqa: F401 - it registers its handlers
from rlxbuf.runtime._device import Device, cuda_available, devices
from rlxbuf.runtime._memory import Stats, release_pool, stats, synchronize
from rlxbuf.runtime._schedule import Schedule, capture
from rlxbuf.runtime._stream import Event, Stream

__version__ = "0.1.0"

bool = _TYPES["bool"]
i4, i8, i16, i32, i64 = _TYPES["i4"], _TYPES["i8"], _TYPES["i16"], _TYPES["i32"], _TYPES["i64"]
u4, u8, u16, u32, u64 = _TYPES["u4"], _TYPES["u8"], _TYPES["u16"], _TYPES["u32"], _TYPES["u64"]
f16, bf16, f32, f64 = _TYPES["f16"], _TYPES["bf16"], _TYPES["f32"], _TYPES["f64"]
f4e2m1, f8e4m3, f8e5m2, f8e8m0 = _TYPES["f4e2m1"], _TYPES["f8e4m3"], _TYPES["f8e5m2"], _TYPES["f8e8m0"]
c64, c128 = _TYPES["c64"], _TYPES["c128"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rlxbuf import safetensors as safetensors
    from rlxbuf.graph._graph import Graph
    from rlxbuf.graph._node import Node
    from rlxbuf.scaled._convert import dequantize, quantize
    from rlxbuf.scaled._quantized import Quantized
else:
    del TYPE_CHECKING
    _ON_DEMAND = {"Graph": "graph._graph", "Node": "graph._node", "Quantized": "scaled._quantized"}
    _ON_DEMAND |= {"quantize": "scaled._convert", "dequantize": "scaled._convert", "safetensors": "safetensors"}

    def __getattr__(name: str) -> object:
        if name not in _ON_DEMAND:
            raise AttributeError(f"module 'rlxbuf' has no attribute {name!r}")
        from importlib import import_module

        module = import_module(f"rlxbuf.{_ON_DEMAND[name]}")
        return globals().setdefault(name, getattr(module, name, module))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


# `bool` is left out, so that a star import does not hide Python's.
__all__ = [
    "Backend",
    "BudgetError",
    "Buffer",
    "CaptureError",
    "CastError",
    "CudaSource",
    "DType",
    "DTypeError",
    "Device",
    "DeviceBuffer",
    "DeviceError",
    "DispatchConfig",
    "Error",
    "Event",
    "Graph",
    "HostBuffer",
    "In",
    "InOut",
    "Kernel",
    "KernelError",
    "LaneError",
    "LayoutError",
    "Node",
    "Out",
    "OutputLayout",
    "Outputs",
    "Program",
    "ProgramError",
    "ProgramWarning",
    "Quantized",
    "Scalar",
    "Schedule",
    "ShapeError",
    "Stats",
    "Stream",
    "array",
    "backend",
    "bf16",
    "c64",
    "c128",
    "capture",
    "cuda_available",
    "decode",
    "dequantize",
    "devices",
    "dtype",
    "empty",
    "f4e2m1",
    "f8e4m3",
    "f8e5m2",
    "f8e8m0",
    "f16",
    "f32",
    "f64",
    "from_dlpack",
    "full",
    "get_include",
    "get_num_threads",
    "i4",
    "i8",
    "i16",
    "i32",
    "i64",
    "is_lossless",
    "map_file",
    "quantize",
    "release_pool",
    "reset_lanes",
    "set_num_threads",
    "simd_level",
    "sparse_bsr",
    "stats",
    "struct",
    "synchronize",
    "u4",
    "u8",
    "u16",
    "u32",
    "u64",
    "wrap",
    "zeros",
]
