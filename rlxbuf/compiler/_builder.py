"""Appends statements to a block, and works out at once whatever has only literals for operands."""

from __future__ import annotations

import contextlib
import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from rlxbuf.compiler._ir import Block, Code, Const, Fault, Memory, Parameter, Statement, Var
from rlxbuf.compiler._library import types_of
from rlxbuf.compiler._source import Position
from rlxbuf.dtypes._dtype import DType
from rlxbuf.dtypes._sizes import AnySize, Size, names_in

MAX_STATEMENTS = 20_000
_MAX_LITERAL_BITS = 1100  # more than any float holds

Operand: TypeAlias = Var | int | float


def _bounded(function: Callable[[Any, Any], Any], bits: Callable[[int, int], int]) -> Callable[[Any, Any], Any]:
    def call(a: Any, b: Any) -> Any:
        if isinstance(a, int) and isinstance(b, int) and a and bits(a.bit_length(), b) > _MAX_LITERAL_BITS:
            return 1 << _MAX_LITERAL_BITS  # refused as the true result would be, which may take hours to work out
        return function(a, b)

    return call


def _alike(chosen: Any, *among: Any) -> Any:
    kinds = {type(each) for each in among}
    return float(chosen) if float in kinds else int(chosen) if int in kinds else chosen


_FOLDS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "floordiv", "mod", "xor", "neg", "pos", "abs")},
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne", "truth")},
    **{"div": operator.truediv, "and": operator.and_, "or": operator.or_, "not": operator.not_, "shr": operator.rshift},
    "mul": _bounded(operator.mul, lambda bits, other: bits + other.bit_length()),
    "shl": _bounded(operator.lshift, operator.add),
    "pow": _bounded(operator.pow, lambda bits, exponent: (bits - 1) * exponent),
    "invert": lambda a: not a if isinstance(a, bool) else ~a,
    "min": lambda a, b: _alike(b if b < a or b != b else a, a, b),
    "max": lambda a, b: _alike(b if b > a or b != b else a, a, b),
    "select": lambda test, a, b: _alike(a if test else b, a, b),
    "within": lambda index, size: 0 <= index < size,
    "count": lambda start, stop, step: len(range(start, stop, step)),
    "to_float": float,
}
_ROUNDINGS: dict[str, Callable[..., int]] = {"trunc": math.trunc, "floor": math.floor, "ceil": math.ceil, "rint": round}
_SIZE_OPS = {"+": "add", "-": "sub", "*": "mul", "//": "floordiv"}


def _folded(op: str, detail: Any, values: list[Any]) -> Const | None:
    function = getattr(math, detail) if op == "math" else _ROUNDINGS[detail] if op == "to_int" else _FOLDS.get(op)
    try:
        result = function(*values) if function else values[0] if op == "integer" and type(values[0]) is int else None
    except (ArithmeticError, TypeError, ValueError):  # left for the passes that say what is wrong
        return None
    return Const(result) if type(result) in (bool, int, float) else None


def constant(var: Var) -> Any:
    """The value of a constant, and None for any other variable."""
    return var.value if isinstance(var, Const) else None


def is_same(a: Var, b: Var) -> bool:
    return a is b or (isinstance(a, Const) and isinstance(b, Const) and (a.type, repr(a.value)) == key_of(b))


def key_of(var: Var) -> object:
    return (var.type, repr(var.value)) if isinstance(var, Const) else var


class Builder:
    """Builds ``code``. Each new statement gets the position ``at``."""

    def __init__(self, code: Code) -> None:
        self.code, self.block, self.at = code, code.body, code.at
        self.clock = 0  # how many statements there are
        self._known: dict[object, tuple[tuple[Var, ...], Block]] = {}

    def emit(
        self,
        op: str,
        args: tuple[Var, ...] = (),
        results: tuple[Var, ...] = (),
        detail: Any = None,
        blocks: tuple[Block, ...] = (),
    ) -> None:
        self.tick()
        self.block.append(Statement(op, args, results, detail, blocks, self.at))

    def tick(self) -> None:
        self.clock += 1
        if self.clock > MAX_STATEMENTS:
            self.at.refuse(
                f"the program has more than {MAX_STATEMENTS} operations once its functions are inlined",
                "use a loop in place of repeated code or calls, or split it into two programs",
            )

    def literal(self, value: int | float) -> Const:
        if isinstance(value, int) and abs(value) > sys.float_info.max:
            self.at.refuse("this integer is too large for any type, even f64", "use a smaller one, or math.inf")
        return Const(value)

    def let(self, op: str, *operands: Operand, detail: Any = None) -> Var:
        """The result of an op that depends on its operands alone."""
        args = tuple(each if isinstance(each, Var) else Const(each) for each in operands)
        if all(isinstance(arg, Const) for arg in args) and (known := _folded(op, detail, [*map(constant, args)])):
            return self.literal(known.value)
        return self.shared(op, args, detail, "")[0]

    def shared(self, op: str, args: tuple[Var, ...], detail: Any, *kinds: str) -> tuple[Var, ...]:
        """The results of a statement without effects, which is made only once in a block."""
        key = (op, detail, kinds, id(self.block), *map(key_of, args))
        if key not in self._known:
            self._known[key] = tuple(map(Var, kinds)), self.block  # kept alive, so that its id stays its own
            self.emit(op, args, self._known[key][0], detail)
        return self._known[key][0]

    def routine(self, name: str, *args: Var) -> tuple[Var, ...]:
        return self.shared("call", args, name, *types_of(name)[1])

    def fresh(self, op: str, args: tuple[Var, ...], detail: Any, kind: str = "") -> Var:
        var = Var(kind)
        self.emit(op, args, (var,), detail)
        return var

    def check(self, holds: Var, fault: Fault, *values: Var) -> None:
        if constant(holds) is not True:
            self.emit("check", (holds, *values), detail=fault)

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    @contextlib.contextmanager
    def placed(self, at: Position) -> Iterator[None]:
        outer, self.at = self.at, at
        try:
            yield
        finally:
            self.at = outer

    @contextlib.contextmanager
    def when(self, test: Var) -> Iterator[None]:
        with self.inside([]) as block:
            yield
        self.emit("if", (test,), blocks=(block, []))

    def size(self, size: AnySize) -> Var:
        if isinstance(size, int):
            return Const(size)
        if isinstance(size, Size):
            with self.inside(self.code.setup):
                var = self.let(_SIZE_OPS[size.op], self.size(size.left), self.size(size.right), detail="size")
        elif size in self.code.dims:
            var = self.code.dims[size]
        else:
            self.at.refuse(
                f"the dimension {size!r} is in no parameter's shape, so no call can tell its size",
                "use it in the shape of a parameter, or pass the number as a scalar",
            )
        var.is_count = True
        return var

    def array(self, name: str, dtype: DType | None, sizes: tuple[AnySize, ...], **more: Any) -> Memory:
        shape, strides = tuple(map(self.size, sizes)), [Var()] * len(sizes)
        with self.inside(self.code.setup):
            for axis in reversed(range(len(sizes))):
                after = axis + 1
                strides[axis] = self.times(shape[after], strides[after]) if after < len(sizes) else Const(1)
        return Memory(name, dtype, type_name(dtype) if dtype else "", shape, tuple(strides), sizes, **more)

    def times(self, a: Var, b: Var) -> Var:
        return a if constant(b) == 1 else b if constant(a) == 1 else self.let("mul", a, b)

    def plus(self, a: Var, b: Var) -> Var:
        return a if constant(b) == 0 else b if constant(a) == 0 else self.let("add", a, b)

    def declare(self, params: tuple[Parameter, ...], over: tuple[AnySize, ...]) -> None:
        """Gives the code its dimensions, its lane indices and a Memory for each parameter."""
        code = self.code
        code.params, code.over = params, over
        code.dims = {name: Var("i64") for param in params for size in param.shape for name in names_in(size)}
        code.sizes = {size: self.size(size) for size in over}
        code.inputs = tuple(Var("i64") for _ in over)
        for index in code.inputs:
            index.is_count = True
        for binding, param in enumerate(params):
            memory = self.array(param.name, param.dtype, param.shape, binding=binding, is_writable=param.is_written)
            memory.type = param.literal or memory.type
            code.memories.append(memory)


def type_name(dtype: DType) -> str:
    """A number type's name, and "record" for what has fields, as a complex number does."""
    return "record" if dtype.fields or str(dtype) in ("c64", "c128") else str(dtype)
