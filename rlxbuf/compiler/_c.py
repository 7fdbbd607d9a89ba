"""Lowered IR as plain C, one lane at a time. `_cpu` and `_cuda` put the loops and the entry points around it.

No name or string of the user's reaches the text, apart from the letters and digits of the program's name.
"""

from __future__ import annotations

import contextlib
import math
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator

from rlxbuf.compiler._bounds import UNSIGNED
from rlxbuf.compiler._casts import typed
from rlxbuf.compiler._ir import (
    FLOATS,
    Block,
    Cell,
    Code,
    Const,
    Fold,
    Memory,
    Statement,
    Var,
    concrete,
    limits,
    width,
)
from rlxbuf.compiler._library import SELDOM
from rlxbuf.compiler._numbers import bitcast
from rlxbuf.compiler._passes import routines_of
from rlxbuf.compiler._sites import Site
from rlxbuf.dtypes._sizes import AnySize

ZERO = "{0}"  # starts a number, a vector or an array
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}
_INFIX |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=", "and_then": "&&", "or_else": "||"}
_INFIX |= {"floordiv": "/", "mod": "%"}
_PLAIN = {
    "not": "!{0}",
    "invert": "~{0}",
    "select": "{0} ? {1} : {2}",
    "between": "{0}",
    "within": "(u64){0} < (u64){1}",
}
_PLAIN |= {"count": "rlx_count({0}, {1}, {2})", "every": "false", "rotate": "{0} << {1} | {0} >> (32 - {1})"}


def literal(value: float, kind: str) -> str:
    if kind == "bool":
        return "true" if value else "false"
    if kind in FLOATS and not math.isfinite(value):
        return f"rlx_u{kind[1:]}_as_{kind}({bitcast(value, kind, f'u{kind[1:]}'):#x}u)"
    if kind in FLOATS:
        text = re.sub(r"\.?0*p", "p", float(value).hex()) + "f" * (kind == "f32")
    else:
        suffix = "u" * (kind[0] == "u") + "l" * (width(kind) == 64)
        text = f"{value + 1}{suffix} - 1" if value == limits(kind)[0] != 0 else f"{value:d}{suffix}"
    return f"({text})" if text[0] == "-" else text


def symbol(code: Code) -> str:
    """The entry point's name, as profilers show it."""
    return f"rlx_kernel_{re.sub('[^0-9A-Za-z_]', '', code.at.function.name)[:80]}"


def routine_start(name: str) -> str:
    return f"{'RLX_SELDOM' if name in SELDOM else 'RLX_INLINE'} void"


def neutral(how: str, kind: str) -> float:
    """The value that changes nothing when it is combined with another in this way."""
    low, high = (-math.inf, math.inf) if kind in FLOATS else limits(kind)
    return {"min": high, "least": high, "max": low, "greatest": low, "and": -1 if low else high}.get(how, 0)


def combined(how: str, kind: str, old: str, term: str) -> str:
    """What an accumulated value of this type becomes."""
    if how in ("min", "max"):
        wide = "i32" if width(kind) < 32 else kind
        return f"rlx_is_{'less' if how == 'min' else 'greater'}_{wide}({term}, {old}) ? {term} : {old}"
    return f"({kind})((u{max(width(kind), 32)}){old} {_INFIX[how]} (u{max(width(kind), 32)}){term})"


class Writer(ABC):
    """Writes the functions of one source file. Each declares its variables first, since it jumps over them."""

    def __init__(self, code: Code) -> None:
        self.code, self.sites = code, list[Site]()
        self.definitions: list[str] = []
        self.most_values = 1  # of any fault
        self.failed = "failed"  # the label to go to after a fault
        self._names: dict[object, str] = {}
        self._renamed: dict[Var, str] = {}
        self._start_function()
        for name, routine in routines_of(code).items():
            self.block(routine.setup + routine.body)
            results = [f"{var.type} *out{k}" for k, var in enumerate(routine.outputs)]
            for k, var in enumerate(routine.outputs):
                self.line(f"*out{k} = {self.value(var)};")
            formals = ", ".join([*(f"{var.type} {self.value(var)}" for var in routine.inputs), *results])
            self.end_function(f"{routine_start(name)} rlx_call_{name}({formals})")

    # What differs between devices

    @abstractmethod
    def update(self, memory: Memory, offset: str, term: str) -> None: ...

    def spend(self, amount: str) -> None:  # noqa: B027
        """Before work that may be long."""

    # Text

    def _start_function(self) -> None:
        self._lines: list[str] = []
        self._declared: dict[str, dict[str, None]] = defaultdict(dict)
        self._taken_as_set: dict[str, None] = {}
        self._depth, self._line_number = 1, 0
        self._exits: list[str] = []

    @contextlib.contextmanager
    def another_function(self) -> Iterator[None]:
        """For one that the function being written turns out to need."""
        outer = self._lines, self._declared, self._taken_as_set, self._depth, self._line_number, self._exits
        self._start_function()
        yield
        self._lines, self._declared, self._taken_as_set, self._depth, self._line_number, self._exits = outer

    def end_function(self, head: str) -> None:
        declarations = [
            f"    {kind} {', '.join(list(names)[start : start + 16])};"
            for kind, names in self._declared.items()
            for start in range(0, len(names), 16)
        ]
        declarations += [f"    RLX_IN_MEMORY({name});" for name in self._taken_as_set]
        self.definitions.append("\n".join([f"{head} {{", *declarations, *self._lines, "}\n"]))
        self._start_function()

    def line(self, text: str) -> None:
        if text:
            self._lines.append("    " * min(self._depth, 20) + text)

    @contextlib.contextmanager
    def braces(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def name(self, thing: object, letter: str = "v") -> str:
        """The underscore keeps it apart from the names of types, such as u64."""
        return self._names.setdefault(thing, f"{letter}_{len(self._names)}")

    def fresh(self, letter: str) -> str:
        return self.name(object(), letter)

    @contextlib.contextmanager
    def renamed(self, names: dict[Var, str]) -> Iterator[None]:
        self._renamed = names
        yield
        self._renamed = {}

    def declare(self, kind: str, name: str, count: int | str | None = None, start: str | None = None) -> str:
        """A variable starts as zero. An array has no ``start`` unless given one, so it must be filled before use.

        A blend or an `a && b` may read a value that no lane has set. It is then ignored, but if it were unset in C,
        gcc could take the whole result as undefined.
        """
        text, start = (name, start or ZERO) if count is None else (f"{name}[{count or 1}]", start)
        self._declared[kind][f"{text} = {start}" if start else text] = None
        return name

    def declare_for_tile(self, kind: str, name: str) -> str:
        """A vector for each part of a tile. Zeroing would slow small batches, so gcc is told that it is set."""
        self._taken_as_set[name] = None
        return self.declare(kind, name, "RLX_TILE / W")

    def define(self, var: Var | Cell) -> str:
        if isinstance(var, Var) and var in self._renamed:
            return self._renamed[var]
        return self.declare(concrete(var.type), self.name(var, "v" if isinstance(var, Var) else "c"))

    def value(self, var: Var) -> str:
        return (
            literal(var.value, concrete(var.type))
            if isinstance(var, Const)
            else self._renamed.get(var) or self.name(var)
        )

    def size(self, size: AnySize) -> str:
        return self.value(self.code.sizes[size])

    # Memory

    def base(self, memory: Memory) -> str:
        """A ``char *`` to the array that holds ``memory``."""
        root = memory.root
        if root.binding is not None:
            return f"p{root.binding}"
        if root.table is None:
            return f"(char *){self.declare('u64', self.name(root, 'a'), -(-root.local_bytes // 8))}"
        if root not in self._names:
            values = ", ".join(self._entry(value, root.raw) for value in root.table)
            self.definitions.append(f"RLX_TABLE {self._table_type(root)} {self.name(root, 't')}[] = {{{values}}};\n")
        return f"(char *){self.name(root)}"

    def _table_type(self, memory: Memory) -> str:
        return memory.raw.replace("f", "u")  # as bits, so that NaN and infinity are constants too

    def _entry(self, value: float, kind: str) -> str:
        return (
            f"{bitcast(typed(value, kind).value, kind, f'u{kind[1:]}'):#x}u"
            if kind in FLOATS
            else literal(int(value), kind)
        )

    def element(self, memory: Memory, offset: str, base: str = "") -> str:
        """An aligned element, as something that can be assigned to."""
        if memory.is_local and not memory.whole:  # declared in its own type, so that it can live in registers
            count = memory.local_bytes * 8 // width(memory.raw)
            return f"{self.declare(memory.raw, self.name(memory, 'a'), count)}[{offset}]"
        if memory.whole:
            return f"*({memory.raw} *)({base or self.base(memory)} + {offset} + {memory.offset})"
        return f"(({memory.raw} *){base or self.base(memory)})[{offset}]"

    def is_unaligned(self, memory: Memory) -> bool:
        size, record = width(memory.raw) // 8, memory.root.dtype
        if not memory.whole or not record:
            return False
        inner = [stride.value for stride in memory.strides[len(memory.root.shape) :] if isinstance(stride, Const)]
        return any(step % size for step in (record.alignment, memory.offset, *inner))

    def _load(self, memory: Memory, offset: str) -> str:
        if width(memory.raw) == 4:
            return f"rlx_load_{memory.raw}({self.base(memory)}, {offset})"
        if self.is_unaligned(memory):
            return f"rlx_load_{memory.raw}({self.base(memory)} + {offset} + {memory.offset})"
        return self.element(memory, offset)

    def _store(self, memory: Memory, offset: str, value: str) -> str:
        if width(memory.raw) == 4:
            return f"rlx_store_nibble({self.base(memory)}, {offset}, {value});"
        if self.is_unaligned(memory):
            return f"rlx_store_{memory.raw}({self.base(memory)} + {offset} + {memory.offset}, {value});"
        return f"{self.element(memory, offset)} = {value};"

    # Statements

    def block(self, block: Block) -> None:
        for statement in block:
            self.note_line(statement)
            self.statement(statement)

    def note_line(self, statement: Statement) -> None:
        if statement.at.line != self._line_number and not statement.at.function.is_library:
            self._line_number = statement.at.line
            self.line(f"/* line {statement.at.line} */")

    def statement(self, statement: Statement) -> None:
        args = [*map(self.value, statement.args)]
        if write := getattr(self, f"_write_{statement.op}", None):
            write(statement, *args)
        else:
            self.line(f"{self.define(statement.var)} = {self._expression(statement, args)};")

    def _expression(self, statement: Statement, args: list[str]) -> str:
        op, detail, kind = statement.op, statement.detail, statement.var.type
        source = statement.args[0].type if statement.args else ""
        unsigned, suffix = f"u{kind[1:]}", "f" * (kind == "f32")
        if op in _PLAIN:
            return _PLAIN[op].format(*args)
        if op in ("get", "load"):
            return self.define(detail) if op == "get" else self._load(detail, args[0])
        if op in ("convert", "bitcast"):
            return f"({kind}){args[0]}" if op == "convert" else f"rlx_{source}_as_{kind}({args[0]})"
        if op in ("least", "greatest"):
            return combined("min" if op == "least" else "max", kind, *args)
        if op in ("min", "max"):
            a, b = args
            wins = f"{b} {'<' if op == 'min' else '>'} {a}"
            return f"({wins}) | ({b} != {b}) ? {b} : {a}" if kind in FLOATS else f"{wins} ? {b} : {a}"
        if op in ("neg", "abs") and kind not in FLOATS:
            negated = f"({kind})(0 - ({unsigned}){args[0]})"
            return negated if op == "neg" else f"{args[0]} < 0 ? {negated} : {args[0]}"
        if op in ("floordiv", "mod") and kind[0] == "i" and detail != UNSIGNED:
            return f"rlx_{op}_{kind}({', '.join(args)})"
        if op in ("add", "sub", "mul", "shl", "floordiv", "mod") and kind[0] == "i":
            return f"({kind})(({unsigned}){args[0]} {_INFIX[op]} ({unsigned}){args[1]})"
        if op in _INFIX:
            return f"{args[0]} {_INFIX[op]} {args[1]}"
        if op == "neg":
            return f"-{args[0]}"
        if op == "libm":
            return f"{self.libm(detail + suffix, statement)}({', '.join(args)})"
        return f"RLX_MATH({'fabs' if op == 'abs' else detail if op == 'round' else op}{suffix})({', '.join(args)})"

    def libm(self, name: str, statement: Statement) -> str:
        return name

    def _write_set(self, statement: Statement, value: str) -> None:
        self.line(f"{self.define(statement.detail)} = {value};")

    def _write_store(self, statement: Statement, offset: str, value: str) -> None:
        self.line(self._store(statement.detail, offset, value))

    def _write_update(self, statement: Statement, offset: str, term: str) -> None:
        self.update(statement.detail, offset, term)

    def own_sums(self, statement: Statement, base: str) -> str:
        """The array that a lane adds this statement's terms to."""
        number = self.code.sums.index(statement.detail)
        if not isinstance(statement.args[0], Const):  # every lane has the same
            self.line(f"if (*base{number} != {base}) *base{number} = {base};")
        return f"own{number}"

    def _write_sum(self, statement: Statement, base: str, offset: str, term: str) -> None:
        self.line(f"{self.own_sums(statement, base)}[{offset}] += {term};")

    def _write_call(self, statement: Statement, *args: str) -> None:
        self.line(
            f"rlx_call_{statement.detail}({', '.join([*args, *(f'&{self.define(v)}' for v in statement.results)])});"
        )

    def _write_check(self, statement: Statement, holds: str, *values: str) -> None:
        self.line(f"if (RLX_RARELY(!{holds})) {{ {self.fault(statement, [*values])} goto {self.failed}; }}")

    def fault(self, check: Statement, values: list[str]) -> str:
        kinds = [var.type for var in check.args[1:]]
        words = [
            f"rlx_{kind}_as_u{kind[1:]}({value})" if kind in FLOATS else f"(u64){value}"
            for value, kind in zip(values, kinds, strict=True)
        ]
        site = Site.of(check.detail, check.at, len(self.code.over), kinds)
        return self.noted(site, [*map(self.size, self.code.over[1:]), *words])

    def noted(self, site: Site, words: list[str]) -> str:
        """Statements that leave the fault in ``site`` and ``values``."""
        self.sites.append(site)
        self.most_values = max(self.most_values, len(words))
        return f"site = {len(self.sites) - 1};{''.join(f' values[{k}] = {word};' for k, word in enumerate(words))}"

    def _write_if(self, statement: Statement, test: str) -> None:
        first, second = statement.blocks
        with self.braces(f"if ({test})" if first else f"if (!{test})"):
            self.block(first or second)
        if first and second:
            with self.braces("else"):
                self.block(second)

    def _write_loop(self, statement: Statement) -> None:
        with self.braces("for (;;)"):
            self.spend("1")
            self.block(statement.blocks[0])

    def counting(self, index: Var, count: str, pragma: str = "") -> contextlib.AbstractContextManager[None]:
        name = self.define(index)
        return self.braces(f"{pragma} for ({name} = 0; {name} < {count}; {name}++)")

    def _write_for(self, statement: Statement, count: str) -> None:
        is_short = isinstance(statement.args[0], Const) and statement.args[0].value <= 1024
        if is_short:
            self.spend(count)
        with self.counting(statement.var, count):
            if not is_short:
                self.spend("1")
            self.block(statement.blocks[0])

    def _write_row(self, statement: Statement, *sizes: str) -> None:
        fold: Fold | None = statement.detail
        count = " * ".join(sizes)
        self.spend(count)
        if fold:
            result, position = self.define(fold.cell), self.declare("i64", self.name(fold, "k"))
            self.line(f"{result} = {int(fold.kind == 'all')}, {position} = 0;")
        if is_float_sum := fold and fold.kind == "sum" and fold.type in FLOATS:
            slots = self.declare(fold.type, self.name((fold, "slots"), "s"), 64)
            self.line(f"for (int k = 0; k < rlx_slots({count}); k++) {slots}[k] = 0;")
        with contextlib.ExitStack() as loops:
            for index, size in zip(statement.results, sizes, strict=True):
                loops.enter_context(self.counting(index, size))
            self.block(statement.blocks[0])
        if fold and is_float_sum:
            self.line(f"{result} = rlx_halve_{fold.type}({slots}, rlx_slots({count}));")

    def _write_fold(self, statement: Statement, term: str) -> None:
        fold, kind = statement.detail, statement.detail.type
        result, position = self.name(fold.cell), self.name(fold)
        if fold.kind == "argmax":
            best = self.declare(kind, self.name((fold, "best")))
            is_better = f"!{position} || {term} > {best} || ({term} != {term} && {best} == {best})"
            self.line(f"if ({is_better}) {best} = {term}, {result} = {position};")
        elif fold.kind == "sum" and kind in FLOATS:
            self.line(f"{self.name((fold, 'slots'))}[{position} & 63] += {term};")
        elif fold.kind in ("min", "max"):
            self.line(f"{result} = !{position} ? {term} : {combined(fold.kind, kind, result, term)};")
        else:
            self.line(
                f"{result} = {combined({'sum': 'add', 'any': 'or', 'all': 'and'}[fold.kind], kind, result, term)};"
            )
        self.line(f"{position}++;")

    @contextlib.contextmanager
    def function_body(self) -> Iterator[None]:
        self._exits.append(self.fresh("end"))
        yield
        self.line(f"{self._exits.pop()}:;")

    def _write_inline(self, statement: Statement) -> None:
        with self.function_body():
            self.block(statement.blocks[0])

    def _write_return(self, statement: Statement) -> None:
        self.line(f"goto {self._exits[-1]};")

    def _write_break(self, statement: Statement) -> None:
        self.line(f"{statement.op};")

    _write_continue = _write_break

    # Parts that both devices use

    def begin(self, dims: list[str]) -> None:
        """The start of any function over the whole call: the sizes, and where each Sum lies in ``scratch``."""
        for var, given in zip(self.code.dims.values(), dims, strict=True):
            self.line(f"{self.define(var)} = {given};")
        self.block(self.code.setup)
        for number, each in enumerate(self.code.sums):
            kind, start = each.memory.type, self.size(each.start)
            self.line(f"{self.declare('i64', f'*base{number}')[1:]} = (i64 *)(scratch + {start});")
            self.line(f"{self.declare(kind, f'*sums{number}')[1:]} = ({kind} *)(scratch + {start} + 64);")

    def split_lane(self, lane: str) -> None:
        """Sets the lane's indices from its number."""
        first, *others = self.code.inputs
        self.line(f"{self.define(first)} = {lane};")
        for index, size in reversed(list(zip(others, self.code.over[1:], strict=True))):
            outer = self.name(first)
            self.line(
                f"{self.define(index)} = (u64){outer} % {self.size(size)}, {outer} = (u64){outer} / {self.size(size)};"
            )

    def start_sums(self, are_own: bool) -> None:
        """Before a lane. It adds to ``own``: an array of its own, or else its block's part of the scratch."""
        for number, each in enumerate(self.code.sums):
            size, kind, block = self.size(each.size), each.memory.type, self.code.sum_block
            if are_own:
                assert isinstance(each.size, int)
                self.declare(kind, f"own{number}", each.size)
            else:
                self.line(f"{self.declare(kind, f'*own{number}')[1:]} = sums{number} + lane / {block} * {size};")
            when = "" if are_own else f"if (lane % {block} == 0) "
            self.line(f"{when}for (i64 k = 0; k < {size}; k++) own{number}[k] = ({kind})-0.0;")

    def add_total(self, number: int, total: str) -> None:
        """Adds the total of a Sum's element ``k`` to the buffer. One that no lane reached is -0.0, and is skipped."""
        memory, bits = self.code.sums[number].memory, width(self.code.sums[number].memory.type)
        bases = [each.args[0] for each in self.code.find("sum") if each.detail is self.code.sums[number]]
        base = self.value(bases[0]) if bases and isinstance(bases[0], Const) else f"*base{number}"
        offset = f"{base} + k * {bits // 8 if memory.whole else 1}"
        is_reached = f"rlx_f{bits}_as_u{bits}({total}) != (u{bits})1 << {bits - 1}"
        self.line(f"if ({is_reached}) {self.element(memory, offset)} += {total};")

    def entry_of(self, entries: Memory, position: str) -> str:
        return f"(u64){self._load(entries, position)}"
