"""Drops the checks that always hold, and puts those that a call can settle at once behind one test."""

from __future__ import annotations

from dataclasses import replace

from rlxbuf.compiler._casts import Casts, typed
from rlxbuf.compiler._facts import SETUP, Form
from rlxbuf.compiler._ir import Block, Code, Statement, Var, limits, rewritten
from rlxbuf.compiler._symbolic import Walk

UNSIGNED = "unsigned"  # the detail of a floordiv or a mod whose operands are never negative
ONCE = "once"  # the detail of an `if` around a check, which is skipped when the sizes and scalars settle it


def prove(code: Code) -> Code:
    """A copy of ``code``. The interpreter runs the original, so a check that is wrongly dropped shows in the tests."""
    code = replace(code, setup=list(code.setup))
    build = Casts(code)
    changed: dict[Statement, Block] = {}
    build.block = code.setup

    def visit(facts: Walk, statement: Statement) -> None:
        op, args = statement.op, statement.args
        if op == "check" and facts.holds(args[0]):
            changed[statement] = []
        elif op == "check" and (settled := _settled(build, facts, args[0])):
            check = replace(statement)
            changed[statement] = [Statement("if", (settled,), (), ONCE, ([], [check]), statement.at)]
        elif op in ("floordiv", "mod") and all(facts.proves(facts.exact(arg)) for arg in args):
            changed[statement] = [replace(statement, detail=UNSIGNED)]

    Walk(replace(code, setup=list(code.setup)), visit)
    code.body = rewritten(code.body, lambda statement: changed.get(statement, [statement]))
    return code


def _settled(build: Casts, facts: Walk, test: Var) -> Var | None:
    """A test in `setup` under which this one holds for every lane, if it depends only on lanes, loops and sizes."""
    for goals in facts.goals(test):
        open_goals = [goal for goal in goals if not facts.proves(goal)]
        atoms = {atom for goal in open_goals for atom in goal.atoms()}
        if not all(atom in facts.in_setup or facts.atoms[atom].op in ("lane", "pass") for atom in atoms):
            continue
        choices = [
            [_sides(facts, bound) for bound in facts.lower_bounds(goal, SETUP) if facts.range(bound)[1] >= 0]
            for goal in open_goals
        ]
        if all(map(any, choices)):
            return build.all_of([_any_holds(build, facts, [*filter(None, pairs)]) for pairs in choices])
    return None


def _any_holds(build: Casts, facts: Walk, pairs: list[list[Form]]) -> Var:
    test = build.test("ge", *(_built(build, facts, side) for side in pairs[0]))
    return build.op("or", test, _any_holds(build, facts, pairs[1:])) if pairs[1:] else test


def _sides(facts: Walk, form: Form) -> list[Form]:
    """``form >= 0`` as a comparison of two sides, unless one could overflow."""
    sides = [Form((term, x * sign) for term, x in form.terms.items() if x * sign > 0) for sign in (1, -1)]
    low, high = limits("i64")
    fit = all(low <= end <= high for side in sides for end in facts.at_start.range(side))
    return sides if fit and all(atom in facts.in_setup for atom in form.atoms()) else []


def _built(build: Casts, facts: Walk, form: Form) -> Var:
    total: Var | None = None
    for term, factor in form.terms.items():
        value: Var = typed(factor, "i64")
        for atom in term:
            value = build.op("mul", value, build.convert(facts.in_setup[atom], "i64"))
        total = build.op("add", total, value) if total else value
    return total or typed(0, "i64")
