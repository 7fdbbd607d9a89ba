"""The arithmetic of the lowered IR on Python's numbers, bit for bit as a processor does it."""

from __future__ import annotations

import ctypes
import functools
import math
import struct
from collections.abc import Callable
from typing import Any

from rlxbuf.compiler._ir import SUM_SLOTS, limits, width

LETTERS = {"i8": "b", "u8": "B", "i16": "h", "u16": "H", "i32": "i", "u32": "I", "i64": "q", "u64": "Q"}
LETTERS |= {"f32": "f", "f64": "d"}


def wrapped(value: int, kind: str) -> int:
    low = limits(kind)[0]
    return (value - low) % (1 << width(kind)) + low


def as_f32(value: float) -> float:
    if isinstance(value, int) and (spare := value.bit_length() - 50) > 0:  # rounded once, and not by way of an f64
        value = (value >> spare | bool(value % (1 << spare))) << spare
    return ctypes.c_float(value).value


def bitcast(value: float, source: str, target: str) -> Any:
    return struct.unpack(LETTERS[target], struct.pack(LETTERS[source], value))[0]


def divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


@functools.cache
def libm(name: str, count: int, result: str) -> Callable[..., float]:
    """The C library's function, which unlike Python's raises nothing."""
    function = ctypes.CDLL(None)[name]
    kind = ctypes.c_float if result == "f32" else ctypes.c_double
    function.restype = kind
    function.argtypes = [kind, ctypes.c_int] if name.startswith("ldexp") else [kind] * count
    return function


def count(start: int, stop: int, step: int) -> int:
    return min(max(-((start - stop) // step), 0), (1 << 63) - 1)


def is_greater(new: float, old: float) -> bool:
    """The order of a maximum over many values, in which NaN is greatest and 0.0 is above -0.0."""
    return new > old or (new != new and old == old) or (new == old and math.copysign(1, new) > math.copysign(1, old))


def is_less(new: float, old: float) -> bool:
    return is_greater(-new, -old)


def float_sum(terms: list[float], kind: str, zero: float = 0.0) -> float:
    """Term k goes to slot k mod 64; then the upper half of the slots is added to the lower, until one is left."""
    rounded = as_f32 if kind == "f32" else float
    slots = [zero] * SUM_SLOTS
    for position, term in enumerate(terms):
        slots[position % SUM_SLOTS] = rounded(slots[position % SUM_SLOTS] + term)
    while half := len(slots) // 2:
        slots = [rounded(slots[k] + slots[k + half]) for k in range(half)]
    return slots[0]


def fold(terms: list[Any], how: str, kind: str) -> Any:
    if how == "sum":
        return float_sum(terms, kind) if kind[0] == "f" else wrapped(sum(terms), kind)
    if how == "argmax":
        return next((k for k, term in enumerate(terms) if term != term), None) or (
            0 if terms[0] != terms[0] else terms.index(max(terms))
        )
    if how in ("any", "all"):
        return any(terms) if how == "any" else all(terms)
    is_better = is_greater if how == "max" else is_less
    return functools.reduce(lambda old, new: new if is_better(new, old) else old, terms)
