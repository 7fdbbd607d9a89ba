"""Rows: parts of memory, and arithmetic on them that is put off until an element is needed."""

from __future__ import annotations

import bisect
import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rlxbuf.compiler._builder import Builder, constant, is_same, type_name
from rlxbuf.compiler._ir import Cell, Code, Const, Fault, Fold, Memory, Var
from rlxbuf.compiler._source import Position
from rlxbuf.dtypes._dtype import BUILT_IN, DType
from rlxbuf.dtypes._records import Field, fields_of

MAX_AXES = 8
MAX_LOCAL_VALUES = 16_384  # in all the local arrays of a lane
MAX_NAMED_COPY = 1024  # a longer computed row is worked out wherever its name is used
MAX_ROW_STEPS = 100


@dataclass(frozen=True)
class Axis:
    """The indices start, start + step, ...: ``size`` of them, or with None a single one that drops the axis."""

    start: Var
    size: Var | None = None
    step: int = 1


@dataclass(eq=False)
class Standin:
    """Says that a row is right only while ``sources`` are not written, counting from the clock's ``since``."""

    since: int
    sources: set[Memory] = field(default_factory=set)
    is_copy: bool = False
    has_twin: bool = False  # in Python, another name may stand for the same array


@dataclass(eq=False)
class View:
    """Part of a Memory. With no axis left it is one record."""

    memory: Memory
    axes: tuple[Axis, ...]
    standin: Standin | None = None
    at: Position | None = None  # where the program picked it out

    @property
    def shape(self) -> tuple[Var, ...]:
        return tuple(axis.size for axis in self.axes if axis.size is not None)


@dataclass(eq=False)
class Computed:
    """``function`` of each element of the operands, which are rows and numbers."""

    function: Callable[..., Var]
    operands: tuple[Row | Var, ...]
    shape: tuple[Var, ...]
    standin: Standin
    at: Position
    steps: int


Row = View | Computed


def whole(memory: Memory) -> View:
    return View(memory, tuple(Axis(Const(0), size) for size in memory.shape))


def views_in(row: Row | Var) -> list[View]:
    if isinstance(row, Computed):
        return [view for operand in row.operands for view in views_in(operand)]
    return [row] if isinstance(row, View) else []


def fixed_shape(row: Row) -> tuple[int, ...] | None:
    sizes = tuple(map(constant, row.shape))
    return None if None in sizes else sizes


def members(dtype: DType) -> list[Field]:
    if dtype.fields:
        return fields_of(dtype)
    part = BUILT_IN[f"f{dtype.bits // 2}"]
    return [Field("real", part, (), 0), Field("imag", part, (), part.itemsize)]


def is_complex(memory: Memory) -> bool:
    return memory.type == "record" and memory.dtype is not None and not memory.dtype.fields


def holes(count: int, first: int = 0) -> str:
    return ", ".join(f"{{{k}}}" for k in range(first, first + count))


def escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


class RowBuilder(Builder):
    def __init__(self, code: Code) -> None:
        super().__init__(code)
        self.open_loops: list[list[int]] = []  # the clock at the start of each, and at its end once that is known
        self.made_at: dict[Memory, int] = {}  # the clock, for each local array
        self._local_values = 0
        self._writes: dict[Memory, list[int]] = {}
        self._reads: list[tuple[Standin, list[int], Position]] = []
        self._changed_copies: list[tuple[Standin, Position]] = []

    # Memory

    def has_room(self, sizes: Sequence[int] | None, share: int = 1) -> bool:
        return sizes is not None and self._local_values + math.prod(sizes) <= MAX_LOCAL_VALUES // share

    def local(self, name: str, dtype: DType | None, sizes: tuple[int, ...]) -> Memory:
        """Without a dtype, the array takes the type of what fills it."""
        self._local_values += math.prod(sizes) * (-(-dtype.bits // 64) if dtype else 1)
        if self._local_values > MAX_LOCAL_VALUES or len(sizes) > MAX_AXES:
            self.at.refuse(
                f"a lane's local arrays may hold {MAX_LOCAL_VALUES} values in all, each in at most {MAX_AXES} axes",
                "make this one smaller, or pass an Out parameter with a row for each lane",
            )
        memory = self.array(name, dtype, sizes)
        self.made_at[memory] = self.clock
        return memory

    def field(self, view: View, name: str) -> View:
        memory = view.memory
        assert memory.dtype is not None
        if not memory.fields:
            step = Const(1 if memory.whole else memory.dtype.itemsize)
            with self.inside(self.code.setup):
                outer = tuple(self.times(stride, step) for stride in memory.strides)
            for member in members(memory.dtype):
                inner = [member.dtype.itemsize * math.prod(member.shape[k + 1 :]) for k in range(len(member.shape))]
                memory.fields[member.name] = Memory(
                    f"{memory.name}.{member.name}", member.dtype, type_name(member.dtype),
                    memory.shape + tuple(map(Const, member.shape)), outer + tuple(map(Const, inner)),
                    memory.sizes + member.shape, is_writable=memory.is_writable, whole=memory.root,
                    offset=memory.offset + member.offset,
                )  # fmt: skip
        if name not in memory.fields:
            self.at.refuse(f"{memory.dtype} has no field {name!r}", f"use one of {', '.join(memory.fields)}")
        part = memory.fields[name]
        if len(part.shape) > MAX_AXES:
            self.at.refuse(f"{part.name} has more than {MAX_AXES} axes", "merge some of them")
        return View(part, view.axes + whole(part).axes[len(view.axes) :], view.standin, self.at)

    def fields(self, view: View) -> dict[str, View]:
        assert view.memory.dtype is not None
        return {member.name: self.field(view, member.name) for member in members(view.memory.dtype)}

    def _along(self, axis: Axis, index: Var) -> Var:
        return self.plus(axis.start, self.times(index, Const(axis.step)))

    def _indices(self, view: View, indices: Sequence[Var]) -> tuple[Var, ...]:
        rest = iter(indices)
        return tuple(axis.start if axis.size is None else self._along(axis, next(rest)) for axis in view.axes)

    def element(self, row: Row | Var, indices: Sequence[Var] = (), seen: dict[object, Var] | None = None) -> Var:
        """One element, whose indices are in range. A row with fewer axes takes the last of them, as in NumPy."""
        if isinstance(row, Var):
            return row
        seen = {} if seen is None else seen
        if row not in seen:
            if row.standin:
                until = next((loop for loop in self.open_loops if loop[0] > row.standin.since), [self.clock])
                self._reads.append((row.standin, until, self.at))
            if isinstance(row, Computed):
                operands = [self.element(operand, indices, seen) for operand in row.operands]
                with self.placed(row.at):
                    seen[row] = row.function(*operands)
            elif row.memory.type == "record":
                self.at.refuse(f"{row.memory.name} holds records, not numbers", "name a field, as in p[i].x")
            else:
                own = indices[len(indices) - len(row.shape) :]
                with self.placed(row.at if row.at and row.shape else self.at):
                    seen[row] = self.fresh("load", self._indices(row, own), row.memory)
        return seen[row]

    def store(self, view: View, indices: Sequence[Var], value: Var, op: str = "store") -> None:
        if not view.memory.is_writable:
            name = view.memory.root.name
            is_value = view.memory.is_local or not view.memory.root.shape
            fix = "copy it to a local array made with rl.zeros((), T)" if is_value else "write to another buffer"
            self.at.refuse(
                f"{name} is only to be read", fix if view.memory.is_local else f"declare {name} as InOut[...], or {fix}"
            )
        self.emit(op, (*self._indices(view, indices), value), detail=view.memory)
        self._writes.setdefault(view.memory, []).append(self.clock)
        if view.standin:
            self._changed_copies.append((view.standin, self.at))

    def check_standins(self) -> None:
        """Refuses each row that would not have the values that it has in Python. It needs the whole program."""
        for standin, until, at in self._reads:
            for memory in standin.sources:
                writes = self._writes.get(memory, [])
                if bisect.bisect(writes, standin.since) < bisect.bisect(writes, until[-1]):
                    at.refuse(
                        f"this row comes from {memory.name}, which may have been written since",
                        "make a local array with rl.zeros, and assign to its elements, as in row[:] = ..."
                        if standin.is_copy
                        else f"write to {memory.name} after the last use of the row, or store the row first",
                    )
        for standin, at in self._changed_copies:
            if standin.sources or standin.has_twin:
                at.refuse(
                    "this writes to a row that is one array on one path and another array on another",
                    "choose an index in place of the row, as in x[i, a if test else b]; or write on each path; or copy "
                    "the values into one local array, as in row[:] = ...",
                )

    # Indexing

    def select(self, row: Row, axes: Sequence[Axis]) -> Row:
        """The part of ``row`` that one Axis for each of its own picks out."""
        if isinstance(row, Computed):
            operands = tuple(
                each if isinstance(each, Var) else self.select(each, axes[len(axes) - len(each.shape) :])
                for each in row.operands
            )
            return replace(row, operands=operands, shape=tuple(axis.size for axis in axes if axis.size is not None))
        picks, merged = iter(axes), []
        for axis in row.axes:
            if axis.size is not None:
                pick = next(picks)
                axis = Axis(self._along(axis, pick.start), pick.size, axis.step * pick.step)
            merged.append(axis)
        return View(row.memory, tuple(merged), row.standin, self.at)

    def subscript(self, row: Row, items: Sequence[Var | slice], text: str) -> Row:
        """``row[items]``, with its indices checked. ``text`` is how the program spells ``row``."""
        shape = row.shape
        if len(items) > len(shape):
            self.at.refuse(
                f"{text} has {len(shape)} {'axis' if len(shape) == 1 else 'axes'}, but got {len(items)} "
                f"{'index' if len(items) == 1 else 'indices'}",
                "give at most one index for each axis",
            )
        axes, given = [], []
        for item, size in zip([*items, *[slice(None)] * (len(shape) - len(items))], shape, strict=True):
            if isinstance(item, slice):
                axes.append(self._slice(item, size))
            else:
                is_table = isinstance(row, View) and row.memory.table is not None
                index = self.let("integer", item, detail="a position in a tuple" if is_table else "an index")
                axes.append(Axis(self.let("add", size, index) if (constant(index) or 0) < 0 else index))
                given.append(index)
        shown = iter(given)
        fault, values = self._index_fault(row, [None if axis.size else next(shown) for axis in axes], text)
        for axis, size in zip(axes, shape, strict=True):
            if axis.size is None:
                self.check(self.let("within", axis.start, size), fault, *values)
        return self.select(row, axes)

    def _index_fault(self, row: Row, indices: list[Var | None], text: str) -> tuple[Fault, list[Var]]:
        shape, kind = row.shape, "its shape "
        if isinstance(row, View) and row.memory.dtype and row.memory.root.binding is not None:
            pairs = zip(row.axes, row.memory.shape, strict=True)
            if all(axis.size is None or (is_same(axis.size, size) and axis.step == 1) for axis, size in pairs):
                rest = iter(indices)
                indices = [axis.start if axis.size is None else next(rest) for axis in row.axes]
                text, shape, kind = row.memory.name, row.memory.shape, escaped(str(row.memory.dtype))
        while indices and indices[-1] is None:
            indices = indices[:-1]
        given = [index for index in indices if index is not None]
        numbers = iter(range(len(given)))
        spelled = ", ".join(":" if index is None else f"{{{next(numbers)}}}" for index in indices)
        fault = Fault(
            "index",
            f"{escaped(text)}[{spelled}] is outside {kind}[{holes(len(shape), len(given))}]",
            "keep each index from 0 up to, but not including, the size of its axis",
        )
        return fault, [*given, *shape]

    def _slice(self, item: slice, size: Var) -> Axis:
        step = 1 if item.step is None else constant(item.step)
        if type(step) is not int or not 0 < abs(step) < 1 << 31:
            self.at.refuse("a slice's step must be a nonzero integer literal", "use a for loop for any other step")
        if item.start is None and item.stop is None and step == 1:
            return Axis(Const(0), size)
        low, high = (Const(0), size) if step > 0 else (Const(-1), self.let("sub", size, 1))

        def bound(given: Var | None, default: Var, is_start: bool) -> Var:
            if given is None:
                return default
            value = self.let("integer", given, detail="a bound of a slice")
            if (constant(value) or 0) < 0:
                return self.let("max", self.let("add", size, value), low)
            fault = Fault("index", "a slice has the computed bound {0}", "keep it at 0 or more, as with max(bound, 0)")
            self.check(self.let("ge", value, 0), fault, value)
            return self.let("min", value, high) if is_start == (step < 0) else value

        start, stop = (
            bound(item.start, low if step > 0 else high, True),
            bound(item.stop, high if step > 0 else low, False),
        )
        return Axis(start, self.let("count", start, stop, step), step)

    # Arithmetic

    def agree(self, a: Sequence[Var], b: Sequence[Var]) -> tuple[Var, ...]:
        """The shape that two rows share. The one with fewer axes is repeated."""
        longer, shorter = (a, b) if len(a) >= len(b) else (b, a)
        shape = list(longer)
        text = f"rows of the shapes [{holes(len(a))}] and [{holes(len(b), len(a))}] do not agree"
        fault = Fault("size", text, "give them the same size, or slice the longer one")
        for axis, size in enumerate(shorter, len(longer) - len(shorter)):
            if not is_same(size, shape[axis]):
                equal = self.let("eq", size, shape[axis])
                if constant(equal) is False:
                    sizes = ["?" if constant(each) is None else constant(each) for each in (*a, *b)]
                    self.at.refuse(text.format(*sizes), fault.fix)
                self.check(equal, fault, *a, *b)
                shape[axis] = size if isinstance(size, Const) else shape[axis]
        return tuple(shape)

    def by_element(self, function: Callable[..., Var], operands: Sequence[Row | Var]) -> Row | Var:
        operands = [each if isinstance(each, Var) or each.shape else self.element(each) for each in operands]
        rows = [each for each in operands if not isinstance(each, Var)]
        if not rows:
            return function(*operands)
        shape = rows[0].shape
        for row in rows[1:]:
            shape = self.agree(shape, row.shape)
        steps = 1 + sum(row.steps for row in rows if isinstance(row, Computed))
        if steps > MAX_ROW_STEPS:
            self.at.refuse(
                f"this row takes more than {MAX_ROW_STEPS} operations, counting those of the rows that it uses",
                "store a part of it in a local array or a buffer first",
            )
        standin = Standin(self.clock, {row.memory for row in rows if isinstance(row, View)})
        return Computed(function, tuple(operands), shape, standin, self.at, steps)

    @contextlib.contextmanager
    def each(self, shape: tuple[Var, ...], fold: Fold | None = None) -> Iterator[tuple[Var, ...]]:
        """What is built inside runs for each element."""
        indices = tuple(Var("i64") for _ in shape)
        with self.inside([] if shape else self.block) as block:
            yield indices
        if shape:
            self.emit("row", shape, indices, fold, (block,))

    def reduce(self, kind: str, row: Row) -> Var:
        if kind in ("max", "min", "argmax"):
            for size in row.shape:
                fault = Fault("size", f"rl.{kind} got an empty row", "call it only where the row has an element")
                self.check(self.let("gt", size, 0), fault)
        if kind == "argmax":
            count = functools.reduce(self.times, row.shape)
            fault = Fault("size", "rl.argmax got a row of {0} values", "pass it fewer than 2**38 at a time")
            self.check(self.let("lt", count, 1 << 38), fault, count)
        fold = Fold(kind, Cell(kind))
        with self.each(row.shape, fold) as indices:
            self.emit("fold", (self.element(row, indices),), detail=fold)
        return self.fresh("get", (), fold.cell)

    def fill(self, memory: Memory, row: Row) -> View:
        target = whole(memory)
        with self.each(target.shape) as indices:
            self.store(target, indices, self.element(row, indices), "fill")
        return target

    def copy(self, row: Row, name: str) -> View:
        sizes = fixed_shape(row)
        assert sizes is not None
        if isinstance(row, View) and row.memory.type == "record":
            target = whole(self.local(name, row.memory.dtype, sizes))
            self.assign(target, row)
            return target
        return self.fill(self.local(name, None, sizes), row)

    def named(self, row: Any, name: str) -> Any:
        """What a variable holds for ``row``: a short computed row is worked out now, and only once."""
        sizes = fixed_shape(row) if isinstance(row, Computed) else None
        is_short = sizes is not None and math.prod(sizes) <= MAX_NAMED_COPY and self.has_room(sizes, 2)
        return self.copy(row, name) if is_short else row

    # Assignment

    def assign(self, target: View, value: Row | Var) -> None:
        """``target[...] = value``, as if all of the value were read first."""
        if target.memory.type == "record":
            return self._assign_records(target, value)
        shape = target.shape
        if not isinstance(value, Var):
            if len(value.shape) > len(shape):
                self.at.refuse(
                    "the right side has more axes than the left" if shape else "a row cannot be stored in one element",
                    "index it further, or reduce it, as with rl.sum",
                )
            self.agree(shape, value.shape)
        starts = [
            _starts(target, view)
            for view in views_in(value)
            if view.memory is target.memory and shape and not _are_apart(target, view)
        ]
        if None not in starts:
            pairs = [[each[axis] for each in starts if each and not is_same(*each[axis])] for axis in range(len(shape))]
            if self._assign_shifted(target, value, pairs):
                return None
        assert not isinstance(value, Var)
        if not self.has_room(fixed_shape(value)):
            self.at.refuse(
                f"the right side reads elements of {target.memory.name} that the assignment also writes, and it is too "
                "large or its size is not constant, so it cannot be copied first",
                "write the result to another buffer, or use a for loop",
            )
        return self._sweep(target, self.copy(value, "the right side"), [False] * len(shape))

    def _assign_records(self, target: View, value: Row | Var) -> None:
        if not isinstance(value, View) or value.memory.dtype != target.memory.dtype:
            self.at.refuse(
                f"{target.memory.name} holds records, and this is no record of the same type",
                "assign each of its fields, or a tuple with a value for each: "
                + ", ".join(part.memory.name for part in self.fields(target).values()),
            )
        for name, part in self.fields(target).items():
            self.assign(part, self.field(value, name))

    def _sweep(self, target: View, value: Row | Var, backwards: list[bool]) -> None:
        with self.each(target.shape) as counts:
            indices = [
                self.let("sub", self.let("sub", size, 1), count) if is_backwards else count
                for size, count, is_backwards in zip(target.shape, counts, backwards, strict=True)
            ]
            self.store(target, indices, self.element(value, indices))

    def _assign_shifted(self, target: View, value: Row | Var, pairs: list[list[tuple[Var, Var]]]) -> bool:
        """Finds an order in which no element is read after it was written. ``pairs`` are each axis's unequal starts."""
        steps = [axis.step for axis in target.axes if axis.size is not None]
        lags = [[constant(self.let("sub", *pair)) for pair in axis] for axis in pairs]
        if any(None in axis for axis in lags):
            if sum(map(len, pairs)) > 1:
                return False
            shifted = [bool(axis) for axis in pairs]
            is_behind = self.let("gt" if steps[shifted.index(True)] > 0 else "lt", *pairs[shifted.index(True)][0])
            for test, backwards in (is_behind, shifted), (self.let("not", is_behind), [False] * len(steps)):
                with self.when(test):
                    # Neither sweep follows the other, so the writes of the first must not count against the second.
                    writes = self._writes.pop(target.memory, [])
                    self._sweep(target, value, backwards)
                    self._writes[target.memory] = writes
            writes.append(self.clock)
            return True
        behind = [{lag * step > 0 for lag in axis} for axis, step in zip(lags, steps, strict=True)]
        if all(len(axis) < 2 for axis in behind):
            self._sweep(target, value, [True in axis for axis in behind])
            return True
        if steps != [1] or not self.has_room([max(lags[0]) + 1]):
            return False
        self._sweep_delayed(target, value, max(lags[0]))
        return True

    def _sweep_delayed(self, target: View, value: Row | Var, lag: int) -> None:
        """Each result waits in a ring until no later element needs the value that it replaces."""
        ring, count, (size,) = whole(self.local("the right side", None, (lag + 1,))), Var("i64"), target.shape
        with self.inside([]) as block:
            with self.when(self.let("lt", count, size)):
                self.store(ring, [self.let("mod", count, lag + 1)], self.element(value, [count]), "fill")
            with self.when(self.let("ge", count, lag)):
                index = self.let("sub", count, lag)
                self.store(target, [index], self.element(ring, [self.let("mod", index, lag + 1)]))
        self.emit("for", (self.let("add", size, lag),), (count,), blocks=(block,))


def _are_apart(a: View, b: View) -> bool:
    return any(
        x.size is None and y.size is None and len({constant(x.start), constant(y.start)} - {None}) == 2
        for x, y in zip(a.axes, b.axes, strict=True)
    )


def _starts(target: View, source: View) -> list[tuple[Var, Var]] | None:
    """Where both begin on each of their axes, if they run along the same axes in the same steps."""
    pairs = list(zip(target.axes, source.axes, strict=True))
    if any((a.size is None, a.step) != (b.size is None, b.step) for a, b in pairs):
        return None
    return [(a.start, b.start) for a, b in pairs if a.size is not None]
