"""The functions that a kernel may call without defining them. Each takes the front end, then its own arguments."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

from rlxbuf.compiler import _library
from rlxbuf.compiler._builder import constant, type_name
from rlxbuf.compiler._expressions import Expressions, joined
from rlxbuf.compiler._ir import Cell, Const, Fault, Var
from rlxbuf.compiler._rows import Computed, Row, View, whole
from rlxbuf.compiler._source import Builtin, Function, read
from rlxbuf.compiler._values import Method, Stream, Text, Value, describe, leaves, variables_in
from rlxbuf.dtypes._dtype import BUILT_IN, DType

RANGE = Builtin("range")
MODES = ("checked", "exact", "saturate", "unchecked")

_FIXES = {
    **{name: f"write rl.{name}(row)" for name in ("sum", "any", "all")},
    **dict.fromkeys(("enumerate", "zip", "range"), "write for k in range(len(x)), and use x[k]"),
    "reversed": "write range(stop - 1, -1, -1), or row[::-1]",
    **{"pow": "write a ** b", "divmod": "write a // b, a % b", "list": "make a local array with rl.zeros"},
    **{"math.fsum": "write rl.sum(f64(row))", "math.sumprod": "write rl.sum(a * b)", "math.prod": "use a for loop"},
    "math.dist": "write math.sqrt(rl.sum((a - b) ** 2))",
}


def call(front: Expressions, callee: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
    function: Callable[..., Value]
    if isinstance(callee, DType):
        name, function = str(callee), lambda front, x, /: _cast(front, x, callee)
    elif isinstance(callee, Method):
        name, function, args = callee.name, _DRAWS[callee.name], [callee.stream, *args]
    elif isinstance(callee, Builtin) and callee.name in _FUNCTIONS:
        name, function = callee.name, _FUNCTIONS[callee.name]
    elif isinstance(callee, Builtin):
        fix = _FIXES.get(callee.name, "use abs, min, max, round, int, float, bool, len, math's functions or rl's")
        front.at.refuse(f"a kernel cannot call {callee.name} here", fix)
    else:
        front.refuse_value(callee, "a function", "index with square brackets, or put an operator before the bracket")
    try:
        _signature(function).bind(front, *args, **keywords)
    except TypeError as error:
        names = [*_signature(function).parameters][2 if isinstance(callee, Method) else 1 :]
        front.at.refuse(f"{name} does not take these arguments ({error})", f"call it as {name}({', '.join(names)})")
    return function(front, *args, **keywords)


_signature = functools.lru_cache(maxsize=128)(inspect.signature)


@functools.cache
def library_function(name: str) -> Function:
    return read(getattr(_library, name), {})


def _inlined(front: Expressions, name: str, *args: Value) -> Value:
    return front.call(library_function(name), list(args), {})


# Numbers


def _dtype(front: Expressions, value: Value) -> DType:
    if isinstance(value, Builtin) and value.name in ("bool", "int", "float"):
        return BUILT_IN[{"bool": "bool", "int": "i64", "float": "f64"}[value.name]]
    if not isinstance(value, DType) or not (value.fields or str(value) in BUILT_IN):
        front.refuse_value(value, "a dtype", "pass one such as rl.f32")
    return value


def _number_type(front: Expressions, value: Value) -> str:
    name = type_name(_dtype(front, value))
    if name == "record":
        front.at.refuse(f"a number cannot be made a {value}", "assign a tuple with a value for each field")
    return name


def _cast(front: Expressions, x: Value, dtype: Value, mode: Value = Text("checked")) -> Value:  # noqa: B008
    if not isinstance(mode, Text) or mode.format not in MODES:
        front.at.refuse("the mode of a cast must be a literal string", f"use one of {', '.join(map(repr, MODES))}")
    return front.apply("cast", x, detail=(_number_type(front, dtype), mode.format))


def _extreme(op: str) -> Callable[..., Value]:
    def function(front: Expressions, a: Value, /, *more: Value) -> Value:
        if not more and not (isinstance(a, tuple) and a):
            front.refuse_value(a, "two or more arguments", f"write rl.{op}(row) to reduce a row")
        return functools.reduce(lambda x, y: front.apply(op, x, y), [a, *more] if more else a)

    return function


def _clip(front: Expressions, x: Value, low: Value, high: Value) -> Value:
    x = x if low is None else front.apply("max", x, low)
    return x if high is None else front.apply("min", x, high)


def _where(front: Expressions, condition: Value, x: Value, y: Value) -> Value:
    return front.apply("select", front.apply("truth", condition), x, y)


def _len(front: Expressions, x: Value, /) -> Var:
    if not isinstance(x, tuple) and not (isinstance(x, View | Computed) and x.shape):
        front.refuse_value(x, "a buffer, a row or a tuple", "leave out the len, or an index")
    return Const(len(x)) if isinstance(x, tuple) else x.shape[0]


def _math(name: str) -> Callable[..., Value]:
    if name in ("atan2", "copysign", "fmod", "nextafter", "pow", "remainder"):
        return lambda front, x, y, /: front.apply("math", x, y, detail=name)
    return lambda front, x, /: front.apply("math", x, detail=name)


def _log(front: Expressions, x: Value, base: Value = None, /) -> Value:
    value = front.apply("math", x, detail="log")
    if base is None:
        return value
    return front.apply("div", value, front.apply("math", base, detail="log"))


def _hypot(front: Expressions, x: Value, y: Value, /, *more: Value) -> Value:
    return functools.reduce(lambda a, b: front.apply("math", a, b, detail="hypot"), [x, y, *more])


def _from_library(name: str) -> Callable[..., Value]:
    """A function of `math` that is written in the language itself."""

    def function(front: Expressions, *args: Value, **keywords: Value) -> Value:
        def call(*numbers: Var) -> Value:
            if not keywords and all(isinstance(number, Const) for number in numbers):
                values = [*map(constant, numbers)]
                if name not in ("factorial", "comb", "perm") and (known := _literal(front, name, values)) is not None:
                    return known
            return front.call(library_function(name), list(numbers), keywords)

        return call(*map(front.number, args)) if name in ("frexp", "modf") else front.elementwise(call, *args)

    return function


def _literal(front: Expressions, name: str, values: list[Any]) -> Value:
    try:
        result = getattr(math, name)(*values)
    except (ArithmeticError, TypeError, ValueError):
        return None
    return tuple(map(Const, result)) if isinstance(result, tuple) else front.literal(result)


# Rows


def _row(front: Expressions, value: Value) -> Row:
    row = front.operand(value) if isinstance(value, tuple) else value
    if not isinstance(row, View | Computed) or not row.shape:
        front.refuse_value(value, "a row", "pass a row, such as x[i] of a buffer with two axes")
    return row


def _reduction(kind: str) -> Callable[..., Var]:
    return lambda front, row, /: front.reduce(kind, _row(front, row))


def _zeros(front: Expressions, shape: Value, dtype: Value) -> View:
    sizes = tuple(constant(size) if isinstance(size, Var) else None for size in leaves(shape))
    if not all(type(size) is int and size >= 0 for size in sizes):
        front.at.refuse(
            "the shape of a local array must be made of literal integers, from 0 up",
            "use a constant, or pass an Out parameter with a row for each lane",
        )
    view = whole(front.local("the local array", _dtype(front, dtype), sizes))  # type: ignore[arg-type]
    parts = [view]
    for part in parts:
        if part.memory.type == "record":
            parts += front.fields(part).values()
        else:
            front.assign(part, Const(False))
    return view


# Random numbers


def _random(front: Expressions, seed: Value, lane: Value, counter: Value) -> Stream:
    def word(value: Value) -> Var:
        whole_number = front.let("whole", front.number(value), detail="an argument of rl.Random")
        return front.let("cast", whole_number, detail=("u64", "unchecked"))

    cells = tuple(Cell("a random word", is_carried=True) for _ in range(4))
    stream = Stream((word(seed), word(lane), word(counter)), Cell("draws", True), cells, 0, (), front.regions[-1])
    front.emit("set", (Const(0),), detail=stream.drawn)
    for cell in cells:
        front.emit("set", (front.let("cast", 0, detail=("u32", "checked")),), detail=cell)
    return stream


def _next_word(front: Expressions, stream: Stream) -> Var:
    def refill(drawn: Var) -> tuple[Var, ...]:
        seed, lane, counter = stream.key
        words = front.routine("threefry", seed, front.let("shr", drawn, 2), lane, counter)
        for cell, word in zip(stream.words, words, strict=True):
            front.emit("set", (word,), detail=cell)
        return words

    inner = front.regions[front.regions.index(stream.known_in) :] if stream.known_in in front.regions else []
    if stream.known is not None and inner and not any(region.repeats for region in inner[1:]):
        drawn: Var = Const(stream.known)
        if stream.known % 4 == 0:
            stream.known_words = refill(drawn)
        word = stream.known_words[stream.known % 4]
        stream.known, stream.known_in = stream.known + 1, front.regions[-1]
    else:
        stream.known, drawn = None, front.fresh("get", (), stream.drawn)
        place = front.let("and", drawn, 3)
        with front.when(front.let("eq", place, 0)):
            refill(drawn)
        word, *others = (front.fresh("get", (), cell) for cell in stream.words)
        for position, other in enumerate(others, 1):
            word = front.let("select", front.let("eq", place, position), other, word)
    front.emit("set", (front.let("add", drawn, 1),), detail=stream.drawn)
    return word


def _uniform(front: Expressions, stream: Stream, low: Value = Const(0), high: Value = Const(1)) -> Var:  # noqa: B008
    bounds = [front.let("cast", front.number(bound), detail=("f32", "checked")) for bound in (low, high)]
    return front.routine("uniform", _next_word(front, stream), *bounds)[0]


def _normal(front: Expressions, stream: Stream) -> Var:
    return front.routine("normal", _next_word(front, stream), _next_word(front, stream))[0]


def _integers(front: Expressions, stream: Stream, low: Value, high: Value) -> Var:
    low, high = (front.let("integer", front.number(bound), detail="a bound of integers") for bound in (low, high))
    fault = Fault("size", "integers({0}, {1}) has no number to draw", "make high greater than low; it is left out")
    front.check(front.let("lt", low, high), fault, low, high)
    (drawn,) = front.routine("integers", _next_word(front, stream), _next_word(front, stream), low, high)
    return front.let("to_int", front.fresh("between", (drawn, low, high), None), detail="trunc")


def _categorical(front: Expressions, stream: Stream, logits: Value) -> Value:
    row = _row(front, logits)
    if len(row.shape) != 1:
        front.at.refuse("the logits must have one axis", "pass this lane's row, as in logits[i]")
    top = front.reduce("max", _cast(front, row, BUILT_IN["f32"]))
    fault = Fault(
        "size", "the greatest of the logits is {0}", "keep them free of NaN and infinity, with one above -inf"
    )
    front.check(front.let("lt", front.let("abs", top), math.inf), fault, top)
    return _inlined(front, "categorical", row, top, _next_word(front, stream))


# For the interpreter


def _print(front: Expressions, *values: Value, sep: Value = None, end: Value = None, flush: Value = None) -> None:
    for value in sep, end:
        if value is not None and describe(value) != "a string":
            front.refuse_value(value, "a literal string for sep and end", "write one, or leave it out")
    parts = [part for value in values for part in (sep or Text(" "), front.shown(value))][1:]
    text = joined([*parts, end or Text("\n")])
    front.emit("print", tuple(var for var in variables_in(text) if not isinstance(var, Const)), detail=(None, text))


_DRAWS: dict[str, Callable[..., Value]] = {
    "uniform": _uniform,
    "normal": _normal,
    "integers": _integers,
    "categorical": _categorical,
}
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "abs": lambda front, x, /: front.apply("abs", x),
    "bool": lambda front, x, /: front.apply("truth", x),
    "breakpoint": lambda front: front.emit("pause"),
    "float": lambda front, x, /: (
        Const(float(x.format))
        if isinstance(x, Text)
        and x.format.lower().lstrip("+-") in ("inf", "nan", "infinity")
        and x.format[1] not in "+-"
        else front.apply("to_float", x)
    ),
    "int": lambda front, x, /: front.apply("to_int", x, detail="trunc"),
    "len": _len,
    "max": _extreme("max"),
    "min": _extreme("min"),
    "print": _print,
    "round": lambda front, x, /: front.apply("to_int", x, detail="rint"),
    **{f"math.{name}": _math(name) for name in (*_library.ELEMENTARY, *_library.EXACT)},
    **{f"math.{name}": _from_library(name) for name in _library.GENERIC},
    **{
        f"math.{name}": lambda front, x, /, name=name: front.apply("to_int", x, detail=name)
        for name in ("floor", "ceil", "trunc")
    },
    "math.fma": lambda front, x, y, z, /: front.apply("fma", x, y, z),
    "math.hypot": _hypot,
    "math.ldexp": lambda front, x, i, /: front.apply("ldexp", x, front.apply("whole", i, detail="an exponent")),
    "math.log": _log,
    **{f"rl.{kind}": _reduction(kind) for kind in ("sum", "max", "min", "argmax", "any", "all")},
    "rl.Random": _random,
    "rl.bitcast": lambda front, x, dtype: front.apply("bitcast", x, detail=_number_type(front, dtype)),
    "rl.cast": _cast,
    "rl.clip": _clip,
    "rl.fma": lambda front, x, y, z: front.apply("fma", x, y, z),
    "rl.in_every_lane": lambda front, test: front.let("every", test),
    "rl.round_down": lambda front, x: front.apply("round", x, detail="floor"),
    "rl.where": _where,
    "rl.zeros": _zeros,
}
