"""quantize and dequantize: check the arguments, and call the format's kernels on flat views of them."""

from __future__ import annotations

import math
from typing import Any

from rlxbuf.buffer._buffer import Buffer, find_overlap
from rlxbuf.buffer._create import empty
from rlxbuf.dtypes._dtype import BUILT_IN, DType
from rlxbuf.dtypes._dtype import dtype as as_dtype
from rlxbuf.errors import CaptureError, DeviceError, DTypeError, LayoutError, ShapeError
from rlxbuf.runtime._schedule import is_capturing
from rlxbuf.scaled import _common, _fp8, _gguf, _mx, _nvfp4
from rlxbuf.scaled._quantized import F32, Quantized, as_buffer, described, format_named

VALUES = F32, BUILT_IN["bf16"], BUILT_IN["f16"]

_Call = tuple[Any, ...]  # a Program, then its arguments


def quantize(
    source: object, format: str, *, rule: str | None = None, out: Quantized | None = None, stream: Any = None
) -> Quantized:
    """The f32, bf16 or f16 values of ``source`` in a scaled format, with blocks along the last axis.

    With ``out`` it allocates nothing. ``rule`` says how an MX format rounds its scales. A value that is not finite is a
    LaneError, which names its place.
    """
    kind, x = format_named(format), _argument(source, "quantize: source", stream)
    if x.dtype not in VALUES:
        raise DTypeError(
            f"quantize: source is {described(x)}", fix="pass f32, bf16 or f16, as in `rb.wrap(source).astype(rb.f32)`"
        )
    is_mx = kind.name.startswith("mx")
    if rule is not None and not (is_mx and isinstance(rule, str) and rule in _mx.RULES):
        fix = f"pass one of {', '.join(map(repr, _mx.RULES))}" if is_mx else "leave it out: only MX formats have rules"
        raise ValueError(f"quantize: {kind.name} has no such rule. Fix: {fix}.")
    parts = kind.parts(x.shape, "quantize: source")
    if out is None:
        out = Quantized(kind.name, *(empty(shape, dtype, x.device, stream=stream) for dtype, shape in parts.values()))
    elif not isinstance(out, Quantized):
        raise TypeError(f"quantize: out is a {type(out).__name__}. Fix: pass a Quantized, such as an earlier result.")
    elif (out.format, out.shape) != (kind.name, x.shape):
        raise ShapeError(
            f"quantize: out is {out.format}{list(out.shape)}, but the result is {kind.name}{list(x.shape)}",
            fix="pass one of that format and shape, or leave it out",
        )
    _check_memory("quantize", {"source": x}, {f"out.{name}": part for name, part in out._parts.items()})
    if not x.size:
        for part in out._parts.values():
            if part.dtype == F32:
                part.fill(1, stream=stream)
        return out
    calls = _quantizing(x, out, rule or "floor")
    kernels = [program.compile(x.device) for program, *_ in calls]  # first, so that a failure changes nothing
    if kind.name in ("fp8_tensor", "nvfp4"):
        calls[0][2].fill(0, stream=stream)
    for kernel, (_, *arguments) in zip(kernels, calls, strict=True):
        kernel.run(*arguments, stream=stream)
    return out


def dequantize(source: Quantized, dtype: object = None, *, out: object = None, stream: Any = None) -> Buffer:
    """The values of ``source``: each code times its scale in f32, then as a checked cast to f32, bf16 or f16.

    ``dtype`` is that of ``out``, or else f32. With ``out`` it allocates nothing.
    """
    if not isinstance(source, Quantized):
        raise TypeError(f"dequantize: source is a {type(source).__name__}. Fix: make an rb.Quantized of its buffers.")
    y = None if out is None else _argument(out, "dequantize: out", stream)
    wanted: DType = as_dtype(dtype) if dtype is not None else F32 if y is None else y.dtype
    if wanted not in VALUES:
        raise DTypeError(f"dequantize cannot give {wanted}", fix="ask for f32, bf16 or f16, and cast that")
    if y is None:
        y = empty(source.shape, wanted, source.device, stream=stream)
    elif (y.dtype, y.shape) != (wanted, source.shape):
        raise (ShapeError if y.dtype == wanted else DTypeError)(
            f"dequantize: out is {described(y)}, but the result is {wanted}{list(source.shape)}",
            fix="pass a buffer of that type and shape, or leave it out",
        )
    _check_memory("dequantize", {f"source.{name}": part for name, part in source._parts.items()}, {"out": y})
    if y.size:
        program, *arguments = _dequantizing(source, y)
        program.compile(y.device).run(*arguments, stream=stream)
    return y


def _argument(given: object, what: str, stream: Any) -> Buffer:
    if not isinstance(given, Buffer) and is_capturing():
        raise CaptureError(f"{what} is no Buffer, and a capture freezes its address", fix="wrap it with rb.wrap first")
    return as_buffer(given, what, stream)


def _check_memory(call: str, read: dict[str, Buffer], written: dict[str, Buffer]) -> None:
    (first, source), *_ = read.items()
    for name, buffer in written.items():
        if buffer.device is not source.device:
            raise DeviceError(
                f"{call}: {name} is on {buffer.device}, but {first} is on {source.device}",
                fix="move one of them with to_device",
            )
        if buffer.readonly:
            raise LayoutError(f"{call}: {name} is read-only", fix="pass writable memory, or leave out= out")
        for other, rival in (read | written).items():
            if other != name and find_overlap([buffer, rival]):
                raise LayoutError(f"{call}: {name} overlaps {other}", fix="pass separate memory")


def _views(q: Quantized, values: Buffer) -> tuple[Buffer, ...]:
    """The values and the format's buffers, in the shapes that its kernels declare."""
    *outer, cols = q.shape or [1]
    kind, (codes, *scales) = q._format, q._parts.values()
    shape = {"fp8_tensor": (-1,), "fp8_block": (math.prod(outer[:-1]), -1, cols)}.get(
        kind.name, (-1, kind.block if kind.block > 1 else cols)
    )
    flat = [each.reshape((shape[0], *each.shape[-2:]) if kind.name == "fp8_block" else -1) for each in scales]
    return values.reshape(shape), codes.reshape(shape if kind.scale else -1), *flat


def _quantizing(source: Buffer, q: Quantized, rule: str) -> list[_Call]:
    name, T, width, views = q.format, source.dtype, (q.shape or [1])[-1], _views(q, source)
    if name in ("fp8_tensor", "nvfp4"):  # until it is known, their one f32 scale holds the bits of the largest value
        make, limit = (_nvfp4.quantize, _nvfp4.LIMIT) if name == "nvfp4" else (_fp8.quantize_tensor, _fp8.LIMIT)
        return [
            (_common.find_largest(T), source.reshape(-1), views[-1].view(BUILT_IN["i32"])),
            (_common.largest_to_scale(T), source.reshape(-1), views[-1], limit, width),
            (make(T), *views),
        ]
    if name in ("mxfp8", "mxfp4"):
        return [(_mx.quantize(q.codes.dtype, T), *views, _mx.bump_for(q.codes.dtype, rule), width)]
    if name in ("q8_0", "q4_0"):
        return [((_gguf.quantize_q8_0 if name == "q8_0" else _gguf.quantize_q4_0)(T), *views, width)]
    by_name = {"fp8_row": _fp8.quantize_rows, "int8_row": _fp8.quantize_int8_rows, "fp8_block": _fp8.quantize_tiles}
    return [(by_name[name](T), *views)]


def _dequantizing(q: Quantized, out: Buffer) -> _Call:
    y, *parts = _views(q, out)
    if q.format in ("fp8_row", "int8_row", "mxfp8", "mxfp4"):
        return (_fp8.dequantize_rows if "row" in q.format else _mx.dequantize)(q.codes.dtype, y.dtype), *parts, y
    by_name = {
        "fp8_tensor": _fp8.dequantize_tensor,
        "fp8_block": _fp8.dequantize_tiles,
        "nvfp4": _nvfp4.dequantize,
        "q8_0": _gguf.dequantize_q8_0,
        "q4_0": _gguf.dequantize_q4_0,
    }
    return by_name[q.format](y.dtype), *parts, y
