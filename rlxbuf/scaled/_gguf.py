"""GGUF's Q8_0 and Q4_0: records that hold an f16 scale and 32 integers."""

import math
from typing import Any

import rlxbuf.lang as rl
from rlxbuf.lang import In, Out, f16, i8, q4_0, q8_0, u4, u8
from rlxbuf.scaled._common import for_each_type, largest, n

BLOCK, HALF = 32, 16
BELOW_HALF = 0.5 - 2**-25  # adding 0.5 itself would round the f32 just below it up to 1


def store_scale(block: Any, d: Any, first: Any, width: Any) -> Any:
    """Returns its reciprocal; or 0 where that overflows, since the scale is then stored as zero."""
    assert abs(d) < 65520, (
        f"the block at row {first // width}, column {first % width} of the source needs the scale {d}, which overflows "
        'f16. Fix: scale the values down, or use a format with a wider scale, such as "mxfp8".'
    )
    block.d = rl.cast(d, f16, "unchecked")
    return 1 / d if abs(d) > 2.0**-128 else 0


@for_each_type
def quantize_q8_0(T: Any) -> Any:
    @rl.program(over=n)
    def quantize_q8_0(b: int, x: In[T, n, BLOCK], codes: Out[q8_0, n], width: int) -> None:
        inverse = store_scale(codes[b], largest(x[b], BLOCK * b, width) / 127, BLOCK * b, width)
        away = x[b] * inverse + math.copysign(BELOW_HALF, x[b])
        codes[b].qs[:] = rl.cast(away, i8, "saturate")

    return quantize_q8_0


def nibble(x: Any, inverse: Any) -> Any:
    return rl.cast(x * inverse + 8.5, u4, "saturate")


@for_each_type
def quantize_q4_0(T: Any) -> Any:
    @rl.program(over=n)
    def quantize_q4_0(b: int, x: In[T, n, BLOCK], codes: Out[q4_0, n], width: int) -> None:
        top = largest(x[b], BLOCK * b, width)
        has_top, has_opposite = rl.any(x[b] == top), rl.any(x[b] == -top)
        first = x[b, rl.argmax(abs(x[b]))] if has_top & has_opposite else rl.where(has_top, top, -top)
        inverse = store_scale(codes[b], first / -8, BLOCK * b, width)
        codes[b].qs[:] = rl.cast(nibble(x[b, :HALF], inverse) | nibble(x[b, HALF:], inverse) << 4, u8, "unchecked")

    return quantize_q4_0


@for_each_type
def dequantize_q8_0(T: Any) -> Any:
    @rl.program(over=n)
    def dequantize_q8_0(b: int, codes: In[q8_0, n], y: Out[T, n, BLOCK]) -> None:
        y[b] = codes[b].qs * codes[b].d

    return dequantize_q8_0


@for_each_type
def dequantize_q4_0(T: Any) -> Any:
    @rl.program(over=n)
    def dequantize_q4_0(b: int, codes: In[q4_0, n], y: Out[T, n, BLOCK]) -> None:
        y[b, :HALF] = ((codes[b].qs & 15) - 8) * codes[b].d
        y[b, HALF:] = ((codes[b].qs >> 4) - 8) * codes[b].d

    return dequantize_q4_0
