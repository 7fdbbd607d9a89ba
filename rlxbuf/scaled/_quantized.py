"""Quantized: the buffers of a tensor in a scaled format. Stored pickles name this module and `restore`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rlxbuf.buffer._buffer import Buffer, wrap
from rlxbuf.dtypes._dtype import BUILT_IN, DType
from rlxbuf.errors import DeviceError, DTypeError, Error, ShapeError, _about
from rlxbuf.lang import q4_0, q8_0
from rlxbuf.runtime._device import Device

VERSION = 1
TILE = 128
F32, U8 = BUILT_IN["f32"], BUILT_IN["u8"]


@dataclass(frozen=True)
class Format:
    name: str
    code: DType
    scale: DType | None  # None if the codes are records that hold their scale
    block: int = 1  # what the last axis must be a multiple of
    least_rank: int = 1

    def parts(self, shape: tuple[int, ...], what: str) -> dict[str, tuple[DType, tuple[int, ...]]]:
        """The type and the shape of each buffer, for values of this shape."""
        if len(shape) < self.least_rank:
            axes = "two axes" if self.least_rank == 2 else "an axis"
            raise ShapeError(f"{what} has the shape {shape}, and {self.name} needs {axes}", fix="reshape it")
        *outer, last = shape or [1]
        if last % self.block:
            raise ShapeError(
                f"{what} has the shape {shape}, and {self.name} has blocks of {self.block} along the last axis",
                fix=f"pad that axis with zeros to {last + -last % self.block}, or reshape it",
            )
        if self.scale is None:
            return {"codes": (self.code, (*outer, last // self.block))}
        if self.name == "fp8_block":
            scales = (*outer[:-1], -(-outer[-1] // TILE), -(-last // TILE))
        else:
            scales = () if self.name == "fp8_tensor" else (*outer, last // self.block if self.block > 1 else 1)
        found = {"codes": (self.code, shape), "scales": (self.scale, scales)}
        return found | {"global_scale": (F32, ())} if self.name == "nvfp4" else found


_E4M3, _E2M1, _E8M0 = BUILT_IN["f8e4m3"], BUILT_IN["f4e2m1"], BUILT_IN["f8e8m0"]
_RECORDS: Any = q8_0, q4_0
FORMATS = {
    each.name: each
    for each in (
        Format("fp8_tensor", _E4M3, F32, least_rank=0),
        Format("fp8_row", _E4M3, F32),
        Format("fp8_block", _E4M3, F32, least_rank=2),
        Format("int8_row", BUILT_IN["i8"], F32),
        Format("mxfp8", _E4M3, _E8M0, 32),
        Format("mxfp4", _E2M1, _E8M0, 32),
        Format("nvfp4", _E2M1, _E4M3, 16),
        Format("q8_0", _RECORDS[0], None, 32),
        Format("q4_0", _RECORDS[1], None, 32),
    )
}


def format_named(name: object) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        shown = repr(name[:40]) if isinstance(name, str) else f"a {type(name).__name__}"
        raise ValueError(f"{shown} is no scaled format. Fix: pass one of {', '.join(map(repr, FORMATS))}.")
    return FORMATS[name]


def described(buffer: Buffer) -> str:
    return f"{buffer.dtype}{list(buffer.shape)}"


def as_buffer(given: object, what: str, stream: Any = None) -> Buffer:
    try:
        return given if isinstance(given, Buffer) else wrap(given, stream=stream)
    except (Error, TypeError, BufferError) as error:
        raise _about(what, error) from None


class Quantized:
    """A tensor in a scaled format, over buffers that it neither copies nor converts.

    Bytes (``u8``) may stand for packed codes, GGUF's records and narrow scales, as checkpoints store them.
    """

    __module__ = "rlxbuf"
    __slots__ = ("_format", "_parts", "_shape")

    def __init__(self, format: str, codes: object, scales: object = None, global_scale: object = None) -> None:
        kind = format_named(format)
        given = {"codes": codes, "scales": scales, "global_scale": global_scale}
        first = _typed(kind, "codes", codes, kind.code)
        shape = (*first.shape[:-1], first.shape[-1] * kind.block) if first.ndim and not kind.scale else first.shape
        wanted, parts = kind.parts(shape, "Quantized: codes"), {"codes": first}
        for name in "scales", "global_scale":
            if (given[name] is None) == (name in wanted):
                has, fix = ("needs", "pass it") if name in wanted else ("has no", "leave it out")
                raise TypeError(f"Quantized: {kind.name} {has} {name}. Fix: {fix}.")
            if name in wanted:
                parts[name] = _fitted(name, _typed(kind, name, given[name], wanted[name][0]), wanted[name][1], first)
        self._format, self._parts, self._shape = kind, parts, shape

    @property
    def format(self) -> str:
        """The format's name."""
        return self._format.name

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values."""
        return self._shape

    @property
    def device(self) -> Device:
        """Where its buffers are."""
        return self.codes.device

    @property
    def codes(self) -> Buffer:
        """One for each value; in GGUF's formats, a record for each block."""
        return self._parts["codes"]

    @property
    def scales(self) -> Buffer | None:
        """One for each block, or None where the codes hold them."""
        return self._parts.get("scales")

    @property
    def global_scale(self) -> Buffer | None:
        """The f32 by which nvfp4 multiplies all its scales, and None in any other format."""
        return self._parts.get("global_scale")

    def to_device(self, device: Device | str, *, stream: Any = None) -> Quantized:
        """The same on ``device``. As with a buffer, nothing is copied if it is there already."""
        return Quantized(self.format, *(part.to_device(device, stream=stream) for part in self._parts.values()))

    def __repr__(self) -> str:
        return f"<Quantized {self.format}{list(self.shape)} on {self.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (VERSION, self.format, *self._parts.values())


def restore(version: int, name: str, *parts: Buffer) -> Quantized:
    if version > VERSION:
        raise Error(f"the Quantized was stored in format {version}, by a later rlxbuf", fix="upgrade rlxbuf")
    return Quantized(name, *parts)


def _typed(kind: Format, name: str, given: object, dtype: DType) -> Buffer:
    buffer = as_buffer(given, f"Quantized: {name}")
    if buffer.dtype == U8 and dtype not in (F32, BUILT_IN["i8"]):
        try:
            return buffer.view(dtype)
        except Error as error:
            raise _about(f"Quantized: {name}, as {dtype}", error) from None
    if buffer.dtype != dtype:
        is_wider = dtype == F32 and str(buffer.dtype) in ("f16", "bf16", "f64")
        raise DTypeError(
            f"Quantized: {name} is {described(buffer)}, but {kind.name} has {name} of {dtype}",
            fix=f"convert it with `rb.wrap({name}).astype(rb.f32)`" if is_wider else "name the format that it is in",
        )
    return buffer


def _fitted(name: str, buffer: Buffer, shape: tuple[int, ...], codes: Buffer) -> Buffer:
    """Axes of size 1 may be left out at the end, or added to a single value."""
    if buffer.device is not codes.device:
        raise DeviceError(
            f"Quantized: {name} is on {buffer.device}, but codes is on {codes.device}",
            fix=f'move it with `rb.wrap({name}).to_device("{codes.device}")`',
        )
    if shape not in (buffer.shape, (*buffer.shape, 1)) and (shape or buffer.size != 1):
        raise ShapeError(
            f"Quantized: {name} is {described(buffer)}, but codes of {described(codes)} need the shape {shape}",
            fix="pass the scales in plain row order, with no padding or swizzling",
        )
    return buffer if buffer.shape == shape else buffer.reshape(shape)
