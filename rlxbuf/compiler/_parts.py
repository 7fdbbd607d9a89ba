"""Finds the part of each buffer that a lane reads and writes, so that a replay can take lanes through several programs.

Ownership only shows that lanes write different elements. This finds which, in the form that resets and copies share.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from rlxbuf.compiler._facts import Form, as_form, of_atom
from rlxbuf.compiler._ir import Code, Digit, Memory, Polynomial, Statement, Sum, Var, walk
from rlxbuf.compiler._owners import modulo
from rlxbuf.compiler._symbolic import Walk
from rlxbuf.dtypes._dtype import BUILT_IN
from rlxbuf.dtypes._sizes import AnySize, substitute

Part = tuple[int, int, int, int]  # an rlx_part
_SHARED: Part = (0, 0, 0, 0)
_ACCUMULATIONS = [(how, kind) for how in ("sum", "add", "or", "and", "xor", "min", "max") for kind in BUILT_IN]


def note_access(code: Code, facts: Walk, access: Statement) -> None:
    """Keeps, of the digits of the buffer, those that hold for this load or store too."""
    root = access.detail.root
    if root.binding is not None and code.digits.get(root, True):
        found = {digit for axis in range(len(root.shape)) for digit in _digits(code, facts, access.args[axis], axis)}
        code.digits[root] = code.digits.get(root, found) & found


def _digits(code: Code, facts: Walk, index: Var, axis: int) -> list[Digit]:
    form, found = facts.form(index), []
    for number in form.atoms():
        atom, divisor = facts.atoms[number], 1
        if atom.op == "floordiv" and atom.operands[0].atom is not None and (atom.operands[1].number or 0) > 0:
            atom, divisor = facts.atoms[atom.operands[0].atom], atom.operands[1].number or 1
        place = form.factor_of(number) if atom.op == "lane" else None
        if place is None or (known := _in_dims(code, facts, place)) is None:
            continue
        rests = [form - of_atom(number) * place]
        if divisor == 1 and rests[0].terms and facts.exact(index) == form:  # as in k * n + i
            rests.append(modulo(rests[0], place * facts.form(code.sizes[code.over[atom.detail]])))
        if any(not rest.terms or (facts.proves(rest) and facts.proves(place - rest - as_form(1))) for rest in rests):
            found.append(Digit(atom.detail, divisor, axis, known))
    return found


def _in_dims(code: Code, facts: Walk, form: Form) -> Polynomial | None:
    if any(facts.atoms[atom].op != "dim" for atom in form.atoms()):
        return None
    names = {var: name for name, var in code.dims.items()}
    return frozenset((x, tuple(names[facts.atoms[atom].detail] for atom in term)) for term, x in form.terms.items())


def accumulations(code: Code) -> dict[Memory, int]:
    """For each buffer that lanes accumulate into, a number for the way; 0 if they also use it otherwise."""
    plain = {each.detail.root for each in walk(code.setup + code.body) if each.op in ("load", "store")}
    ways: list[tuple[Memory | Sum, str]] = [(memory, how) for memory, (how, _) in code.updated.items()]
    found = {}
    for target, how in ways + [(each, "sum") for each in code.sums]:
        memory = target.memory if isinstance(target, Sum) else target
        way = id(memory.root) if memory.whole else 1 + _ACCUMULATIONS.index((how, memory.type))
        found[memory.root] = 0 if memory.root in plain else way
    return found


def parts(code: Code, ways: Mapping[Memory, int], dims: Mapping[str, int]) -> list[Part]:
    """For each parameter, in a call with these dimensions. ``ways`` is the code's `accumulations`."""

    def values(sizes: tuple[AnySize, ...]) -> list[int]:
        return [number for size in sizes if isinstance(number := substitute(size, dims), int)]

    found, over = [], values(code.over)
    for param, memory in zip(code.params, code.memories, strict=True):
        if memory in ways:
            found.append((param.dtype.bits, 0, 0, ways[memory]))
        else:
            found.append(_part(code.digits.get(memory, set()), over, values(param.shape), param.dtype.bits, dims))
    return found


def _part(digits: set[Digit], over: list[int], shape: list[int], bits: int, dims: Mapping[str, int]) -> Part:
    """That of the first lane index which picks one, made finer by the indices that follow it in memory."""
    part = _SHARED
    for digit in sorted(digits, key=lambda each: (each.lane, -each.divisor, each.axis)):
        place = sum(factor * math.prod(map(dims.__getitem__, names)) for factor, names in digit.place)
        count, rest = divmod(over[digit.lane], digit.divisor)
        width, unit = (
            place * math.prod(shape[digit.axis + 1 :]) * bits,
            digit.divisor * math.prod(over[digit.lane + 1 :]),
        )
        if rest or not unit or not 0 < width * count < 1 << 62:
            continue
        if shape[digit.axis] % (place * count) and math.prod(shape[: digit.axis]) > 1:
            continue
        if part == _SHARED:
            part = width, unit, count, 0
        elif part[:2] == (width * count, unit * count):
            part = width, unit, part[2] * count, 0
    return part
