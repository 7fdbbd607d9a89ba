"""The IR: nested blocks of statements, over variables that are each set once.

A statement is ``results = op(args)``, with a ``detail`` and inner ``blocks`` for some ops:

    op                 args                  detail, blocks
    add, lt, sqrt ...  the operands          see `_types` for all of them, and `_lower` for those that remain after it
    get, set           -; the value          a Cell, the only thing besides memory that changes
    load               the indices           a Memory. After `_lower` there is one index: the offset
    store, fill        indices, value        a Memory. A fill also tells a local array its type
    update             indices, value        a Memory, and how lanes accumulate into it
    sum                indices, value        a Sum. After `_lower` the indices are its base and an offset from that
    check              a test, values        a Fault. The lane ends unless the test holds
    if                 a test                two blocks
    loop               -                     a block that repeats until a break
    for                a count               a block; the result counts from 0
    row                sizes                 a block for each element, whose indices are the results; a Fold or None
    fold               a value               the Fold of the row around it
    inline             -                     a Position in the function whose block this is
    break, continue, return                  each is last in its block; return leaves the nearest inline
    call               arguments             the name of a routine in `_library`
    name, print, pause variables             what the interpreter shows to a person
    refuse             -                     a Cell or Memory, and the error to raise if anything reads it
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from rlxbuf.compiler._source import Position
from rlxbuf.dtypes._dtype import DType
from rlxbuf.dtypes._sizes import AnySize

# The types of variables. "int" and "float" are Python's: 64 bits wide, but they take the other operand's type.
INTEGERS = ("i32", "u32", "i64", "u64", "int")
FLOATS = ("f32", "f64", "float")
COMBINING = {"sum": "add", "max": "greatest", "min": "least", "any": "or", "all": "and"}  # the op of each fold
NARROW_FLOATS = ("f16", "bf16", "f8e4m3", "f8e5m2", "f4e2m1", "f8e8m0")
JUMPS = ("break", "continue", "return")
LOOPS = ("loop", "for", "row")
SHOWN = ("name", "print", "pause")

MAX_DIM = 1 << 48  # calls refuse more, so that sums of a few sizes cannot overflow
MAX_FAULT_VALUES = 16  # RLX_FAULT_VALUES
SUM_SLOTS = 64


def concrete(kind: str) -> str:
    return {"int": "i64", "float": "f64"}.get(kind, kind)


def loaded(kind: str) -> str:
    """The type in which a value that is stored as ``kind`` is worked on."""
    return "f32" if kind in NARROW_FLOATS else "i32" if kind[1:] in ("4", "8", "16") else kind


def width(kind: str) -> int:
    return 8 if kind == "bool" else 16 if kind == "bf16" else int(concrete(kind)[1:].partition("e")[0])


def limits(kind: str) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    if kind == "bool":
        return 0, 1
    bits = width(kind)
    return (0, (1 << bits) - 1) if kind[0] == "u" else (-(1 << bits - 1), (1 << bits - 1) - 1)


class Var:
    __slots__ = ("is_count", "stored_as", "type")

    def __init__(self, kind: str = "") -> None:
        self.type = kind
        self.stored_as = ""  # the narrow type that it was just loaded from or cast to
        self.is_count = False  # a lane's index, a size or the variable of a range: it may meet a u64


class Const(Var):
    __slots__ = ("value",)

    def __init__(self, value: Any, kind: str = "") -> None:
        super().__init__(kind or type(value).__name__)
        self.value = value


@dataclass(eq=False)
class Cell:
    """Brings a variable's values together where paths meet."""

    name: str
    is_carried: bool = False  # read at the top of a loop that sets it
    type: str = ""


@dataclass(frozen=True)
class Parameter:
    name: str
    role: str  # "In", "Out", "InOut", "Distinct" or "Scalar"
    dtype: DType
    shape: tuple[AnySize, ...] = ()
    literal: str = ""  # "int" or "float" for a scalar that is annotated so

    @property
    def is_written(self) -> bool:
        return self.role in ("Out", "InOut")


@dataclass(eq=False)
class Memory:
    """An array: a parameter, a local array, a table, or one field of the records in any of them."""

    name: str
    dtype: DType | None  # None where `type` alone describes the values
    type: str
    shape: tuple[Var, ...]
    strides: tuple[Var, ...]  # in values; for a field, in bytes
    sizes: tuple[AnySize, ...]  # the shape as a call can work it out
    binding: int | None = None  # the parameter's position
    table: tuple[Any, ...] | None = None
    is_writable: bool = True
    whole: Memory | None = None  # for a field, the array that it is part of
    offset: int = 0  # of a field, in bytes
    fields: dict[str, Memory] = field(default_factory=dict)

    @property
    def root(self) -> Memory:
        return self.whole or self

    @property
    def is_local(self) -> bool:
        return self.root.binding is None and self.root.table is None

    @property
    def raw(self) -> str:
        """The C type of what is stored, or "i4" or "u4"."""
        is_bits = self.type in NARROW_FLOATS or self.type == "bool"
        return f"u{width(self.type)}" if is_bits else concrete(self.type)

    @property
    def local_bytes(self) -> int:
        count = 1
        for size in self.sizes:
            assert isinstance(size, int)
            count *= size
        return (count * (self.dtype.bits if self.dtype else width(self.type)) + 7) // 8


@dataclass(frozen=True)
class Fault:
    """What a check says when it fails. ``text`` is a format string for the check's values."""

    kind: str  # "index", "cast", "division", "shift", "size" or "assert"
    text: str
    fix: str


@dataclass(eq=False)
class Fold:
    """A reduction of a row, which leaves its result in ``cell``."""

    kind: str  # "sum", "max", "min", "argmax", "any" or "all"
    cell: Cell
    type: str = ""  # of its terms


@dataclass(eq=False)
class Sum:
    """One statement that adds floats from many lanes. It reaches ``size`` values, from a base that all lanes share."""

    memory: Memory
    shared_axes: int
    size: AnySize
    start: AnySize = 0  # in the call's scratch, in bytes: the base, then each block's sums


Polynomial: TypeAlias = frozenset[tuple[int, tuple[str, ...]]]  # terms: a factor, and the dimensions that it multiplies


@dataclass(frozen=True)
class Digit:
    """On ``axis`` of a buffer, a lane stays in the ``place`` indices that its index ``lane`` // ``divisor`` picks.

    The axis may go through those parts several times, as in ``x[k * n + i]``.
    """

    lane: int
    divisor: int
    axis: int
    place: Polynomial


@dataclass(slots=True, eq=False)
class Statement:
    op: str
    args: tuple[Var, ...]
    results: tuple[Var, ...]
    detail: Any
    blocks: tuple[Block, ...]
    at: Position

    @property
    def var(self) -> Var:
        return self.results[0]


Block: TypeAlias = list[Statement]


@dataclass(eq=False)
class Code:
    """A whole program or routine. ``setup`` works out what no lane changes, and has no effects."""

    at: Position
    params: tuple[Parameter, ...] = ()
    over: tuple[AnySize, ...] = ()
    dims: dict[str, Var] = field(default_factory=dict)
    memories: list[Memory] = field(default_factory=list)  # one for each parameter
    inputs: tuple[Var, ...] = ()  # the lane's indices, or a routine's arguments
    outputs: tuple[Var, ...] = ()  # a routine's results
    setup: Block = field(default_factory=list)
    body: Block = field(default_factory=list)
    sizes: dict[AnySize, Var] = field(default_factory=dict)  # those that code outside the body needs, from `setup`
    # The rest is what `_ownership`, `_accumulate` and `_parts` find.
    digits: dict[Memory, set[Digit]] = field(default_factory=dict)
    uses: dict[Memory, str] = field(default_factory=dict)  # "owned", "accumulated" or "scattered"
    updated: dict[Memory, tuple[str, AnySize]] = field(default_factory=dict)  # how, and where a thread keeps its copy
    sums: list[Sum] = field(default_factory=list)
    sum_block: int = 1  # lanes
    distinct: list[tuple[Memory, AnySize, Position]] = field(default_factory=list)  # with its table in the scratch
    scratch_bytes: AnySize = 0
    copy_bytes: AnySize = 0

    def find(self, op: str) -> list[Statement]:
        return [statement for statement in walk(self.body) if statement.op == op]


def walk(block: Block) -> Iterator[Statement]:
    """Every statement, in the order of the text."""
    pending = block[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        for inner in reversed(statement.blocks):
            pending += inner[::-1]


def rewritten(block: Block, change: Callable[[Statement], Block]) -> Block:
    """A copy of ``block`` with ``change(statement)`` for each statement, whose own blocks are then rewritten too."""
    return [
        replace(new, blocks=tuple(rewritten(inner, change) for inner in new.blocks)) if new.blocks else new
        for old in block
        for new in change(old)
    ]


def falls_through(block: Block) -> bool:
    if block and block[-1].op == "if":
        return any(falls_through(branch) for branch in block[-1].blocks)
    if block and block[-1].op == "check":
        return not isinstance(block[-1].args[0], Const)  # no check that always holds is kept
    return not block or block[-1].op not in JUMPS


def jumps_out(block: Block, jump: str) -> list[Statement]:
    """The jumps of this kind that belong to the loop or the function whose block this is."""
    found = []
    for statement in block:
        if statement.op == jump:
            found.append(statement)
        elif statement.op == "if" or (jump == "return" and statement.op in LOOPS):
            found += [each for inner in statement.blocks for each in jumps_out(inner, jump)]
    return found
