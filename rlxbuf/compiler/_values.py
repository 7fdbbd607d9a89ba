"""What a Python variable can hold while a kernel is being read, besides a number, a row or a tuple of values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from rlxbuf.compiler._ir import Cell, Var
from rlxbuf.compiler._rows import Computed, View
from rlxbuf.compiler._source import Builtin, Function
from rlxbuf.dtypes._dtype import DType

Value: TypeAlias = Any


@dataclass(frozen=True)
class Text:
    """A string, as a format and the values in it. Only print, assert and a cast's mode take one."""

    format: str
    values: tuple[Value, ...] = ()


@dataclass(frozen=True)
class Unusable:
    """Stands in a variable that has no one meaning. Reading it is an error."""

    message: str
    fix: str


@dataclass(eq=False)
class Stream:
    """An ``rl.Random``. Its state is in cells; while it is plain how many words were drawn, it is also ``known``."""

    key: tuple[Var, Var, Var]
    drawn: Cell
    words: tuple[Cell, ...]
    known: int | None
    known_words: tuple[Var, ...]
    known_in: object  # the region of the program in which that holds


@dataclass(frozen=True)
class Method:
    stream: Stream
    name: str


def is_static(value: Value) -> bool:
    """Whether nothing about it is left to run time."""
    return isinstance(value, DType | Function | Builtin | None) or (isinstance(value, Text) and not value.values)


def describe(value: Value) -> str:
    if isinstance(value, View) and value.memory.type == "record":
        return "a row of records" if value.shape else "a record"
    kinds: dict[Any, str] = {
        Var: "a number", View | Computed: "a row", tuple: "a tuple", Text: "a string", DType: "a dtype",
        Stream: "a random stream", Function | Builtin | Method: "a function", type(None): "None",
    }  # fmt: skip
    return next((name for kind, name in kinds.items() if isinstance(value, kind)), "unset")


def leaves(value: Value) -> Iterator[Value]:
    if isinstance(value, tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def variables_in(value: Value) -> Iterator[Var]:
    """What the interpreter needs to show ``value``."""
    for leaf in leaves(value):
        if isinstance(leaf, Var):
            yield leaf
        elif isinstance(leaf, Text):
            yield from variables_in(leaf.values)
        elif isinstance(leaf, View):
            yield from (var for axis in leaf.axes for var in (axis.start, axis.size) if var is not None)
            yield from leaf.memory.strides
