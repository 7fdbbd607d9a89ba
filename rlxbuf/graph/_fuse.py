"""Generates the Program of a fused stage.

Values travel as their bits, and floats are compared as integers. So one text serves every float format, `where` keeps
NaN payloads, and a flush-to-zero mode left by another library changes nothing. The text holds no name or constant of
the user's: only positions, and the sizes of broadcasts.
"""

from __future__ import annotations

from functools import lru_cache

from rlxbuf.buffer._buffer import Buffer
from rlxbuf.dtypes._dtype import BUILT_IN, DType
from rlxbuf.graph._ir import COMPARISONS, is_real
from rlxbuf.graph._stages import Stage
from rlxbuf.graph._values import Value
from rlxbuf.kernel._params import In, Out, Scalar
from rlxbuf.kernel._program import Program

# Of each float format, the largest magnitude that is not NaN.
_LARGEST = {
    "f4e2m1": 0x7,
    "f8e4m3": 0x7E,
    "f8e5m2": 0x7C,
    "f16": 0x7C00,
    "bf16": 0x7F80,
    "f32": 0x7F80_0000,
    "f64": 0x7FF0_0000_0000_0000,
}


def word_of(dtype: DType) -> DType:
    """The unsigned type in which ``dtype`` is moved: one for a number, several for a record or a complex number."""
    return BUILT_IN[f"u{8 * min(dtype.alignment, 8)}"]


def _words(dtype: DType) -> int:
    return max(dtype.bits // word_of(dtype).bits, 1)


def _source_index(runs: list[tuple[int, bool]]) -> str:
    terms, inner, stride = [], 1, 1
    for position, (size, repeats) in reversed(list(enumerate(runs))):
        if not repeats:
            terms.append(f"j / {inner}{f' % {size}' if position else ''} * {stride}")
            stride *= size
        inner *= size
    return " + ".join(terms) or "0"


def _comparison(op: str, dtype: DType, a: str, b: str) -> str:
    name, signed, sign = str(dtype), "i64" if dtype.bits == 64 else "i32", 1 << (dtype.bits - 1)
    if name == "bool":
        key = "({0} != 0)"
    elif name == "i4":
        key = "({0} ^ 8)"
    elif name in _LARGEST:
        magnitude = f"({signed})({{0}} & {sign - 1})"
        key = f"({{0}} >> {dtype.bits - 1} ? -{magnitude} : {magnitude})"
        ordered = " & ".join(f"({magnitude.format(x)} <= {_LARGEST[name]})" for x in (a, b))
        holds = f"{ordered} & ({key.format(a)} {COMPARISONS['eq' if op == 'ne' else op]} {key.format(b)})"
        return f"!({holds})" if op == "ne" else holds
    else:
        key = f"({name}){{0}}" if name[0] == "i" else "{0}"
    return f"{key.format(a)} {COMPARISONS[op]} {key.format(b)}"


class _Writer:
    """One statement for each value, at the flat index ``j``. A record's variable is a pointer to its words."""

    def __init__(self, memory: dict[Value, Buffer]) -> None:
        self.lines: list[str] = []
        self.params: list[tuple[bool, DType]] = []  # whether each is a scalar, and its type
        self.arguments: list[object] = []
        self._memory = memory
        self._variables: dict[Value, str] = {}

    def parameter(self, word: DType, argument: object) -> str:
        self.params.append((isinstance(argument, int), word))
        self.arguments.append(argument)
        return f"p{len(self.params) - 1}"

    def compute(self, value: Value) -> str:
        operands = [self._variables.get(operand) or self._load(operand) for operand in value.operands]
        if value.kind == "compare":
            return self._define(value, _comparison(value.detail, value.operands[0].dtype, *operands))
        return self._define(value, "{} ? {} : {}".format(*operands)) if value.kind == "where" else operands[0]

    def _load(self, value: Value) -> str:
        word = word_of(value.dtype)
        if value.kind == "constant":
            return self._define(value, self.parameter(word, int.from_bytes(value.detail, "little")))
        source, at = (value.operands[0], f"({_source_index(value.detail)})") if value.kind == "expand" else (value, "j")
        data = self.parameter(word, self._memory[source].view(word))
        if not is_real(value.dtype):
            return self._define(value, f"{data} + {at} * {_words(value.dtype)}")
        return self._define(
            value, f"{data}[{at} >> 1] >> ({at} & 1) * 4 & 15" if value.dtype.bits == 4 else f"{data}[{at}]"
        )

    def _define(self, value: Value, expression: str) -> str:
        name = self._variables[value] = f"v{len(self.lines)}"
        self.lines.append(f"const {word_of(value.dtype)} {'' if is_real(value.dtype) else '*'}{name} = {expression};")
        return name


def fuse(stage: Stage, memory: dict[Value, Buffer]) -> tuple[Program, list[object]]:
    """The program that computes the stage's result, and its arguments."""
    writer, root = _Writer(memory), stage.members[-1]
    result = [writer.compute(member) for member in stage.members][-1]
    text, word, words = "\n".join(writer.lines), word_of(root.dtype), _words(root.dtype)
    if root.dtype.bits == 4:  # an index owns a whole byte
        count = writer.parameter(BUILT_IN["i64"], root.count)
        body = (
            f"u8 pair = 0;\nfor (i64 j = 2 * i; j < 2 * i + 2 && j < {count}; j++) {{\n{text}\n"
            f"pair |= {result} << (j & 1) * 4;\n}}\nout[i] = pair;"
        )
    elif is_real(root.dtype):
        body = f"const i64 j = i;\n{text}\nout[i] = {result};"
    else:
        body = f"const i64 j = i;\n{text}\nfor (i64 k = 0; k < {words}; k++) out[i * {words} + k] = {result}[k];"
    return _program(body, tuple(writer.params), word, words), [memory[root].view(word, (-1, words)), *writer.arguments]


@lru_cache(maxsize=256)
def _program(body: str, params: tuple[tuple[bool, DType], ...], word: DType, words: int) -> Program:
    declared = [
        Scalar(f"p{k}", dtype) if is_scalar else In(f"p{k}", dtype, f"n{k}")
        for k, (is_scalar, dtype) in enumerate(params)
    ]
    body = f'#line 1 "generated"\n{body}'  # so that no warning about it reaches the user
    return Program("fused", [Out("out", word, ("n", words)), *declared], body=body, over="n")
