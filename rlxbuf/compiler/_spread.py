"""How each value differs between the places of a vector, which stand for neighbouring lanes or elements of a row.

A value is *uniform* if it is the same in all of them, has a *step* if it grows evenly from one to the next, and else
*varies*. Only the places that are running count, so the counter of a loop that they leave one by one is uniform.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

from rlxbuf.compiler._facts import Form, as_form, of_atom
from rlxbuf.compiler._ir import FLOATS, JUMPS, LOOPS, MAX_DIM, Block, Cell, Const, Statement, Var, limits, walk

Path: TypeAlias = tuple[tuple[Statement, int], ...]  # the statements around a place, each with the number of its block

_MOST_ROUNDS = 8
_ZERO = as_form(0)


class Spread:
    """``seeds`` has the step of each index, or None. A step is a polynomial in uniform variables, the ``factors``."""

    def __init__(self, block: Block, seeds: dict[object, Form | None], made_by: dict[Var, Statement]) -> None:
        self.steps = dict(seeds)  # of the variables and cells that are not uniform
        self.masked: set[Statement] = set()  # the branches, loops and functions whose places part ways
        self.factors: list[Var] = []
        self.paths: dict[Statement, Path] = {}
        self.homes: dict[Cell, int] = {}  # how much of a path all the uses of the cell share
        self._made_by = made_by
        self._uneven: set[Statement] = set()  # the loops in which places end a pass at different statements
        self._uses: dict[Cell, list[Statement]] = defaultdict(list)
        self._note_paths(block, ())
        for cell, uses in self._uses.items():
            columns = zip(*(self.paths[use] for use in uses), strict=False)
            self.homes[cell] = next((k for k, each in enumerate([*columns, ()]) if len(set(each)) != 1), 0)
        for round_number in range(1 << 30):
            before = len(self.masked), len(self._uneven), dict(self.steps)
            if round_number == _MOST_ROUNDS:  # a long chain of cells would take a round for each
                self.steps |= {cell: None for cell, uses in self._uses.items() if any(u.op != "get" for u in uses)}
            for statement in self.paths:
                self._visit(statement)
            if before == (len(self.masked), len(self._uneven), self.steps):
                break

    def _note_paths(self, block: Block, path: Path) -> None:
        for statement in block:
            self.paths[statement] = path
            if statement.op in ("get", "set", "fold"):
                self._uses[statement.detail.cell if statement.op == "fold" else statement.detail].append(statement)
            for number, inner in enumerate(statement.blocks):
                self._note_paths(inner, (*path, (statement, number)))

    def varies(self, thing: object) -> bool:
        return self.steps.get(thing, _ZERO) is None

    def is_uniform(self, *things: object) -> bool:
        return not any(thing in self.steps for thing in things)

    def step(self, var: Var) -> int | None:
        """Its step, if that is a number."""
        step = self.steps.get(var, _ZERO)
        return None if step is None else step.number

    def form(self, var: Var, depth: int = 4) -> Form:
        """A uniform value as a polynomial."""
        made = self._made_by.get(var)
        if isinstance(var, Const):
            return as_form(var.value)
        if made and depth and made.op in ("add", "mul") and var.type == "i64":
            a, b = (self.form(arg, depth - 1) for arg in made.args)
            if len((whole := a + b if made.op == "add" else a * b).terms) <= 4:
                return whole
        if var not in self.factors:
            self.factors.append(var)
        return of_atom(self.factors.index(var))

    def _visit(self, statement: Statement) -> None:
        op, detail, is_uniform = statement.op, statement.detail, self.is_uniform(*statement.args)
        if statement.blocks:
            self.masked.update([] if is_uniform else [statement])
        elif op in JUMPS:
            self._visit_jump(statement)
        elif op in ("set", "fold"):
            cell = detail.cell if op == "fold" else detail
            if not is_uniform or self._is_set_apart(cell, statement):
                self.steps[cell] = None
        elif op == "get" or (op == "load" and detail.root in self.steps):
            self.steps.update({statement.var: None} if self.varies(detail if op == "get" else detail.root) else {})
        elif not is_uniform and op != "every":
            self.steps.update(dict.fromkeys(statement.results, self._step_of(statement)))

    def _step_of(self, statement: Statement) -> Form | None:
        op, args = statement.op, statement.args
        steps = [self.steps.get(arg, _ZERO) for arg in args]
        if not statement.results or any(var.type != "i64" for var in (*args, statement.var)):
            return None
        a, b = [*steps, _ZERO][:2]
        if a is None or b is None or op not in ("add", "sub", "neg", "mul", "shl"):
            return None
        if op == "shl":
            return a * (1 << args[1].value) if isinstance(args[1], Const) else None
        if op != "mul":
            return a + b if op == "add" else a - b if op == "sub" else a * -1
        if not self.is_uniform(args[0]) and not self.is_uniform(args[1]):
            return None
        step = b * self.form(args[0]) if self.is_uniform(args[0]) else a * self.form(args[1])
        return step if len(step.terms) <= 4 and all(len(term) <= 4 for term in step.terms) else None

    def _visit_jump(self, jump: Statement) -> None:
        """Once some places have left a loop or a function, every later jump in it is that of only some."""
        around = [statement for statement, _ in self.paths[jump]]
        targets = ("inline",) if jump.op == "return" else LOOPS
        left = around[max(k for k, each in enumerate(around) if each.op in targets) :]
        if any(each in self.masked for each in left):
            self.masked.update(each for each in left if each.op != "if")
            self._uneven.update(left[:1] if jump.op == "continue" else [])

    def _is_set_apart(self, cell: Cell, setting: Statement) -> bool:
        """Whether places that read the cell together may have set it at different times."""
        starts_afresh = True  # at each entry to the loop; else places that left early come back with their own values
        for around, _ in self.paths[setting][self.homes[cell] :]:
            if around in self.masked:
                readers = (use for use in self._uses[cell] if use.op == "get")
                is_carried = around.op in LOOPS and all((around, 0) in self.paths[use] for use in readers)
                if not (is_carried and starts_afresh) or around in self._uneven:
                    return True
            starts_afresh &= around.op not in LOOPS
        return False


def narrow_values(block: Block, indices: Iterable[Var]) -> set[object]:
    """The i64 variables and cells whose values fit an i32, so that a vector of them takes one register and not two."""
    spans: dict[object, tuple[float, float]] = dict.fromkeys(indices, (0, MAX_DIM))

    def span(thing: Var | Cell) -> tuple[float, float]:
        if isinstance(thing, Const) and thing.value == thing.value:
            return thing.value, thing.value
        return spans.get(thing) or ((-math.inf, math.inf) if thing.type in FLOATS else limits(thing.type))

    statements = list(walk(block))
    last_set = {each.detail: k for k, each in enumerate(statements) if each.op == "set"}
    cells = {each.detail for k, each in enumerate(statements) if each.op == "get" and last_set.get(each.detail, k) >= k}
    for statement in statements:
        given = [*map(span, statement.args)]
        if statement.op == "set" and statement.detail not in cells:  # every set comes before every get
            low, high = spans.get(statement.detail, given[0])
            spans[statement.detail] = min(low, given[0][0]), max(high, given[0][1])
        elif statement.op in ("for", "row"):
            spans.update((index, (0, max(count[1], 0))) for index, count in zip(statement.results, given, strict=True))
        elif len(statement.results) == 1:
            whole = span(statement.var)
            found = spans.get(statement.detail, whole) if statement.op == "get" else _span_of(statement, given) or whole
            spans[statement.var] = found if whole[0] <= found[0] and found[1] <= whole[1] else whole
    small = limits("i32")
    return {thing for thing, (low, high) in spans.items() if small[0] <= low and high <= small[1] and _is_i64(thing)}


def _is_i64(thing: object) -> bool:
    return getattr(thing, "type", "") in ("i64", "int")


def _span_of(statement: Statement, given: list[tuple[float, float]]) -> tuple[float, float] | None:
    """A NaN is in no span, and a check has ended its lane before it can become an integer."""
    op, is_float = statement.op, statement.var.type in FLOATS
    if op == "load":
        return None if is_float else limits(statement.detail.raw)
    if not given or op == "call":
        return None
    (a, b), (c, d) = given[-2:] if given[1:] else given * 2
    if op in ("convert", "round"):
        is_exact = not is_float and statement.args[0].type not in FLOATS
        return (a, b) if is_exact else (a - 1 - abs(a) / 1000, b + 1 + abs(b) / 1000) if b - a < math.inf else None
    if op in ("min", "max", "select"):
        return (
            (min(a, c), max(b, d))
            if op == "select"
            else (min(a, c), min(b, d))
            if op == "min"
            else (max(a, c), max(b, d))
        )
    if is_float:
        return None
    if op in ("add", "sub", "mul", "neg", "abs"):
        ends = {"add": (a + c, b + d), "sub": (a - d, b - c), "neg": (-a, -b), "abs": (0, abs(a), abs(b))}
        return min(found := ends.get(op, (a * c, a * d, b * c, b * d))), max(found)
    if op == "and" and max(a, c) >= 0:
        return 0, min(high for low, high in given if low >= 0)
    if op in ("floordiv", "shr", "mod") and c >= 0:
        return (0, d) if op == "mod" else (min(a, 0), max(b, 0))
    return None
