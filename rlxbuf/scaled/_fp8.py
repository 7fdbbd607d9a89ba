"""fp8 with an f32 scale for the tensor, for each row or for each tile, and int8 with one for each row."""

from typing import Any

import rlxbuf.lang as rl
from rlxbuf.lang import In, Out, f8e4m3, f32, i8, i32
from rlxbuf.scaled._common import cols, for_each_type, largest, n, or_one, rows

LIMIT, TILE = 448.0, 128
batch = rl.Dim("batch")
down, across = (rows + TILE - 1) // TILE, (cols + TILE - 1) // TILE


def coded(x: Any, scale: Any) -> Any:
    return rl.cast(x / scale, f8e4m3, "saturate")


@for_each_type
def quantize_tensor(T: Any) -> Any:
    @rl.program(over=n)
    def quantize_fp8_tensor(i: int, x: In[T, n], codes: Out[f8e4m3, n], scale: In[f32, 1]) -> None:
        codes[i] = coded(x[i], scale[0])

    return quantize_fp8_tensor


@for_each_type
def dequantize_tensor(T: Any) -> Any:
    @rl.program(over=n)
    def dequantize_fp8_tensor(i: int, codes: In[f8e4m3, n], scale: In[f32, 1], y: Out[T, n]) -> None:
        y[i] = codes[i] * scale[0]

    return dequantize_fp8_tensor


@for_each_type
def quantize_rows(T: Any) -> Any:
    @rl.program(over=rows)
    def quantize_fp8_row(r: int, x: In[T, rows, cols], codes: Out[f8e4m3, rows, cols], scales: Out[f32, rows]) -> None:
        scales[r] = scale = or_one(largest(x[r], r * cols, cols) / LIMIT)
        codes[r] = coded(x[r], scale)

    return quantize_fp8_row


@for_each_type
def quantize_int8_rows(T: Any) -> Any:
    @rl.program(over=rows)
    def quantize_int8_row(r: int, x: In[T, rows, cols], codes: Out[i8, rows, cols], scales: Out[f32, rows]) -> None:
        scales[r] = scale = max(largest(x[r], r * cols, cols) / 127.5, 2.0**-23)
        codes[r] = rl.cast(nearest(x[r] * (1 / scale)), i8, "saturate")

    return quantize_int8_row


def nearest(x: Any) -> Any:
    """Rounds a small f32 to even, which leaves the integer in the low bits of the sum."""
    return rl.bitcast(x + 1.5 * 2**23, i32) - 0x4B40_0000


@for_each_type
def dequantize_rows(Code: Any, T: Any) -> Any:
    @rl.program(over=rows)
    def dequantize_row(r: int, codes: In[Code, rows, cols], scales: In[f32, rows], y: Out[T, rows, cols]) -> None:
        y[r] = codes[r] * scales[r]

    return dequantize_row


@for_each_type
def quantize_tiles(T: Any) -> Any:
    @rl.program(over=(batch, down, across))
    def quantize_fp8_block(
        m: int,
        a: int,
        b: int,
        x: In[T, batch, rows, cols],
        codes: Out[f8e4m3, batch, rows, cols],
        scales: Out[f32, batch, down, across],
    ) -> None:
        top, left = f32(0), TILE * b
        for r in range(TILE * a, min(TILE * a + TILE, rows)):
            top = max(top, largest(x[m, r, left : left + TILE], (m * rows + r) * cols + left, cols))
        scales[m, a, b] = scale = or_one(top / LIMIT)
        for r in range(TILE * a, min(TILE * a + TILE, rows)):
            codes[m, r, left : left + TILE] = coded(x[m, r, left : left + TILE], scale)

    return quantize_fp8_block


@for_each_type
def dequantize_tiles(T: Any) -> Any:
    @rl.program(over=(batch, rows, across))
    def dequantize_fp8_block(
        m: int,
        r: int,
        b: int,
        codes: In[f8e4m3, batch, rows, cols],
        scales: In[f32, batch, down, across],
        y: Out[T, batch, rows, cols],
    ) -> None:
        start = TILE * b
        y[m, r, start : start + TILE] = codes[m, r, start : start + TILE] * scales[m, r // TILE, b]

    return dequantize_fp8_block
