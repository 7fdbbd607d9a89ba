"""Gives every variable its type, by NumPy 2's rules, and refuses the operations that have none."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from rlxbuf.compiler._ir import FLOATS, INTEGERS, Code, Const, Statement, Var, limits, loaded, walk, width

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
SYMBOLS = {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>", "invert": "~"}

_SIZED = frozenset(("i32", "u32", "i64", "u64"))
_WIDE = frozenset(("i64", "u64"))


class _NoType(Exception):
    def __init__(self, message: str, fix: str) -> None:
        self.message, self.fix = message, fix


class _Known(NamedTuple):
    """A type. For Python's int, ``fits`` has the sized types that should hold the literals that it is made from."""

    type: str
    fits: frozenset[str] = _SIZED


def promoted(a: str, b: str) -> str:
    """The type of arithmetic on both. A bool counts as Python's int."""
    a, b = ("int" if kind == "bool" else kind for kind in (a, b))
    for kind in "f64", "f32", "float":
        if kind in (a, b):
            return kind
    if a == b or "int" in (a, b):
        return b if a == "int" else a
    if "u64" not in (a, b):
        return "i64"
    if "u32" not in (a, b):
        raise _NoType(f"{a} and {b} have no integer type in common", "convert one side, as in u64(k) or i64(x)")
    return "u64"


def _beside(args: Sequence[Var]) -> list[str]:
    """The types of operands. An index or a size is never negative, so beside a u64 it acts as a literal."""
    has_u64 = any(arg.type == "u64" for arg in args)
    return ["int" if has_u64 and arg.is_count else arg.type for arg in args]


def arithmetic_type(args: Sequence[Var]) -> str:
    return reduce(promoted, _beside(args), "int")


def float_type(args: Sequence[Var]) -> str:
    return reduce(promoted, (arg.type for arg in args), "float")


def _holding(a: _Known, b: _Known, is_variable: bool) -> _Known:
    """A type for either value. Only in a variable does an integer beside an f32 need an f64, to keep all its digits."""
    if a.type == b.type:
        return _Known(a.type, a.fits & b.fits)
    for literal, other in (a, b), (b, a):
        if literal.type == "int" and other.type in _SIZED - literal.fits:
            wider = [kind for kind in ("i64", "u64") if kind in literal.fits and kind[0] + other.type[0] != "ui"]
            if not wider or (other.type, wider[0]) == ("u64", "i64"):
                raise _NoType(
                    f"no integer type holds both a {other.type} and the literal that it meets here",
                    "convert one of them, as with i64(x) or rl.cast(x, u64, 'unchecked')",
                )
            return _Known(wider[0])
        if is_variable and literal.type == "f32" and (other.type in _SIZED or other == _Known("int", _WIDE)):
            return _Known("f64")
    return _Known(promoted(a.type, b.type), a.fits & b.fits)


def bitcast_source(arg: Var, target: str) -> str:
    """The type whose bits a bitcast takes."""
    bits = width(target)
    if arg.stored_as and width(arg.stored_as) == bits:
        return arg.stored_as
    if arg.type in ("int", "float") and (isinstance(arg, Const) or bits == 64):
        is_negative = not isinstance(arg, Const) or arg.value < 0
        return f"{'f' if arg.type == 'float' else 'i' if is_negative else 'u'}{bits}"
    if arg.type in ("int", "float", "bool") or width(arg.type) != bits or target == "bool":
        raise _NoType(
            f"rl.bitcast needs types of one width, but got {arg.stored_as or arg.type} and {target}",
            f"first convert the value to a type of {bits} bits, as in rl.bitcast(u{bits}(x), {target})",
        )
    return arg.type


class _Inference:
    def __init__(self) -> None:
        self._was_bool: set[object] = set()  # the cells that a bool reaches, and what is read from them
        self._fits: dict[object, frozenset[str]] = {}

    def known(self, thing: Any) -> _Known:
        if isinstance(thing, Const) and thing.type == "int":
            fits = frozenset(kind for kind in _SIZED if limits(kind)[0] <= thing.value <= limits(kind)[1])
            return _Known("int", fits)
        return _Known(thing.type, self._fits.get(thing, _SIZED))

    def _record(self, thing: Any, known: _Known) -> bool:
        is_new = self.known(thing) != known
        thing.type, self._fits[thing] = known
        return is_new

    def _widen(self, holder: Any, value: Var) -> bool:
        new, old = self.known(value), self.known(holder)
        if value.is_count and old.type == "u64":
            return False
        joined = _holding(old, new, True) if old.type else new
        return self._record(holder, _Known("u64") if joined == _Known("int", frozenset(["u64"])) else joined)

    def settle(self, statement: Statement) -> Any:
        """Types what the statement defines. Returns that thing if its type has changed."""
        op, args, detail = statement.op, statement.args, statement.detail
        if op in ("set", "get") and (
            self._was_bool.intersection([*args, detail]) or "bool" in (arg.type for arg in args)
        ):
            self._was_bool.update([detail, *statement.results])
        if op in ("set", "fill"):
            return detail if self._widen(detail, args[-1]) else None
        if op == "store" and args[-1].type in FLOATS and loaded(detail.type) in INTEGERS:
            raise _NoType(
                f"{detail.name} holds {detail.type}, and this stores a float in it",
                "say how to make it whole, with int(x), round(x) or math.floor(x)",
            )
        if op == "store" and detail.dtype is None and detail.type == "bool" != args[-1].type:
            raise _NoType(
                f"{detail.name} is a row of bools, and this stores a number in it", "write x = x + ..., or x |= ..."
            )
        if op == "invert" and self._was_bool.intersection(args) and args[0].type != "bool":
            raise _NoType("~ got a value that is a bool on some paths and an integer on others", "write not x")
        if op == "fold":
            detail.type = term = args[0].type
            is_sum = detail.kind == "sum" and term not in (*FLOATS, "u64")
            kind = "bool" if detail.kind in ("any", "all") else "i64" if is_sum or detail.kind == "argmax" else term
            return detail.cell if self._record(detail.cell, _Known(kind, _WIDE)) else None
        if len(statement.results) != 1 or op in ("call", "row"):
            return None
        result = self._result(statement)
        known = _Known(result, _WIDE) if isinstance(result, str) else result
        return (
            statement.var if self._record(statement.var, known if known.type == "int" else _Known(known.type)) else None
        )

    def _result(self, statement: Statement) -> str | _Known:
        op, args, detail = statement.op, statement.args, statement.detail
        if op in ("load", "cast", "bitcast"):
            kind = detail.type if op == "load" else detail[0] if op == "cast" else detail
            if op == "bitcast":
                bitcast_source(args[0], kind)
            statement.var.stored_as = kind if kind and loaded(kind) != kind else ""
            return self.known(detail) if op == "load" and detail.dtype is None else loaded(kind)
        if op in ("get", "for", "between"):
            return self.known(detail if op == "get" else args[0])
        if op in (*COMPARISONS, "truth", "not", "within", "every", "and_then", "or_else"):
            return "bool"
        if op in ("integer", "whole"):
            if args[0].type in FLOATS or (args[0].type == "bool" and detail == "an index"):
                what = "a bool" if args[0].type == "bool" else "a float"
                raise _NoType(f"{detail} must be an integer, but this is {what}", "write int(x), or divide with //")
            return self.known(args[0]) if args[0].type == "int" or op == "whole" else "i64"
        if op in ("min", "max", "select"):
            a, b = (_Known(kind, self.known(arg).fits) for kind, arg in zip(_beside(args[-2:]), args[-2:], strict=True))
            return _holding(a, b, detail == "variable")
        if op == "to_int":
            return (
                "u64"
                if args[0].type == "u64"
                else self.known(args[0])._replace(type="int")
                if args[0].type in ("bool", "int")
                else "int"
            )
        if op in ("to_float", "div", "math", "fma", "round", "ldexp"):
            return "float" if op == "to_float" else float_type(args[:1] if op == "ldexp" else args)
        return self._arithmetic(op, args)

    def _arithmetic(self, op: str, args: tuple[Var, ...]) -> str | _Known:
        if op in SYMBOLS and any(arg.type in FLOATS for arg in args):
            fix = "convert it with int(x) or rl.bitcast; or put brackets round comparisons, as in (a > 0) & (b > 0)"
            raise _NoType(f"{SYMBOLS[op]} needs integers or bools, but got a float", fix)
        if op in ("and", "or", "xor", "invert") and all(arg.type == "bool" for arg in args):
            return "bool"
        if op in ("shl", "shr") and args[0].type != "int" and "u64" in (args[0].type, args[1].type):
            return promoted(args[0].type, "int")
        kind = arithmetic_type(args)
        if op == "pow" and kind == "int" and isinstance(args[1], Const) and args[1].value < 0:
            return "float"
        if op in ("mul", "shl", "pow") or kind != "int":
            return kind
        fits = reduce(frozenset.intersection, (self.known(arg).fits for arg in args)) | _WIDE
        return _Known(kind, fits - {"u32"} if op in ("sub", "neg", "invert") else fits)


def infer(code: Code) -> None:
    """A cell's type may grow after a loop's top has read it, so statements are revisited until nothing changes."""
    statements, inference = list(walk(code.setup + code.body)), _Inference()
    readers = defaultdict(list)
    for statement in statements:
        for thing in (*statement.args, statement.detail) if statement.op in ("get", "load") else statement.args:
            readers[thing].append(statement)
        if statement.op == "load" and (table := statement.detail.table) and not statement.detail.type:
            for value in {(type(value), value) for value in table}:
                inference.settle(Statement("fill", (Const(value[1]),), (), statement.detail, (), statement.at))
    pending, waiting = deque(statements), set(statements)
    while pending:
        waiting.remove(statement := pending.popleft())
        sources = (*statement.args, statement.detail) if statement.op in ("get", "load") else statement.args
        try:
            changed = inference.settle(statement) if all(source.type for source in sources) else None
        except _NoType:  # the types that are still to come may mend it
            continue
        for reader in readers.get(changed, ()):
            if reader not in waiting:
                waiting.add(reader)
                pending.append(reader)
    for statement in statements:
        if statement.op == "refuse":
            raise statement.detail[1]
        try:
            inference.settle(statement)
        except _NoType as error:
            message, fix = error.message, error.fix
            if statement.op in ("set", "fill"):
                message = f"{statement.detail.name} has values of two types here: {message}"
            statement.at.refuse(message, fix)
