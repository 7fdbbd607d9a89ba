"""What is known of the integers at each point of a program, and a small prover over that.

An integer is a polynomial, a *form*, in *atoms*: the values that arithmetic cannot see into. A fact says that some form
is at least 0. To prove another, the newest atom in it is replaced by one of its bounds, again and again.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

Range: TypeAlias = tuple[int, int]
Term: TypeAlias = tuple[int, ...]  # a product of atoms, by their numbers

# What an atom's value may change with.
SETUP, CALL, LOOP, LANE = range(4)  # nothing, and `setup` has it; nothing within a call; a loop's pass; anything

_MOST_TRIES = 60
_NEWEST_FACTS = 6


class Form:
    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Term, int]] = ()) -> None:
        self.terms: dict[Term, int] = {}
        for term, factor in terms:
            if total := self.terms.pop(term, 0) + factor:
                self.terms[term] = total

    def __add__(self, other: Form | int) -> Form:
        return Form([*self.terms.items(), *as_form(other).terms.items()])

    def __sub__(self, other: Form | int) -> Form:
        return self + other * -1

    def __mul__(self, other: Form | int) -> Form:
        pairs = as_form(other).terms.items()
        return Form((tuple(sorted(a + b)), x * y) for a, x in self.terms.items() for b, y in pairs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Form) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    @property
    def number(self) -> int | None:
        """Its value, if it has no atom."""
        return self.terms.get((), 0) if len(self.terms) == (() in self.terms) else None

    @property
    def atom(self) -> int | None:
        """The atom that it is, if it is no more than that."""
        (term, factor), *more = self.terms.items() or [((), 0)]
        return term[0] if len(term) == factor == 1 and not more else None

    def atoms(self) -> set[int]:
        return {atom for term in self.terms for atom in term}

    def factor_of(self, atom: int) -> Form | None:
        """What multiplies the atom; None if it is squared."""
        if any(term.count(atom) > 1 for term in self.terms):
            return None
        return Form((tuple(a for a in term if a != atom), x) for term, x in self.terms.items() if atom in term)


def as_form(value: Form | int) -> Form:
    return value if isinstance(value, Form) else Form([((), value)])


def of_atom(atom: int) -> Form:
    return Form([((atom,), 1)])


@dataclass
class Atom:
    op: str
    operands: tuple[Form, ...]
    detail: Any
    changes: int
    range: Range  # whatever the facts are


@dataclass
class Facts:
    atoms: list[Atom] = field(default_factory=list)
    _ranges: dict[int, Range] = field(default_factory=dict)
    _facts: dict[int, tuple[Form, ...]] = field(default_factory=dict)  # by their newest atom
    _undo: list[tuple[dict[int, Any], int, Any]] = field(default_factory=list)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """What is assumed inside is forgotten after it."""
        mark = len(self._undo)
        yield
        while len(self._undo) > mark:
            table, atom, table[atom] = self._undo.pop()

    def about(self, forms: Iterable[Form], most: int = 48) -> Facts:
        """A copy of what is known here of these forms, and of the nearest atoms that bound them."""
        copy, pending = Facts(self.atoms), [atom for form in forms for atom in form.atoms()]
        for atom in pending:
            if atom not in copy._ranges and len(copy._ranges) < most:
                copy._ranges[atom], copy._facts[atom] = self._range(atom), self._facts.get(atom, ())
                pending += [each for form in copy._facts[atom] + self.atoms[atom].operands for each in form.atoms()]
        return copy

    def changes(self, *forms: Form) -> int:
        return max((self.atoms[atom].changes for form in forms for atom in form.atoms()), default=SETUP)

    def _range(self, atom: int) -> Range:
        return self._ranges.get(atom) or self.atoms[atom].range

    def range(self, form: Form) -> Range:
        low = high = 0
        for term, factor in form.terms.items():
            ends = [factor]
            for atom in term:
                ends = [end * bound for end in (min(ends), max(ends)) for bound in self._range(atom)]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def narrow(self, atom: int, low: float, high: float) -> None:
        old = self._range(atom)
        new = int(max(old[0], low)), int(min(old[1], high))
        if new != old and new[0] <= new[1]:  # code that cannot be reached keeps what was known
            self._undo.append((self._ranges, atom, old))
            self._ranges[atom] = new

    def assume(self, form: Form) -> None:
        """Takes ``form >= 0`` for true."""
        atoms = form.atoms()
        for atom in atoms:
            factor = form.factor_of(atom)
            if factor is not None and (number := factor.number):
                most = self.range(form - of_atom(atom) * number)[1]
                self.narrow(atom, *((-(most // number), math.inf) if number > 0 else (-math.inf, most // -number)))
        if len(atoms) > 1 and form not in (old := self._facts.get(max(atoms), ())):
            self._undo.append((self._facts, max(atoms), old))
            self._facts[max(atoms)] = (*old[:2], *old[2:][-_NEWEST_FACTS:], form)  # the first two come with the atom

    def _without(self, goal: Form, atom: int) -> Iterator[tuple[Form, int]]:
        """Forms with less of the atom, each with a number d such that d * goal is at least that form."""
        factor = goal.factor_of(atom)
        if factor is None:
            return
        low, high = self.range(factor)
        sign = 1 if low >= 0 else -1 if high <= 0 else 0
        for fact in reversed(self._facts.get(atom, ())):
            theirs = fact.factor_of(atom)
            if (
                theirs is not None
                and theirs.terms.items() <= factor.terms.items()
                and (theirs == factor or not theirs.number)
            ):
                yield goal - fact, 1
            elif theirs is not None and (theirs.number or 0) * sign > 0:
                divisor = abs(theirs.number or 0)
                yield goal * divisor - fact * factor * sign, divisor
        if sign:
            yield goal - (of_atom(atom) - self._range(atom)[sign < 0]) * factor, 1

    def _weakened(self, goal: Form, is_done: Callable[[Form], bool], scales: bool) -> Iterator[Form]:
        pending = [goal]
        for _ in range(_MOST_TRIES):
            if not pending:
                return
            if is_done(form := pending.pop()):
                yield form
            elif atoms := form.atoms():
                newest = max(atoms, key=lambda atom: (not scales and self.atoms[atom].changes > CALL, atom))
                steps = [(rest + (divisor - 1), divisor) for rest, divisor in self._without(form, newest)]
                pending += [rest for rest, divisor in reversed(steps) if scales or divisor == 1]

    def proves(self, goal: Form) -> bool:
        """Whether ``goal >= 0`` follows."""
        return any(True for _ in self._weakened(goal, lambda form: self.range(form)[0] >= 0, True))

    def lower_bounds(self, form: Form, changes: int = CALL) -> list[Form]:
        """Some forms that are at most ``form``, and that change with no more than ``changes``."""
        return list(dict.fromkeys(self._weakened(form, lambda each: self.changes(each) <= changes, False)))[:4]

    def upper_bounds(self, form: Form) -> list[Form]:
        return [bound * -1 for bound in self.lower_bounds(form * -1)]
