"""Refuses races: each buffer that is written must be owned, accumulated or scattered."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NoReturn

from rlxbuf.compiler import _accumulate, _parts
from rlxbuf.compiler._builder import Builder, constant
from rlxbuf.compiler._facts import LANE
from rlxbuf.compiler._ir import Block, Code, Fault, Memory, Statement, rewritten, walk, width
from rlxbuf.compiler._owners import Access, Owners
from rlxbuf.compiler._symbolic import Walk
from rlxbuf.errors import ProgramError

_ACCUMULATE = "only ever update it in one way, as in x[k] += v or x[k] = max(x[k], v)"


def settle(code: Code, lane_names: list[str]) -> None:
    """Fills in how each buffer is used, and turns the stores that accumulate into updates and sums."""
    written = {each.detail for each in walk(code.body) if each.op == "store" and not each.detail.is_local}
    accesses: dict[Memory, list[Access]] = defaultdict(list)

    def visit(facts: Walk, statement: Statement) -> None:
        if statement.op not in ("load", "store"):
            return
        _parts.note_access(code, facts, statement)
        if statement.detail in written:
            shape = statement.detail.shape
            indices = tuple(map(facts.form, statement.args[: len(shape)]))
            known = facts.about([*indices, *facts.lanes])
            for size in shape:
                known.assume(facts.form(size) - 1)
                for atom in facts.form(size).atoms() if len(facts.form(size).terms) == 1 else ():
                    known.narrow(atom, *((1, 1 << 63) if facts.atoms[atom].op == "dim" else facts.atoms[atom].range))
            accesses[statement.detail].append(Access(statement, known, indices, indices))

    facts, build = Walk(code, visit), Builder(code)
    updates = _accumulate.Updates(code, build, facts)
    before: dict[Statement, Block] = {}
    distinct: dict[Memory, Statement] = {}
    for memory, every in accesses.items():
        writes = [*{each.indices: each for each in every if each.statement.op == "store"}.values()]
        found = [
            each
            for each in every
            if len(writes) > 16 or width(memory.type) == 4 or not all(_never_meet(each, write) for write in writes)
        ]
        owners, store = Owners(code, facts), next(each.statement for each in found if each.statement.op == "store")
        if not owners.unknown_lanes(found):
            code.uses[memory] = "scattered" if owners.distinct else "owned"
            distinct |= {entries: store for entries in owners.distinct if entries not in distinct}
            if width(memory.type) == 4:
                with build.inside(before.setdefault(store, [])), build.placed(store.at):
                    _check_bytes(build, owners, memory, found)
        elif updates.take(memory, found):
            code.uses[memory] = "accumulated"
        else:
            _refuse(code, owners, found, lane_names)
    code.body = rewritten(code.body, lambda each: [*before.get(each, ()), *updates.replaced.get(each, [each])])
    updates.plan_scratch({entries: store.at for entries, store in distinct.items()})


def _never_meet(a: Access, b: Access) -> bool:
    """Whether they differ on some axis for any lanes, as x[0, i] and x[1, j] do, or y[2 * i] and y[2 * j + 1]."""
    for x, y in zip(a.indices, b.indices, strict=True):
        common = math.gcd(*(factor for form in (x, y) for term, factor in form.terms.items() if term))
        may_wrap = max(map(abs, (*a.facts.range(x), *b.facts.range(y)))) >> 63
        gap, common = x.terms.get((), 0) - y.terms.get((), 0), math.gcd(common, 1 << 64) if may_wrap else common
        if gap % common if common else gap:
            return True
    return False


def _check_bytes(build: Builder, owners: Owners, memory: Memory, found: list[Access]) -> None:
    """Two packed values share a byte, so each lane's part must begin and end with a whole one."""

    def first(axes: int) -> list[Access]:
        return [access.at(access.indices[:axes]) for access in found]

    axis = next(count for count in range(len(memory.shape) + 1) if not owners.unknown_lanes(first(count))) - 1
    if axis < 0:
        return
    even = memory.strides[axis]
    if (constant(even) or 0) % 2:
        even = memory.shape[axis] if axis else build.size(0)
        if owners.unknown_lanes(first(axis + 1), paired_axis=axis) or (constant(even) or 0) % 2:
            build.at.refuse(
                f"{memory.name} holds {memory.type}, two values to a byte, so neighbouring lanes would write one byte",
                "let each lane write whole bytes: the values at 2 * i and 2 * i + 1, or rows of even length",
            )
    if constant(even) is None:
        text = f"{memory.name} has rows of {{0}} {memory.type} values, so two lanes would write one byte"
        whole = build.fresh("eq", (build.fresh("and", (even, build.size(1)), None, "i64"), build.size(0)), None, "bool")
        build.check(whole, Fault("size", text, "pad the rows to an even length"), even)


def _refuse(code: Code, owners: Owners, found: list[Access], lane_names: list[str]) -> NoReturn:
    stores = [access for access in found if access.statement.op == "store"]
    alone = next((store for store in stores if owners.unknown_lanes([store])), None)
    store = alone or stores[0]
    rivals = [each for each in found if each is not store and owners.unknown_lanes([store, each])]
    elsewhere = [each for each in rivals if each.statement.at.line != store.statement.at.line]
    other = (elsewhere or rivals or [store if alone else found[-1]])[0]
    name, at = store.statement.detail.name, store.statement.at
    lanes = ", ".join(lane_names)
    if not alone and other.statement.op == "load":
        fix = f"read from a second buffer, declared In, and write the result to {name}; swap the two between calls"
    elif not alone:
        fix = f"give each lane its own elements of {name}, as in {name}[{lanes}, k]"
    elif any(store.facts.atoms[atom].op != "lane" and store.facts.atoms[atom].changes == LANE
             for index in store.indices for atom in index.atoms()):  # fmt: skip
        fix = (
            f"give each lane its own row, as in {name}[{lanes}, k]; or take the index from a parameter declared "
            f"Distinct, as in {name}[slot[{lanes}]]; or {_ACCUMULATE}"
        )
    else:
        missing = " and ".join(lane_names[k] for k in owners.unknown_lanes([store]))
        fix = f"give {name} an axis for {missing}, as in {name}[{lanes}]; or {_ACCUMULATE}"
    message = f"{at}: two lanes could race on {name}. One writes it here:\n{at.quoted()}\n"
    if other is store:
        message += "and another can write the same element on the same line."
    else:
        verb = "write" if other.statement.op == "store" else "read"
        message += f"and another can {verb} the same element at {other.statement.at}:\n{other.statement.at.quoted()}"
    raise ProgramError(message, fix=fix)
