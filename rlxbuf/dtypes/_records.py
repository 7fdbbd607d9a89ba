"""Record and sparse types."""

from __future__ import annotations

from rlxbuf.dtypes._dtype import DType, dtype, new_record, new_sparse
from rlxbuf.errors import DTypeError, ShapeError, _about

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_DEPTH = 32
MAX_FIELDS = 1 << 16  # counting those of nested records, at each use
MAX_BYTES = (1 << 31) - 1
MAX_FIELD_RANK = 8
_MappingProxy: Any = type(type.__dict__)


class Field:
    """One member of a record. ``shape`` is empty unless it is an array."""

    __slots__ = ("dtype", "name", "offset", "shape", "size")

    def __init__(self, name: str, kind: DType, shape: tuple[int, ...], offset: int) -> None:
        self.name, self.dtype, self.shape, self.offset = name, kind, shape, offset
        if kind.bits == 4:
            raise DTypeError(f"field {name!r} is {kind}, which takes half a byte", fix="store it in a u8 field")
        self.size = kind.itemsize
        for length in shape[:MAX_FIELD_RANK]:
            self.size *= length
        if min(shape, default=1) < 1 or len(shape) > MAX_FIELD_RANK or self.size > MAX_BYTES:
            raise ShapeError(
                f"field {name!r} has an empty, negative or oversized shape",
                fix=f"use at most {MAX_FIELD_RANK} lengths of 1 or more, and under 2 GiB",
            )

    def __repr__(self) -> str:
        return f"{self.name}:{self.dtype}{self.shape}@{self.offset}"


def struct(name: str, /, **fields: object) -> DType:
    """A plain-data record in C layout: ``struct("Particle", alive=rb.u8, x=rb.f64, v=(rb.f32, 3))``."""
    if not isinstance(name, str):
        raise TypeError(f"a record's name must be a str, got {type(name).__name__}. Fix: pass the name first.")
    members = [_declared(field_name, spelling) for field_name, spelling in fields.items()]
    offsets, size = c_layout(members)
    for member, offset in zip(members, offsets, strict=True):
        member.offset = offset
    return record(name, members, size)


def _declared(name: str, spelling: object) -> Field:
    element, shape = spelling if isinstance(spelling, tuple) and len(spelling) == 2 else (spelling, ())
    lengths = tuple(as_int(n, f"field {name!r}") for n in (shape if isinstance(shape, tuple | list) else (shape,)))
    try:
        kind = dtype(element)
    except DTypeError as error:
        raise _about(f"field {name!r}", error) from None
    return Field(name, kind, lengths, 0)


def as_int(value: Any, what: str) -> int:
    """``value`` as an int, refusing bools and floats."""
    cause = None
    if not isinstance(value, bool) and hasattr(value, "__index__"):
        try:
            return int(value.__index__())
        except TypeError as error:  # an array has __index__ too, which fails unless it holds one integer
            cause = error
    raise TypeError(f"{what} needs an integer, got {type(value).__name__}. Fix: pass an int.") from cause


def c_layout(fields: list[Field]) -> tuple[list[int], int]:
    """The offsets and the size that a C compiler would give these fields."""
    offsets, end = [], 0
    for field in fields:
        offsets.append(end + -end % field.dtype.alignment)
        end = offsets[-1] + field.size
    return offsets, end + -end % max((field.dtype.alignment for field in fields), default=1)


def fields_of(kind: DType) -> list[Field]:
    """A record's members in their declared order; none for any other type."""
    fields = []
    for name, (spelling, offset) in (kind.fields or {}).items():
        element, shape = spelling if isinstance(spelling, tuple) else (spelling, ())
        fields.append(Field(name, element, shape if isinstance(shape, tuple) else (shape,), offset))
    return fields


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise DTypeError(f"records nest more than {MAX_DEPTH} deep", fix="flatten some of them")


def record(name: str, fields: list[Field], size: int) -> DType:
    """The record with exactly this layout."""
    if not fields or not 0 < size <= MAX_BYTES:
        raise DTypeError(f"record {name!r} has no bytes, or 2 GiB or more", fix="give it fields, and under 2 GiB")
    nested = [field.dtype._extent for field in fields]
    depth, count = 1 + max(d for d, _ in nested), len(fields) + sum(n for _, n in nested)
    check_depth(depth)
    if count > MAX_FIELDS:
        raise DTypeError(f"record {name!r} has more than {MAX_FIELDS} fields in all", fix="use array fields")
    end = 0
    for field in sorted(fields, key=lambda field: field.offset):
        if field.offset < end or field.offset + field.size > size:
            raise DTypeError(
                f"field {field.name!r} of record {name!r} overlaps another, or lies outside its {size} bytes",
                fix="give each field bytes of its own; unions are not supported",
            )
        end = field.offset + field.size
    alignment = max(field.dtype.alignment for field in fields)
    if size % alignment or any(field.offset % field.dtype.alignment for field in fields):
        alignment = 1  # a packed record
    members = {
        f.name: ((f.dtype, f.shape[0] if len(f.shape) == 1 else f.shape) if f.shape else f.dtype, f.offset)
        for f in fields
    }
    key = (size, *((f.name, f.dtype, f.shape, f.offset) for f in fields))
    stored = ("record", str(name), size, tuple((f.name, f.dtype._stored, f.shape, f.offset) for f in fields))
    letters = _format(fields, size)
    return new_record(str(name), _MappingProxy(members), size, alignment, letters, key, stored, (depth, count))


def _format(fields: list[Field], size: int) -> bytes | None:
    """The PEP 3118 format, with every gap spelled out; None where that syntax cannot describe the record."""
    text, end = "T{", 0
    for field in fields:
        letters = field.dtype._format
        if letters is None or field.offset < end or not field.name.isidentifier():
            return None
        shape = f"({','.join(map(str, field.shape))})" if field.shape else ""
        text += f"{_gap(field.offset - end)}{shape}^{letters.decode()}:{field.name}:"
        end = field.offset + field.size
    return f"{text}{_gap(size - end)}}}".encode()


def _gap(size: int) -> str:
    return f"{size}x" if size else ""


def sparse_bsr(element: object, block_rows: int, block_cols: int) -> DType:
    """Describes a block-sparse-row type. Its size varies, so buffers and declarations refuse it."""
    kind = dtype(element)
    sides = {"block_rows": as_int(block_rows, "block_rows"), "block_cols": as_int(block_cols, "block_cols")}
    for name, side in sides.items():
        if not 0 < side <= MAX_BYTES:
            raise ShapeError(f"SparseBsr {name} must be > 0 and under 2**31", fix="pass a block side of 1 or more")
    rows, cols = sides.values()
    key = ("sparse_bsr", kind, kind.bits, rows, cols)  # asking for the bits refuses a sparse element
    stored = ("sparse_bsr", kind._stored, rows, cols)
    return new_sparse(f"sparse_bsr({kind}, {rows}, {cols})", kind.alignment, key, stored)
