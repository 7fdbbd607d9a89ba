"""Decides whether indices tell lanes apart: whether two lanes that reach one element must be the same lane.

An index such as ``i * m + k`` is a number whose digits are atoms. If what is left beside the digits stays below the
least place value, equal indices have equal digits. From those, more follows: a quotient and its remainder give the
dividend, and an entry of a Distinct parameter gives its position.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rlxbuf.compiler._facts import CALL, LANE, Facts, Form, as_form, of_atom
from rlxbuf.compiler._ir import Code, Memory, Statement
from rlxbuf.compiler._symbolic import Walk

_LARGEST_PLACE = 1 << 32  # beyond it, two lanes could meet by wrapping round


@dataclass
class Access:
    statement: Statement
    facts: Facts
    indices: tuple[Form, ...]
    checked: tuple[Form, ...]  # the statement's own indices, which are in range

    def at(self, indices: Sequence[Form]) -> Access:
        return Access(self.statement, self.facts, tuple(indices), self.checked)


class Owners:
    """Answers once ``walk`` has ended."""

    def __init__(self, code: Code, walk: Walk) -> None:
        self._code, self._walk = code, walk
        self._always = walk.at_start
        self.distinct: set[Memory] = set()  # the parameters that the answers rest on

    def unknown_lanes(self, accesses: list[Access], paired_axis: int = -1) -> list[int]:
        """The lane indices that these accesses leave open. On ``paired_axis``, neighbours count as one element."""
        known = self._known(accesses, paired_axis)
        return [
            k for k, lane in enumerate(self._walk.lanes) if lane.atom not in known and not _is_pinned(accesses, lane)
        ]

    def _known(self, accesses: list[Access], paired_axis: int = -1, modulus: Form | None = None) -> set[int]:
        """The atoms that are equal wherever all the indices are."""
        known: set[int] = set()
        for axis in range(len(accesses[0].indices)):
            column = [access.at([access.indices[axis]]) for access in accesses]
            known |= self._digits(column, axis == paired_axis, modulus)
            entries = [self._entry(access.indices[0].atom) for access in column]
            if entries[0] and axis != paired_axis and not modulus and all(each is entries[0] for each in entries):
                self.distinct.add(entries[0])
                atoms = [self._walk.atoms[access.indices[0].atom or 0] for access in column]
                known |= self._known([a.at(atom.operands) for a, atom in zip(column, atoms, strict=True)])
        for number in sorted(known):
            for operands, divisor in self._revealed(number, known, accesses):
                known |= self._known([access.at(operands) for access in accesses], modulus=divisor)
        return known

    def _entry(self, number: int | None) -> Memory | None:
        """The Distinct parameter of which the atom is an entry."""
        atom = None if number is None else self._walk.atoms[number]
        binding = atom.detail.binding if atom and atom.op == "load" else None
        return atom.detail if atom and binding is not None and self._code.params[binding].role == "Distinct" else None

    def _division(self, number: int) -> tuple[str, Form, Form] | None:
        """The atom as the quotient or the remainder of a division by a number that all lanes share."""
        atom = self._walk.atoms[number]
        if atom.op not in ("floordiv", "mod", "shr", "and") or self._walk.changes(atom.operands[1]) > CALL:
            return None
        dividend, divisor = atom.operands
        if atom.op in ("floordiv", "mod"):
            return (atom.op, dividend, divisor) if self._always.proves(divisor) else None
        bits = -1 if divisor.number is None else divisor.number
        if atom.op == "shr":
            return ("floordiv", dividend, as_form(1 << bits)) if 0 <= bits < 32 else None
        return ("mod", dividend, divisor + 1) if bits >= 0 and bits & bits + 1 == 0 else None

    def _revealed(
        self, number: int, known: set[int], accesses: list[Access]
    ) -> Iterator[tuple[list[Form], Form | None]]:
        """Forms that are equal, perhaps only modulo something, wherever this atom and the other known ones are."""
        atom, division = self._walk.atoms[number], self._division(number)
        if division and division[0] == "mod":
            has_quotient = any(self._division(other) == ("floordiv", *division[1:]) for other in known)
            yield [division[1]], None if has_quotient else division[2]
        elif atom.op == "xor" and self._walk.changes(atom.operands[1]) <= CALL:
            yield [atom.operands[0]], None
        elif (entries := self._entry(number)) and all(_is_unsigned(access, number) for access in accesses):
            self.distinct.add(entries)
            yield list(atom.operands), None

    def _tells_of_lane(self, number: int) -> bool:
        atom = self._walk.atoms[number]
        if atom.op == "xor" or self._division(number):
            return any(map(self._tells_of_lane, atom.operands[0].atoms()))
        return atom.op == "lane" or bool(self._entry(number))

    def _extent(self, number: int) -> Form | None:
        """How many values in a row the atom can have."""
        atom, division = self._walk.atoms[number], self._division(number)
        if atom.op == "lane":
            return self._walk.form(self._code.sizes[self._code.over[atom.detail]])
        return division[2] if division and division[0] == "mod" else None

    def _digits(self, column: list[Access], is_paired: bool, modulus: Form | None) -> set[int]:
        index = next((a.indices[0] for a in column if self._walk.changes(a.indices[0]) == LANE), as_form(0))
        telling = set(filter(self._tells_of_lane, index.atoms()))
        for digits in telling, {number for number in telling if self._walk.atoms[number].op == "lane"}:
            factors = {number: index.factor_of(number) or as_form(0) for number in digits}
            if not factors or any(self._walk.changes(factor) > CALL for factor in factors.values()):
                continue
            spelled = sum((of_atom(number) * factor for number, factor in factors.items()), as_form(0))
            rests = [access.at([access.indices[0] - spelled]) for access in column]
            places = {k: place * -1 if self._always.range(place)[1] <= 0 else place for k, place in factors.items()}
            if any(
                abs(x) >= _LARGEST_PLACE or (is_paired and x % 2) for f in places.values() for x in f.terms.values()
            ):
                continue
            moduli = [modulus] if modulus or is_paired else [None, *self._moduli(places, rests)]
            if any(self._are_digits(places, rests, each, is_paired) for each in moduli):
                return digits
        return set()

    def _moduli(self, places: dict[int, Form], rests: list[Access]) -> list[Form]:
        """For an index such as ``k * n + i``: what the lane's part may stay below."""
        found = [place * extent for number, place in places.items() if (extent := self._extent(number))]
        rest = rests[0].indices[0]
        found += [rest.factor_of(atom) or as_form(0) for atom in rest.atoms() if self._walk.atoms[atom].changes > CALL]
        return [form for form in found if len(form.terms) == 1 and self._walk.changes(form) <= CALL]

    def _are_digits(self, places: dict[int, Form], rests: list[Access], modulus: Form | None, is_paired: bool) -> bool:
        spans = self._spans([(rest.facts, modulo(rest.indices[0], modulus)) for rest in rests], is_paired)
        return any(self._fit_above(span, dict(places), rests, modulus) for span in spans)

    def _fit_above(self, span: Form, left: dict[int, Form], rests: list[Access], modulus: Form | None) -> bool:
        while left:
            fitting = [number for number, place in left.items() if self._is_at_least(place, span, rests)]
            # The least place value comes next: one above which all the others still fit.
            least = [k for k in fitting if all(self._always.proves(other - left[k]) for other in left.values())]
            if not fitting:
                return False
            number = (least or sorted(fitting, key=lambda k: max(map(len, left[k].terms), default=0)))[0]
            place, extent = left.pop(number), self._extent(number)
            if extent is None:
                return not left and modulus is None
            span += place * (extent - 1)
        return modulus is None or self._always.proves(modulus - span)

    def _is_at_least(self, place: Form, span: Form, accesses: list[Access]) -> bool:
        return self._always.proves(place - span) or all(access.facts.proves(place - span) for access in accesses)

    def _spans(self, rests: list[tuple[Facts, Form]], is_paired: bool) -> list[Form]:
        """Bounds on how many values in a row hold all the rests."""
        lows = self._least([facts.lower_bounds(rest) for facts, rest in rests])
        highs = self._least([facts.lower_bounds(rest * -1) for facts, rest in rests])
        return [
            as_form(1) - high - low + (low.terms.get((), 0) % 2 if is_paired else 0)
            for low in lows
            for high in highs
            if not (is_paired and any(x % 2 for term, x in low.terms.items() if term))
        ]

    def _least(self, choices: list[list[Form]]) -> list[Form]:
        """The greatest forms that are at most one of each list's."""
        best: list[Form] = choices[0]
        for bounds in choices[1:]:
            pairs = [(a, b) for a in best for b in bounds]
            found = (a if self._always.proves(b - a) else b if self._always.proves(a - b) else None for a, b in pairs)
            best = list(dict.fromkeys(form for form in found if form is not None))[:4]
        return [a for a in best if all(self._always.proves(a - b) for b in best)][:1] or best


def modulo(form: Form, modulus: Form | None) -> Form:
    """``form`` without the multiples of a modulus that is a single term."""
    if modulus is None or len(modulus.terms) != 1:
        return form
    ((atoms, number),) = modulus.terms.items()
    return Form(
        (term, factor % abs(number) if all(term.count(atom) >= atoms.count(atom) for atom in atoms) else factor)
        for term, factor in form.terms.items()
    )


def _is_unsigned(access: Access, entry: int) -> bool:
    """Whether a negative entry, which may repeat, cannot get as far as this access."""
    facts = access.facts
    if facts.proves(of_atom(entry)):
        return True
    with facts.scope():
        facts.assume(as_form(-1) - of_atom(entry))
        return any(facts.proves(as_form(-1) - index) for index in access.checked)


def _is_pinned(accesses: list[Access], lane: Form) -> bool:
    """Whether the lane index has one value at all of them, as under ``if i == 0``."""
    return any(
        all(access.facts.proves(lane - value) and access.facts.proves(value - lane) for access in accesses)
        for value in accesses[0].facts.lower_bounds(lane)
    )
