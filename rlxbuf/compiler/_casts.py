"""Conversions between types, spelled out as comparisons, checks and conversions that cannot go wrong."""

from __future__ import annotations

import math
import struct
from typing import Any

from rlxbuf.compiler._builder import Builder, Operand, constant
from rlxbuf.compiler._ir import FLOATS, NARROW_FLOATS, Code, Const, Fault, Var, concrete, limits, loaded, width
from rlxbuf.compiler._numbers import as_f32, wrapped

_F32_MAX = struct.unpack("f", b"\xff\xff\x7f\x7f")[0]
# The largest finite value, and the least size that rounds past it.
_LARGEST = {
    "f64": (1.7976931348623157e308, math.inf),
    "f32": (_F32_MAX, 2.0**128 - 2.0**103),
    "bf16": (2.0**128 - 2.0**120, 2.0**128 - 2.0**119),
    "f16": (65504.0, 65520.0),
    "f8e5m2": (57344.0, 61440.0),
    "f8e4m3": (448.0, 464.0 + 2.0**-15),  # the tie goes down, to the even code
    "f4e2m1": (6.0, 7.0),
    "f8e8m0": (2.0**127, 1.5 * 2.0**127),
}
_WITHOUT_INFINITY = ("f8e4m3", "f4e2m1", "f8e8m0")
_SATURATING = {"f8e4m3": "to_finite_f8e4m3", "f4e2m1": "to_f4e2m1"}  # routines that need no clamp before them


def typed(value: Any, kind: str) -> Const:
    if kind in FLOATS:
        return Const(as_f32(value) if kind == "f32" else float(value), kind)
    return Const(bool(value) if kind == "bool" else wrapped(int(value), kind), kind)


class Casts(Builder):
    """Builds statements that already have their types."""

    def __init__(self, code: Code) -> None:
        super().__init__(code)
        self._codes: dict[tuple[Var, str], Var] = {}  # what each narrow float was widened from

    def widened(self, bits: Var, kind: str) -> Var:
        value = self.routine(f"from_{kind}", bits)[0]
        self._codes[value, kind] = bits
        return value

    def op(self, op: str, *operands: Operand, kind: str = "", detail: Any = None) -> Var:
        """Numbers take the type of the last variable, and so does the result unless ``kind`` is given."""
        common = next(each.type for each in reversed(operands) if isinstance(each, Var))
        args = tuple(each if isinstance(each, Var) else typed(each, common) for each in operands)
        return self.shared(op, args, detail, kind or common)[0]

    def test(self, op: str, *operands: Operand) -> Var:
        return self.op(op, *operands, kind="bool")

    def pick(self, test: Var, yes: Operand, no: Operand, kind: str = "") -> Var:
        kind = kind or next(each.type for each in (yes, no) if isinstance(each, Var))
        return self.op("select", test, *(each if isinstance(each, Var) else typed(each, kind) for each in (yes, no)))

    def all_of(self, tests: list[Var]) -> Var:
        return self.op("and", self.all_of(tests[:-1]), tests[-1]) if tests[1:] else tests[0] if tests else Const(True)

    def convert(self, x: Var, kind: str) -> Var:
        """Integers wrap, and floats round. A float must fit the integer type that it is converted to."""
        if isinstance(x, Const) and (kind in FLOATS or x.type not in FLOATS):
            return typed(x.value, kind)
        if x.type == kind:
            return x
        return self.test("ne", x, 0) if kind == "bool" else self.op("convert", x, kind=kind)

    def cast(self, x: Var, target: str, mode: str, fault: Fault | None = None) -> Var:
        """``x`` as a value of ``target``, in the type in which such a value is worked on."""
        if target in NARROW_FLOATS:
            return self.widened(self.stored(x, target, mode, fault), target)
        return self.stored(x, concrete(target), mode, fault)

    def stored(self, x: Var, target: str, mode: str, fault: Fault | None = None) -> Var:
        """Like `cast`, but a narrow float is given as its bits."""
        if (x, target) in self._codes and (mode != "saturate" or target in _WITHOUT_INFINITY):
            return self._codes[x, target]
        other = "round(x) or int(x)" if x.type in FLOATS and target[0] in "iu" else "a wider type"
        fix = f'keep it in range, or use {other}; rl.cast(x, {target}, "saturate") takes the nearest value that fits'
        fault = fault or Fault("cast", f"{{0}} does not fit {target}{' exactly' if mode == 'exact' else ''}", fix)
        tests: list[Var] = []
        if target == "bool":
            tests += [self.op("or", self.test("eq", x, 0), self.test("eq", x, 1))] * (
                mode == "exact" and x.type != target
            )
            result = self.convert(x, target)
        elif target[0] in "iu":
            result = (self._truncated if x.type in FLOATS else self._resized)(x, target, mode, tests)
        else:
            result = self._rounded(x, target, mode, tests)
        if mode in ("checked", "exact"):
            self.check(self.all_of(tests), fault, x)
        return result

    def _resized(self, x: Var, target: str, mode: str, tests: list[Var]) -> Var:
        (low, high), kind = limits(target), loaded(target)
        least, most = (x.value, x.value) if isinstance(x, Const) else limits(x.type)
        if mode == "saturate":
            x = self.op("max", x, low) if least < low else x
            x = self.op("min", x, high) if most > high else x
        elif mode != "unchecked":
            tests += [self.test("ge", x, low)] if least < low else []
            tests += [self.test("le", x, high)] if most > high else []
        elif kind != target and (least < low or most > high):
            x = self.op("and", self.convert(x, kind), high - low)
            x = self.op("sub", self.op("xor", x, -low), -low) if low else x
        return self.convert(x, kind)

    def _truncated(self, x: Var, target: str, mode: str, tests: list[Var]) -> Var:
        (low, high), kind = limits(target), loaded(target)
        if mode in ("saturate", "unchecked") and width(target) <= 16:  # both ends are exact as floats
            above = self.pick(self.test("gt", x, low), x, low)
            whole = self.convert(self.pick(self.test("lt", above, high), above, high), kind)
            return self.pick(self.test("eq", x, x), whole, 0) if low else whole
        is_low, is_high = self.test("lt", x, low), self.test("ge", x, high + 1)  # both bounds are exact as floats
        is_inside = self.op("and", self.test("ge", x, low), self.test("lt", x, high + 1))
        whole = self.convert(self.pick(is_inside, x, 0), kind)
        if mode in ("checked", "exact"):
            tests += [is_inside, self.test("eq", self.convert(whole, x.type), x)]
            return whole
        return self.pick(is_high, high, self.pick(is_low, low, whole))

    def _rounded(self, x: Var, target: str, mode: str, tests: list[Var]) -> Var:
        largest, limit = _LARGEST[target]
        is_narrow, source = target in NARROW_FLOATS, x
        if x.type not in FLOATS:
            x = self.convert(
                self._sticky(x) if is_narrow else x, "f64" if is_narrow and x.type != "bool" else loaded(target)
            )
        if is_narrow and x.type == "f64":
            x = self.routine("rounded_to_odd", x)[0]
        if mode == "saturate" and target in _SATURATING:
            return self.routine(_SATURATING[target], x)[0]
        if mode == "saturate":
            if width(x.type) >= width(target):
                x = self.op("min", self.op("max", x, 1 / largest if target == "f8e8m0" else -largest), largest)
        elif target == "f8e8m0":
            tests += [self.op("not", self.op("or", self.test("le", x, 0), self.test("ge", x, limit)))]
        elif width(x.type) > width(target) and not abs(constant(x) if isinstance(x, Const) else limit) < limit:
            size = self.op("abs", x)
            fits = self.test("lt", size, limit) if target == "f4e2m1" else self.op("not", self.test("ge", size, limit))
            tests += [fits if target in _WITHOUT_INFINITY else self.op("or", fits, self.test("eq", size, math.inf))]
        result = self.routine(f"to_{target}", x)[0] if is_narrow else self.convert(x, target)
        if mode == "saturate" and width(x.type) < width(target):
            result = self.op("min", self.op("max", result, -largest), largest)
        if mode == "exact":
            back = self.routine(f"from_{target}", result)[0] if is_narrow else result
            if source.type in FLOATS:
                same = self.test("eq", self.convert(back, "f64"), self.convert(source, "f64"))
                tests += [self.op("or", same, self.test("ne", source, source))]
            elif source.type != "bool":
                tests += [self.test("eq", self._truncated(back, source.type, "checked", tests), source)]
        return result

    def _sticky(self, x: Var) -> Var:
        """An integer that an f64 holds exactly, and that rounds to a narrow float as ``x`` does."""
        if width(x.type) < 64:
            return x
        odd = self.op("and", self.op("or", x, self.op("add", self.op("and", x, 0x7FF), 0x7FF)), ~0x7FF)
        is_small = self.test("lt", x, 1 << 53)
        return self.pick(
            self.op("and", is_small, self.test("gt", x, -(1 << 53))) if x.type == "i64" else is_small, x, odd
        )
