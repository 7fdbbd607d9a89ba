"""Other libraries' ways to name a type."""

from __future__ import annotations

import sys
from typing import Any

from rlxbuf.dtypes._dtype import BUILT_IN, DType
from rlxbuf.errors import DTypeError

_BY_NAME = {kind.name: kind for kind in BUILT_IN.values()}
SAFETENSORS = {
    **{short.upper(): kind for short, kind in BUILT_IN.items() if kind.bits > 8 and short != "c128"},
    "BOOL": BUILT_IN["bool"],
    "I8": BUILT_IN["i8"],
    "U8": BUILT_IN["u8"],
    "F8_E4M3": BUILT_IN["f8e4m3"],
    "F8_E5M2": BUILT_IN["f8e5m2"],
    "F8_E8M0": BUILT_IN["f8e8m0"],
    "F4": BUILT_IN["f4e2m1"],
}
# Our names count bits and NumPy's codes count bytes: what each string could mean to us, and to NumPy.
_AMBIGUOUS = {
    "i4": ("int4", "int32"),
    "u4": ("uint4", "uint32"),
    "i8": ("int8", "int64"),
    "u8": ("uint8", "uint64"),
    "f4": ("float4_e2m1fn", "float32"),
    "f8": ("float8_e4m3fn", "float64"),
}
_NUMPY_ALIASES = {"half": "float16", "single": "float32", "double": "float64", "bool_": "bool"}
_PYTHON_TYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
_NUMPY_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}


def parse(spelling: Any) -> DType:
    """The DType that ``spelling`` names, or DTypeError."""
    if isinstance(spelling, str):
        return _from_name(str(spelling))
    if isinstance(spelling, type) and spelling in _PYTHON_TYPES:
        return _BY_NAME[_PYTHON_TYPES[spelling]]
    if is_a(spelling, "torch", "dtype"):
        return _from_torch(str(spelling).removeprefix("torch."))
    if isinstance(spelling, type) and any(base.__module__ == "_ctypes" for base in spelling.__mro__):
        from rlxbuf.dtypes._numpy import from_ctypes

        return from_ctypes(spelling)
    if isinstance(spelling, type) and "numpy" in sys.modules:
        spelling = _numpy_dtype_of(spelling)
    if is_a(spelling, "numpy", "dtype"):
        from rlxbuf.dtypes._numpy import from_numpy

        return from_numpy(spelling)
    raise DTypeError(
        f"a dtype was expected, got {spelling.__name__ if isinstance(spelling, type) else type(spelling).__name__}",
        fix='pass a type such as rb.f32, a name such as "float32", or a NumPy, torch or ctypes type',
    )


def by_long_name(name: str) -> DType:
    """The built-in type that NumPy, ml_dtypes or torch calls ``name``."""
    if name in _BY_NAME:
        return _BY_NAME[name]
    if name == "float8_e4m3":
        raise DTypeError(
            "float8_e4m3 has infinities and ends at 240; rb.f8e4m3 is another format, float8_e4m3fn",
            fix="use float8_e4m3fn, converting existing values through float32",
        )
    raise DTypeError(f"{name[:80]!r} is no type that rlxbuf supports", fix=f"use one of {', '.join(_BY_NAME)}")


def is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _numpy_dtype_of(cls: type) -> object:
    numpy = sys.modules["numpy"]
    if isinstance(wrapped := getattr(cls, "dtype", None), numpy.dtype):  # JAX's scalar types
        return wrapped
    return numpy.dtype(cls) if issubclass(cls, numpy.generic) and cls in numpy.sctypeDict.values() else cls


def _from_torch(name: str) -> DType:
    return by_long_name("float4_e2m1fn" if name == "float4_e2m1fn_x2" else name)


def _from_name(name: str) -> DType:
    if name in _AMBIGUOUS:
        ours, numpys = _AMBIGUOUS[name]
        raise DTypeError(
            f"{name!r} is ambiguous: counting bits it is {ours}, and counting bytes, as NumPy does, it is {numpys}",
            fix=f'write "{ours}" or "{numpys}"',
        )
    if found := BUILT_IN.get(name) or SAFETENSORS.get(name):
        return found
    # With a byte order in front, as in "<f4", the code can only be NumPy's.
    order, kind, size = name[:1], name[1:2], name[2:]
    if order in ("<", "=", "|") and size in ("1", "2", "4", "8", "16"):
        if kind in _NUMPY_KINDS:
            return by_long_name(f"{_NUMPY_KINDS[kind]}{8 * int(size)}")
        if kind + size == "b1":
            return BUILT_IN["bool"]
    return by_long_name(_NUMPY_ALIASES.get(name, name))
