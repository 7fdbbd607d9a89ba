"""Decides what runs as vectors: across lanes, along a row, or for each lane alone. It goes by rough costs in cycles."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from rlxbuf.compiler._accumulate import SHARED_SUMS_BLOCK
from rlxbuf.compiler._builder import constant
from rlxbuf.compiler._facts import Form, as_form
from rlxbuf.compiler._ir import JUMPS, LOOPS, Block, Code, Const, Memory, Statement, Var, jumps_out, walk, width
from rlxbuf.compiler._library import SELDOM
from rlxbuf.compiler._passes import compiled_routine
from rlxbuf.compiler._simplify import split
from rlxbuf.compiler._spread import Spread, narrow_values

MOST_WORDS = 12  # in a lane's row or record, if its values are to be picked out of whole vectors
_PLACES, _FEW_PLACES = 10, 3  # of a vector, between the instruction sets; and those that take a branch
COSTLY = 40  # a branch of more is taken to be rare
_LISTED = 0.4  # what is left of its cost, when only the lanes that take it fill the vectors
_WORTH = 0.8  # vectors must cost less than this share
_UNKNOWN_PASSES = 48
_LONGEST_SEARCH = 4  # in a vector, over the mean. Every lane waits for it, and gathers do not get cheaper as lanes end
_LOOP_OF_PLACES = 30  # to begin and end a loop over the places of a vector
_MOST_LOCAL_BYTES = 4096  # of one lane
_SCALAR = {"div": 3, "sqrt": 4, "floordiv": 3, "mod": 3, "libm": 40, "update": 1.5, "get": 0, "set": 0, "convert": 0.3}
_VECTOR = {"div": 5, "sqrt": 6, "floordiv": 12, "mod": 12, "get": 0}


@dataclass
class Group:
    """Loads, or stores, that together reach the columns of a short row for each place."""

    words: int
    members: dict[int, Statement] = field(default_factory=dict)  # by their place in bytes, from any one start
    stored: set[int] = field(default_factory=set)  # the places that have changed since its first load


@dataclass
class Plan:
    """How the statements of ``block`` run, when a vector holds neighbouring values of ``index``."""

    planner: Planner
    block: Block
    index: Var
    spread: Spread
    is_lanes: bool
    is_listed: bool = False  # its places are lanes from a list, and not neighbours
    costs: dict[Statement, list[float]] = field(default_factory=dict)  # of each block of a branch
    alone: dict[Statement, str] = field(default_factory=dict)  # each with the reason; they run one place at a time
    groups: dict[Statement, Group] = field(default_factory=dict)
    narrow: set[object] = field(default_factory=set)
    joined: int = 1  # how many of the last indices count as one, since the offsets run on from each to the next
    vector: float = 0  # the cost of one vector
    scalar: float = 0  # and of one place alone


def unit_bytes(memory: Memory) -> int:
    """What an offset counts."""
    return 1 if memory.whole else width(memory.raw) // 8


class Planner:
    def __init__(self, code: Code) -> None:
        self.code = code
        self.made_by = {var: each for each in walk(code.setup + code.body) for var in each.results}
        self.reasons: dict[Statement | None, str] = {}  # why a row or a loop, or for None the lanes, use no vectors
        self._rows: dict[Statement, Plan | None] = {}
        self._costs: dict[Statement, float] = {}
        self.readers: dict[object, list[Statement]] = defaultdict(list)  # of each variable and cell
        self.setters: dict[object, list[Statement]] = defaultdict(list)
        for statement in walk(code.body):
            for thing in (*statement.args, statement.detail) if statement.op == "get" else statement.args:
                self.readers[thing].append(statement)
            if statement.op in ("set", "fold"):
                self.setters[statement.detail.cell if statement.op == "fold" else statement.detail].append(statement)
        for var in code.outputs:
            self.readers[var].append(Statement("output", (var,), (), None, (), code.at))

    def _plan(
        self,
        block: Block,
        indices: tuple[Var, ...],
        sizes: tuple[Var, ...],
        is_lanes: bool,
        varying: Iterable[object] = (),
    ) -> Plan:
        own = (
            {each.detail.root for each in walk(block) if _is_access(each) and each.detail.is_local} if is_lanes else ()
        )
        seeds: dict[object, Form | None] = {indices[-1]: as_form(1), **dict.fromkeys([*own, *varying])}
        plan = Plan(self, block, indices[-1], Spread(block, seeds, self.made_by), is_lanes)
        while plan.joined < len(indices) and self._runs_on(plan, indices[-plan.joined - 1], sizes[-plan.joined :]):
            plan.joined += 1
        plan.vector, plan.scalar = self._block_cost(plan, block, _PLACES)
        plan.narrow = narrow_values(block, indices)
        return plan

    def _runs_on(self, plan: Plan, outer: Var, sizes: tuple[Var, ...]) -> bool:
        """Whether one step of the outer index does to every value what a whole turn of the inner ones does."""
        inner = plan.spread
        other = Spread(plan.block, {outer: as_form(1)}, self.made_by)
        turn = math.prod(map(inner.form, sizes), start=as_form(1))

        def agree(var: Var) -> bool:
            a, b = other.steps.get(var, as_form(0)), inner.steps.get(var, as_form(0))
            if a is None or b is None:  # it was made of values that agree
                return True
            products = (
                math.prod((inner.form(other.factors[k]) for k in term), start=as_form(x)) for term, x in a.terms.items()
            )
            return sum(products, as_form(0)) == b * turn

        return all(
            all(map(agree, each.args))
            for each in walk(plan.block)
            if len(each.results) != 1 or each.blocks or inner.varies(each.var) or other.varies(each.var)
        )

    # The three kinds of plan

    def lanes(self, varying: Iterable[object] = ()) -> Plan | None:
        code = self.code
        locals_ = {each.detail.root for each in walk(code.body) if _is_access(each) and each.detail.is_local}
        if code.sum_block == SHARED_SUMS_BLOCK:
            return self._refuse(None, "the lanes of a block add to the same floats in turn")
        if sum(each.local_bytes for each in locals_) > _MOST_LOCAL_BYTES or any(_is_packed(each) for each in locals_):
            return self._refuse(None, "the local arrays are large or packed")
        sizes = tuple(code.sizes[size] for size in code.over)
        plan = self._plan(code.body, code.inputs, sizes, True, varying)
        inner = math.prod(constant(size) if isinstance(size, Const) else math.inf for size in sizes[-plan.joined :])
        if inner < 3:
            return self._refuse(None, "too few lanes lie side by side")
        if _waits_for_a_short_fold(plan) and plan.vector <= 1.25 * _PLACES * plan.scalar:
            return plan
        spent_alone = sum(self._scalar_cost(each) for each in code.body if each in plan.alone)
        if plan.vector > _WORTH * min(inner, _PLACES) * plan.scalar or spent_alone > _WORTH * plan.scalar:
            worst = max(filter(plan.alone.get, plan.alone), key=self._scalar_cost, default=None)
            return self._refuse(None, f"at {worst.at}, {plan.alone[worst]}" if worst else "they would not be faster")
        return plan

    def listed(self, plan: Plan, block: Block) -> Plan:
        """For a branch of the plan's, when only the lanes that take it fill the vectors."""
        listed = Plan(self, block, plan.index, plan.spread, True, True, narrow=plan.narrow)
        listed.vector, listed.scalar = self._block_cost(listed, block, _PLACES)
        return listed

    def routine(self) -> Plan:
        plan = Plan(
            self, self.code.body, Var(), Spread(self.code.body, dict.fromkeys(self.code.inputs), self.made_by), False
        )
        plan.vector, plan.scalar = self._block_cost(plan, plan.block, _PLACES)
        return plan

    def row(self, statement: Statement) -> Plan | None:
        """For a row, or a loop, in code that runs one lane at a time."""
        if statement not in self._rows:
            self._rows[statement] = self._row(statement)
        return self._rows[statement]

    def _row(self, statement: Statement) -> Plan | None:
        block = statement.blocks[0]
        if statement.op == "for" and (reason := self._ties(block)):
            return self._refuse(statement, reason)
        plan = self._plan(block, statement.results, statement.args, False)
        if statement.op == "for" and not self._are_apart(plan):
            return self._refuse(statement, "one pass may touch what another writes")
        if statement.detail and plan.joined < len(statement.args):
            return self._refuse(statement, "the rows that are reduced have gaps between them")
        if plan.vector > _WORTH * _PLACES * plan.scalar:
            return self._refuse(statement, next(filter(None, plan.alone.values()), "vectors would not be faster"))
        return plan

    def _refuse(self, statement: Statement | None, reason: str) -> Plan | None:
        self.reasons[statement] = reason
        return None

    def _ties(self, block: Block) -> str:
        """What makes the passes of a loop depend on each other, besides memory."""
        inner = list(walk(block))
        if any(each.op in LOOPS for each in inner):
            return "it has another loop inside"
        if jumps_out(block, "break") or jumps_out(block, "return") or jumps_out(block, "continue"):
            return "it can jump"
        within, cells = set(inner), [each.detail for each in inner if each.op == "set"]
        kept = [cell for cell in cells if not within.issuperset(self.readers[cell] + self.setters[cell])]
        return f"it carries {kept[0].name} from one pass to the next" if kept else ""

    def _are_apart(self, plan: Plan) -> bool:
        places = defaultdict(list)
        for each in walk(plan.block):
            if each.op in ("load", "store", "sum"):
                offset = each.args[each.op == "sum"]
                places[each.detail].append((each.op, *split(offset, self.made_by), plan.spread.step(offset)))
        for accesses in places.values():
            ops, bases, numbers, steps = zip(*accesses, strict=True)
            if set(ops) != {"load"} and (len(set(bases)) > 1 or max(numbers) - min(numbers) >= abs(steps[0] or 0)):
                return False
        return True

    # Costs

    def _scalar_cost(self, statement: Statement) -> float:
        if statement not in self._costs:
            op, inner = statement.op, sum(self._scalar_cost(each) for block in statement.blocks for each in block)
            if op == "call":
                cost = routine_plan(statement.detail).scalar
            elif op in ("for", "row") and (plan := self.row(statement)):
                cost = 6 + math.ceil(_passes(statement) / _PLACES) * plan.vector + 12 * bool(statement.detail)
            elif op in LOOPS:
                cost = 4 + _passes(statement) * (inner + 1)
            elif op == "if":
                sides = [sum(map(self._scalar_cost, block)) for block in statement.blocks]
                cost = sum(side * _share(statement) * (0.3 if side > COSTLY else 1) for side in sides)
                cost += 0 if statement.detail else 2
            else:
                cost = inner
            self._costs[statement] = cost if statement.blocks or op == "call" else _SCALAR.get(op, 0.5)
        return self._costs[statement]

    def _block_cost(self, plan: Plan, block: Block, places: int) -> tuple[float, float]:
        if not plan.is_listed:
            self._find_groups(plan, block)
        costs: dict[Statement, float] = {}
        gap: Block | None = None  # the statements since the last that runs alone, while it would pay to join the two
        for statement in block:
            cost, reason = self._vector_cost(plan, statement, places)
            alone = places * self._scalar_cost(statement)
            if cost == math.inf or (statement.op in LOOPS and cost > _WORTH * alone and _stays(statement)):
                plan.alone |= dict.fromkeys(gap or (), "") | {statement: reason}
                costs |= {each: places * self._scalar_cost(each) for each in gap or ()}
                costs[statement], gap = alone + _LOOP_OF_PLACES * (gap is None), []
                continue
            costs[statement] = cost
            if gap is not None:
                gap.append(statement)
                is_short = sum(map(self._scalar_cost, gap)) * places < _LOOP_OF_PLACES and len(gap) < 16
                gap = (
                    gap
                    if is_short and not (statement.blocks or statement.op in JUMPS or statement in plan.groups)
                    else None
                )
        for statement in reversed(block):  # a gather is wasted on code that takes its values one by one
            readers = self.readers[statement.var] if statement.op == "load" and costs[statement] >= _PLACES else ()
            if readers and all(each in plan.alone and each in costs for each in readers):
                plan.alone[statement] = ""
        return sum(costs.values()), sum(map(self._scalar_cost, block))

    def _vector_cost(self, plan: Plan, statement: Statement, places: int) -> tuple[float, str]:
        op, spread = statement.op, plan.spread
        if op == "if":
            return self._branch_cost(plan, statement, places), ""
        if statement.blocks:
            inner = self._block_cost(plan, statement.blocks[0], places)[0]
            reasons = (plan.alone[each] for each in statement.blocks[0] if plan.alone.get(each))
            is_long = op == "row" and self.row(statement) is not None
            reason = (
                "vectors run along the row instead" if is_long else next(reasons, "its values do not lie side by side")
            )
            is_ragged = statement in spread.masked and len(statement.args) > 1
            if op == "row" and statement.detail and (is_ragged or not spread.varies(statement.detail.cell)):
                return math.inf, reason
            if op == "loop" and statement in spread.masked and self._gathers(plan, statement.blocks[0]):
                return (inner + 1) * _passes(statement) * _LONGEST_SEARCH, "each lane searches memory in its own way"
            return (inner + 1) * (_passes(statement) if op in LOOPS else 1), reason
        if _is_access(statement) or op in ("update", "sum"):
            return self._memory_cost(plan, statement)
        if spread.is_uniform(*statement.args) or (statement.results and not spread.varies(statement.var)):
            return 0.3, ""
        if op in ("libm", "count"):
            return math.inf, f"{statement.detail or 'range'} has no vector form"
        if op == "call":
            return routine_plan(statement.detail).vector, ""
        is_wide = any(width(var.type) == 64 for var in (*statement.args, *statement.results))
        return _VECTOR.get(op, 0.7) * (1 + is_wide), ""

    def _gathers(self, plan: Plan, block: Block) -> bool:
        loads = (each for each in walk(block) if each.op == "load")
        return any(self._memory_cost(plan, each)[0] >= _PLACES for each in loads)

    def _branch_cost(self, plan: Plan, statement: Statement, places: int) -> float:
        total, is_masked = 1.0, statement in plan.spread.masked
        for block in statement.blocks:
            vector, scalar = self._block_cost(plan, block, _FEW_PLACES if is_masked else places)
            rest = [each for each in block if each.op not in JUMPS]
            if is_masked and vector > _WORTH * (_FEW_PLACES * scalar + _LOOP_OF_PLACES) and all(map(_stays, rest)):
                plan.alone |= {each: plan.alone.get(each, "") for each in rest}
                if rest and not any(map(plan.alone.get, rest)):
                    plan.alone[rest[0]] = "few lanes are expected to take the branch"
                vector = _FEW_PLACES * scalar + _LOOP_OF_PLACES
            plan.costs.setdefault(statement, []).append(vector)
            if is_masked and vector >= COSTLY and plan.is_lanes and len(plan.spread.paths[statement]) == 0:
                vector *= _LISTED
            total += vector * (1 if is_masked and _share(statement) >= 0.5 else _share(statement))
        return total

    def _memory_cost(self, plan: Plan, statement: Statement) -> tuple[float, str]:
        op, spread = statement.op, plan.spread
        memory = statement.detail.memory if op == "sum" else statement.detail
        offset = statement.args[op == "sum"]
        step, size = spread.step(offset), width(memory.raw) // 8
        if op == "update":
            is_kept = step == 0 and (memory.type == "bool" or (size >= 4 and self.is_fixed(offset)))
            is_row = not plan.is_lanes and size >= 4 and step is not None and step * unit_bytes(memory) == size
            return 2 if is_kept or is_row else math.inf, f"lanes update different places of {memory.name}"
        if op == "sum":
            return 2 if step == (
                not plan.is_lanes
            ) and not plan.is_listed else math.inf, f"the sums of {memory.name} lie apart"
        if memory.root in spread.steps:
            return 2 if step == 0 else math.inf, f"each lane has its own index into {memory.name}"
        if step == 0 and op == "load":
            return 0.5, ""
        if not size:
            is_row = step == 1 and not plan.is_listed and not memory.is_local and (op == "load" or not plan.is_lanes)
            return 2.5 if is_row else math.inf, f"the packed values of {memory.name} do not lie side by side"
        if step is not None and not plan.is_listed and abs(step) * unit_bytes(memory) == size:
            return 1 + (size == 8) + (step < 0), ""
        if statement in plan.groups:
            return plan.groups[statement].words * size / 4, ""
        if op == "load":
            is_quick = (memory.table and len(memory.table) <= 16 and size == 4) or self.is_near(plan, offset)
            return 3 if is_quick else 1.5 * _PLACES, ""
        return math.inf, f"the stores to {memory.name} do not lie side by side"

    def is_fixed(self, offset: Var) -> bool:
        return isinstance(offset, Const) or any(offset in each.results for each in self.code.setup)

    def is_near(self, plan: Plan, offset: Var, depth: int = 6) -> bool:
        """Whether it has the step 1, except where it is wrapped or clamped."""
        made = self.made_by.get(offset)
        if not plan.spread.varies(offset) or made is None or not depth:
            return plan.spread.step(offset) == 1 and not plan.is_listed
        args = [arg for arg in made.args[made.op == "select" :] if not plan.spread.is_uniform(arg)]
        is_kept = made.op in ("min", "max", "select") or (made.op in ("add", "mod", "and") and len(args) == 1)
        return is_kept and bool(args) and all(self.is_near(plan, arg, depth - 1) for arg in args)

    def _find_groups(self, plan: Plan, block: Block) -> None:
        """A group's loads all happen at its first, and its stores at its last."""
        open_groups: dict[tuple[str, Memory, Var | None], Group] = {}
        for statement in block:
            if statement.blocks or statement.op == "check":
                open_groups.clear()
            if not _is_access(statement):
                continue
            op, memory = statement.op, statement.detail
            (base, number), unit, size = (
                split(statement.args[0], self.made_by),
                unit_bytes(memory),
                width(memory.raw) // 8,
            )
            step, place = (plan.spread.step(statement.args[0]) or 0) * unit, number * unit + memory.offset
            for key, group in [*open_groups.items()]:
                if key[1] is memory.root and "store" in (op, key[0]):
                    group.stored.update([place] * (key[0] == "load"))
                    is_in_row = key[2] is base and all(abs(place - at) < step for at in group.members)
                    if not is_in_row or (key[0] == "store" and place in group.members):
                        del open_groups[key]
            if size < 4 or step % 4 or not size < step <= 4 * MOST_WORDS or memory.root in plan.spread.steps:
                continue
            key = op, memory.root, base
            if key not in open_groups or not _has_room(open_groups[key], place, size):
                open_groups[key] = Group(step // 4)
            group = open_groups[key]
            group.members[place] = statement
            plan.groups[statement] = group


def _has_room(group: Group, place: int, size: int) -> bool:
    ends = [place + size, *(at + width(each.detail.raw) // 8 for at, each in group.members.items())]
    is_free = place not in group.members and place not in group.stored and (place - min(group.members)) % 4 == 0
    return is_free and max(ends) - min(place, *group.members) <= 4 * group.words


_routine_plans: dict[str, Plan] = {}


def routine_plan(name: str) -> Plan:
    if name not in _routine_plans:
        code = compiled_routine(name)
        _routine_plans[name] = Planner(replace(code, setup=[], body=code.setup + code.body)).routine()
    return _routine_plans[name]


def _waits_for_a_short_fold(plan: Plan) -> bool:
    """Whether a lane reduces a short row and then writes one. A lane alone would be one long chain of dependent steps.
    With neighbours, the reductions overlap, and what lies between the two rows runs as vectors."""
    rows = [each for each in plan.block if each.op == "row" and each in plan.alone]
    are_short = all(None not in map(constant, row.args) and _passes(row) <= 64 for row in rows)
    return are_short and bool(rows) and bool(rows[0].detail) and not rows[-1].detail


def _is_access(statement: Statement) -> bool:
    return statement.op in ("load", "store")


def _is_packed(memory: Memory) -> bool:
    return memory.type != "record" and width(memory.raw) == 4


def _stays(statement: Statement) -> bool:
    """Whether no jump leaves it."""
    jumps = ["return"] * (statement.op != "inline") + ["break", "continue"] * (statement.op == "if")
    return not any(jumps_out(block, jump) for block in statement.blocks for jump in jumps)


def _passes(statement: Statement) -> float:
    if statement.op == "loop":
        return 2
    return float(
        math.prod(max(size.value, 0) if isinstance(size, Const) else _UNKNOWN_PASSES for size in statement.args)
    )


def _share(branch: Statement) -> float:
    """How often each block of an `if` is taken to run. One around a check that a call has settled seldom is."""
    return 0.02 if branch.detail or is_seldom(branch) else 0.5


def is_seldom(branch: Statement) -> bool:
    return any(each.op == "call" and each.detail in SELDOM for each in branch.blocks[0])
