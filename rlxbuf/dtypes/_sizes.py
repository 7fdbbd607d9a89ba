"""Sizes that are known only at a call: named dimensions, and arithmetic on them."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from rlxbuf.errors import ProgramError, ShapeError

AnySize: TypeAlias = "int | str | Size"  # a str is a dimension's name

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv}


class _Arithmetic:
    __slots__ = ()

    def __add__(self, other: Any) -> Any:
        return _written(self, "+", other)

    def __radd__(self, other: Any) -> Any:
        return _written(other, "+", self)

    def __sub__(self, other: Any) -> Any:
        return _written(self, "-", other)

    def __rsub__(self, other: Any) -> Any:
        return _written(other, "-", self)

    def __mul__(self, other: Any) -> Any:
        return _written(self, "*", other)

    def __rmul__(self, other: Any) -> Any:
        return _written(other, "*", self)

    def __floordiv__(self, other: Any) -> Any:
        return _written(self, "//", other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _written(other, "//", self)

    def __truediv__(self, other: Any) -> Any:
        raise TypeError("a size is made with + - * and // alone. Fix: use those, or give it a Dim of its own.")

    __rtruediv__ = __mod__ = __rmod__ = __pow__ = __lshift__ = __rshift__ = __truediv__

    def __neg__(self) -> Any:
        return _written(0, "-", self)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash(self.__reduce__())

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a size cannot be changed. Fix: make a new one.")


class Dim(_Arithmetic):
    """A named size, which each call takes from its arguments. ``+ - * //`` make other sizes from it."""

    __slots__ = ("name",)
    name: str

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name.isidentifier():
            raise ProgramError("the name of a Dim must be an identifier", fix='write it as in n = rl.Dim("n")')
        object.__setattr__(self, "name", "".join(str.__iter__(name)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Dim, (self.name,)

    def __repr__(self) -> str:
        return self.name


class Size(_Arithmetic):
    """An operation on two sizes, of which at least one is not a number."""

    __slots__ = ("left", "op", "right", "steps")
    left: AnySize
    op: str
    right: AnySize
    steps: int

    def __init__(self, left: AnySize, op: str, right: AnySize) -> None:
        steps = 1 + sum(side.steps for side in (left, right) if isinstance(side, Size))
        for name, value in ("left", left), ("op", op), ("right", right), ("steps", steps):
            object.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return Size, (self.left, self.op, self.right)

    def __repr__(self) -> str:
        def side(size: AnySize, is_left: bool) -> str:
            is_bare = not isinstance(size, Size) or (
                (is_left or size.op in "*//") if self.op in "+-" else (is_left and size.op in "*//")
            )
            return str(size) if is_bare else f"({size})"

        return f"{side(self.left, True)} {self.op} {side(self.right, False)}"


MAX_STEPS = 32


def _written(left: Any, op: str, right: Any) -> Any:
    if not all(isinstance(side, _Arithmetic) or hasattr(side, "__index__") for side in (left, right)):
        return NotImplemented
    sides = [plain(side) if isinstance(side, _Arithmetic) else operator.index(side) for side in (left, right)]
    size = Size(sides[0], op, sides[1])
    if size.steps > MAX_STEPS or any(isinstance(side, int) and abs(side) >= 1 << 63 for side in sides):
        raise ShapeError(
            f"a size has more than {MAX_STEPS} operations, or a number beyond 64 bits", fix="give it a Dim of its own"
        )
    if op == "//" and sides[1] == 0:
        raise ShapeError(f"the size {size} divides by zero", fix="divide by another number")
    return size


def plain(size: Any) -> Any:
    """A Dim as its name, and anything else as it is."""
    return size.name if isinstance(size, Dim) else size


def combine(left: AnySize, op: str, right: AnySize) -> AnySize:
    if isinstance(left, int) and isinstance(right, int):
        return int(_OPERATORS[op](left, right))
    if right == (0 if op in "+-" else 1):
        return left
    return right if (left, op) in ((0, "+"), (1, "*")) else Size(left, op, right)


def product(sizes: tuple[AnySize, ...]) -> AnySize:
    return combine(product(sizes[:-1]), "*", sizes[-1]) if sizes else 1


def names_in(size: AnySize) -> Iterator[str]:
    if isinstance(size, Size):
        yield from names_in(size.left)
        yield from names_in(size.right)
    elif isinstance(size, str):
        yield size


def substitute(size: AnySize, known: Mapping[str, AnySize]) -> AnySize:
    """``size`` with the known names replaced: a number, if all are."""
    if not isinstance(size, Size):
        return known.get(size, size) if isinstance(size, str) else size
    left, right = substitute(size.left, known), substitute(size.right, known)
    if size.op == "//" and right == 0:
        raise ShapeError(f"the size {size} divides by zero", fix=f"pass arguments for which {size.right} is not 0")
    result = combine(left, size.op, right)
    if isinstance(result, int) and abs(result) >= 1 << 63:
        raise ShapeError(f"the size {size} overflows 64 bits", fix="use smaller dimensions")
    return result


def solve(size: AnySize, total: int) -> tuple[str, int] | None:
    """The one name in ``size``, and the only value at which ``size`` can be ``total``; None if that is unclear."""
    while isinstance(size, Size):
        left, op, right = size.left, size.op, size.right
        if op != "//" and isinstance(right, int):
            size, number = left, right
        elif op != "//" and isinstance(left, int):
            size, op, number = right, "from" if op == "-" else op, left
        else:
            return None
        if op == "*" and number == 0:
            return None
        total = total // number if op == "*" else {"+": total - number, "-": total + number, "from": number - total}[op]
    return (size, total) if isinstance(size, str) else None
