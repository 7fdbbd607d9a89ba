"""Finding, and as far as possible checking, the address of a ready CPU function."""

from __future__ import annotations

import numbers
import sys
from typing import Any

from rlxbuf.errors import ProgramError

_SIGNATURE = "int fn(void *const *args, const int64_t *dims, int64_t begin, int64_t end)"
_FITTING_SIZES = [4, 8, 8, 8, 8], [8, 8, 8, 8, 8]  # of the result and the arguments; a wider result is cut to an int


def address_of(native: Any, program: str) -> int:
    """The address of a ctypes or cffi function, a numba cfunc, or an int."""
    if isinstance(native, numbers.Integral) and not isinstance(native, bool):
        address, fits = int(native), True
    elif "_cffi_backend" in sys.modules and isinstance(native, sys.modules["_cffi_backend"].FFI.CData):
        address, fits = _from_cffi(native)
    elif hasattr(native, "address") and hasattr(native, "ctypes"):
        address, fits = _from_ctypes(native.ctypes, program)
    else:
        address, fits = _from_ctypes(native, program)
    if not fits:
        raise ProgramError(f"the native function of program {program!r} has another type", fix=f"declare {_SIGNATURE}")
    if not _holds_code(address):
        raise ProgramError(
            f"the native address of program {program!r} does not point to code", fix="pass a live function's address"
        )
    return address


def _from_ctypes(native: Any, program: str) -> tuple[int, bool]:
    import ctypes

    if isinstance(native, ctypes.c_void_p):
        return native.value or 0, True
    if not isinstance(native, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        raise TypeError(
            f"the native of program {program!r} is a {type(native).__name__}. "
            "Fix: pass a ctypes or cffi function pointer, a numba cfunc, or an address."
        )
    function: Any = native
    arguments = (
        [ctypes.c_int64] * 4 if function.argtypes is None else function.argtypes
    )  # a library's function declares none
    kinds = [function.restype, *arguments]
    floats = (ctypes.c_float, ctypes.c_double)
    sizes = [ctypes.sizeof(kind) if hasattr(kind, "_type_") and kind not in floats else 0 for kind in kinds]
    return ctypes.cast(function, ctypes.c_void_p).value or 0, sizes in _FITTING_SIZES


def _from_cffi(native: Any) -> tuple[int, bool]:
    ffi = sys.modules["_cffi_backend"].FFI()
    kind = ffi.typeof(native)
    if kind.kind != "function":
        return (int(ffi.cast("uintptr_t", native)), True) if kind.kind == "pointer" else (0, False)
    kinds = [kind.result, *kind.args]
    sizes = [0 if each.cname in ("void", "float", "double") else ffi.sizeof(each) for each in kinds]
    return int(ffi.cast("uintptr_t", native)), sizes in _FITTING_SIZES


def _holds_code(address: int) -> bool:
    try:
        with open("/proc/self/maps", "rb") as maps:
            for line in maps:
                span, permissions = line.split()[:2]
                start, end = (int(bound, 16) for bound in span.split(b"-"))
                if start <= address < end:
                    return b"x" in permissions
    except OSError:
        return 4096 <= address < 1 << 63  # all that can be said without the process's map
    return False
