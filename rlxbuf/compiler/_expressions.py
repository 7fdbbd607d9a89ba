"""Reads Python's expressions into IR. Their types come later: here only numbers, rows and tuples are told apart."""

from __future__ import annotations

import ast
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from rlxbuf.compiler._builder import constant
from rlxbuf.compiler._ir import Block, Code, Const, Fault, Var
from rlxbuf.compiler._joins import Edge, Joins
from rlxbuf.compiler._rows import MAX_AXES, Axis, Computed, Row, View, escaped, whole
from rlxbuf.compiler._source import Function, Position, Typed
from rlxbuf.compiler._syntax import OPERATORS, dotted
from rlxbuf.compiler._values import Method, Stream, Text, Unusable, Value, describe, is_static, leaves
from rlxbuf.dtypes._sizes import Dim, Size, plain

MAX_DEPTH = 80  # of statements, expressions and calls inside one another


@dataclass
class Frame:
    """One call of a function."""

    function: Function
    caller: Position | None
    variables: dict[str, Value]
    edges: dict[str, list[Edge]] = field(default_factory=dict)  # by kind of jump: the function's, and its inner loop's
    loop_depth: int = 0


class Region:
    """Code that may run when the code around it does not, or more often."""

    def __init__(self, repeats: bool) -> None:
        self.repeats = repeats


class Expressions(Joins, ABC):
    def __init__(self, code: Code) -> None:
        super().__init__(code)
        self.frames: list[Frame] = []
        self.regions = [Region(False)]
        self._depth = 0
        self._outside: dict[tuple[Function, str], Value] = {}
        self._tables: dict[int, tuple[Value, View | None]] = {}

    @abstractmethod
    def call(self, callee: Value, args: list[Value], keywords: dict[str, Value]) -> Value: ...

    def other_variables(self) -> Iterable[Value]:
        return (value for frame in self.frames[:-1] for value in frame.variables.values())

    def position(self, node: ast.AST) -> Position:
        frame = self.frames[-1]
        return self.at if frame.function.is_library else Position(frame.function, node, frame.caller)

    def visit(self, node: ast.AST) -> Value:
        with self.placed(self.position(node)):
            self._depth += 1
            if self._depth > MAX_DEPTH:
                self.at.refuse(
                    f"statements, expressions and calls are nested more than {MAX_DEPTH} deep",
                    "use early returns, named steps or a table; each elif counts as a level",
                )
            value = getattr(self, f"visit_{type(node).__name__}")(node)
            self._depth -= 1
            return value

    @contextlib.contextmanager
    def region(self, block: Block, repeats: bool = False) -> Iterator[Block]:
        self.regions.append(Region(repeats))
        with self.inside(block):
            yield block
        self.regions.pop()

    def refuse_value(self, value: Value, wanted: str, fix: str) -> NoReturn:
        if isinstance(value, Unusable):
            self.at.refuse(value.message, value.fix)
        self.at.refuse(f"this needs {wanted}, but got {describe(value)}", fix)

    def number(self, value: Value) -> Var:
        if isinstance(value, Var) or (isinstance(value, View) and not value.shape):
            return self.element(value)
        is_row = isinstance(value, View | Computed)
        fix = "index it, or reduce it with rl.sum, rl.any or rl.all" if is_row else "compute a number here"
        self.refuse_value(value, "a number", fix)

    def operand(self, value: Value) -> Row | Var:
        """A number or a row. A tuple counts as a row, as in NumPy."""
        if isinstance(value, tuple) and value:
            return self.table(value) or self._tuple_as_row(value)
        return value if isinstance(value, View | Computed) else self.number(value)

    def _tuple_as_row(self, items: tuple[Value, ...]) -> View:
        row = whole(self.local("the tuple", None, (len(items),)))
        for index, item in enumerate(items):
            self.store(row, [Const(index)], self.number(item), "fill")
        return row

    def elementwise(self, function: Callable[..., Var], *values: Value) -> Value:
        if not any(isinstance(value, View | Computed) for value in values):
            return function(*map(self.number, values))
        return self.by_element(function, [*map(self.operand, values)])

    def apply(self, op: str, *values: Value, detail: Any = None) -> Value:
        return self.elementwise(lambda *numbers: self.let(op, *numbers, detail=detail), *values)

    # Names

    def visit_Constant(self, node: ast.Constant) -> Value:
        return self._value_of(node.value)

    def _value_of(self, captured: Any) -> Value:
        if isinstance(captured, tuple):
            return tuple(map(self._value_of, captured))
        if isinstance(captured, Typed):
            with self.inside(self.code.setup):
                return self.let("cast", captured.value, detail=(str(captured.dtype), "unchecked"))
        if isinstance(captured, Dim | Size):
            return self.size(plain(captured))
        if isinstance(captured, str):
            return Text(escaped(captured))
        return self.literal(captured) if isinstance(captured, int | float) else captured

    def outside(self, function: Function, path: str) -> Value:
        if (function, path) not in self._outside:
            self._outside[function, path] = self._value_of(function.look_up(path, self.at))
        return self._outside[function, path]

    def visit_Name(self, node: ast.Name) -> Value:
        frame = self.frames[-1]
        if node.id not in frame.function.locals:
            return self.outside(frame.function, node.id)
        if node.id not in frame.variables:
            self.at.refuse(f"{node.id!r} is read before it is set", "give it a value first, before any if or loop")
        value = frame.variables[node.id]
        if isinstance(value, Unusable):
            self.at.refuse(value.message, value.fix)
        return value

    def visit_Attribute(self, node: ast.Attribute) -> Value:
        function, path = self.frames[-1].function, dotted(node)
        if path and path.partition(".")[0] not in function.locals:
            return self.outside(function, path)
        return self.loaded(self.part_of(node))

    def visit_Subscript(self, node: ast.Subscript) -> Value:
        return self.loaded(self.part_of(node))

    def loaded(self, value: Value) -> Value:
        is_one = isinstance(value, View | Computed) and not value.shape
        return self.element(value) if is_one and describe(value) != "a record" else value

    def part_of(self, node: ast.Attribute | ast.Subscript) -> Value:
        """What the node names. A single element is still a View, so that it can be written."""
        owner = self.visit(node.value)
        if isinstance(node, ast.Attribute):
            return self._attribute(owner, node.attr)
        given = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        items = [item for each in given for item in leaves(self.visit(each))]
        text = self.position(node.value).text()
        if isinstance(owner, tuple) and len(items) == 1:
            return self.item(owner, items[0], text)
        if describe(owner).endswith(("record", "records")) and items and is_static(items[0]) and not items[1:]:
            return self.field(owner, items[0].format.format() if isinstance(items[0], Text) else "")
        if not isinstance(owner, View | Computed):
            fix = "index a nested tuple as in t[a][b]" if isinstance(owner, tuple) else "remove the index"
            self.refuse_value(owner, "a buffer or a row", fix)
        for item in items:
            if not isinstance(item, Var | slice) and getattr(item, "shape", True):
                self.refuse_value(item, "an integer or a slice as its index", "use a for loop, or rl.where")
        return self.subscript(owner, [item if isinstance(item, slice) else self.number(item) for item in items], text)

    def visit_Slice(self, node: ast.Slice) -> slice:
        bounds = [None if part is None else self.visit(part) for part in (node.lower, node.upper, node.step)]
        return slice(*(None if bound is None else self.number(bound) for bound in bounds))

    def _attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Stream):
            if name not in ("uniform", "normal", "integers", "categorical"):
                self.at.refuse(f"rl.Random has no method {name!r}", "use uniform, normal, integers or categorical")
            return Method(owner, name)
        if isinstance(owner, View) and owner.memory.type == "record":
            assert owner.memory.dtype is not None
            if name not in ("shape", "dtype") or name in (owner.memory.dtype.fields or ()):
                return self.field(owner, name)
        if isinstance(owner, View | Computed) and name == "shape":
            return owner.shape
        if isinstance(owner, View) and name == "dtype" and owner.memory.dtype:
            return owner.memory.dtype
        fixes = {
            **{kind: f"write rl.{kind}(row)" for kind in ("sum", "max", "min", "argmax", "any", "all")},
            **{"mean": "write rl.sum(row) / len(row)", "dot": "write rl.sum(a * b)", "size": "use len(x) or x.shape"},
            **{"astype": "call the dtype, as in f32(x)", "fill": "write row[:] = value"},
            "copy": "make a local array with rl.zeros, and assign to it, as in old[:] = x[i]",
        }
        fix = fixes.get(name, "use the fields of records, and the shape and dtype of buffers")
        fix = "index it by position, or unpack it" if isinstance(owner, tuple) else fix
        self.at.refuse(f"{describe(owner)} has no attribute {name!r} in a kernel", fix)

    # Tuples

    def visit_Tuple(self, node: ast.Tuple) -> Value:
        return tuple(map(self.visit, node.elts))

    def table(self, items: tuple[Value, ...]) -> View | None:
        """A tuple of literals, or of such tuples of one length, as constant memory."""
        if id(items) not in self._tables:
            sizes, level = [], list[Value]([items])
            while level and all(isinstance(each, tuple) and len(each) == len(level[0]) for each in level):
                sizes.append(len(level[0]))
                level = [item for each in level for item in each]
            view = None
            if level and len(sizes) <= MAX_AXES and all(isinstance(each, Const) for each in level):
                values = tuple(each.value for each in level if isinstance(each, Const))
                view = whole(self.array("the tuple", None, tuple(sizes), table=values, is_writable=False))
            self._tables[id(items)] = items, view
        return self._tables[id(items)][1]

    def item(self, items: tuple[Value, ...], index: Value, text: str) -> Value:
        if isinstance(index, slice):
            bounds = [None if each is None else constant(each) for each in (index.start, index.stop, index.step)]
            if [index.start, index.stop, index.step].count(None) != bounds.count(None) or bounds[2] == 0:
                self.at.refuse("a tuple can be sliced only by literals", "index its items one by one")
            return items[slice(*(each if each is None else int(each) for each in bounds))]
        known = constant(index := self.number(index))
        if isinstance(known, int) and -len(items) <= known < len(items):
            return items[known]
        if not items:
            self.at.refuse(f"{text} is empty", "give it an item")
        place = self.let("integer", index, detail="a position in a tuple")
        fault = Fault("index", f"{escaped(text)}[{{0}}] is outside a tuple of {len(items)}", "keep the index in range")
        self.check(self.let("within", place, len(items)), fault, place)
        table = self.table(items)
        if table is None:
            return self._chosen(items, place)
        row = self.select(table, [Axis(place), *table.axes[1:]])
        found = self._as_tuple(row)
        self._tables[id(found)] = found, row if isinstance(row, View) and row.shape else None
        return found

    def _as_tuple(self, row: Row) -> Value:
        return tuple(map(self._as_tuple, self.parts(row, constant(row.shape[0])))) if row.shape else self.element(row)

    def parts(self, row: Row, count: int) -> list[Row]:
        rest = [Axis(Const(0), size) for size in row.shape[1:]]
        for _ in range(count):
            self.tick()
        return [self.select(row, [Axis(Const(index)), *rest]) for index in range(count)]

    def _chosen(self, items: Iterable[Value], place: Var) -> Value:
        first, *rest = items
        if all(isinstance(item, tuple) and len(item) == len(first) for item in (first, *rest)):
            return tuple(self._chosen(column, place) for column in zip(first, *rest, strict=True))
        if not all(isinstance(item, Var) for item in (first, *rest)):
            self.at.refuse(
                "only numbers, or tuples of one length, can be picked by a computed index", "use if and elif instead"
            )
        for position, item in enumerate(rest, 1):
            first = self.let("select", self.let("eq", place, position), item, first, detail="variable")
        return first

    # Operators

    def visit_BinOp(self, node: ast.BinOp) -> Value:
        chain = [node]  # a long sum leans left, and is no nesting to the reader
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        value = self.visit(chain[-1].left)
        for step in reversed(chain):
            right = self.visit(step.right)
            with self.placed(self.position(step)):
                value = self.apply(OPERATORS[type(step.op)], value, right)
        return value

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return self.let("not", self.test(node.operand))
        return self.apply(OPERATORS[type(node.op)], self.visit(node.operand))

    def truth(self, value: Value) -> Var:
        if isinstance(value, tuple | None) or (isinstance(value, Text) and not value.values):
            return Const(bool(value.format if isinstance(value, Text) else value))
        if isinstance(value, View | Computed) and value.shape:
            self.at.refuse("a row is neither true nor false", "use rl.any or rl.all; or &, | and rl.where by element")
        return self.let("truth", self.number(value))

    def test(self, node: ast.expr) -> Var:
        """Whether ``node`` is true."""
        if not isinstance(node, ast.BoolOp):
            value = self.visit(node)
            with self.placed(self.position(node)):
                return self.truth(value)
        result = self.test(node.values[0])
        for operand in node.values[1:]:
            result = self._then(result, isinstance(node.op, ast.And), lambda operand=operand: self.test(operand))  # type: ignore[misc]
        return result

    def _then(self, first: Var, is_and: bool, second: Callable[[], Var]) -> Var:
        if isinstance(first, Const):
            return second() if first.value == is_and else first
        test = first if is_and else self.let("not", first)
        with self.region([]) as block:
            last = second()
        self.emit("if", (test,), blocks=(block, []))
        return self.fresh("and_then" if is_and else "or_else", (first, last), None)

    def visit_BoolOp(self, node: ast.BoolOp) -> Value:
        if _gives_bool(node):
            return self.test(node)
        value = self.visit(node.values[0])
        for operand in node.values[1:]:
            choices = [lambda operand=operand: self.visit(operand), lambda value=value: value]
            value = self._choose(self.truth(value), choices if isinstance(node.op, ast.And) else choices[::-1])
        return value

    def visit_IfExp(self, node: ast.IfExp) -> Value:
        return self._choose(self.test(node.test), [lambda: self.visit(node.body), lambda: self.visit(node.orelse)])

    def _choose(self, test: Var, choices: list[Any]) -> Value:
        if isinstance(test, Const):
            return choices[not test.value]()
        since, edges = self.clock, []
        for choice in choices:
            with self.region([]) as block:
                edges.append(
                    Edge(block, {"this value": choice(), "": tuple(self.frames[-1].variables.values())}, self.at)
                )
        places = self.join(["this value"], edges, since)
        self.emit("if", (test,), blocks=(edges[0].block, edges[1].block))
        return self.after_join(places)["this value"]

    def visit_Compare(self, node: ast.Compare) -> Value:
        operands = [self.visit(node.left)]

        def step() -> Value:
            operands.append(self.visit(node.comparators[len(operands) - 1]))
            return self._compare(node.ops[len(operands) - 2], *operands[-2:])

        result = step()
        for _ in node.ops[1:]:
            result = self._then(self.truth(result), True, lambda: self.truth(step()))
        return result

    def _compare(self, op: ast.cmpop, a: Value, b: Value) -> Value:
        if isinstance(op, ast.In | ast.NotIn):
            if not isinstance(b, tuple):
                self.refuse_value(b, "a tuple after `in`", "write rl.any(row == value), or two comparisons")
            found = self._combined("or", [self._equal(a, item) for item in b])
        elif isinstance(op, ast.Is | ast.IsNot):
            if not is_static(a) and not is_static(b):
                self.at.refuse("a kernel can use `is` only with None or a dtype", "compare numbers with ==")
            found = Const(a == b)
        elif isinstance(op, ast.Eq | ast.NotEq) and not any(isinstance(x, Var | View | Computed) for x in (a, b)):
            found = self._equal(a, b)
        else:
            return self.apply(OPERATORS[type(op)], a, b)
        return found if isinstance(op, ast.In | ast.Is | ast.Eq) else self.let("not", found)

    def _equal(self, a: Value, b: Value) -> Var:
        if isinstance(a, tuple) and isinstance(b, tuple):
            return self._combined("and", [*map(self._equal, a, b)]) if len(a) == len(b) else Const(False)
        return Const(a == b) if is_static(a) and is_static(b) else self.let("eq", self.number(a), self.number(b))

    def _combined(self, op: str, tests: list[Var]) -> Var:
        result = tests[0] if tests else Const(op == "and")
        for test in tests[1:]:
            result = self.let(op, result, test)
        return result

    # Calls and strings

    def visit_Call(self, node: ast.Call) -> Value:
        callee = self.visit(node.func)
        args = [*map(self.visit, node.args)]
        return self.call(callee, args, {str(keyword.arg): self.visit(keyword.value) for keyword in node.keywords})

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Text:
        return joined(map(self.visit, node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Text:
        value = self.visit(node.value)
        spec = self.visit(node.format_spec) if node.format_spec else Text("")
        if spec.values or "{" in spec.format or "}" in spec.format:
            self.at.refuse("the format of a value must be literal text", "write it out, as in {x:.3f}")
        return self.shown(value, spec.format)

    def shown(self, value: Value, spec: str = "") -> Text:
        """``value`` as part of a string."""
        if isinstance(value, Text) and not spec:
            return value
        if isinstance(value, tuple):
            value = tuple(self.shown(item).values[0] if isinstance(item, tuple | Computed) else item for item in value)
        elif isinstance(value := self.named(value, "the row"), Computed | Unusable):
            self.refuse_value(value, "a row that is stored, or a short one", "store it, or print it in a for loop")
        if spec and not isinstance(value, Var):
            self.refuse_value(value, "a number for this format", "leave the format out")
        return Text(f"{{:{spec}}}", (value,))


def joined(parts: Iterable[Text], separator: str = "") -> Text:
    texts = list(parts)
    return Text(separator.join(text.format for text in texts), tuple(value for text in texts for value in text.values))


def _gives_bool(node: ast.expr) -> bool:
    if isinstance(node, ast.BoolOp):
        return all(map(_gives_bool, node.values))
    return isinstance(node, ast.Compare) or (isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not))
