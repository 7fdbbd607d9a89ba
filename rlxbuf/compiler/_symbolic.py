"""Walks a typed program, giving each variable a form and gathering the facts that hold at each statement."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rlxbuf.compiler._facts import CALL, LANE, LOOP, SETUP, Atom, Facts, Form, Range, as_form, of_atom
from rlxbuf.compiler._ir import (
    FLOATS,
    MAX_DIM,
    Block,
    Cell,
    Code,
    Const,
    Statement,
    Var,
    concrete,
    falls_through,
    jumps_out,
    limits,
)

_MOST_TERMS, _HIGHEST_POWER = 12, 4
_SAME_VALUE = ("integer", "whole", "pos", "between", "to_int", "convert")


class Walk(Facts):
    """``visit`` sees each statement with the facts that hold just before it.

    A 64-bit sum or product has the form of the true result, which is right modulo 2^64. `exact` is for uses that need
    the value itself.
    """

    def __init__(self, code: Code, visit: Callable[[Walk, Statement], None]) -> None:
        super().__init__()
        self._visit = visit
        self._numbers: dict[object, int] = {}
        self._forms: dict[Var, Form] = {}
        self._made_by: dict[Var, Statement] = {}
        self._cells: dict[Cell, Range] = {}
        self.in_setup: dict[int, Var] = {}
        sizes = [*code.sizes.values(), *(size for memory in code.memories for size in memory.shape)]
        self._sizes = set(sizes)  # a call refuses those that overflow
        for var in code.dims.values():
            self._forms[var] = self._atom("dim", (), var, SETUP, (0, MAX_DIM))
        self._block(code.setup)
        for var, form in self._forms.items():
            if form.atom is not None and var.type not in FLOATS:
                self.in_setup.setdefault(form.atom, var)
                self.atoms[form.atom].changes = SETUP
        for size in sizes:
            self.assume(self.form(size))
            self.assume(as_form(limits("i64")[1]) - self.form(size))
        for axis, var in enumerate(code.inputs):
            self._forms[var] = self._atom("lane", (), axis, LANE, (0, MAX_DIM) if code.over else _range_of(var.type))
            if code.over:
                self.assume(self.form(code.sizes[code.over[axis]]) - self._forms[var] - 1)
        self.lanes = [self._forms[var] for var in code.inputs]
        self.at_start = self.about(map(of_atom, range(len(self.atoms))), len(self.atoms))
        self._block(code.body)

    def _atom(self, op: str, operands: tuple[Form, ...], detail: Any, changes: int, span: Range) -> Form:
        """Atoms that are made alike are one, so a value that is worked out twice is known to be the same."""
        number = self._numbers.setdefault((op, operands, detail, span), len(self.atoms))
        if number == len(self.atoms):
            self.atoms.append(Atom(op, operands, detail, changes, span))
        return of_atom(number)

    def form(self, var: Var) -> Form:
        if isinstance(var, Const):
            is_float = var.type in FLOATS
            return (
                self._atom("float", (), (var.type, repr(var.value)), CALL, (0, 0))
                if is_float
                else as_form(int(var.value))
            )
        return self._forms[var]

    def exact(self, var: Var) -> Form:
        form = self.form(var)
        if (
            isinstance(var, Const)
            or var in self._sizes
            or var.type in FLOATS
            or _is_inside(self.range(form), limits(var.type))
        ):
            return form
        is_of_sizes = all(self.atoms[atom].op in ("dim", "lane", "pass") for atom in form.atoms())
        if is_of_sizes and self.proves(form) and self.proves(as_form(limits(var.type)[1]) - form):
            return form
        return self._atom("wrapped", (form,), None, max(self.changes(form), CALL), limits(var.type))

    # Conditions

    def _inequalities(self, test: Var, is_true: bool) -> list[Form] | None:
        """Forms that are all at least 0 exactly when the test has this value."""
        made = self._made_by.get(test)
        if made is None or not made.args or any(arg.type in FLOATS for arg in made.args):
            return None
        op, sides = made.op, [*map(self.exact, made.args), as_form(0)]
        a, b = sides[1::-1] if op in ("gt", "ge") else sides[:2]
        if op in ("lt", "gt", "le", "ge"):
            is_strict = op in ("lt", "gt")
            return [b - a - is_strict] if is_true else [a - b - (not is_strict)]
        if op == "within":
            return [a, b - a - 1] if is_true else None
        if op not in ("eq", "ne", "truth"):
            return None
        if is_true == (op == "eq"):
            return [a - b, b - a]
        return next(([side - 1] for side in (a - b, b - a) if self.proves(side)), None)

    def _parts(self, test: Var, is_true: bool) -> list[tuple[Var, bool]] | None:
        """The simpler tests that all have the given values exactly when this one has."""
        made = self._made_by.get(test)
        if made is None or any(arg.type != "bool" for arg in made.args):
            return None
        if made.op in ("not", "invert", "truth"):
            return [(made.args[0], is_true == (made.op == "truth"))]
        is_all = made.op in (("and", "and_then") if is_true else ("or", "or_else"))
        return [(arg, is_true) for arg in made.args] if is_all else None

    def _leaves(self, test: Var, is_true: bool) -> list[tuple[Var, bool]]:
        found, pending = list[tuple[Var, bool]](), [(test, is_true)]
        while pending and len(found) < 64:
            found.append(pending.pop())
            pending += (self._parts(*found[-1]) or [])[::-1]
        return found + pending

    def suppose(self, test: Var, is_true: bool) -> None:
        for part, value in self._leaves(test, is_true):
            for form in [
                self.form(part) - 1 if value else self.form(part) * -1,
                *(self._inequalities(part, value) or ()),
            ]:
                self.assume(form)

    def holds(self, test: Var) -> bool:
        leaves = self._leaves(test, True)
        if self.range(self.form(test))[0] > 0:
            return True
        return len(leaves) < 64 and all(self._parts(*leaf) or self._is(*leaf) for leaf in leaves)

    def _is(self, test: Var, is_true: bool) -> bool:
        if self.range(self.form(test)) == (is_true, is_true):
            return True
        return any(all(map(self.proves, goals)) for goals in self.goals(test, is_true))

    def goals(self, test: Var, is_true: bool = True) -> list[list[Form]]:
        """Lists of forms, any of which gives the test this value if its forms are all at least 0."""
        made, found = self._made_by.get(test), self._inequalities(test, is_true)
        if made and made.op == "within" and is_true:  # a true result that is in range cannot have wrapped
            index, size = self.form(made.args[0]), self.exact(made.args[1])
            return [[index, size - index - 1], *([found] if found and found[0] != index else [])]
        return [found] if found else []

    # Statements

    def _block(self, block: Block) -> None:
        for statement in block:
            self._visit(self, statement)
            op, args = statement.op, statement.args
            if op == "if":
                for branch, is_true in zip(statement.blocks, (True, False), strict=True):
                    with self.scope():
                        self.suppose(args[0], is_true)
                        self._block(branch)
                for branch, is_true in zip(statement.blocks, (False, True), strict=True):
                    if not falls_through(branch):
                        self.suppose(args[0], is_true)
            elif op == "inline" and not jumps_out(statement.blocks[0], "return"):
                self._block(statement.blocks[0])
            elif statement.blocks:
                with self.scope():
                    for count, index in zip(args, statement.results, strict=True):
                        self._count(count, index)
                    self._block(statement.blocks[0])
            elif op == "check":
                self.suppose(args[0], True)
            elif op == "set":
                low, high = self._cells.get(statement.detail, (math.inf, -math.inf))
                span = (0, 0) if args[0].type in FLOATS else self.range(self.exact(args[0]))
                self._cells[statement.detail] = int(min(low, span[0])), int(max(high, span[1]))
            else:
                for position, var in enumerate(statement.results):
                    self._made_by[var] = statement
                    self._forms[var] = self._result(statement, var, position)

    def _count(self, count: Var, index: Var) -> None:
        self._forms[index] = passes = self._atom("pass", (), index, LOOP, (0, limits("i64")[1]))
        made = self._made_by.get(count)
        if made and made.op == "count" and isinstance(made.args[2], Const) and (step := made.args[2].value):
            start, stop = map(self.exact, made.args[:2])
            self.assume((stop - start - passes * step) * (1 if step > 0 else -1) - 1)
        self.assume(self.exact(count) - passes - 1)

    def _result(self, statement: Statement, var: Var, position: int) -> Form:
        op, args, detail = statement.op, statement.args, statement.detail
        span = _range_of(var.type)
        if op in ("get", "load"):
            return self._read(statement, span)
        if var.type not in FLOATS and not any(arg.type in FLOATS for arg in args):
            form = self._polynomial(statement, var)
            if form is not None and (_is_inside(self.range(form), span) or span[1] - span[0] >> 63):
                if op == "between":
                    self.assume(form - self.exact(args[1]))
                    self.assume(self.exact(args[2]) - form - 1)
                return form
        operands = tuple(map(self.exact, args))
        kinds = var.type, position, *(arg.type for arg in args)
        atom = self._atom(op, operands, (detail, kinds), max(self.changes(*operands), CALL), span)
        if var.type not in (*FLOATS, "bool") and not any(arg.type in FLOATS for arg in args):
            kept = [  # an operand may change on its way to the result's type
                _is_inside(self.range(form), span) or (not isinstance(arg, Const) and limits(arg.type) == span)
                for arg, form in zip(args, operands, strict=True)
            ]
            for fact in (
                self._facts_of(op, atom, operands, span) if all(kept[op == "select" :]) or op == "count" else ()
            ):
                self.assume(fact)
        elif op == "cast" and var.stored_as:
            self._limit(atom, _range_of(var.stored_as))
        return atom

    def _limit(self, form: Form, span: Range) -> Form:
        self.assume(form - span[0])
        self.assume(as_form(span[1]) - form)
        return form

    def _read(self, statement: Statement, span: Range) -> Form:
        source = statement.detail
        if statement.op == "get":
            known = span if source.is_carried else self._cells.get(source, span)
            return self._limit(self._atom("get", (), statement, LANE, span), known if _is_inside(known, span) else span)
        if statement.var.type not in FLOATS:
            span = _range_of(source.raw if source.type != "bool" or statement.var.type != "bool" else "bool")
            span = (int(min(source.table)), int(max(source.table))) if source.table else span
        if source.is_writable:
            return self._atom("fresh", (), statement, LANE, span)
        indices = tuple(map(self.form, statement.args))
        return self._atom("load", indices, source, max(self.changes(*indices), CALL), span)

    def _polynomial(self, statement: Statement, var: Var) -> Form | None:
        op, args = statement.op, statement.args
        if op in _SAME_VALUE or op == "cast":
            if concrete(args[0].type) == concrete(var.type) and not var.stored_as:
                return self.form(args[0])
            form, span = self.exact(args[0]), limits(var.stored_as or var.type)
            is_checked = op in ("integer", "whole") or (
                op == "cast" and statement.detail[1] == "checked" and var.type != "bool"
            )
            if _is_inside(self.range(form), span):
                return form
            return self._limit(form, span) if is_checked else None
        if var.type == "bool" or op not in ("add", "sub", "mul", "neg", "shl"):
            return None
        # A narrower operand is exact already, and one that is checked to fit keeps its value.
        a, b = [*map(self.form, args), as_form(-1)][:2]
        if op == "shl":
            if b.number is None or not 0 <= b.number < 31:
                return None
            b = as_form(1 << b.number)
        form = a + b if op == "add" else a - b if op == "sub" else a * b
        is_small = len(form.terms) <= _MOST_TERMS and all(
            len(term) <= _HIGHEST_POWER and abs(factor) < 1 << 70 for term, factor in form.terms.items()
        )
        return form if is_small else None

    def _facts_of(self, op: str, atom: Form, operands: tuple[Form, ...], span: Range) -> list[Form]:
        a, b = operands[-2:] if len(operands) > 1 else operands * 2
        (a_low, a_high), (b_low, b_high) = self.range(a), self.range(b)
        if op == "shr" and b.number is not None and 0 <= b.number < 64:
            op, b, b_low = "floordiv", as_form(1 << b.number), 1
        if op == "floordiv" and b_low > 0:
            if b.number is None:
                return [atom, a - atom] if a_low >= 0 else []
            return [a - atom * b, atom * b + b - 1 - a]
        if op == "mod" and self.proves(b):  # a divisor of 0 has ended the lane
            return [b - 1 - atom, atom, *([a - atom] if a_low >= 0 else [])]
        if op == "and":
            return [fact for side, low in ((a, a_low), (b, b_low)) if low >= 0 for fact in (atom, side - atom)]
        if op in ("or", "xor", "shr") and min(a_low, b_low) >= 0:
            return [atom, as_form((1 << max(a_high, b_high * (op != "shr")).bit_length()) - 1) - atom]
        if op in ("min", "max", "select"):
            low, high = min(a_low, b_low), max(a_high, b_high)
            facts = {"min": [a - atom, b - atom], "max": [atom - a, atom - b], "select": []}[op]
            if op == "max":  # what bounds the one from above may bound both, as in max(min(k, n - 1), 0)
                for bound in self.upper_bounds(a)[:2]:
                    shortfall = 0 if self.proves(bound - b) else -self.range(bound - b)[0]
                    facts += [bound + shortfall - atom] * (shortfall < 1 << 31)
            return [*facts, atom - low, as_form(high) - atom]
        if op == "abs" and a_low > span[0]:
            return [atom, as_form(max(-a_low, a_high)) - atom]
        if op == "count" and (step := operands[2].number):
            gap = (operands[1] - operands[0]) * (1 if step > 0 else -1)
            is_plain = abs(step) == 1 and self.range(gap)[1] <= span[1] and self.proves(gap)
            return [atom, as_form(max(self.range(gap)[1], 0)) - atom, *([gap - atom, atom - gap] if is_plain else [])]
        return []


def _range_of(kind: str) -> Range:
    return (0, 0) if kind[0] == "f" or kind == "bf16" else limits(kind)


def _is_inside(inner: Range, outer: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]
