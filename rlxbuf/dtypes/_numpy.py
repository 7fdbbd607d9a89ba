"""Types to and from NumPy's, which also stand between us and ctypes structures and record formats."""

from __future__ import annotations

import ctypes
import importlib
import zlib
from pickle import PickleBuffer
from typing import Any

import numpy as np

from rlxbuf.dtypes._dtype import BUILT_IN, DType
from rlxbuf.dtypes._records import Field, check_depth, fields_of, record
from rlxbuf.dtypes._scalars import scalar_bytes, scalar_value
from rlxbuf.dtypes._spellings import by_long_name
from rlxbuf.errors import DTypeError, LayoutError


def from_numpy(numpy_dtype: np.dtype[Any], ctype: Any = None) -> DType:
    """Our type for a NumPy dtype. ``ctype`` is the ctypes type that it came from, which lends records their names."""
    return _from_numpy(numpy_dtype, ctype, 1, {})


def _from_numpy(numpy_dtype: np.dtype[Any], ctype: Any, depth: int, seen: dict[int, DType]) -> DType:
    """``seen`` holds the records converted so far, by id: one that many fields share would cost exponential time."""
    if numpy_dtype.subdtype is not None:
        raise DTypeError(
            f"the type is itself an array, of shape {numpy_dtype.shape}",
            fix="pass its element type, and add those sizes to the buffer's shape",
        )
    if numpy_dtype.names is None:
        if not numpy_dtype.isnative:
            raise _ByteOrderError(
                f"{numpy_dtype.str!r} is big-endian", fix="copy the data with rb.array, which swaps it"
            )
        return by_long_name(numpy_dtype.name)
    if id(numpy_dtype) not in seen:
        check_depth(depth)
        assert numpy_dtype.fields is not None
        inner = {field[0]: _element_of(field[1]) for field in getattr(ctype, "_fields_", ())}
        fields = []
        for name in numpy_dtype.names:
            kind, offset = numpy_dtype.fields[name][:2]
            shape: tuple[int, ...] = ()
            while kind.subdtype is not None:  # ctypes makes an array of arrays
                shape += kind.shape
                kind = kind.base
            fields.append(Field(name, _from_numpy(kind, inner.get(name), depth + 1, seen), shape, offset))
        label = ctype.__name__ if ctype else f"record_{zlib.crc32(repr((fields, numpy_dtype.itemsize)).encode()):08x}"
        seen[id(numpy_dtype)] = record(label, fields, numpy_dtype.itemsize)
    return seen[id(numpy_dtype)]


class _ByteOrderError(DTypeError, LayoutError):
    """Big-endian data: the wrong type as a spelling, and the wrong layout as memory."""


def _element_of(ctype: Any) -> Any:
    while isinstance(ctype, type) and issubclass(ctype, ctypes.Array):
        ctype = ctype._type_
    return ctype


def from_ctypes(ctype: Any) -> DType:
    """Our type for a ctypes number or structure."""
    try:
        numpy_dtype = np.dtype(ctype)
    except (TypeError, ValueError, NotImplementedError, AttributeError) as error:
        raise DTypeError(
            f"the ctypes type {ctype.__name__} is no plain data ({error})",
            fix="use a structure of numbers, arrays and structures, without bit fields or pointers",
        ) from None
    if _inherits_fields(ctype):
        raise DTypeError(
            f"the ctypes type {ctype.__name__} inherits fields", fix="list every field in one structure's _fields_"
        )
    return from_numpy(numpy_dtype, ctype)


def _inherits_fields(ctype: Any) -> bool:
    """NumPy drops the inherited fields of a structure, and misplaces the rest."""
    lists = [vars(base)["_fields_"] for base in ctype.__mro__ if vars(base).get("_fields_")]
    return len(lists) > 1 or any(_inherits_fields(_element_of(field[1])) for fields in lists for field in fields)


def from_exporter(exporter: Any) -> DType:
    """The element type of a buffer-protocol object whose format is not one plain letter."""
    with memoryview(exporter) as view:
        # Until Python 3.12 a ctypes format leaves out the padding, so ask the type.
        ctype = _element_of(type(view.obj))
        if issubclass(ctype, ctypes.Structure | ctypes.Union):
            return from_ctypes(ctype)
        try:
            # NumPy crashes on a wrong format in a view that has no owner, so PickleBuffer gives it one.
            numpy_dtype = (
                view.obj if isinstance(view.obj, np.ndarray | np.void) else np.asarray(PickleBuffer(view))
            ).dtype
        except (ValueError, RuntimeError, NotImplementedError, TypeError):
            numpy_dtype = None
        if numpy_dtype is None or numpy_dtype.itemsize != view.itemsize:
            raise DTypeError(
                f"the buffer format {view.format[:80]!r} with {view.itemsize}-byte items is not understood",
                fix="read the bytes with rb.decode(data, dtype)",
            )
    return from_numpy(numpy_dtype)


def to_numpy(kind: DType) -> np.dtype[Any]:
    """NumPy's dtype for one of ours."""
    if kind._numpy is None:
        kind._numpy = _convert(kind)
    numpy_dtype: np.dtype[Any] = kind._numpy
    return numpy_dtype


def cast_scalar(value: Any, kind: DType) -> Any:
    """What ``kind(value)`` is outside a kernel."""
    if kind.fields is not None or kind.name.startswith("complex"):
        raise DTypeError(f"{kind} cannot be called", fix="store a tuple or a complex number in a buffer of it")
    data = scalar_bytes(kind, value, f"{kind}()")
    if kind.bits >= 32 or kind.name == "bool":
        return np.frombuffer(data, to_numpy(kind))[0]
    number: Any = scalar_value(kind, data)
    return np.int32(number) if isinstance(number, int) else np.float32(number)


def _convert(kind: DType) -> np.dtype[Any]:
    if kind.fields is not None:
        fields = fields_of(kind)
        layout = {
            "names": [field.name for field in fields],
            "formats": [(to_numpy(field.dtype), field.shape) for field in fields],
            "offsets": [field.offset for field in fields],
            "itemsize": kind.itemsize,
        }
        return np.dtype(layout)  # type: ignore[call-overload, no-any-return]
    if kind.bits == 4:
        wider = BUILT_IN["f32" if kind.name.startswith("float") else "i8"]
        raise DTypeError(
            f"NumPy has no type that packs two {kind} values in a byte",
            fix=f"unpack them with astype(rb.{wider}), or take the raw bytes with host_bytes()",
        )
    if kind._format is not None:
        return np.dtype(kind.name)
    try:
        scalar: type[np.generic] = getattr(importlib.import_module("ml_dtypes"), kind.name)
    except ImportError:
        raise DTypeError(
            f"NumPy has no {kind.name} without the ml_dtypes package",
            fix="pip install ml_dtypes, or convert with astype(rb.f32)",
        ) from None
    return np.dtype(scalar)
