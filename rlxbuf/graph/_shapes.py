"""Shapes whose sizes may be names, or expressions of names."""

from __future__ import annotations

from rlxbuf.dtypes import _sizes
from rlxbuf.dtypes._records import as_int
from rlxbuf.dtypes._sizes import Size
from rlxbuf.errors import ShapeError
from rlxbuf.runtime._core import MAX_RANK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeAlias

    from rlxbuf.dtypes._dtype import DType
    from rlxbuf.dtypes._sizes import AnySize

    Dim: TypeAlias = AnySize
    Shape: TypeAlias = tuple[Dim, ...]


def describe(dtype: DType, shape: Shape) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"


def parse(shape: object, what: str, *, lowest: int = 0) -> Shape:
    """``shape`` as a tuple of sizes and names. ``lowest`` is -1 where a size may be inferred."""
    given = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if len(given) > MAX_RANK:
        raise ShapeError(f"{what}: the shape has rank {len(given)}", fix=f"use at most {MAX_RANK} axes")
    given = tuple(map(_sizes.plain, given))
    sizes = tuple(size if isinstance(size, str | Size) else as_int(size, f"{what}: the shape") for size in given)
    are_names = all(size.isidentifier() for size in sizes if isinstance(size, str))
    if not are_names or not all(lowest <= size < 1 << 63 for size in sizes if isinstance(size, int)):
        raise ShapeError(
            f"{what}: the shape has a negative or oversized size, or a name that is no identifier",
            fix='use 0 to 2**63 - 1, or a name such as "n"',
        )
    return sizes


def volume(shape: Shape) -> tuple[int, list[Dim]]:
    """The number of values, as a factor and the sorted names that multiply it."""
    factor = 1
    for size in shape:
        if isinstance(size, int):
            factor *= size
    return factor, sorted((size for size in shape if not isinstance(size, int) and factor), key=str)


def check_size(shape: Shape, dtype: DType, what: str) -> None:
    """Refuses a shape whose fixed, nonzero sizes alone are more than a buffer can have."""
    count, _ = volume(tuple(size for size in shape if size))
    if count * max(dtype.bits, 8) >= 8 << 63:
        raise ShapeError(f"{what}: the size of {describe(dtype, shape)} overflows 64 bits", fix="use a smaller shape")


def is_dynamic(shape: Shape) -> bool:
    return not all(isinstance(size, int) for size in shape)


def reshaped(source: Shape, target: Shape) -> Shape | None:
    """``target`` with its -1 resolved, if it holds as many values as ``source`` whatever the names stand for."""
    if target.count(-1) == 1:
        factor, names = volume(source)
        known, taken = volume(tuple(size for size in target if size != -1))
        left = [name for name in names if names.count(name) > taken.count(name)]
        missing = left[0] if left else factor // max(known, 1)
        target = tuple(missing if size == -1 and known else size for size in target)
    return target if -1 not in target and volume(source) == volume(target) else None


def broadcasts(source: Shape, target: Shape) -> bool:
    """Whether each axis of ``source``, aligned at the right, is 1 or the target's."""
    return len(source) <= len(target) and all(a in (1, b) for a, b in zip(source[::-1], target[::-1], strict=False))


def match(declared: Shape, actual: Shape, bound: dict[str, Dim]) -> bool:
    """Whether ``actual`` has the declared shape. A name that is not in ``bound`` yet is added to it.

    Expressions are passed over: `settle` checks them once every name is bound.
    """
    return len(declared) == len(actual) and all(
        isinstance(want, Size) or (bound.setdefault(want, got) if isinstance(want, str) else want) == got
        for want, got in zip(declared, actual, strict=True)
    )


def settle(shapes: dict[str, tuple[Shape, Shape]], bound: dict[str, Dim]) -> None:
    """Binds the names that only expressions tell, and checks those. ``shapes`` has pairs that `match`, by label."""
    pairs = [
        (label, *pair) for label, both in shapes.items() for pair in zip(*both, strict=True) if type(pair[0]) is Size
    ]
    for _, want, got in pairs * 2:
        unknown = set(_sizes.names_in(want)) - set(bound)
        found = _sizes.solve(want, got) if unknown and isinstance(got, int) else None
        if found and found[1] >= 0:
            bound[found[0]] = found[1]
    for label, want, got in pairs:
        if set(_sizes.names_in(want)) <= set(bound) and (size := _sizes.substitute(want, bound)) != got:
            raise ShapeError(
                f"{label} has an axis of size {got} where it needs {want}, which is {size}", fix="pass that shape"
            )


def substitute(shape: Shape, bound: dict[str, Dim]) -> Shape:
    sizes = tuple(_sizes.substitute(size, bound) for size in shape)
    for size, value in zip(shape, sizes, strict=True):
        if isinstance(value, int) and value < 0:
            raise ShapeError(f"the size {size} is {value}", fix="use dimensions that make it 0 or more")
    return sizes
