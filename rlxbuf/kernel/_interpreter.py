"""Runs a Python program's IR as Python, lane by lane, with every check."""

from __future__ import annotations

import math
import struct
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

from rlxbuf.compiler import _numbers
from rlxbuf.compiler._accumulate import OWN_SUMS_BLOCK
from rlxbuf.compiler._builder import constant
from rlxbuf.compiler._ir import NARROW_FLOATS, Code, Const, Memory, Var, width
from rlxbuf.compiler._python import HELPERS, Script, routine_function
from rlxbuf.compiler._rows import Computed, View
from rlxbuf.compiler._sites import Single, Site, repeat_site
from rlxbuf.compiler._source import Function, closure_of
from rlxbuf.compiler._values import Text, Value, describe, variables_in
from rlxbuf.dtypes._sizes import AnySize, substitute
from rlxbuf.errors import LaneError

_UPDATES = {
    "add": lambda old, term: old + term,
    "or": lambda old, term: old | term,
    "and": lambda old, term: old & term,
    "xor": lambda old, term: old ^ term,
    "max": lambda old, term: term if _numbers.is_greater(term, old) else old,
    "min": lambda old, term: term if _numbers.is_less(term, old) else old,
}


class _Field:
    def __init__(self, data: memoryview, memory: Memory) -> None:
        self._data, self._start, self._layout = data, memory.offset, struct.Struct(f"={_numbers.LETTERS[memory.raw]}")

    def __getitem__(self, offset: int) -> Any:
        return self._layout.unpack_from(self._data, self._start + offset)[0]

    def __setitem__(self, offset: int, value: Any) -> None:
        self._layout.pack_into(self._data, self._start + offset, value)


class _Nibbles:
    def __init__(self, data: memoryview, memory: Memory) -> None:
        self._data, self._kind = data, memory.raw

    def __getitem__(self, offset: int) -> int:
        return _numbers.wrapped(self._data[offset // 2] >> offset % 2 * 4, self._kind)

    def __setitem__(self, offset: int, value: int) -> None:
        self._data[offset // 2] = self._data[offset // 2] & 0xF0 >> offset % 2 * 4 | (value & 15) << offset % 2 * 4


class Window(Sequence[Any]):
    """A row as print and a debugger see it. It shows what the memory holds now."""

    def __init__(self, call: Call, memory: Memory, offset: int, axes: list[tuple[int, int]]) -> None:
        self._call, self._memory, self._offset, self._axes = call, memory, offset, axes

    def __len__(self) -> int:
        return self._axes[0][0]

    def __getitem__(self, index: Any) -> Any:
        first, *rest = index if isinstance(index, tuple) else (index,)
        if isinstance(first, slice):
            return [self[(each, *rest)] for each in range(len(self))[first]]
        item = self._call.read(self._memory, self._offset + range(len(self))[first] * self._axes[0][1], self._axes[1:])
        return item[tuple(rest)] if rest else item

    def __repr__(self) -> str:
        return f"[{', '.join(map(repr, self))}]"


class Call:
    """One call. ``data`` has the bytes of each parameter."""

    def __init__(self, code: Code, script: Script, data: list[memoryview], dims: dict[str, int]) -> None:
        self._code, self._script, self._data, self._dims = code, script, data, dims
        self._over = [self._size(size) for size in code.over]
        self._lane = 0
        self._bytes: dict[Memory, memoryview] = {}
        self._arrays: dict[Memory, Any] = {}
        self._terms: list[dict[int, dict[int, float]]] = [{} for _ in code.sums]  # by element, then by lane or block

    def _size(self, size: AnySize) -> int:
        known = substitute(size, self._dims)
        assert isinstance(known, int)
        return known

    def _array(self, memory: Memory) -> Any:
        """Something to index by offset."""
        if memory not in self._arrays:
            root = memory.root
            if root.table is None and root not in self._bytes:
                is_local = root.binding is None
                self._bytes[root] = (
                    memoryview(bytearray(root.local_bytes)) if is_local else self._data[root.binding or 0]
                )
            if memory.whole or width(memory.raw) == 4:
                self._arrays[memory] = (_Field if memory.whole else _Nibbles)(self._bytes[root], memory)
            else:
                letter: Any = _numbers.LETTERS[memory.raw]
                self._arrays[memory] = root.table or self._bytes[root].cast(letter)
        return self._arrays[memory]

    def run(self, order: Iterator[int] | None = None) -> None:
        """Runs the lanes from the lowest up, or for a test in another ``order``."""
        script, values = self._script, [None] * len(self._script.slots)
        scope: dict[str, Any] = HELPERS | {f"m{k}": self._array(memory) for memory, k in script.memories.items()}
        scope |= {"r": values, "things": script.things, "print": print, "pause": breakpoint}
        scope |= {"fail": self._fail, "update": self._update, "add": self._add, "show": self._show}
        scopes = {function: _outside_names(function) for _, function in script.functions}
        functions = [types.FunctionType(compiled, scopes[function]) for compiled, function in script.functions]
        scope |= {f"f{k}": function for k, function in enumerate(functions)}
        for each in scopes.values():
            each.update({f".{name}": thing for name, thing in scope.items()})
        try:
            for name, var in self._code.dims.items():
                values[script.slots[var]] = self._dims[name]  # type: ignore[call-overload]
            if not (lanes := math.prod(self._over)):
                return
            functions[0]()
            self._check_distinct()
            axes = [(script.slots[var], size) for var, size in zip(self._code.inputs, self._over, strict=True)][::-1]
            for self._lane in order or range(lanes):
                rest = self._lane
                for slot, size in axes:
                    rest, values[slot] = divmod(rest, size)  # type: ignore[call-overload]
                functions[1]()
            self._add_totals(lanes)
        finally:
            if sys.exception() is None:  # a debugger may want them after an error. Else they would hold the buffers
                for each in scopes.values():
                    each.clear()

    def _fail(self, site: Site, *values: Any) -> LaneError:
        return site.error(self._lane, [*self._over[1:], *values])

    def _check_distinct(self) -> None:
        for entries, _, at in self._code.distinct:
            shape, array = [*map(self._size, entries.sizes)], self._array(entries)
            seen: dict[int, int] = {}
            for position in range(math.prod(shape)):
                if array[position] >= 0 and (earlier := seen.setdefault(array[position], position)) != position:
                    raise repeat_site(entries, at).error(position, [*shape[1:], array[position], earlier])

    # Accumulation

    def _update(self, memory: Memory, array: Any, offset: int, term: Any) -> None:
        how = self._code.updated[memory][0]
        if memory.type != "bool":
            new = _UPDATES[how](array[offset], term)
            array[offset] = _numbers.wrapped(new, memory.raw) if how == "add" else new
        elif bool(term) == (how == "or"):
            array[offset] = term

    def _add(self, number: int, base: int, offset: int, term: float) -> None:
        memory, block = self._code.sums[number].memory, self._code.sum_block
        terms = self._terms[number].setdefault(base + offset * (width(memory.type) // 8 if memory.whole else 1), {})
        group = self._lane if block == OWN_SUMS_BLOCK else self._lane // block
        total = terms.get(group, -0.0) + term
        terms[group] = _numbers.as_f32(total) if memory.type == "f32" else total

    def _add_totals(self, lanes: int) -> None:
        block = self._code.sum_block
        for each, elements in zip(self._code.sums, self._terms, strict=True):
            kind, array = each.memory.type, self._array(each.memory)
            for offset, terms in elements.items():
                if block == OWN_SUMS_BLOCK:
                    parts = [
                        [terms.get(k, -0.0) for k in range(start, start + block)] for start in range(0, lanes, block)
                    ]
                    sums = [_numbers.float_sum(part, kind, -0.0) for part in parts]
                else:
                    sums = [terms.get(k, -0.0) for k in range(-(-lanes // block))]
                total = array[offset] + _numbers.float_sum(sums, kind, -0.0)
                array[offset] = _numbers.as_f32(total) if kind == "f32" else total

    # What a person sees

    def read(self, memory: Memory, offset: int, axes: list[tuple[int, int]]) -> Any:
        if axes:
            return Window(self, memory, offset, axes)
        if memory.type == "record":
            assert memory.dtype is not None
            start = offset if memory.whole else offset * memory.dtype.itemsize
            return {name: self.read(part, start, _own_axes(part, memory)) for name, part in memory.fields.items()}
        value = self._array(memory)[offset]
        if memory.type in NARROW_FLOATS:
            return Single(routine_function(f"from_{memory.type}")(value)[0])
        return _as_shown(value, memory.type)

    def _show(self, value: Value, *numbers: Any) -> Any:
        if isinstance(value, Var):
            return _as_shown(value.value if isinstance(value, Const) else numbers[0], value.type)
        variables = (var for var in variables_in(value) if not isinstance(var, Const))
        return self._shown(value, dict(zip(variables, numbers, strict=True)))

    def _shown(self, value: Value, numbers: dict[Var, Any]) -> Any:
        if isinstance(value, Var):
            return _as_shown(value.value if isinstance(value, Const) else numbers[value], value.type)
        if isinstance(value, tuple):
            return tuple(self._shown(item, numbers) for item in value)
        if isinstance(value, Text):
            return value.format.format(*self._shown(value.values, numbers))
        if not isinstance(value, View):
            return (
                f"<{describe(value)}>"
                if isinstance(value, Computed) or (describe(value) != "a dtype" and value)
                else value
            )
        strides = self._shown(value.memory.strides, numbers)
        pairs = list(zip(value.axes, strides, strict=True))
        offset = sum(self._shown(axis.start, numbers) * stride for axis, stride in pairs)
        axes = [
            (self._shown(axis.size, numbers), axis.step * stride) for axis, stride in pairs if axis.size is not None
        ]
        return self.read(value.memory, offset, axes)


def _own_axes(field: Memory, record: Memory) -> list[tuple[int, int]]:
    pairs = zip(field.shape, field.strides, strict=True)
    return [(constant(size), constant(stride)) for size, stride in pairs][len(record.shape) :]


def _as_shown(value: Any, kind: str) -> Any:
    return Single(value) if kind == "f32" else bool(value) if kind == "bool" else value


def _outside_names(function: Function) -> dict[str, Any]:
    return {**function.live.__globals__, **closure_of(function.live)} if function.live else {}
