"""The declarations that a Program is made of."""

from __future__ import annotations

from rlxbuf.dtypes._dtype import DType
from rlxbuf.dtypes._dtype import dtype as as_dtype
from rlxbuf.dtypes._records import as_int
from rlxbuf.errors import LayoutError, ProgramError, ShapeError
from rlxbuf.runtime._core import MAX_RANK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, Self, TypeAlias

    from rlxbuf.dtypes._sizes import AnySize

    Dim: TypeAlias = AnySize
    Grid: TypeAlias = int | Sequence[int]

MAX_THREADS = 1024
MAX_GRID = ((1 << 31) - 1, 65535, 65535)


def check_name(name: object, what: str) -> str:
    """``name``, if generated C and CUDA can use it."""
    from rlxbuf.toolchain._identifiers import problem

    if not isinstance(name, str):
        raise ProgramError(f"the name of {what} must be a str, got {type(name).__name__}", fix="pass a C identifier")
    name = "".join(str.__iter__(name))  # a subclass could format itself as something else
    reason = "is the index" if name == "i" else problem(name)
    if reason:
        raise ProgramError(f"{name[:80]!r} cannot name {what}: it {reason}", fix="choose another name")
    return name


def check_dim(size: object, what: str) -> Dim:
    """``size`` as a dimension's name, a fixed size or an expression."""
    if isinstance(size, str):
        return check_name(size, "a dimension")
    if type(size).__module__ == "rlxbuf.dtypes._sizes":
        from rlxbuf.dtypes._sizes import names_in, plain

        for name in names_in(plain(size)):
            check_name(name, "a dimension")
        return plain(size)  # type: ignore[no-any-return]
    fixed = as_int(size, what)
    if not 0 <= fixed < 1 << 63:
        raise ShapeError(f"{what} has a negative or oversized dimension", fix="use a name, or 0 to 2**63 - 1")
    return fixed


class Frozen:
    """Compiled code depends on a declaration, so it cannot change once made."""

    __slots__ = ()

    def _set(self, **values: object) -> None:
        for name in values:
            if hasattr(self, name):
                self.__setattr__(name, None)
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} cannot be changed. Fix: make a new one.")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Param(Frozen):
    """One parameter of a Program. Its position in the list is its binding."""

    __slots__ = ("byte_range", "dtype", "name", "shape")
    name: str
    dtype: DType
    shape: tuple[Dim, ...]
    byte_range: tuple[int, int] | None

    def _declare(self, name: str, dtype: object, shape: object, byte_range: object = None) -> None:
        name = check_name(name, "a parameter")
        if name == "stream":
            raise ProgramError("'stream' cannot name a parameter: kernel.run reserves it", fix="choose another name")
        element = as_dtype(dtype)
        element.nbytes(0)  # refuses a sparse type
        sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
        if len(sizes) > MAX_RANK:
            raise ShapeError(f"parameter {name!r} has rank {len(sizes)}", fix=f"use at most {MAX_RANK} axes")
        sizes = tuple(check_dim(size, f"parameter {name!r}") for size in sizes)
        self._set(name=name, dtype=element, shape=sizes, byte_range=_check_range(byte_range, name))

    def _arguments(self) -> tuple[Any, ...]:
        return (self.name, self.dtype, self.shape, *([self.byte_range] if self.byte_range else []))

    def __reduce__(self) -> tuple[Any, ...]:
        from rlxbuf.toolchain._identifiers import problem

        if any(name == "i" or problem(name) for name in (self.name, *dims_of(self.shape))):
            return declared, (type(self), self.name, self.dtype, self.shape)
        return type(self), self._arguments()

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self._arguments()!r}"


def declared(role: type[Param], name: str, dtype: DType, shape: tuple[Dim, ...]) -> Param:
    """A parameter of a Python kernel, whose names need not suit C. Pickles name this function."""
    param = object.__new__(role)
    param._set(name=name, dtype=dtype, shape=shape, byte_range=None)
    return param


def dims_of(given: Sequence[Dim]) -> tuple[str, ...]:
    """The dimensions' names, in order of first appearance."""
    sizes = [size for size in given if not isinstance(size, int)]
    if not all(isinstance(size, str) for size in sizes):
        from rlxbuf.dtypes._sizes import names_in

        sizes = [name for size in sizes for name in names_in(size)]
    return tuple(map(str, dict.fromkeys(sizes)))


def _check_range(byte_range: object, name: str) -> tuple[int, int] | None:
    if byte_range is None:
        return None
    if not isinstance(byte_range, tuple | list) or len(byte_range) != 2:
        raise TypeError(f"the byte_range of {name!r} must be a pair. Fix: pass (start, stop).")
    start, stop = (as_int(bound, f"the byte_range of {name!r}") for bound in byte_range)
    if not 0 <= start <= stop < 1 << 64:
        raise LayoutError(
            f"the byte_range of {name!r} is negative, reversed or beyond 64 bits", fix="pass 0 <= start <= stop"
        )
    return start, stop


class In(Param):
    """A buffer that the kernel only reads. ``shape`` is an int, a dimension's name, a size of ``lang``, or a tuple."""

    __module__, __slots__ = "rlxbuf", ()

    def __init__(self, name: str, dtype: object, shape: Dim | Sequence[Dim]) -> None:
        self._declare(name, dtype, shape)


class Out(Param):
    """A buffer that the kernel writes. A dispatch reads back only its ``byte_range``, ``(start, stop)``, if given."""

    __module__, __slots__ = "rlxbuf", ()

    def __init__(
        self, name: str, dtype: object, shape: Dim | Sequence[Dim], byte_range: tuple[int, int] | None = None
    ) -> None:
        self._declare(name, dtype, shape, byte_range)


class InOut(Param):
    """A buffer that the kernel reads and writes. ``byte_range`` is as for Out."""

    __module__, __slots__ = "rlxbuf", ()

    def __init__(
        self, name: str, dtype: object, shape: Dim | Sequence[Dim], byte_range: tuple[int, int] | None = None
    ) -> None:
        self._declare(name, dtype, shape, byte_range)


class Scalar(Param):
    """A number or record passed by value, converted to ``dtype`` as a checked cast."""

    __module__, __slots__ = "rlxbuf", ()

    def __init__(self, name: str, dtype: object) -> None:
        self._declare(name, dtype, ())

    def _arguments(self) -> tuple[Any, ...]:
        return self.name, self.dtype


class CudaSource(Frozen):
    """A hand-written ``__global__`` function of the program's name, taking the parameters and then the dimensions.

    ``block`` and ``grid`` are an int or up to three. By default the grid gives one thread to each index of ``over``.
    It may also be a function, which is called at each run: parameters named after dimensions get their sizes, and
    ``**dims`` gets them all. A function with other names takes every dimension, in order of first appearance.
    """

    __module__, __slots__ = "rlxbuf", ("block", "grid", "shared_bytes", "source")
    source: str
    block: tuple[int, int, int]
    grid: tuple[int, int, int] | Callable[..., Grid] | None
    shared_bytes: int

    def __init__(
        self, source: str, *, block: Grid = 256, grid: Grid | Callable[..., Grid] | None = None, shared_bytes: int = 0
    ) -> None:
        if not isinstance(source, str):
            raise TypeError(f"source must be a str, got {type(source).__name__}. Fix: pass the CUDA text.")
        x, y, z = _three(block, "the block")
        if min(x, y, z) < 1 or x * y * z > MAX_THREADS or z > 64:
            raise ProgramError(
                "the block is empty or too large", fix=f"use 1 to {MAX_THREADS} threads, at most 64 in z"
            )
        shared_bytes = as_int(shared_bytes, "shared_bytes")
        if not 0 <= shared_bytes < 1 << 31:
            raise ProgramError("shared_bytes is negative or too large", fix="pass the dynamic shared memory of a block")
        fixed = grid if grid is None or callable(grid) else check_grid(grid, "the grid")
        self._set(source=source, block=(x, y, z), grid=fixed, shared_bytes=shared_bytes)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("source", "block", "grid", "shared_bytes")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        CudaSource.__init__(self, **state)

    def __repr__(self) -> str:
        return f"<CudaSource block={self.block} grid={self.grid} shared_bytes={self.shared_bytes}>"


def _three(sizes: object, what: str) -> tuple[int, int, int]:
    given = [as_int(size, what) for size in (sizes if isinstance(sizes, tuple | list) else (sizes,))]
    if not 1 <= len(given) <= 3:
        raise ProgramError(f"{what} has {len(given)} sizes", fix="give one to three")
    x, y, z = [*given, 1, 1][:3]
    return x, y, z


def check_grid(grid: object, what: str) -> tuple[int, int, int]:
    """A launch's three grid sizes; a 0 among them means no launch."""
    sizes = _three(grid, what)
    if not all(0 <= size <= limit for size, limit in zip(sizes, MAX_GRID, strict=True)):
        raise ProgramError(f"{what} is negative or too large", fix=f"stay within {MAX_GRID}, and loop in the kernel")
    return sizes
