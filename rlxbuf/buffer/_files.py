"""Files as buffers."""

from __future__ import annotations

from rlxbuf.buffer._buffer import HostBuffer, wrap
from rlxbuf.dtypes._dtype import dtype as as_dtype
from rlxbuf.dtypes._records import as_int
from rlxbuf.errors import LayoutError, ShapeError, _about

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from os import PathLike


def map_file(
    path: str | bytes | PathLike[str],
    dtype: object,
    shape: int | Sequence[int] | None = None,
    *,
    offset: int = 0,
    mode: str = "r",
) -> HostBuffer:
    """A buffer over a file's bytes from ``offset`` on, without a copy; flat and to the file's end by default.

    ``mode`` is "r" (read-only), "c" (writes stay in memory) or "r+" (writes reach the file). Shortening the file
    while it is mapped kills the process with SIGBUS.
    """
    import os
    import stat

    from rlxbuf.buffer._mapping import map_range

    if not isinstance(mode, str) or mode not in ("r", "c", "r+"):
        raise ValueError(f'{mode!r:.40} is no mapping mode. Fix: pass "r", "c" or "r+".')
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"map_file: path must be a path, got {type(path).__name__}. Fix: pass the file's name.")
    element, offset, name = as_dtype(dtype), as_int(offset, "offset"), os.fspath(path)
    sizes = _sizes(shape)
    # Without O_NONBLOCK, opening a pipe would wait for its writer.
    file = os.open(name, (os.O_RDWR if mode == "r+" else os.O_RDONLY) | os.O_NONBLOCK)
    try:
        status = os.fstat(file)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(f"{name!r} is no regular file. Fix: read its bytes, and pass them to rb.decode.")
        if not 0 <= offset <= status.st_size:
            raise LayoutError(f"the offset lies outside {name!r}", fix=f"pass an offset from 0 to {status.st_size}")
        room = status.st_size - offset
        nbytes = room if min(sizes, default=0) < 0 else element.nbytes(_product(sizes))
        if nbytes and offset % element.alignment:
            raise LayoutError(
                f"the offset {offset} in {name!r} is not aligned for {element}",
                fix=f"use a multiple of {element.alignment}, or map it as rb.u8 and copy the values with rb.decode",
            )
        if nbytes > room:
            raise ShapeError(
                f"{element}{list(sizes)} takes {nbytes} bytes, but {name!r} has {room} from offset {offset} on",
                fix="correct the shape, the dtype or the offset",
            )
        memory = wrap(map_range(file, offset, nbytes, mode != "r", mode != "c"))
    finally:
        os.close(file)
    assert isinstance(memory, HostBuffer)
    try:
        return memory.view(element, sizes)
    except ShapeError as error:
        raise _about(f"{name!r} from offset {offset} on", error) from None


def _sizes(shape: object) -> tuple[int, ...]:
    if shape is None:
        return (-1,)
    return tuple(as_int(size, "shape") for size in (shape if isinstance(shape, tuple | list) else (shape,)))


def _product(sizes: tuple[int, ...]) -> int:
    count = 1
    for size in sizes:
        count = min(count * size, 1 << 63)
    return count
