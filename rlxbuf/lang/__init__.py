"""Kernels in Python: write the code for one lane, and run it on the CPU, on CUDA or in the interpreter."""

# ruff: noqa: F401

from rlxbuf.compiler._intrinsics import all, any, argmax, bitcast, cast, clip, fma, max, min, sum, where, zeros
from rlxbuf.dtypes._dtype import BUILT_IN as _TYPES
from rlxbuf.dtypes._records import struct as _struct
from rlxbuf.dtypes._sizes import Dim
from rlxbuf.lang._program import Distinct, In, InOut, Out, program
from rlxbuf.lang._random import Random

bool = _TYPES["bool"]
i4, i8, i16, i32, i64 = _TYPES["i4"], _TYPES["i8"], _TYPES["i16"], _TYPES["i32"], _TYPES["i64"]
u4, u8, u16, u32, u64 = _TYPES["u4"], _TYPES["u8"], _TYPES["u16"], _TYPES["u32"], _TYPES["u64"]
f16, bf16, f32, f64 = _TYPES["f16"], _TYPES["bf16"], _TYPES["f32"], _TYPES["f64"]
f4e2m1, f8e4m3, f8e5m2, f8e8m0 = _TYPES["f4e2m1"], _TYPES["f8e4m3"], _TYPES["f8e5m2"], _TYPES["f8e8m0"]
c64, c128 = _TYPES["c64"], _TYPES["c128"]

# GGUF's blocks of 32 values. Those of q4_0 are 8 more than their codes, and byte j holds values j and j + 16.
q8_0 = _struct("q8_0", d=f16, qs=(i8, 32))
q4_0 = _struct("q4_0", d=f16, qs=(u8, 16))

# The names of Python's own built-ins are left out, so that a star import does not hide them.
__all__ = [
    *("Dim", "Distinct", "In", "InOut", "Out", "Random", "argmax", "bitcast", "cast", "clip", "fma", "program"),
    *("where", "zeros", "bf16", "c64", "c128", "f4e2m1", "f8e4m3", "f8e5m2", "f8e8m0", "f16", "f32", "f64"),
    *("i4", "i8", "i16", "i32", "i64", "u4", "u8", "u16", "u32", "u64", "q4_0", "q8_0"),
]
