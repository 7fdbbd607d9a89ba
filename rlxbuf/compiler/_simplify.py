"""Tidies lowered IR, so that the vector pass sees plain offsets, few branches and narrow types.

It unrolls short rows and loops, works out each value once, hands a stored value on to its loads, and turns small
branches into selections. An offset ends up as one variable plus one constant. The interpreter runs none of this.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

from rlxbuf.compiler import _chains, _prune
from rlxbuf.compiler._builder import constant, key_of
from rlxbuf.compiler._casts import typed
from rlxbuf.compiler._ir import (
    COMBINING,
    FLOATS,
    JUMPS,
    Block,
    Cell,
    Code,
    Const,
    Fold,
    Memory,
    Statement,
    Var,
    jumps_out,
    loaded,
    rewritten,
    walk,
    width,
)

MOST_PASSES, _MOST_UNROLLED = 8, 400  # of a row or a loop that is unrolled; the statements that it may become
_MOST_HOISTED = 10
_CHEAP = {"add", "sub", "mul", "neg", "abs", "min", "max", "select", "and", "or", "xor", "invert", "not", "shl", "shr"}
_CHEAP |= {"lt", "le", "gt", "ge", "eq", "ne", "within", "and_then", "or_else", "bitcast", "get", "set"}
_FOLDS: dict[str, Any] = {
    **{"add": lambda a, b: a + b, "sub": lambda a, b: a - b, "mul": lambda a, b: a * b, "min": min, "max": max},
    **{"lt": lambda a, b: a < b, "le": lambda a, b: a <= b, "gt": lambda a, b: a > b, "ge": lambda a, b: a >= b},
    **{"eq": lambda a, b: a == b, "ne": lambda a, b: a != b, "within": lambda a, b: 0 <= a < b, "not": lambda a: not a},
    **{"and": lambda a, b: a & b, "or": lambda a, b: a | b, "xor": lambda a, b: a ^ b},
}


def simplified(code: Code) -> Code:
    code = _prune.for_compiling(_Simplifier(code).result())
    if any(each.op == "store" and each.detail.is_local for each in walk(code.body)):
        code = _chains.joined(replace(code, body=_with_cells_for_arrays(code.body)))
        code = _prune.for_compiling(_Simplifier(code).result())
    return code


def split(var: Var, made_by: dict[Var, Statement]) -> tuple[Var | None, int]:
    """An offset as a variable, if it has one, and a constant."""
    made = made_by.get(var)
    if made and made.op == "add" and var.type == "i64" and isinstance(made.args[1], Const):
        return made.args[0], made.args[1].value
    return (None, var.value) if isinstance(var, Const) else (var, 0)


def _with_cells_for_arrays(body: Block) -> Block:
    """A local array whose offsets are all constants needs no memory."""
    accesses = [each for each in walk(body) if each.op in ("load", "store") and each.detail.is_local]
    kept = {each.detail.root for each in accesses if not isinstance(each.args[0], Const) or width(each.detail.raw) == 4}
    cells: dict[object, Cell] = {}

    def change(statement: Statement) -> Block:
        memory = statement.detail
        if statement.op not in ("load", "store") or not memory.is_local or memory.root in kept:
            return [statement]
        cell = cells.setdefault((memory, constant(statement.args[0])), Cell(memory.name, True, loaded(memory.raw)))
        return [replace(statement, op="get" if statement.op == "load" else "set", args=statement.args[1:], detail=cell)]

    return rewritten(body, change)


class _Simplifier:
    def __init__(self, code: Code) -> None:
        self._code, self._at = code, code.at
        self._block: Block = []
        self._new: dict[Var, Var] = {}
        self._made_by = {var: each for each in code.setup for var in each.results}
        self._known: dict[object, Any] = {self._key(e.op, e.args, e.detail, e.results): e.results for e in code.setup}
        self._held: dict[Cell | Memory, dict[object, Var]] = defaultdict(dict)  # what a get or a load would give
        self._learnt: list[tuple[dict[object, Any], object]] = []
        self._tables: dict[tuple[Memory, str], Memory] = {}
        self._terms: dict[Fold, list[Var]] = {}

    def result(self) -> Code:
        self._statements(self._code.body)
        return replace(self._code, body=self._block, outputs=tuple(map(self._value, self._code.outputs)))

    def _value(self, var: Var) -> Var:
        return self._new.get(var, var)

    def _key(self, op: str, args: tuple[Var, ...], detail: Any, results: tuple[Var, ...]) -> object:
        return op, detail, results[0].type, *map(key_of, args)

    def _learn(self, table: dict[object, Any], key: object, value: Any) -> None:
        table[key] = value
        self._learnt.append((table, key))

    def _emit(self, op: str, args: tuple[Var, ...], detail: Any = None, kinds: tuple[str, ...] = ()) -> tuple[Var, ...]:
        self._block.append(made := Statement(op, args, tuple(map(Var, kinds)), detail, (), self._at))
        self._made_by.update(dict.fromkeys(made.results, made))
        return made.results

    def _inner(self, block: Block) -> Block:
        outer, self._block, mark = self._block, [], len(self._learnt)
        self._statements(block)
        while len(self._learnt) > mark:
            table, key = self._learnt.pop()
            table.pop(key, None)
        inner, self._block = self._block, outer
        return inner

    def _forget(self, statement: Statement) -> None:
        for each in walk([statement]):
            if each.op in ("set", "store", "fold"):
                self._held[each.detail.cell if each.op == "fold" else each.detail].clear()

    # Statements

    def _statements(self, block: Block) -> None:
        for statement in block:
            if self._block and self._block[-1].op in JUMPS:
                return
            self._at = statement.at
            self._statement(statement, tuple(map(self._value, statement.args)))

    def _statement(self, statement: Statement, args: tuple[Var, ...]) -> None:
        op, detail = statement.op, statement.detail
        if op == "if":
            self._branch(statement, args[0])
        elif op == "inline" and not jumps_out(statement.blocks[0], "return"):
            self._statements(statement.blocks[0])
        elif op in ("for", "row") and self._is_short(statement, args):
            self._unroll(statement, [*map(constant, args)])
        elif statement.blocks:
            self._forget(statement)
            results = tuple(Var(var.type) for var in statement.results)
            self._new.update(zip(statement.results, results, strict=True))
            self._block.append(
                replace(statement, args=args, results=results, blocks=(self._inner(statement.blocks[0]),))
            )
            self._forget(statement)
        elif op == "get":
            self._new[statement.var] = self._get(detail, statement.var.type)
        elif op == "set":
            self._set(detail, args[0])
        elif op == "load":
            self._new[statement.var] = self._load(detail, args[0], statement.var.type)
        elif op == "store":
            self._store(detail, *args)
        elif op == "fold" and detail in self._terms:
            self._terms[detail].append(args[0])
        elif op == "call":
            key = self._key(op, args, detail, statement.results)
            if key not in self._known:
                self._learn(self._known, key, self._emit(op, args, detail, tuple(v.type for v in statement.results)))
            self._new.update(zip(statement.results, self._known[key], strict=True))
        elif statement.results:
            self._new[statement.var] = self._pure(op, statement.var.type, *args, detail=detail)
        elif op != "check" or constant(args[0]) is not True:
            self._emit(op, args, detail)

    def _get(self, cell: Cell, kind: str) -> Var:
        if None not in self._held[cell]:
            self._learn(self._held[cell], None, self._emit("get", (), cell, (kind,))[0])
        return self._held[cell][None]

    def _set(self, cell: Cell, value: Var) -> None:
        self._emit("set", (value,), cell)
        self._learn(self._held[cell], None, value)

    def _load(self, memory: Memory, offset: Var, kind: str) -> Var:
        if memory.table and isinstance(offset, Const) and 0 <= offset.value < len(memory.table):
            return typed(memory.table[offset.value], kind)
        if memory.table and kind == "i64" and max(map(abs, memory.table)) < 1 << 31:
            return self._pure("convert", kind, self._load(self._table_of(memory, "i32"), offset, "i32"))
        held, place = self._held[memory], split(offset, self._made_by)
        if place not in held:
            self._learn(held, place, self._emit("load", (offset,), memory, (kind,))[0])
        return held[place]

    def _table_of(self, table: Memory, kind: str) -> Memory:
        return self._tables.setdefault((table, kind), replace(table, type=kind))

    def _store(self, memory: Memory, offset: Var, value: Var) -> None:
        self._emit("store", (offset, value), memory)
        held, place = self._held[memory], split(offset, self._made_by)
        others = [key for key in held if not isinstance(key, tuple) or key[0] is not place[0] or len(held) > 64]
        for key in others:
            del held[key]
        self._learn(held, place, value)

    def _branch(self, statement: Statement, test: Var) -> None:
        if isinstance(test, Const):
            return self._statements(statement.blocks[not test.value])
        blocks = []
        for block in statement.blocks:
            before = {each.detail: dict(self._held[each.detail]) for each in walk(block) if each.op in ("set", "store")}
            blocks.append(self._inner(block))
            for thing, held in before.items():  # the other branch has none of these changes
                self._held[thing].clear()
                self._held[thing].update(held)
        self._at = statement.at
        both = [*blocks[0], *blocks[1]]
        if sum(each.op != "set" for each in both) > _MOST_HOISTED or not all(map(_is_cheap, both)) or statement.detail:
            self._block.append(made := replace(statement, args=(test,), blocks=tuple(blocks)))
            return self._forget(made)
        self._block += [each for each in both if each.op != "set"]
        sets = [{each.detail: each.args[0] for each in block if each.op == "set"} for block in blocks]
        for cell in sets[0] | sets[1]:
            kind = (sets[0] | sets[1])[cell].type
            self._set(
                cell, self._pure("select", kind, test, *(each.get(cell) or self._get(cell, kind) for each in sets))
            )
        return None

    # Unrolling

    def _is_short(self, statement: Statement, sizes: tuple[Var, ...]) -> bool:
        if (
            not all(isinstance(size, Const) for size in sizes)
            or (passes := math.prod(map(constant, sizes))) > MOST_PASSES
        ):
            return False
        inner = list(itertools.islice(walk(statement.blocks[0]), _MOST_UNROLLED))
        if statement.op == "row":
            return passes * len(inner) < 4 * _MOST_UNROLLED
        has_arrays = any(each.op in ("load", "store") and not each.detail.table for each in inner)
        is_plain = not any(each.op in ("for", "loop", "row", "break", "continue") for each in inner)
        return has_arrays and is_plain and passes * len(inner) < _MOST_UNROLLED

    def _unroll(self, statement: Statement, sizes: list[int]) -> None:
        if fold := statement.detail:
            self._terms[fold] = []
        for indices in itertools.product(*map(range, sizes)):
            self._new.update((var, typed(index, "i64")) for var, index in zip(statement.results, indices, strict=True))
            self._statements(statement.blocks[0])
        if fold:
            self._set(fold.cell, self._folded(fold.kind, fold.type, self._terms.pop(fold)))

    def _folded(self, how: str, kind: str, terms: list[Var]) -> Var:
        if how == "argmax":
            best = terms[0] if terms else typed(0, kind)
            place: Var = typed(0, "i64")
            for position, term in enumerate(terms[1:], 1):
                is_better = self._pure("not", "bool", self._pure("le", "bool", term, best))
                is_better = self._pure("and", "bool", is_better, self._pure("eq", "bool", best, best))
                best = self._pure("select", kind, is_better, term, best)
                place = self._pure("select", "i64", is_better, typed(position, "i64"), place)
            return place
        op = COMBINING[{"max": "any", "min": "all"}.get(how, how) if kind == "bool" else how]
        half = 1 << max(len(terms) - 1, 0).bit_length()
        while half := half // 2:
            terms = [
                self._pure(op, kind, *pair) if pair[1:] else pair[0] for pair in (terms[k::half] for k in range(half))
            ]
        if op == "add" and kind in FLOATS and terms:  # each slot of a sum starts as 0.0
            return self._pure(op, kind, terms[0], typed(0, kind))
        return terms[0] if terms else typed(op == "and", kind)

    # Values

    def _pure(self, op: str, kind: str, *args: Var, detail: Any = None) -> Var:
        if op in ("add", "mul", "and", "or", "xor") and isinstance(args[0], Const) and kind not in FLOATS:
            args = args[::-1]
        if shorter := self._shorter(op, kind, args):
            return shorter
        key = self._key(op, args, detail, (Var(kind),))
        if key not in self._known:
            self._learn(self._known, key, self._emit(op, args, detail, (kind,)))
        return self._known[key][0]  # type: ignore[no-any-return]

    def _shorter(self, op: str, kind: str, args: tuple[Var, ...]) -> Var | None:
        first, number = args[0], constant(args[-1])
        made = self._made_by.get(first)
        if op == "convert":
            return self._converted(first, kind, made)
        if op == "between" or (op == "select" and key_of(args[1]) == key_of(args[2])):
            return args[op == "select"]
        if op in ("select", "and_then", "or_else") and isinstance(first, Const):
            return args[2 - first.value] if op == "select" else args[1] if first.value == (op == "and_then") else first
        if any(arg.type in FLOATS for arg in args):
            return None
        if op in _FOLDS and all(isinstance(arg, Const) for arg in args):
            return typed(_FOLDS[op](*map(constant, args)), kind)
        if made and (op, made.op) == ("not", "not"):
            return made.args[0]
        if made and (op, number, made.op) == ("ne", 0, "convert") and made.args[0].type == "bool":
            return made.args[0]
        if (op, number) in (("add", 0), ("sub", 0), ("mul", 1), ("shl", 0), ("shr", 0)):
            return first
        if op in ("floordiv", "mod") and number and number > 0 and number & number - 1 == 0:
            bits = typed(number.bit_length() - 1 if op == "floordiv" else number - 1, kind)
            return self._pure("shr" if op == "floordiv" else "and", kind, first, bits)
        if (op, kind) == ("or", "u32") and made and (other := self._made_by.get(args[1])):
            counts = [constant(each.args[-1]) or 0 for each in (made, other) if each.args]
            if (made.op, other.op) == ("shl", "shr") and made.args[0] is other.args[0] and sum(counts) == 32:
                return self._pure("rotate", kind, *made.args)
        return self._constant_last(op, args) if kind == "i64" and op in ("add", "sub", "mul") else None

    def _constant_last(self, op: str, args: tuple[Var, ...]) -> Var | None:
        (a, x), (b, y) = (split(arg, self._made_by) for arg in args)
        if op == "mul":
            if b or not x:
                return None if b or y else typed(0, "i64")
            rest, number = self._pure(op, "i64", a or args[0], args[1]), x * y
        elif not b and (x or op == "sub"):
            rest, number = a or args[0], x + y if op == "add" else x - y
        elif a and b and (x or y):
            rest, number = self._pure(op, "i64", a, b), x + y if op == "add" else x - y
        else:
            return None
        return self._pure("add", "i64", rest, typed(number, "i64"))

    def _converted(self, x: Var, kind: str, made: Statement | None) -> Var | None:
        """A choice between literals is made in the type in which they are used."""
        if isinstance(x, Const):
            return typed(x.value, kind) if kind in FLOATS or x.type not in FLOATS else None
        if made is None or (x.type in FLOATS and kind not in FLOATS):
            return None
        if made.op == "convert" and made.args[0].type == kind and (kind, x.type) in (("i32", "i64"), ("f32", "f64")):
            return made.args[0]
        if made.op == "load" and made.detail.table and (x.type, kind) == ("f64", "f32"):
            return self._load(self._table_of(made.detail, kind), made.args[0], kind)
        if made.op == "select" and width(kind) < width(x.type) and self._is_literal(x, 4):
            return self._pure("select", kind, made.args[0], *(self._pure("convert", kind, y) for y in made.args[1:]))
        return None

    def _is_literal(self, x: Var, depth: int) -> bool:
        made = self._made_by.get(x)
        if made is None or made.op != "select" or not depth:
            return isinstance(x, Const)
        return all(self._is_literal(each, depth - 1) for each in made.args[1:])


def _is_cheap(statement: Statement) -> bool:
    """Whether it costs little and does no harm to run it for a lane that would have skipped it."""
    if statement.op == "convert":
        return statement.args[0].type not in FLOATS or statement.var.type in FLOATS
    return statement.op in _CHEAP
