"""The code of one lane on the CPU. Its rows, and the loops that allow it, run as vectors along their length."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from rlxbuf.compiler._accumulate import OWN_SUMS_BLOCK
from rlxbuf.compiler._builder import constant, key_of
from rlxbuf.compiler._c import ZERO, Writer, combined, literal, neutral, routine_start
from rlxbuf.compiler._ir import COMBINING, Block, Code, Fold, Memory, Statement, Sum, Var, walk, width
from rlxbuf.compiler._passes import compiled_routine
from rlxbuf.compiler._plan import Plan, Planner, routine_plan, unit_bytes
from rlxbuf.compiler._simplify import MOST_PASSES
from rlxbuf.compiler._vector_memory import Vectors
from rlxbuf.compiler._vectors import ALL, EFFECTS, can_thin, whole_copies
from rlxbuf.dtypes._sizes import product

WIDEST = 16  # that W can be
_MOST_UNROLLED = 1000  # statements
_STREAMED_VALUES = 3 << 20  # RLX_STREAM_BYTES of them
_MOST_STREAMS = 4  # a processor combines the stores to only a few lines at a time
FUEL = 1 << 17  # passes of a loop between two looks for Ctrl-C


class Scalars(Writer):
    def __init__(self, code: Code, has_vectors: bool) -> None:
        self.planner, self.has_vectors, self.is_watched = Planner(code), False, False
        self.totals: dict[object, tuple[str, Memory, Var, str]] = {}  # vectors of updates, for the end of the call
        self.swept: Block = []  # the rows and loops that run as vectors along their length
        self.not_swept: Block = []
        self._spread: tuple[Plan, str, str] | None = None  # around this code: a plan for lanes, a place, a first lane
        self._vector_routines: set[str] = set()
        self._streamed = _results_to_stream(code)
        super().__init__(code)  # which writes the routines
        self.has_vectors = has_vectors

    def libm(self, name: str, statement: Statement) -> str:
        prototype = f"{statement.var.type} {name}({', '.join(arg.type for arg in statement.args)});"
        if prototype not in self.definitions:
            self.definitions.append(prototype)
        return name

    def spend(self, amount: str) -> None:
        if self.is_watched:
            is_out = f"RLX_RARELY((fuel -= {amount}) < 0)"
            self.line(f"if ({is_out} && (fuel = {FUEL}, run->must_stop(run))) return RLX_GAVE_UP;")

    # Memory

    def target(self, memory: Memory) -> str:
        """Where this thread's updates go."""
        return self.name((memory, "target"), "q")

    def streams(self, store: Statement, plan: Plan) -> str:
        """The test under which a store of whole vectors may go past the cache, or "" if it never does."""
        row = self._streamed.get(store, store)
        if row is store or plan.spread.step(store.args[0]) != 1 or plan.is_lanes != (row is None):
            return ""
        if row is None and plan.joined < len(self.code.over):
            return ""
        count = " * ".join(map(self.value, row.args[-plan.joined :])) if row else "1"
        is_large = f"(f64){self.size(product(self.code.over))} * ({count}) >= {_STREAMED_VALUES}"
        return f"may_stream && {is_large}{f' && ({count}) % 16 == 0' * bool(row)}"

    def update(self, memory: Memory, offset: str, term: str, base: str = "") -> None:
        how, element = self.code.updated[memory][0], self.element(memory, offset, base or self.target(memory))
        if memory.type == "bool":
            self.line(f"if ({'!' * (how == 'and')}{term}) {element} = {int(how == 'or')};")
        else:
            self.line(f"{element} = {combined(how, memory.raw, element, term)};")

    def running_total(self, memory: Memory, offset: Var, op: str) -> tuple[str, str]:
        """A vector that gathers updates, and a bool that says whether there were any."""
        key = memory, key_of(offset)
        if key not in self.totals:
            name = self.fresh("t")
            start = f"v{memory.raw}_splat({literal(neutral(op, memory.raw), memory.raw)})"
            self.declare(f"v{memory.raw}", name, start=start)
            self.totals[key] = name, memory, offset, op
        return self.totals[key][0], self.declare("bool", f"{self.totals[key][0]}_is_used")

    def add_totals(self) -> None:
        for name, memory, offset, op in self.totals.values():
            with self.braces(f"if ({name}_is_used)"):
                self.line(f"RLX_REDUCE({memory.raw}, i{memory.raw[1:]}, {op}, (&{name}), 1);")
                self.update(memory, self.value(offset), f"v{memory.raw}_at({name}, 0)")

    def address(self, memory: Memory, offset: str, base: str = "") -> str:
        if memory.is_local and not memory.whole:
            base = f"(char *)&{self.element(memory, '0')}"
        return f"({base or self.base(memory)} + (u64){offset} * {unit_bytes(memory)} + {memory.offset})"

    def spread_address(self, memory: Memory, offset: str, place: str) -> str:
        """In a local array of vector code, the places' copies of each value lie side by side."""
        array = self.declare("vi32", self.name((memory.root, "spread"), "a"), -(-memory.root.local_bytes // 4), ZERO)
        start = f"({offset} * {unit_bytes(memory)} + {memory.offset}) * W"
        return f"((char *){array} + {start} + {place} * {width(memory.raw) // 8})"

    def _is_spread(self, memory: Memory) -> bool:
        return self._spread is not None and memory.root in self._spread[0].spread.steps

    def element(self, memory: Memory, offset: str, base: str = "") -> str:
        if self._spread and self._is_spread(memory):
            return f"*({memory.raw} *){self.spread_address(memory, offset, self._spread[1])}"
        return super().element(memory, offset, base)

    def is_unaligned(self, memory: Memory) -> bool:
        return not self._is_spread(memory) and super().is_unaligned(memory)

    def term(self, each: Sum, element: str, lane: str) -> str:
        """What a lane adds to an element of a Sum. Each element has a block's terms, and room for a last vector."""
        room, number = OWN_SUMS_BLOCK + WIDEST, self.code.sums.index(each)
        terms = self.declare(each.memory.type, f"terms{number}", f"{each.size or 1} * {room}")
        return f"{terms}[{element} * {room} + (({lane}) & {OWN_SUMS_BLOCK - 1})]"

    def _write_sum(self, statement: Statement, base: str, offset: str, term: str) -> None:
        place = f"{self.own_sums(statement, base)}[{offset}]"
        if self._spread:
            place = self.term(statement.detail, offset, f"{self._spread[2]} + {self._spread[1]}")
        self.line(f"{place} += {term};")

    # Between scalars and vectors

    @contextlib.contextmanager
    def one_place(self, plan: Plan, place: str, lane: str, failed: str) -> Iterator[None]:
        outer = self._spread, self.failed, self.has_vectors
        self._spread, self.failed = (plan, place, lane) if plan.is_lanes else self._spread, failed
        self.has_vectors &= plan.is_lanes
        yield
        self._spread, self.failed, self.has_vectors = outer

    def vector_routine(self, name: str) -> str:
        if name not in self._vector_routines:
            self._vector_routines.add(name)
            code, plan = compiled_routine(name), routine_plan(name)
            with self.another_function():
                outer, self.planner, self.is_watched = (self.planner, self.is_watched), plan.planner, False
                vectors = Vectors(self, plan)
                for k, var in enumerate(code.inputs):
                    self.line(f"{vectors.name(var)} = in{k};")
                with vectors.frame("mask"):
                    vectors.block(plan.block)
                    for k, var in enumerate(code.outputs):
                        self.line(f"*out{k} = {vectors.vector(var)};")
                formals = [f"v{var.type} in{k}" for k, var in enumerate(code.inputs)]
                formals += [f"v{var.type} *out{k}" for k, var in enumerate(code.outputs)]
                self.end_function(f"{routine_start(name)} rlx_vector_{name}(vmask mask, {', '.join(formals)})")
                self.planner, self.is_watched = outer
        return f"rlx_vector_{name}"

    # Rows

    def _plan_for(self, statement: Statement) -> Plan | None:
        plan = self.planner.row(statement) if self.has_vectors else None
        if plan and self._spread:
            inner = list(walk(plan.block))
            if any(
                each.op == "sum" or (each.op in ("load", "store") and self._is_spread(each.detail)) for each in inner
            ):
                self.planner.reasons[statement], plan = "it uses an array that vectors of lanes share", None
        self.not_swept += [statement] * (plan is None and not statement.at.function.is_library)
        return plan

    def _write_for(self, statement: Statement, count: str) -> None:
        if plan := self._plan_for(statement):
            self._along(statement, plan, [count])
        elif _walks_a_tuple(statement):
            with self.counting(statement.var, count, f'_Pragma("GCC unroll {MOST_PASSES}")'):
                self.block(statement.blocks[0])
        else:
            super()._write_for(statement, count)

    def _write_row(self, statement: Statement, *sizes: str) -> None:
        if plan := self._plan_for(statement):
            self._along(statement, plan, [*sizes])
        else:
            super()._write_row(statement, *sizes)

    def _along(self, statement: Statement, plan: Plan, sizes: list[str]) -> None:
        fold: Fold | None = statement.detail
        outer, count = len(sizes) - plan.joined, f"({' * '.join(sizes[-plan.joined :])})"
        self.swept.append(statement)
        vectors, known = Vectors(self, plan), [*map(constant, statement.args[-plan.joined :])]
        fixed = None if None in known else math.prod(known)
        with contextlib.ExitStack() as loops:
            for axis, index in enumerate(statement.results[:-1]):
                loops.enter_context(self.counting(index, sizes[axis] if axis < outer else "1"))
            if statement.op == "row":
                self.spend(count)
            if statement.op == "for" or not self._moves_bytes(vectors, count):
                self._sweep(vectors, count, fold, statement.op == "for", fixed)
        if fold:
            self._finish(vectors, fold, f"(rlx_slots({fixed}) + W - 1) / W" if fixed else "64 / W")

    def _moves_bytes(self, vectors: Vectors, count: str) -> bool:
        """Leaves a long copy, or a fill with one byte, to libc, which moves narrow values a register at a time."""
        block, spread = vectors.plan.block, vectors.spread
        *before, store = block
        loads = (
            [each for each in before if spread.varies(each.var)] if all(len(e.results) == 1 for e in before) else None
        )
        if store.op != "store" or loads is None or store.detail.whole or spread.step(store.args[0]) != 1:
            return False
        memory, value = store.detail, store.args[1]
        is_fill = not loads and spread.is_uniform(value) and width(memory.raw) == 8
        is_copy = [(each.op, each.var) for each in loads] == [("load", value)] and loads[0].detail.raw == memory.raw
        if width(memory.raw) not in (8, 16) or not (is_fill or (is_copy and spread.step(loads[0].args[0]) == 1)):
            return False
        if is_copy and loads[0].detail.whole:
            return False
        self.line(f"{vectors.name(vectors.plan.index)} = 0;")
        with self.braces(f"if ({count} > 0)"), vectors.frame(ALL):
            vectors.block([each for each in before if each not in loads])
            source = self.address(loads[0].detail, vectors.first(loads[0].args[0])) if loads else self.value(value)
            target, size = self.address(memory, vectors.first(store.args[0])), width(memory.raw) // 8
            self.line(f"__builtin_{'memmove' if loads else 'memset'}({target}, {source}, {count} * {size});")
        return True

    def _sweep(self, vectors: Vectors, count: str, fold: Fold | None, is_loop: bool, fixed: int | None) -> None:
        """A reduction takes 64 elements at a time, since a sum has that many slots. ``fixed`` is a constant count."""
        block, done = vectors.plan.block, self.declare("i64", self.fresh("k"))
        turn, is_checked = str(fixed if fixed in (16, 32, 48) else 64) if fold else "W", can_thin(block)
        self.line(f"{done} = 0, {vectors.hit} = -1;")
        if fold:
            vectors.start_fold(fold, "64 / W")
        is_short = whole_copies(vectors.plan, block, (*EFFECTS, "fold")) > 0 and not (fold and is_checked)
        careful = self.fresh("careful")
        for is_whole in [True] * is_short + [False]:
            vectors.retreat = careful * is_whole
            self.line(f"{careful}:;" * (not is_whole))
            with contextlib.ExitStack() as stack:
                stack.enter_context(
                    self.braces(f"for (; {done} {f'+ {turn} <=' if is_whole else '<'} {count}; {done} += {turn})")
                )
                if is_loop:
                    self.spend("W")
                start = done
                if fold:
                    vectors.slot = self.fresh("u")
                    self.line(f"{self.declare('i64', self.name((vectors, fold), 'k'))} = {done} >> 6;")
                    loop = f"for (int {vectors.slot} = 0; {vectors.slot} < {turn} / W; {vectors.slot}++)"
                    stack.enter_context(self.braces(f"RLX_UNROLLED {loop}" if is_short else loop))
                    start = f"({done} + {vectors.slot} * W)"
                    stack.enter_context(self.braces(f"if ({start} < {count})" * (not is_whole)))
                self.line(f"{vectors.name(vectors.plan.index)} = {start};")
                with vectors.frame(ALL if is_whole else f"m_up_to({count} - {start})"):
                    vectors.run(block)
                self.line(f"if (RLX_RARELY({vectors.hit} >= 0)) goto {self.failed};" * (is_checked and not is_whole))

    def _finish(self, vectors: Vectors, fold: Fold, used: str) -> None:
        kind, parts, result = "i32" if fold.type == "bool" else fold.type, vectors.parts(fold), self.define(fold.cell)
        if fold.kind == "argmax":
            self.line(f"{result} = v{kind}_argmax({parts}, {vectors.parts(fold, 'turns')});")
            return
        op = {"max": "or", "min": "and"}.get(fold.kind) if fold.type == "bool" else None
        self.line(f"RLX_REDUCE({kind}, i{kind[1:]}, {op or COMBINING[fold.kind]}, {parts}, {used});")
        self.line(f"{result} = v{kind}_at({parts}[0], 0);")


def _results_to_stream(code: Code) -> dict[Statement, Statement | None]:
    """The stores of 32-bit results that every lane makes and none reads, each with the row that it is in."""
    plain = {inner: None if inner is each else each for each in code.body for inner in (each, *_row_of(each))}
    others = {
        each.detail for each in walk(code.body) if each.op == "load" or (each.op == "store" and each not in plain)
    }
    found = {
        store: row
        for store, row in plain.items()
        if store.op == "store" and store.detail in code.memories and width(store.detail.raw) == 32
        if store.detail not in others
    }
    return found if len(found) <= _MOST_STREAMS else {}


def _row_of(statement: Statement) -> Block:
    return statement.blocks[0] if statement.op == "row" else []


def _walks_a_tuple(loop: Statement) -> bool:
    """A few passes over constants, such as directions on a board. Unrolled, each has its own tests and branches."""
    reads = any(each.op == "load" and each.detail.table for each in loop.blocks[0])
    return reads and _unrolled_size([loop]) <= _MOST_UNROLLED and (constant(loop.args[0]) or math.inf) <= MOST_PASSES


def _unrolled_size(block: Block) -> int:
    passes = [min(constant(each.args[0]) or 1, MOST_PASSES) if each.op == "for" else 1 for each in block]
    return sum(1 + count * sum(map(_unrolled_size, each.blocks)) for each, count in zip(block, passes, strict=True))
