"""The OCP's microscaling formats: blocks of 32 small floats, each with a power of two for its scale."""

from typing import Any

import rlxbuf.lang as rl
from rlxbuf.lang import In, Out, f8e4m3, f8e8m0, f32, i32, u8
from rlxbuf.scaled._common import for_each_type, largest, n, size_bits

BLOCK = 32
RULES = ("floor", "ceil", "even", "rceil")


def bump_for(Code: Any, rule: str) -> int:
    """What to add to the bits of a block's largest magnitude, so that the exponent rises where the rule says."""
    fraction_bits, largest_fraction = (3, 0x60_0000) if Code is f8e4m3 else (1, 0x40_0000)
    return (0, 0x7F_FFFF, 1 << 22 - fraction_bits, 0x7F_FFFF - largest_fraction)[RULES.index(rule)]


@for_each_type
def quantize(Code: Any, T: Any) -> Any:
    top_exponent = 8 if Code is f8e4m3 else 2  # of the largest code

    @rl.program(over=n)
    def quantize_mx(
        b: int, x: In[T, n, BLOCK], codes: Out[Code, n, BLOCK], scales: Out[f8e8m0, n], bump: i32, width: int
    ) -> None:
        exponent = max((size_bits(largest(x[b], BLOCK * b, width)) + bump >> 23) - top_exponent, 0)
        scales[b] = rl.bitcast(rl.cast(exponent, u8, "unchecked"), f8e8m0)
        codes[b] = rl.cast(x[b] * rl.bitcast(254 - exponent << 23, f32), Code, "saturate")

    return quantize_mx


@for_each_type
def dequantize(Code: Any, T: Any) -> Any:
    @rl.program(over=n)
    def dequantize_mx(b: int, codes: In[Code, n, BLOCK], scales: In[f8e8m0, n], y: Out[T, n, BLOCK]) -> None:
        y[b] = codes[b] * scales[b]

    return dequantize_mx
