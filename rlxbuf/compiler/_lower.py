"""Makes everything explicit: each conversion, each check that an operation needs, and each element's offset.

What remains has operands of one type, and is never one of Python's:

    add sub mul neg abs min max select     on any number; integers wrap, and min and max keep NaN
    div fma sqrt copysign round            on floats; the detail of a round is "floor", "ceil" or "rint"
    libm                                   the C function that the detail names
    floordiv mod                           on integers, as in Python, by a divisor that is not 0
    and or xor invert shl shr              on integers, the first three on bools too; a shift is by less than the width
    lt le gt ge eq ne within not and_then or_else
    convert bitcast count between
"""

from __future__ import annotations

from typing import Any

from rlxbuf.compiler import _library
from rlxbuf.compiler._builder import constant
from rlxbuf.compiler._casts import Casts, typed
from rlxbuf.compiler._ir import (
    FLOATS,
    NARROW_FLOATS,
    Block,
    Code,
    Const,
    Fault,
    Memory,
    Statement,
    Var,
    concrete,
    limits,
    loaded,
    width,
)
from rlxbuf.compiler._rows import escaped
from rlxbuf.compiler._types import COMPARISONS, bitcast_source, float_type, promoted

_WRAPPING = ("add", "sub", "mul", "neg", "and", "or", "xor", "invert", "shl")
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_ZERO_DIVISOR = Fault("division", "the integer {0} is divided by zero", "test the divisor first")
_NEGATIVE_SHIFT = Fault("shift", "a shift by {0}, which is negative", "test the count first, or shift the other way")
_NEGATIVE_POWER = Fault("shift", "an integer is raised to the negative power {0}", "make the base a float")
_NO_INTEGER = Fault("cast", "{0} cannot be made an integer of 64 bits", "test it with math.isfinite, or use rl.clip")
_HUGE_INDEX = Fault("index", "the index {0} is out of range", "keep unsigned indices from wrapping below 0")


def lower(code: Code) -> None:
    lowering = _Lowering(code)
    for var in code.inputs:
        var.type = concrete(var.type)
    code.setup, code.body = lowering.lowered(code.setup), lowering.lowered(code.body)
    code.outputs = tuple(map(lowering.value, code.outputs))
    code.sizes = {size: lowering.value(var) for size, var in code.sizes.items()}
    for memory in code.memories:
        memory.shape = tuple(map(lowering.value, memory.shape))


class _Lowering(Casts):
    def __init__(self, code: Code) -> None:
        super().__init__(code)
        self._new: dict[Var, Var] = {}

    def tick(self) -> None:
        """The limit on size applies to what the front end made, of which this makes a fixed multiple."""

    def lowered(self, block: Block) -> Block:
        with self.inside([]) as result:
            for statement in block:
                with self.placed(statement.at):
                    made = getattr(self, f"_{statement.op}", self._arithmetic)(statement, *statement.args)
                if made is not None:
                    self._new[statement.var] = made
        return result

    def value(self, var: Var) -> Var:
        """The variable that holds ``var`` now."""
        if not isinstance(var, Const):
            return self._new.get(var, var)
        if var.type != "int":
            return typed(var.value, concrete(var.type))
        if not limits("i64")[0] <= var.value <= limits("u64")[1]:
            self.at.refuse(
                f"the integer {var.value} needs more than 64 bits", "write it as a float, or use a smaller one"
            )
        return typed(var.value, "i64" if var.value <= limits("i64")[1] else "u64")

    def operand(self, var: Var, kind: str, wraps: bool = False) -> Var:
        """``var`` in the type of an operation. A literal takes that type, and so must fit it."""
        kind = concrete(kind)
        if isinstance(var, Const) and kind in FLOATS:
            return typed(var.value, kind)
        if isinstance(var, Const) and kind != "bool" and not limits(kind)[0] <= var.value <= limits(kind)[1]:
            other = "u64" if var.value > limits("i64")[1] else "i64"
            self.at.refuse(
                f"the literal {var.value} does not fit {kind}, the type that it takes here",
                f"convert the other operand, as in {other}(x), or use a literal that fits",
            )
        x = self.value(var)
        if kind in (*FLOATS, "bool") or (wraps and kind == "u64"):
            return self.convert(x, kind)
        fix = f"convert the {kind} that it meets to a wider type, as in i64(x)"
        return self.cast(
            x, kind, "checked", Fault("cast", f"{{0}} does not fit {kind}, the type that it takes here", fix)
        )

    def _source(self, var: Var, target: str) -> Var:
        """What a cast starts from. An integer literal of any size can become a float."""
        is_huge = isinstance(var, Const) and abs(var.value) >= 1 << 63 and loaded(target) in FLOATS
        return typed(constant(var), "f64") if is_huge and not 0 <= constant(var) < 1 << 64 else self.value(var)

    # Statements that stay as they are

    def _same(self, statement: Statement, *args: Var) -> None:
        for var in statement.results:
            self._new[var] = Var(concrete(var.type))
        results, values = tuple(map(self.value, statement.results)), tuple(map(self.value, args))
        self.emit(statement.op, values, results, statement.detail, tuple(map(self.lowered, statement.blocks)))

    _if = _loop = _for = _row = _inline = _break = _continue = _return = _pause = _name = _same
    _get = _not = _every = _and_then = _or_else = _same

    def _print(self, statement: Statement, *args: Var) -> None:
        self._try_format(statement.detail[1].format, statement.detail[1].values)
        self._same(statement, *args)

    def _check(self, statement: Statement, holds: Var, *values: Var) -> None:
        self._try_format(statement.detail.text, values)
        self.check(self.value(holds), statement.detail, *map(self.value, values))

    def _try_format(self, text: str, values: tuple[Any, ...]) -> None:
        kinds = [value.type if isinstance(value, Var) else "" for value in values]
        try:
            text.format(*(0.0 if kind in FLOATS else -1 for kind in kinds))
        except (ValueError, OverflowError) as error:
            self.at.refuse(f"a value cannot be shown in this format ({error})", "use one that suits its type")

    def _set(self, statement: Statement, value: Var) -> None:
        self.emit("set", (self.operand(value, statement.detail.type),), detail=statement.detail)

    def _fold(self, statement: Statement, value: Var) -> None:
        fold = statement.detail
        fold.type = concrete(
            ("i32" if value.type == "bool" else value.type) if fold.kind == "argmax" else fold.cell.type
        )
        self.emit("fold", (self.convert(self.value(value), fold.type),), detail=fold)

    def _call(self, statement: Statement, *args: Var) -> None:
        kinds = _library.types_of(statement.detail)[0]
        results = self.routine(statement.detail, *map(self.operand, args, kinds, [True] * len(args)))
        self._new.update(zip(statement.results, results, strict=True))

    # Memory

    def _offset(self, memory: Memory, indices: tuple[Var, ...], first: int = 0) -> Var:
        known, offset = 0, None
        for index, stride in zip(indices, memory.strides[first:], strict=False):
            a, b = self.operand(index, "i64"), self.value(stride)
            if isinstance(a, Const) and (isinstance(b, Const) or a.value == 0):
                known += a.value * (constant(b) or 0)
            else:
                term = a if constant(b) == 1 else self.op("mul", a, b)
                offset = self.op("add", offset, term) if offset else term
        return typed(known, "i64") if offset is None else self.op("add", offset, known) if known else offset

    def _load(self, statement: Statement, *indices: Var) -> Var:
        memory = statement.detail
        if memory.table and memory.type not in FLOATS:
            for value in min(memory.table), max(memory.table):
                self.operand(Const(value), memory.type)
        raw = self.fresh("load", (self._offset(memory, indices),), memory, loaded(memory.raw))
        if memory.type in NARROW_FLOATS:
            return self.widened(raw, memory.type)
        return self.convert(raw, concrete(statement.var.type))

    def _to_store(self, memory: Memory, value: Var, mode: str = "checked") -> Var:
        fix = f'keep it in range, or store rl.cast(x, {memory.type}, "saturate"), the nearest value that fits'
        if memory.type[0] in "iu":
            fix += f'; or rl.cast(x, {memory.type}, "unchecked"), its low bits'
        fault = Fault("cast", f"{{0}} does not fit {escaped(memory.name)}, which holds {memory.type}", fix)
        return self.convert(self.stored(value, concrete(memory.type), mode, fault), loaded(memory.raw))

    def _store(self, statement: Statement, *args: Var) -> None:
        memory = statement.detail
        is_fill = statement.op == "fill"
        value = self._to_store(
            memory, self.operand(args[-1], memory.type) if is_fill else self._source(args[-1], memory.type)
        )
        self.emit("store", (self._offset(memory, args[:-1]), value), detail=memory)

    _fill = _store

    def _update(self, statement: Statement, *args: Var) -> None:
        memory, op = statement.detail
        term = self._source(args[-1], memory.type)
        if op in ("min", "max") and memory.type[0] in "iu" and term.type != "bool":  # a term may miss on its far side
            bound, (low, high) = limits(memory.type)[op == "min"], limits(term.type)
            term = self.op(op, term, bound) if low < bound < high else term
        term = self._to_store(memory, term, "unchecked" if op == "and" and memory.type[0] == "u" else "checked")
        self.emit(
            "update", (self._offset(memory, args[:-1]), self.op("neg", term) if op == "sub" else term), detail=memory
        )

    def _sum(self, statement: Statement, *args: Var) -> None:
        place, op = statement.detail
        memory, shared = place.memory, place.shared_axes
        term = self._to_store(memory, self._source(args[-1], memory.type))
        base, rest = self._offset(memory, args[:shared]), self._offset(memory, args[shared:-1], shared)
        rest = self.op("floordiv", rest, width(memory.type) // 8) if memory.whole else rest
        self.emit("sum", (base, rest, self.op("neg", term) if op == "sub" else term), detail=place)

    # Conversions

    def _cast(self, statement: Statement, x: Var) -> Var:
        target, mode = statement.detail
        if isinstance(x, Const) and x.type == "int" and mode == "unchecked" and target[0] in "iu":
            x = typed(x.value, "i64")
        return self.cast(self._source(x, target), target, mode)

    def _bitcast(self, statement: Statement, x: Var) -> Var:
        source, target = bitcast_source(x, statement.detail), statement.detail
        bits = self.stored(self.value(x), source, "checked" if isinstance(x, Const) else "unchecked")
        if target in NARROW_FLOATS:
            return self.widened(self.stored(bits, f"u{width(target)}", "unchecked"), target)
        if source in FLOATS or target in FLOATS:
            return bits if source == target else self.op("bitcast", bits, kind=target)
        return self.stored(bits, target, "unchecked")

    def _integer(self, statement: Statement, x: Var) -> Var:
        return self.cast(self.value(x), "i64", "checked", _HUGE_INDEX if statement.detail == "an index" else None)

    def _whole(self, statement: Statement, x: Var) -> Var:
        return self.value(x)

    def _truth(self, statement: Statement, x: Var) -> Var:
        return self.convert(self.value(x), "bool")

    def _to_float(self, statement: Statement, x: Var) -> Var:
        return self.operand(x, "f64")

    def _to_int(self, statement: Statement, x: Var) -> Var:
        value = self.value(x)
        if value.type not in FLOATS:
            return self.convert(value, concrete(statement.var.type))
        self.check(
            self.op("and", self.test("ge", value, -(2.0**63)), self.test("lt", value, 2.0**63)), _NO_INTEGER, value
        )
        return self.convert(
            value if statement.detail == "trunc" else self.op("round", value, detail=statement.detail), "i64"
        )

    # Arithmetic

    def _arithmetic(self, statement: Statement, *args: Var) -> Var:
        op, kind = statement.op, concrete(statement.var.type)
        if op in COMPARISONS:
            return self._compare(op, *args)
        if op in ("within", "count", "between"):
            return self.op(op, *(self.operand(arg, "i64") for arg in args), kind=kind)
        if op == "select":
            return self.op(op, self.value(args[0]), *(self.operand(arg, kind) for arg in args[1:]))
        operands = [self.operand(arg, kind, op in _WRAPPING) for arg in args]
        if kind == "bool":
            return self.op({"invert": "not", "min": "and", "max": "or"}.get(op, op), *operands)
        if op == "pos" or (op == "abs" and kind[0] == "u"):
            return operands[0]
        if op in ("floordiv", "mod") and kind in FLOATS:
            return self.routine(f"{op}_{kind}", *operands)[0]
        is_division = op in ("floordiv", "mod", "div") and not any(arg.type in FLOATS for arg in args)
        if is_division and statement.detail != "size" and not constant(args[1]):
            self.check(
                self.test("ne", self.operand(args[1], kind) if op != "div" else self.value(args[1]), 0),
                _ZERO_DIVISOR,
                self.value(args[0]),
            )
        return self.op(op, *operands, detail=statement.detail if op == "round" else None)

    def _compare(self, op: str, a: Var, b: Var) -> Var:
        kinds = {a.type, b.type}
        if kinds & set(FLOATS):  # an integer with a type of its own keeps all its digits
            kind = float_type([a, b]) if kinds <= {*FLOATS, "int", "bool"} else "f64"
            return self.test(op, self.operand(a, kind), self.operand(b, kind))
        if isinstance(a, Const) and not isinstance(b, Const):
            return self._compare(_MIRRORED[op], b, a)
        x = self.value(a)
        x = self.convert(x, "i32") if x.type == "bool" else x
        if isinstance(b, Const):
            low, high = limits(x.type)
            if low <= b.value <= high:
                return self.test(op, x, b.value)
            return self.test(
                "eq" if op in (("lt", "le", "ne") if b.value > high else ("gt", "ge", "ne")) else "ne", x, x
            )
        y = self.value(b)
        if y.type == "u64" and x.type[0] == "i":
            return self._compare(_MIRRORED[op], b, a)
        if x.type == "u64" and y.type[0] == "i":
            same, is_negative = self.test(op, x, self.convert(y, "u64")), self.test("lt", y, 0)
            return (
                self.op("or", is_negative, same)
                if op in ("gt", "ge", "ne")
                else self.op("and", self.op("not", is_negative), same)
            )
        kind = promoted(x.type, y.type)
        return self.test(op, self.convert(x, kind), self.convert(y, kind))

    def _shl(self, statement: Statement, a: Var, b: Var) -> Var:
        op, kind = statement.op, concrete(statement.var.type)
        x, count, bits = self.operand(a, kind, op == "shl"), self.value(b), width(kind)
        count = self.convert(count, "i32") if count.type == "bool" else count
        fills = op == "shr" and kind[0] == "i"
        if isinstance(count, Const) and count.value >= 0:
            return self.op(op, x, min(count.value, bits - 1)) if count.value < bits or fills else typed(0, kind)
        if count.type[0] == "i":
            self.check(self.test("ge", count, 0), _NEGATIVE_SHIFT, count)
        shifted = self.op(op, x, self.convert(self.op("min", count, bits - 1), kind))
        return shifted if fills else self.pick(self.test("lt", count, bits), shifted, 0)

    _shr = _shl

    def _pow(self, statement: Statement, a: Var, b: Var) -> Var:
        kind, exponent = concrete(statement.var.type), constant(b)
        x = self.operand(a, kind)
        if exponent == 2:
            return self.op("mul", x, x)
        if kind == "f32" and exponent in range(3, 9):  # the product is all but exact in f64
            return self.convert(self._product(self.convert(x, "f64"), int(exponent)), kind)
        if kind in FLOATS:
            return self._elementary("pow", x, self.operand(b, kind))
        if exponent in range(1, 9):
            return self._product(x, exponent)
        count = self.convert(self.value(b), "i64" if b.type == "bool" else self.value(b).type)
        if count.type[0] == "i":
            self.check(self.test("ge", count, 0), _NEGATIVE_POWER, count)
        return self.convert(self.routine("wrapping_power", self.convert(x, "u64"), self.convert(count, "u64"))[0], kind)

    def _product(self, x: Var, count: int) -> Var:
        return x if count == 1 else self.op("mul", self._product(x, count // 2), self._product(x, count - count // 2))

    def _ldexp(self, statement: Statement, x: Var, exponent: Var) -> Var:
        power = self.cast(self.value(exponent), "i32", "saturate")
        return self.op(
            "libm", self.operand(x, statement.var.type), power, kind=concrete(statement.var.type), detail="ldexp"
        )

    def _math(self, statement: Statement, *args: Var) -> Var:
        name, operands = statement.detail, [self.operand(arg, statement.var.type) for arg in args]
        if name in ("sqrt", "fabs", "copysign"):
            return self.op("abs" if name == "fabs" else name, *operands)
        return self._elementary(name, *operands)

    def _elementary(self, name: str, *args: Var) -> Var:
        if args[0].type == "f64" or name in _library.EXACT:
            return self.op("libm", *args, detail="tgamma" if name == "gamma" else name)
        if name not in ("sin", "cos", "tan"):
            return self.routine(name, *args)[0]
        sine, cosine = self.routine("sine_and_cosine", *args)
        return sine if name == "sin" else cosine if name == "cos" else self.op("div", sine, cosine)
