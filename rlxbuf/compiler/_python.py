"""Lowered IR as Python, for the interpreter. A debugger sees the user's own files, lines, functions and names.

Each inlined call is a function of its own. The IR's variables live in one list, ``r``, so a function's locals are only
the user's names. Every other name gets a dot before it, which no identifier has.
"""

from __future__ import annotations

import ast
import functools
import itertools
import math
import types
from dataclasses import dataclass, field
from typing import Any

from rlxbuf.compiler import _numbers
from rlxbuf.compiler._ir import FLOATS, Block, Code, Const, Memory, Statement, limits, width
from rlxbuf.compiler._passes import routine
from rlxbuf.compiler._sites import Site
from rlxbuf.compiler._source import Function, Position

_TEXT = {
    **{
        op: f"{{0}} {sign} {{1}}"
        for op, sign in zip(("add", "sub", "mul", "floordiv", "mod"), ["+", "-", "*", "//", "%"], strict=True)
    },
    **{
        op: f"{{0}} {sign} {{1}}"
        for op, sign in zip(("and", "or", "xor", "shl", "shr"), ["&", "|", "^", "<<", ">>"], strict=True)
    },
    **{
        op: f"{{0}} {sign} {{1}}"
        for op, sign in zip(("lt", "le", "gt", "ge", "eq", "ne"), ["<", "<=", ">", ">=", "==", "!="], strict=True)
    },
    **{"neg": "-{0}", "invert": "~{0}", "not": "not {0}", "abs": "abs({0})", "div": "divide({0}, {1})"},
    **{
        "and_then": "{0} and {1}",
        "or_else": "{0} or {1}",
        "within": "0 <= {0} < {1}",
        "between": "{0}",
        "every": "False",
    },
    **{"select": "{1} if {0} else {2}", "count": "count({0}, {1}, {2})"},
    **{"min": "{1} if {1} < {0} or {1} != {1} else {0}", "max": "{1} if {1} > {0} or {1} != {1} else {0}"},
}
_ROUNDED = ("add", "sub", "mul", "div")
_WRAPPED = ("add", "sub", "mul", "floordiv", "shl", "neg", "invert", "abs", "convert")
_USERS = "U_"

HELPERS = {
    **{"divide": _numbers.divide, "count": _numbers.count, "fold": _numbers.fold, "as_f32": _numbers.as_f32},
    **{"bitcast": _numbers.bitcast, "product": itertools.product, "inf": math.inf, "nan": math.nan},
    **{"abs": abs, "int": int, "float": float, "range": range},
}


@dataclass
class Script:
    """``functions[0]`` is the setup, and ``functions[1]`` runs one lane. They call the others as ``f2()`` and so on.

    Besides `HELPERS` and ``things``, they need ``r``, ``m0`` and so on for ``memories``, and the methods of the
    interpreter: fail, update, add, show and pause.
    """

    functions: list[tuple[types.CodeType, Function]] = field(default_factory=list)
    slots: dict[object, int] = field(default_factory=dict)
    memories: dict[Memory, int] = field(default_factory=dict)
    things: list[Any] = field(default_factory=list)


def script(code: Code) -> Script:
    writer = _Writer(code)
    for var in (*code.dims.values(), *code.inputs):
        writer.value(var)
    writer.script.functions += [None, None]  # type: ignore[list-item]
    writer.script.functions[:2] = [writer.function(block, code.at) for block in (code.setup, code.body)]
    return writer.script


@functools.cache
def routine_function(name: str) -> Any:
    """A routine of the library, as a Python function that returns a tuple."""
    code = routine(name)
    writer = _Writer(code, is_routine=True)
    formals = ", ".join(map(writer.value, code.inputs))
    writer.block(code.setup + code.body, 1)
    lines = [
        f"def routine({formals}):",
        *writer.lines,
        f" return {''.join(f'{writer.value(v)}, ' for v in code.outputs)}",
    ]
    scope = HELPERS | {"things": writer.script.things}
    scope |= {f"m{number}": memory.table for memory, number in writer.script.memories.items()}
    exec(compile("\n".join(lines), f"<rlxbuf {name}>", "exec"), scope)
    return scope["routine"]


class _Writer:
    def __init__(self, code: Code, is_routine: bool = False) -> None:
        self.script, self._code, self._is_routine = Script(), code, is_routine
        self.lines: list[str] = []
        self._numbers: list[int] = []  # of the user's line, for each of those
        self._at = self._function_at = code.at

    def value(self, var: Any) -> str:
        if isinstance(var, Const):
            return f"({'-nan' if var.value != var.value and math.copysign(1, var.value) < 0 else repr(var.value)})"
        slot = self.script.slots.setdefault(var, len(self.script.slots))
        return f"v{slot}" if self._is_routine else f"r[{slot}]"

    def _thing(self, thing: object) -> str:
        self.script.things.append(thing)
        return f"things[{len(self.script.things) - 1}]"

    def _memory(self, memory: Memory) -> str:
        return f"m{self.script.memories.setdefault(memory, len(self.script.memories))}"

    def _line(self, depth: int, text: str) -> None:
        at: Position | None = self._at
        while at and at.function is not self._function_at.function:  # a row that another function has spelled out
            at = at.caller
        self.lines.append(" " * depth + text)
        self._numbers.append(at.line if at else self._numbers[-1] if self._numbers else self._function_at.line)

    def function(self, block: Block, at: Position) -> tuple[types.CodeType, Function]:
        outer = self.lines, self._numbers, self._function_at
        self.lines, self._numbers, self._function_at, self._at = [], [], at, at
        self._line(0, "def function():")
        self.block(block, 1)
        tree = ast.parse("\n".join(self.lines))
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = node.id[len(_USERS) :] if node.id.startswith(_USERS) else f".{node.id}"
            if isinstance(node, ast.stmt | ast.expr):
                node.lineno = node.end_lineno = self._numbers[node.lineno - 1]
                node.col_offset = node.end_col_offset = -1
        self.lines, self._numbers, self._function_at = outer
        compiled = next(
            c for c in compile(tree, at.function.filename, "exec").co_consts if isinstance(c, types.CodeType)
        )
        return compiled.replace(co_name=at.function.name, co_qualname=at.function.name), at.function

    def block(self, block: Block, depth: int) -> None:
        start = len(self.lines)
        for statement in block:
            self._at = statement.at
            self._statement(statement, [*map(self.value, statement.args)], depth)
        if len(self.lines) == start:
            self._line(depth, "pass")

    def _statement(self, statement: Statement, args: list[str], depth: int) -> None:
        op, detail, listed = statement.op, statement.detail, "".join(f"{arg}, " for arg in args)
        results = "".join(f"{self.value(var)}, " for var in statement.results)
        if op == "inline":
            self.script.functions.append(self.function(statement.blocks[0], detail))
            self._at = statement.at
            self._line(depth, f"f{len(self.script.functions) - 1}()")
        elif statement.blocks:
            if op == "row" and detail:
                self._line(depth, f"{self.value(detail)} = []")
            ranges = ", ".join(f"range({arg})" for arg in args)
            heads = {"if": f"if {listed[:-2]}:", "loop": "while True:", "for": f"for {results[:-2]} in {ranges}:"}
            self._line(depth, heads.get(op, f"for {results} in product({ranges}):"))
            self.block(statement.blocks[0], depth + 1)
            if op == "if" and statement.blocks[1]:
                self._at = statement.blocks[1][0].at
                self._line(depth, "else:")
                self.block(statement.blocks[1], depth + 1)
            if op == "row" and detail:
                self._line(
                    depth, f"{self.value(detail.cell)} = fold({self.value(detail)}, {detail.kind!r}, {detail.type!r})"
                )
        elif op == "call":
            self._line(depth, f"{results}= {self._thing(routine_function(detail))}({listed})")
        elif statement.results:
            self._line(depth, f"{results[:-2]} = {self._expression(statement, args)}")
        else:
            self._line(depth, self._action(statement, args, listed))

    def _action(self, statement: Statement, args: list[str], listed: str) -> str:
        op, detail = statement.op, statement.detail
        if op == "set":
            return f"{self.value(detail)} = {args[0]}"
        if op == "store":
            return f"{self._memory(detail)}[{args[0]}] = {args[1]}"
        if op == "fold":
            return f"{self.value(detail)}.append({args[0]})"
        if op == "update":
            return f"update({self._thing(detail)}, {self._memory(detail)}, {listed})"
        if op == "sum":
            self._memory(detail.memory)
            return f"add({self._code.sums.index(detail)}, {listed})"
        if op == "check":
            site = Site.of(detail, statement.at, len(self._code.over), [var.type for var in statement.args[1:]])
            return f"if not {args[0]}: raise fail({self._thing(site)}, {', '.join(args[1:])})"
        if op in ("name", "print"):
            shown = f"show({self._thing(detail[1])}, {listed})"
            return f"{_USERS}{detail[0]} = {shown}" if op == "name" else f"print({shown}, end='')"
        return "pause()" if op == "pause" else op

    def _expression(self, statement: Statement, args: list[str]) -> str:
        op, detail, kind = statement.op, statement.detail, statement.var.type
        if op in ("get", "load"):
            text = self.value(detail) if op == "get" else f"{self._memory(detail)}[{args[0]}]"
            return f"{'float' if kind in FLOATS else 'int'}({text})" if op == "load" and detail.table else text
        if op == "bitcast":
            return f"bitcast({args[0]}, {statement.args[0].type!r}, {kind!r})"
        if op == "convert":
            text = f"{'int' if kind not in FLOATS else 'as_f32' if kind == 'f32' else 'float'}({args[0]})"
        elif op in _TEXT:
            text = _TEXT[op].format(*args)
        else:
            function = _numbers.libm(f"{detail or op}{'f' * (kind == 'f32')}", len(args), kind)
            return f"{self._thing(function)}({', '.join(args)})"
        if kind not in (*FLOATS, "bool") and op in _WRAPPED:
            low, mask = limits(kind)[0], (1 << width(kind)) - 1
            return f"(({text}) + {-low} & {mask}) - {-low}" if low else f"({text}) & {mask}"
        return f"as_f32({text})" if kind == "f32" and op in _ROUNDED else text
