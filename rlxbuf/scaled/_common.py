"""What the kernels of the formats share."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import rlxbuf.lang as rl
from rlxbuf.lang import In, InOut, f32, i32

_F = TypeVar("_F", bound=Callable[..., Any])

n, rows, cols = rl.Dim("n"), rl.Dim("rows"), rl.Dim("cols")
INFINITY_BITS = 0x7F80_0000


def for_each_type(make: _F) -> _F:
    """Decorates a function from dtypes to a Program, which is then made once for each, on first use."""
    return cache(make)  # type: ignore[return-value]


def size_bits(x: Any) -> Any:
    """Magnitudes order as their bits do, with infinity and NaN last."""
    return rl.bitcast(f32(x), i32) & 0x7FFF_FFFF


def check_finite(bits: Any, values: Any, first: Any, width: Any) -> Any:
    """The magnitude with these bits, the greatest of some values from the flat position ``first`` of rows this wide."""
    if bits >= INFINITY_BITS:
        at = rl.argmax(size_bits(values) >= INFINITY_BITS)
        assert math.isfinite(values[at]), (
            f"row {(first + at) // width}, column {(first + at) % width} of the source is {values[at]}, which no scale "
            "can bring into range. Fix: replace the values that are not finite."
        )
    return rl.bitcast(bits, f32)


def largest(block: Any, first: Any, width: Any) -> Any:
    return check_finite(rl.max(size_bits(block)), block, first, width)


def or_one(scale: Any) -> Any:
    """Values that are all zero, or as good as that, get the scale 1."""
    return scale if scale else 1


@for_each_type
def find_largest(T: Any) -> Any:
    @rl.program(over=n)
    def find_largest(i: int, x: In[T, n], top: InOut[i32, 1]) -> None:
        top[0] = max(top[0], size_bits(x[i]))

    return find_largest


@for_each_type
def largest_to_scale(T: Any) -> Any:
    @rl.program(over=1)
    def largest_to_scale(i: int, x: In[T, n], scale: InOut[f32, 1], limit: f32, width: int) -> None:
        scale[0] = or_one(check_finite(size_bits(scale[0]), x, 0, width) / limit)

    return largest_to_scale
