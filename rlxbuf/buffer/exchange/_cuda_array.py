"""The dictionary of the CUDA array interface, version 3, both ways."""

from __future__ import annotations

from operator import index
from typing import TYPE_CHECKING, Any

from rlxbuf.dtypes._dtype import DType, dtype
from rlxbuf.errors import DTypeError, LayoutError

if TYPE_CHECKING:
    from rlxbuf.buffer._buffer import DeviceBuffer

_LEGACY_STREAM = 1


class _NoInterfaceError(DTypeError, AttributeError):
    """Also an AttributeError, so that a consumer goes on to DLPack."""


def export(buffer: DeviceBuffer, address: int) -> dict[str, Any]:
    """Describes ``buffer``. The caller must order the legacy stream after all work on it."""
    from rlxbuf.dtypes._numpy import to_numpy

    if buffer.dtype._format is None:
        raise _NoInterfaceError(
            f"the CUDA array interface has no name for {buffer.dtype}", fix="use DLPack, or a view as another type"
        )
    numpy_dtype = to_numpy(buffer.dtype)
    return {
        "version": 3,
        "shape": buffer.shape,
        "typestr": numpy_dtype.str,
        "descr": numpy_dtype.descr,
        "data": (address if buffer.size else 0, buffer.readonly),
        "strides": None,
        "stream": _LEGACY_STREAM,
    }


def parse(interface: Any) -> tuple[int, bool, tuple[int, ...], tuple[int, ...] | None, DType, int | None]:
    """A producer's address, read-only flag, shape, byte strides, dtype and stream."""
    try:
        (address, readonly), shape, typestr = interface["data"], tuple(interface["shape"]), interface["typestr"]
        strides, stream = interface.get("strides"), interface.get("stream")
        address = 0 if address is None else index(address)
        if strides is not None:
            strides = tuple(map(index, strides))
        fits = strides is None or (len(strides) == len(shape) and all(abs(step) < 1 << 63 for step in strides))
        valid = fits and 0 <= address < 1 << 64 and typestr.startswith(("<", ">", "|", "="))
        valid = valid and (stream is None or (type(stream) is int and stream > 0))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        valid = False
    if not valid:
        raise LayoutError("its __cuda_array_interface__ is malformed", fix="repair it, or export through DLPack")
    if interface.get("mask") is not None:
        raise LayoutError("a buffer would lose the array's mask", fix="fill the masked values first")
    return address, bool(readonly), shape, strides, _dtype_of(typestr, interface.get("descr")), stream


def _dtype_of(typestr: str, descr: Any) -> DType:
    if typestr in (">b1", ">i1", ">u1"):
        return dtype("|" + typestr[1:])
    if typestr[0] == ">":
        raise DTypeError(f"{typestr!r} is big-endian", fix="swap the bytes in the library that the array came from")
    if typestr[1:2] != "V":
        return dtype(typestr)
    from numpy.lib.format import descr_to_dtype

    try:
        numpy_dtype = descr_to_dtype(descr)
    except (TypeError, ValueError, IndexError):
        numpy_dtype = None
    if numpy_dtype is None or numpy_dtype.names is None or str(numpy_dtype.itemsize) != typestr[2:]:
        raise DTypeError(f"{typestr!r} does not say what its bytes hold", fix="export the array through DLPack")
    return dtype(numpy_dtype)
