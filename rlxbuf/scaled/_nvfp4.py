"""NVFP4: blocks of 16 fp4 values, each with an fp8 scale, under an f32 scale for the tensor."""

from typing import Any

import rlxbuf.lang as rl
from rlxbuf.lang import In, Out, f4e2m1, f8e4m3, f32
from rlxbuf.scaled._common import for_each_type, n, size_bits

BLOCK = 16
LIMIT = 6 * 448.0  # the largest code times the largest scale


@for_each_type
def quantize(T: Any) -> Any:
    @rl.program(over=n)
    def quantize_nvfp4(
        b: int, x: In[T, n, BLOCK], codes: Out[f4e2m1, n, BLOCK], scales: Out[f8e4m3, n], whole: In[f32, 1]
    ) -> None:
        top = rl.bitcast(rl.max(size_bits(x[b])), f32)
        scales[b] = scale = rl.cast(max(top / 6 / whole[0], 2.0**-6), f8e4m3, "saturate")
        lift = 2.0**64 if whole[0] < 2.0**-100 else 1  # changes no result, but keeps the reciprocal finite
        codes[b] = rl.cast(x[b] * lift * (1 / (whole[0] * lift) / scale), f4e2m1, "saturate")

    return quantize_nvfp4


@for_each_type
def dequantize(T: Any) -> Any:
    @rl.program(over=n)
    def dequantize_nvfp4(
        b: int, codes: In[f4e2m1, n, BLOCK], scales: In[f8e4m3, n], whole: In[f32, 1], y: Out[T, n, BLOCK]
    ) -> None:
        y[b] = codes[b] * (scales[b] * whole[0])

    return dequantize_nvfp4
