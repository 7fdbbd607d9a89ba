"""Builds the Program of a fused stage, as the compiler's IR.

Values travel as their bits, so `where` keeps NaN payloads, and only a comparison sees a value's own type. The code
holds no constant of the user's and no size but those of broadcasts, so it serves other graphs too.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from rlxbuf.buffer._buffer import Buffer
from rlxbuf.compiler import _passes
from rlxbuf.compiler._builder import Builder
from rlxbuf.compiler._ir import Code, Const, Parameter, Var
from rlxbuf.compiler._source import Function, Position
from rlxbuf.dtypes._dtype import BUILT_IN, DType
from rlxbuf.graph._ir import is_real
from rlxbuf.graph._stages import Stage
from rlxbuf.graph._values import Value
from rlxbuf.kernel._program import Program
from rlxbuf.kernel._python import IrProgram


class _Step(NamedTuple):
    """One value. That of a "constant" or a "load" is the next parameter's."""

    kind: str  # one of those, "compare" or "where"
    dtype: DType  # of a comparison, that of its operands
    operands: tuple[int, ...] = ()
    detail: Any = None  # a comparison's operator; for a broadcast load, its runs of axes


def word_of(dtype: DType) -> DType:
    """The unsigned type in which ``dtype`` is moved: one for a number, several for a record or a complex number."""
    return BUILT_IN[f"u{8 * min(dtype.alignment, 8)}"]


def _words(dtype: DType) -> int:
    return max(dtype.bits // word_of(dtype).bits, 1)


def fuse(stage: Stage, memory: dict[Value, Buffer]) -> tuple[Program, list[object]]:
    """The program that computes the stage's result, and its arguments."""
    root, steps, places = stage.members[-1], list[_Step](), dict[Value, int]()
    arguments: list[object] = [memory[root].view(word_of(root.dtype), (-1, _words(root.dtype))), root.count]

    def place(value: Value) -> int:
        if value not in places:
            if value.kind == "constant":
                step = _Step("constant", value.dtype)
                arguments.append(int.from_bytes(value.detail, "little"))
            else:
                is_broadcast = value.kind == "expand"
                step = _Step("load", value.dtype, (), _but_first_size(value.detail) if is_broadcast else None)
                arguments.append(memory[value.operands[0] if is_broadcast else value].view(word_of(value.dtype)))
            places[value] = len(steps)
            steps.append(step)
        return places[value]

    for member in stage.members:
        operands = tuple(map(place, member.operands))
        if member.kind != "copy":
            places[member] = len(steps)
            steps.append(_Step(member.kind, member.operands[-1].dtype, operands, member.detail))
    return _program(tuple(steps), root.dtype), arguments


def _but_first_size(runs: list[tuple[int, bool]]) -> tuple[tuple[int, bool], ...]:
    return tuple((size if k else 0, repeats) for k, (size, repeats) in enumerate(runs))


@lru_cache(maxsize=256)
def _program(steps: tuple[_Step, ...], dtype: DType) -> Program:
    words, function = _words(dtype), Function("<graph>", 1, ["def fused(): pass"])
    params = [Parameter("out", "Out", word_of(dtype), ("n", words)), Parameter("count", "Scalar", BUILT_IN["i64"])]
    for k, step in enumerate(steps):
        if step.kind in ("constant", "load"):
            role, shape = ("In", (f"n{k}",)) if step.kind == "load" else ("Scalar", ())
            params.append(Parameter(f"p{k}", role, word_of(step.dtype), shape))
    build = _Fusion(Code(Position(function, function.tree)))
    build.declare(tuple(params), ("n", words) if words > 1 else ("n",))
    lane, word = (*build.code.inputs, Const(0))[:2]
    if dtype.bits == 4:  # a lane owns a whole byte, whose spare half is zero
        last, even = build.let("sub", build.scalar(1), 1), build.let("mul", lane, 2)
        odd = build.let("add", even, 1)
        high = build.let("select", build.let("le", odd, last), build.value(steps, build.let("min", odd, last), word), 0)
        result = build.let("or", build.value(steps, even, word), build.let("shl", high, 4))
    else:
        result = build.value(steps, lane, word)
    stored = build.let("cast", result, detail=(str(word_of(dtype)), "unchecked"))
    build.emit("store", (lane, word, stored), detail=build.code.memories[0])
    return IrProgram("fused", _passes.settled(build.code, ["i", "k"]))


class _Fusion(Builder):
    def scalar(self, binding: int) -> Var:
        with self.inside(self.code.setup):
            return self.fresh("load", (), self.code.memories[binding])

    def value(self, steps: tuple[_Step, ...], index: Var, word: Var) -> Var:
        """One word of the last step's value at the flat ``index``."""
        made: list[Var] = []
        bindings = iter(range(2, len(self.code.params)))
        for step in steps:
            operands = [made[k] for k in step.operands]
            if step.kind == "constant":
                made.append(self.scalar(next(bindings)))
            elif step.kind == "load":
                made.append(self._load(next(bindings), step, index, word))
            elif step.kind == "where":
                made.append(self.let("select", self.let("truth", operands[0]), *operands[1:]))
            else:
                holds = self.let(step.detail, *(self._typed(operand, step.dtype) for operand in operands))
                made.append(self.let("cast", holds, detail=("u8", "unchecked")))
        return made[-1]

    def _typed(self, bits: Var, dtype: DType) -> Var:
        if str(dtype) == "bool":
            return self.let("truth", bits)
        return self.let("bitcast", self.let("cast", bits, detail=(f"u{dtype.bits}", "unchecked")), detail=str(dtype))

    def _load(self, binding: int, step: _Step, index: Var, word: Var) -> Var:
        memory, at = self.code.memories[binding], index if step.detail is None else self._source(step.detail, index)
        if step.dtype.bits == 4:
            pair = self.fresh("load", (self.let("shr", at, 1),), memory)
            half = self.let("select", self.let("truth", self.let("and", at, 1)), self.let("shr", pair, 4), pair)
            return self.let("and", half, 15)
        if not is_real(step.dtype):
            at = self.plus(self.times(at, Const(_words(step.dtype))), word)
        return self.fresh("load", (at,), memory)

    def _source(self, runs: tuple[tuple[int, bool], ...], index: Var) -> Var:
        """Where a broadcast takes a value from. The size of the first run is no matter, and is given as 0."""
        at: Var = Const(0)
        inner = stride = 1
        for size, repeats in reversed(runs):
            if not repeats:
                digit = self.let("floordiv", index, inner) if inner > 1 else index
                at = self.plus(at, self.times(self.let("mod", digit, size) if size else digit, Const(stride)))
                stride *= size
            inner *= size
        return at
