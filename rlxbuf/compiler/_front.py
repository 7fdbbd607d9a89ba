"""The first pass: reads a function's statements into IR, with every call inlined."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from rlxbuf.compiler import _builtins, _syntax
from rlxbuf.compiler._builder import constant
from rlxbuf.compiler._expressions import Expressions, Frame
from rlxbuf.compiler._ir import MAX_FAULT_VALUES, Code, Const, Fault, Parameter, Var
from rlxbuf.compiler._joins import Edge
from rlxbuf.compiler._library import SELDOM
from rlxbuf.compiler._rows import Computed, View, escaped, fixed_shape, is_complex, whole
from rlxbuf.compiler._source import Function, Position
from rlxbuf.compiler._values import Text, Value, describe, leaves, variables_in
from rlxbuf.dtypes._sizes import AnySize

MAX_LOOP_DEPTH = 16  # in one function: CPython, which runs the interpreter's code, allows few more
_RESULT = "the function's result"


def read_program(
    function: Function, params: tuple[Parameter, ...], over: tuple[AnySize, ...], mask: str | None
) -> Code:
    front = Front(Code(Position(function, function.tree)))
    front.declare(params, over)
    views = {param.name: whole(memory) for param, memory in zip(params, front.code.memories, strict=True)}
    scalars = {param.name for param in params if param.role == "Scalar"}
    with front.inside(front.code.setup):
        values = [front.loaded(view) if name in scalars else view for name, view in views.items()]
    names = [argument.arg for argument in arguments_of(function)]
    front.buffers = set(views) - scalars
    with front.when(front.truth(front.element(views[mask], front.code.inputs)) if mask else Const(True)):
        given = [*front.code.inputs, *values[: len(values) - (mask is not None and mask not in names)]]
        front.inline(function, dict(zip(names, given, strict=True)))  # a last parameter may be a mask and no more
    front.check_standins()
    return front.code


def read_routine(function: Function, types: tuple[str, ...]) -> Code:
    front = Front(Code(Position(function, function.tree), inputs=tuple(map(Var, types))))
    front.code.outputs = tuple(leaves(front.call(function, [*front.code.inputs], {})))
    return front.code


def arguments_of(function: Function) -> list[ast.arg]:
    arguments = function.tree.args
    return [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]


class Front(Expressions):
    """Each `visit` of a statement returns whether the path has ended."""

    def __init__(self, code: Code) -> None:
        super().__init__(code)
        self.buffers: set[str] = set()
        self._returns_early: dict[Function, bool] = {}

    def _statements(self, body: list[ast.stmt]) -> bool:
        return any(map(self.visit, body))

    def _edge(self) -> Edge:
        return Edge(self.block, dict(self.frames[-1].variables), self.at)

    def _jump(self, kind: str) -> bool:
        self.frames[-1].edges[kind].append(self._edge())
        self.emit(kind)
        return True

    # Functions

    def call(self, callee: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
        if not isinstance(callee, Function):
            return _builtins.call(self, callee, args, keywords)
        if callee.is_library and callee.name in SELDOM and self.frames:
            return self.routine(callee.name, *args)
        if any(frame.function is callee for frame in self.frames):
            self.at.refuse(f"{callee.name} calls itself, and a kernel cannot use recursion", "write it as a loop")
        if callee not in self._returns_early:
            _syntax.check(callee, self.at)
        return self.inline(callee, self._bound(callee, args, keywords))

    def _bound(self, function: Function, args: list[Value], keywords: dict[str, Value]) -> dict[str, Value]:
        spec, names = function.tree.args, [argument.arg for argument in arguments_of(function)]
        positional = names[: len(names) - len(spec.kwonlyargs)]
        optional = positional[len(positional) - len(spec.defaults) :]
        optional += [
            argument.arg for argument, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if default
        ]
        bound, fix = dict(zip(positional, args, strict=False)), f"call it as {function.name}({', '.join(names)})"
        if len(args) > len(positional):
            self.at.refuse(f"{function.name} takes {len(positional)} arguments in order, but got {len(args)}", fix)
        for name, value in keywords.items():
            if name in bound or name not in names[len(spec.posonlyargs) :]:
                self.at.refuse(f"{function.name} got {name!r} twice, or has no such parameter", fix)
            bound[name] = value
        for name in names:
            if name not in bound and name not in optional:
                self.at.refuse(f"{function.name} needs the argument {name!r}", fix)
        return {name: bound[name] if name in bound else self.outside(function, f"={name}") for name in names}

    def inline(self, function: Function, arguments: dict[str, Value]) -> Value:
        if function not in self._returns_early:
            if not self.frames:
                _syntax.check(function, None)
            self._returns_early[function] = _syntax.returns_early(function)
        is_cut, since = self._returns_early[function], self.clock
        self.frames.append(Frame(function, self.at if self.frames else None, {}, {"return": []}))
        start = self.position(function.tree)
        with (self.region if is_cut else self.inside)(self.block if function.is_library else []) as block:
            with self.placed(start):
                for name, value in arguments.items():
                    self._bind(name, value)
            if not self._statements(function.tree.body):
                with self.placed(self.position(function.tree.body[-1])):
                    self._return(None)
        edges = self.frames[-1].edges["return"]
        places = self.join([_RESULT], edges, since, is_cut) if edges else {_RESULT: [Const(0)]}
        self.frames.pop()
        if function.is_library:
            block.pop()  # its one return
        else:
            self.emit("inline", detail=start, blocks=(block,))
        return self.after_join(places)[_RESULT]

    def _return(self, value: Value) -> bool:
        variables, self.frames[-1].variables = self.frames[-1].variables, {_RESULT: value}
        self._jump("return")
        self.frames[-1].variables = variables
        return True

    def visit_Return(self, node: ast.Return) -> bool:
        value = self.visit(node.value) if node.value else None
        if value is not None and len(self.frames) == 1 and not self.frames[0].function.is_library:
            self.at.refuse("a program returns nothing", "store the result in an Out parameter, as in out[i] = ...")
        return self._return(self._kept(value, "the result"))

    # Simple statements

    def visit_Pass(self, node: ast.Pass) -> None:
        pass

    def visit_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Call | ast.Constant):
            fix = "write = to assign" if isinstance(node.value, ast.Compare) else "assign it, or leave it out"
            self.at.refuse("the value of this expression is not used", fix)
        self.visit(node.value)

    def visit_Break(self, node: ast.Break) -> bool:
        return self._jump("break")

    def visit_Continue(self, node: ast.Continue) -> bool:
        return self._jump("continue")

    def visit_Assert(self, node: ast.Assert) -> bool:
        holds = self.test(node.test)
        if constant(holds) is True:
            return False
        with self.region([]) as block:
            said = self.shown(self.visit(node.msg)) if node.msg else Text("")
        if len(said.values) > MAX_FAULT_VALUES or not all(isinstance(value, Var) for value in said.values):
            self.at.refuse(f"an assert's message can show up to {MAX_FAULT_VALUES} numbers", "show fewer, and no rows")
        if block:
            self.emit("if", (self.let("not", holds),), blocks=(block, []))
        message, _, fix = said.format.rpartition(". Fix: ")
        if not message or "{" in fix or "}" in fix:  # only plain words can be a fix
            message = f"assert {escaped(self.position(node.test).text())} failed{': ' if node.msg else ''}{said.format}"
            fix = "correct the data or the code that leads here"
        self.check(holds, Fault("assert", message, fix.removesuffix(".")), *said.values)
        return isinstance(holds, Const)

    # Assignment

    def _kept(self, value: Value, name: str) -> Value:
        if isinstance(value, tuple) and any(isinstance(leaf, Computed) for leaf in leaves(value)):
            return tuple(self._kept(item, name) for item in value)
        if isinstance(value, View) and is_complex(value.memory) and value.axes and not value.shape:
            value = self.copy(value, name)  # a number, which no later store changes
            for memory in value.memory, *value.memory.fields.values():
                memory.is_writable = False
        return self.named(value, name)

    def _bind(self, name: str, value: Value) -> None:
        frame = self.frames[-1]
        value = frame.variables[name] = self._kept(value, name)
        if not frame.function.is_library:
            self.emit("name", tuple(v for v in variables_in(value) if not isinstance(v, Const)), detail=(name, value))

    def _read_first(self, value: Value) -> Value:
        """``value``, safe from the stores that come before its own."""
        if isinstance(value, tuple):
            return value if self.table(value) else tuple(map(self._read_first, value))
        if describe(value).endswith(("record", "records")):
            if fixed_shape(value) is None:
                self.at.refuse("this row of records cannot be copied first", "assign it on a line of its own")
            return self.copy(value, "the right side")
        return (
            self.named(self.by_element(lambda x: x, [value]), "the right side") if describe(value) == "a row" else value
        )

    def _unpacked(self, value: Value, count: int) -> list[Value]:
        if isinstance(value, View | Computed) and value.shape:
            self.agree(value.shape[:1], [Const(count)])
            return [*map(self.loaded, self.parts(value, count))]
        if not isinstance(value, tuple):
            self.refuse_value(value, f"a tuple or a row of {count}", "assign one value to each name")
        if len(value) != count:
            self.at.refuse(f"{count} values are needed here, but there are {len(value)}", "make the numbers agree")
        return list(value)

    def _assign(self, target: ast.expr, value: Value) -> None:
        with self.placed(self.position(target)):
            if isinstance(target, ast.Name):
                if target.id in self.buffers and len(self.frames) == 1:
                    self.at.refuse(
                        f"this would give the name {target.id!r} to something else, and write nothing to the buffer",
                        f"assign to its elements, as in {target.id}[i] = ..., or use another name",
                    )
                self._bind(target.id, value)
            elif isinstance(target, ast.Tuple):
                items = self._unpacked(value, len(target.elts))
                stores = [not isinstance(each, ast.Name) for each in target.elts]
                items = [self._read_first(x) if stores[k] and any(stores[:k]) else x for k, x in enumerate(items)]
                for each, item in zip(target.elts, [self._kept(item, "the right side") for item in items], strict=True):
                    self._assign(each, item)
            else:
                self._write(self._place(target), value)

    def _place(self, target: Any) -> View:
        path = _syntax.dotted(target)
        is_outside = path is not None and path.partition(".")[0] not in self.frames[-1].function.locals
        place = None if is_outside else self.part_of(target)
        if not isinstance(place, View):
            self.at.refuse(
                "only a parameter or a local array can be written to",
                "pass it as an InOut parameter, or make it with rl.zeros(shape, dtype)",
            )
        return place

    def _write(self, place: View, value: Value) -> None:
        if not isinstance(value, tuple) or (place.shape and self.table(value) and place.memory.type != "record"):
            return self.assign(place, self.operand(value))
        if describe(place) == "a record":
            parts: list[Any] = [*self.fields(place).values()]
        elif place.shape:
            if _rank(value) < len(place.shape) and place.memory.type != "record":
                return self.assign(place, self.operand(value))
            self.agree(place.shape[:1], [Const(len(value))])
            parts = self.parts(place, len(value))
        else:
            self.refuse_value(value, "a number", "store one value in each element")
        for part, item in zip(parts, self._read_first(tuple(self._unpacked(value, len(parts)))), strict=True):
            self._write(part, item)
        return None

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        value = self._kept(value, "the right side") if node.targets[1:] else value
        for target in node.targets:
            self._assign(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        path = _syntax.dotted(node.annotation)
        kind = self.frames[-1].function.annotated_dtype(path) if path else None
        if node.value:
            value = self.visit(node.value)
            is_so = isinstance(value, View) and value.memory.dtype == kind
            self._assign(node.target, self.call(kind, [value], {}) if kind and not is_so else value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        is_name = isinstance(node.target, ast.Name)
        with self.placed(self.position(node.target)):
            place = self.visit(node.target) if is_name else self._place(node.target)
            old = self.loaded(place)
        if isinstance(place, Computed):
            self.at.refuse("this row is stored nowhere, so it cannot change in place", "write it out, as in x = x + 1")
        new = self.apply(_syntax.OPERATORS[type(node.op)], old, self.visit(node.value))
        if isinstance(place, View):
            self.assign(place, new)
        else:
            self._assign(node.target, new)

    # Branches and loops

    def visit_If(self, node: ast.If) -> bool:
        test = self.test(node.test)
        if isinstance(test, Const):
            return self._statements(node.body if test.value else node.orelse)
        frame, since, blocks, edges = self.frames[-1], self.clock, [], []
        before = frame.variables
        for body in node.body, node.orelse:
            frame.variables = dict(before)
            with self.region([]) as block:
                if not self._statements(body):
                    edges.append(Edge(block, frame.variables, self.position(body[-1]) if body else self.at))
            blocks.append(block)
        if len(edges) == 1:  # the branch that goes on comes after the if, with all that it defines
            self.emit("if", (test,), blocks=tuple([] if block is edges[0].block else block for block in blocks))
            self.block += edges[0].block
            frame.variables = edges[0].variables
            return False
        names = [name for name in _syntax.assigned_names(node) if any(name in edge.variables for edge in edges)]
        places = self.join(names, edges, since)
        self.emit("if", (test,), blocks=tuple(blocks))
        frame.variables = before | self.after_join(places)
        return not edges

    def visit_While(self, node: ast.While) -> bool:
        def begin() -> bool:
            test = self.test(node.test)
            if not isinstance(test, Const):
                with self.when(self.let("not", test)):
                    self._jump("break")
            return constant(test) is False and self._jump("break")

        return self._loop(node, begin, None, Var())

    def visit_For(self, node: ast.For) -> bool:
        call = node.iter
        if not isinstance(call, ast.Call) or self.visit(call.func) != _builtins.RANGE:
            return self._for_each(node)
        with self.placed(self.position(call)):
            if call.keywords or not 1 <= len(call.args) <= 3:
                self.at.refuse("range takes one to three numbers", "write range(stop) or range(start, stop, step)")
            given = [self.let("integer", self.number(self.visit(arg)), detail="a bound of range") for arg in call.args]
            start, stop, step = [Const(0), *given, Const(1)] if len(given) == 1 else [*given, Const(1)][:3]
            self.check(self.let("ne", step, 0), Fault("size", "the step of range is 0", "use a nonzero step"))
            count, passes = self.let("count", start, stop, step), Var()

        def begin() -> bool:
            index = self.plus(start, self.times(passes, step))
            index.is_count = True
            self._assign(node.target, index)
            return False

        return self._loop(node, begin, count, passes)

    def _for_each(self, node: ast.For) -> bool:
        """A loop over a tuple or a row counts its positions."""
        items, passes = self.visit(node.iter), Var()
        with self.placed(self.position(node.iter)):
            if not isinstance(items, tuple) and not (isinstance(items, View | Computed) and items.shape):
                self.refuse_value(items, "range(...), a tuple or a row", "write for k in range(count)")
            items = self.named(items, "the row")
            count = Const(len(items)) if isinstance(items, tuple) else self.let("count", 0, items.shape[0], 1)
        if constant(count) == 0:
            return False

        def begin() -> bool:
            with self.placed(self.position(node.iter)):
                item = (
                    self.item(items, passes, "")
                    if isinstance(items, tuple)
                    else self.loaded(self.subscript(items, [passes], ""))
                )
            self._assign(node.target, item)
            return False

        return self._loop(node, begin, count, passes)

    def _loop(self, node: ast.For | ast.While, begin: Callable[[], bool], count: Var | None, passes: Var) -> bool:
        frame, entry, span = self.frames[-1], self._edge(), [self.clock]
        if frame.loop_depth == MAX_LOOP_DEPTH:
            self.at.refuse(f"loops are nested more than {MAX_LOOP_DEPTH} deep", "move the inner ones to a function")
        names = [
            name
            for name, is_in_place in _syntax.assigned_names(node).items()
            if not (is_in_place and isinstance(entry.variables.get(name), View))
        ]
        carried = self.carry_in([name for name in names if name in entry.variables], entry)
        outer, frame.edges = frame.edges, frame.edges | {"break": [], "continue": []}
        frame.loop_depth += 1
        self.open_loops.append(span)
        with self.region([], repeats=True) as block:
            frame.variables.update(self.at_loop_top(carried))
            if not (begin() or self._statements(node.body)):
                with self.placed(self.position(node.body[-1])):
                    self._jump("continue")
        repeats, exits = frame.edges["continue"], frame.edges["break"]
        self.carry_round(carried, entry, repeats)
        if count is not None:
            exits += repeats if constant(count) else [entry, *repeats]
        places = self.join([name for name in names if any(name in e.variables for e in exits)], exits, span[0], True)
        self.open_loops.pop().append(self.clock + 1)
        frame.loop_depth, frame.edges = frame.loop_depth - 1, outer
        self.emit("for" if count else "loop", (count,) if count else (), (passes,) if count else (), blocks=(block,))
        frame.variables = entry.variables | self.after_join(places)
        return not exits


def _rank(value: Value) -> int:
    return 1 + max(map(_rank, value), default=0) if isinstance(value, tuple) else len(getattr(value, "shape", ()))
