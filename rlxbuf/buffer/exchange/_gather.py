"""Copies of arrays that cannot be shared. NumPy walks their strides."""

from __future__ import annotations

import ctypes
from pickle import PickleBuffer
from typing import TYPE_CHECKING, Any

import numpy as np

from rlxbuf.errors import DTypeError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from rlxbuf.buffer._buffer import HostBuffer

_PART_BYTES = 16 << 20


def gather(result: HostBuffer, extent: HostBuffer, offset: int, strides: list[int] | None) -> None:
    """Fills ``result`` from the bytes of ``extent``, in which the first value lies at ``offset``."""
    size = result.dtype.itemsize
    opaque = np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
    source = np.ndarray(result.shape, opaque, extent.host_bytes(), offset, strides)
    _copy_in_parts(np.ndarray(result.shape, opaque, result.host_bytes()), source)


def _copy_in_parts(target: NDArray[Any], source: NDArray[Any]) -> None:
    """Between the parts, Python can see Ctrl-C."""
    if target.nbytes <= _PART_BYTES or not target.ndim:
        np.copyto(target, source)
    elif rows := _PART_BYTES * len(target) // target.nbytes:
        for first in range(0, len(target), rows):
            np.copyto(target[first : first + rows], source[first : first + rows])
    else:
        for row in range(len(target)):
            _copy_in_parts(target[row, ...], source[row, ...])


def swapped(array: NDArray[Any], numpy_dtype: np.dtype[Any]) -> NDArray[Any]:
    """A copy of ``array`` in the byte order of ``numpy_dtype``."""
    result = np.empty(array.shape, numpy_dtype)
    _copy_in_parts(result, np.asarray(array))
    return result


def through_numpy(data: Any) -> NDArray[Any] | None:
    """What ``__array__`` makes of an object that will not share its memory, or None if that declines too."""
    missing = getattr(data, "null_count", 0)
    if isinstance(missing, int) and missing:  # Arrow would turn them into NaN, and integers into floats
        raise DTypeError("a buffer would lose the array's nulls", fix="fill or drop them first") from None
    try:
        array: NDArray[Any] = np.asanyarray(data)
    except (RuntimeError, TypeError, ValueError):
        return None
    return array


def exported_array(exporter: Any) -> NDArray[Any]:
    """The values of a buffer-protocol object, in whichever byte order they have."""
    view = memoryview(exporter)
    element: Any = type(view.obj)
    while issubclass(element, ctypes.Array):
        element = element._type_
    if issubclass(element, ctypes.Structure):  # until Python 3.12 its format leaves out the padding
        numpy_dtype = np.dtype(element)
    elif isinstance(view.obj, np.ndarray):
        numpy_dtype = view.obj.dtype
    else:
        numpy_dtype = np.asarray(PickleBuffer(view)).dtype
    return np.frombuffer(view.tobytes(), numpy_dtype).reshape(view.shape or ())


def pack_nibbles(values: NDArray[Any]) -> NDArray[np.uint8]:
    """The packed bytes of an ml_dtypes array that holds one 4-bit value in each byte."""
    nibbles = np.asarray(values).ravel().view(np.uint8)
    packed = nibbles[::2] & np.uint8(0x0F)
    packed[: nibbles.size // 2] |= nibbles[1::2] << np.uint8(4)
    return packed
