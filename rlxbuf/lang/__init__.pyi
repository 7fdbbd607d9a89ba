# A kernel's annotations are not types in Python's sense. These stand-ins let a type checker accept them.
# mypy: allow-subclassing-any
import builtins
from typing import Annotated as Distinct
from typing import Annotated as In
from typing import Annotated as InOut
from typing import Annotated as Out
from typing import Any

from rlxbuf.compiler._intrinsics import all as all
from rlxbuf.compiler._intrinsics import any as any
from rlxbuf.compiler._intrinsics import argmax, bitcast, cast, clip, fma, where, zeros
from rlxbuf.compiler._intrinsics import max as max
from rlxbuf.compiler._intrinsics import min as min
from rlxbuf.compiler._intrinsics import sum as sum
from rlxbuf.lang._program import program
from rlxbuf.lang._random import Random

__all__ = [
    "Dim",
    "Distinct",
    "In",
    "InOut",
    "Out",
    "Random",
    "argmax",
    "bf16",
    "bitcast",
    "c64",
    "c128",
    "cast",
    "clip",
    "f4e2m1",
    "f8e4m3",
    "f8e5m2",
    "f8e8m0",
    "f16",
    "f32",
    "f64",
    "fma",
    "i4",
    "i8",
    "i16",
    "i32",
    "i64",
    "program",
    "q4_0",
    "q8_0",
    "u4",
    "u8",
    "u16",
    "u32",
    "u64",
    "where",
    "zeros",
]

class Dim(builtins.int):
    name: str
    def __new__(cls, name: str) -> Dim: ...

class i4(Any): ...
class i8(Any): ...
class i16(Any): ...
class i32(Any): ...
class i64(Any): ...
class u4(Any): ...
class u8(Any): ...
class u16(Any): ...
class u32(Any): ...
class u64(Any): ...
class f16(Any): ...
class bf16(Any): ...
class f32(Any): ...
class f64(Any): ...
class f4e2m1(Any): ...
class f8e4m3(Any): ...
class f8e5m2(Any): ...
class f8e8m0(Any): ...
class q4_0(Any): ...
class q8_0(Any): ...
class c64(Any): ...
class c128(Any): ...
class bool(Any): ...
