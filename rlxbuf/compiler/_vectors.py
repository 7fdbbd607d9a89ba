"""A planned block as C on the vectors of csrc/portable/vector, as ISPC runs it.

A mask says which places are running. Each masked branch, loop and function has its own, and a jump takes its places out
of all those that it leaves. Code runs only while some place does, so a uniform value is always one that a lane would
work out. A failed check keeps the lowest place that failed, and goes on with those below it, which may fail later.
"""

from __future__ import annotations

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rlxbuf.compiler._builder import constant
from rlxbuf.compiler._c import literal
from rlxbuf.compiler._ir import FLOATS, JUMPS, Block, Cell, Const, Statement, Var, concrete, walk
from rlxbuf.compiler._plan import Plan, is_seldom

if TYPE_CHECKING:
    from rlxbuf.compiler._scalars import Scalars

ALL = "RLX_ALL"
EFFECTS = ("store", "update", "sum")
_MODULAR = ("add", "sub", "mul", "neg", "and", "or", "xor", "invert", "select")  # low bits need only low bits
_TESTS = ("lt", "le", "gt", "ge", "eq", "ne", "within")
_OF_MASKS = {"and": "{} & {}", "and_then": "{} & {}", "or": "{} | {}", "or_else": "{} | {}", "xor": "{} ^ {}"}
_OF_MASKS |= {"not": "m_not({})", "select": "m_select({}, {}, {})", "ne": "{} ^ {}", "eq": "m_not({} ^ {})"}
_MOST_UNGUARDED = 12  # statements in a branch that costs less to run for no place than to test


@dataclass
class Frame:
    mask: str
    end: str  # a label, for when no place is left
    ends: tuple[str, ...] = ()  # the jumps that go no further
    is_thinned: bool = False  # since the last test of its mask


class Masks(ABC):
    """Values, branches and loops. `_vector_memory` adds loads and stores, and what runs alone."""

    def __init__(self, out: Scalars, plan: Plan) -> None:
        self.out, self.plan, self.spread = out, plan, plan.spread
        self.frames: list[Frame] = []
        self.hit = out.declare("int", out.fresh("hit"))  # the lowest place that has failed, or -1
        self.kept: set[Var | Cell] = set()  # what has a copy for each vector of a tile
        self.tile_at = "tile_at"  # which of those this is
        self.retreat = ""  # in code for whole vectors: a label at which to begin again, with masks, if a check fails
        self.lane = "lane"  # of the first place
        self.list = ""  # if the places are not neighbours: an array with the distance of each from the first lane
        self.first_sets: set[object] = set()

    # Values

    @property
    def mask(self) -> str:
        return self.frames[-1].mask

    def kind(self, thing: Var | Cell) -> str:
        return "i32" if thing in self.plan.narrow else concrete(thing.type)

    def name(self, thing: Var | Cell) -> str:
        """A vector; or for a value with a step, that of the first place."""
        kind, name = self.kind(thing), self.out.name(("kept" if thing in self.kept else self, thing), "x")
        kind = "i64" if not self.spread.varies(thing) else "vmask" if kind == "bool" else f"v{kind}"
        if thing in self.kept:
            return f"{self.out.declare_for_tile(kind, name)}[{self.tile_at}]"
        return self.out.declare(kind, name)

    def first(self, var: Var) -> str:
        """A value that does not vary, at the first place."""
        return self.out.value(var) if self.spread.is_uniform(var) else self.name(var)

    def step(self, var: Var) -> str:
        step = self.spread.steps[var]
        assert step is not None
        terms = [
            " * ".join([literal(x % 2**64, "u64"), *(self.out.value(self.spread.factors[k]) for k in term)])
            for term, x in step.terms.items()
        ]
        return f"({' + '.join(terms) or '0ul'})"

    def vector(self, var: Var, kind: str = "") -> str:
        """``var`` as a vector, by default of its own type."""
        kind = kind or concrete(var.type)
        if self.spread.is_uniform(var):
            return f"{'m' if kind == 'bool' else f'v{kind}'}_splat({self.out.value(var)})"
        if not self.spread.varies(var):
            places = self.converted(f"vi32_load({self.list})" if self.list else "vi32_iota()", "i32", kind)
            steps = f"v{kind}_mul({places}, v{kind}_splat({self.step(var)}))"
            return f"v{kind}_add(v{kind}_splat({self.name(var)}), {steps})"
        return self.converted(self.name(var), self.kind(var), kind)

    def converted(self, text: str, source: str, kind: str) -> str:
        if source == "bool" != kind:
            return f"v{kind}_from_mask({text})"
        return text if source == kind else f"v{kind}_from_{source}({text}, {self.mask})"

    def lane_at(self, place: str) -> str:
        return f"{self.list}[{place}]" if self.list else place

    def at(self, var: Var, place: str) -> str:
        """``var`` at one place."""
        if not self.spread.varies(var):
            place = self.lane_at(place)
            return (
                self.first(var)
                if self.spread.is_uniform(var)
                else f"(i64)({self.name(var)} + {place} * {self.step(var)})"
            )
        return f"{'m' if var.type == 'bool' else f'v{self.kind(var)}'}_at({self.name(var)}, {place})"

    def _is_narrow(self, var: Var) -> bool:
        return var in self.plan.narrow or (isinstance(var, Const) and var.type == "i64" and abs(var.value) < 1 << 31)

    def _expression(self, statement: Statement) -> tuple[str, str]:
        """The text, and its type."""
        op, args, result = statement.op, statement.args, statement.var
        values = args[op == "select" :]
        kind = values[0].type
        if kind == "i64" and (all(map(self._is_narrow, values)) if op not in _MODULAR else self._is_narrow(result)):
            is_small = op not in ("shl", "shr") or 0 <= (constant(args[1]) or -1) < 32
            kind = "i32" if is_small and (op in (*_TESTS, "convert") or self._is_narrow(result)) else kind
        given = [self.vector(arg, "bool" if arg.type == "bool" else kind) for arg in args]
        if op == "convert":
            return self.converted(given[0], kind, self.kind(result)), self.kind(result)
        if kind == "bool":
            return _OF_MASKS[op].format(*given), kind
        if op == "within":
            if self._is_narrow(args[0]) and self.spread.is_uniform(args[1]):
                size = f"(u64){self.first(args[1])}"
                kind, given = "i32", [self.vector(args[0], "i32"), f"vi32_splat({size} >> 31 ? 1u << 31 : {size})"]
            return f"vu{kind[1:]}_lt({', '.join(f'v{kind}_as_u{kind[1:]}({each})' for each in given)})", "bool"
        if op == "rotate":
            return f"vu32_rotate({given[0]}, {constant(args[1])})", kind
        if op == "bitcast":
            return f"v{args[0].type}_as_{result.type}({self.vector(args[0])})", result.type
        if op in ("floordiv", "mod") and kind[1:] == "32" and (constant(args[1]) or 0) > 0:
            whole = f"v{kind}_floordiv_by({given[0]}, {self.first(args[1])})"
            return whole if op == "floordiv" else f"v{kind}_sub({given[0]}, v{kind}_mul({whole}, {given[1]}))", kind
        name, given = statement.detail if op == "round" else op, given + [self.mask] * (op in ("floordiv", "mod"))
        return f"v{kind}_{name}({', '.join(given)})", "bool" if op in _TESTS else kind

    # Statements

    def pieces(self, block: Block) -> Iterator[Block]:
        """Each statement, or run of those that go alone. Arithmetic that can come before such a run does not end it."""
        waiting, made, can_fail = list[Statement](), set[Var](), False
        for statement in block:
            if statement in self.plan.alone:
                waiting.append(statement)
                made.update(var for each in walk([statement]) for var in each.results)
                can_fail |= can_thin([statement])
                continue
            is_arithmetic = statement.results and not statement.blocks and statement.op not in ("load", "get")
            if waiting and (not is_arithmetic or can_fail or not made.isdisjoint(statement.args)):
                yield waiting
                waiting, made, can_fail = [], set(), False
            yield [statement]
        if waiting:
            yield waiting

    def piece(self, statements: Block) -> None:
        if statements[0] in self.plan.alone:
            self.alone(statements)
        else:
            self.out.note_line(statements[0])
            getattr(self, f"_write_{statements[0].op}", self._write_value)(statements[0])
        self._stop_if_empty()

    def block(self, block: Block) -> None:
        for piece in self.pieces(block):
            self.piece(piece)

    def run(self, block: Block) -> None:
        """Writes the plan's block, perhaps not for the first time."""
        self.first_sets.clear()
        self.block(block)

    @abstractmethod
    def alone(self, statements: Block) -> None: ...

    def _stop_if_empty(self) -> None:
        if self.frames[-1].is_thinned:
            self.out.line(f"if (!m_any({self.mask})) goto {self.frames[-1].end};")
            self.frames[-1].is_thinned = False

    @contextlib.contextmanager
    def frame(self, mask: str, *ends: str) -> Iterator[str]:
        """``mask`` may be `ALL` itself only for code that cannot fail or jump."""
        name = mask if mask == ALL and not self.frames and not ends else self.out.declare("vmask", self.out.fresh("m"))
        self.out.line(f"{name} = {mask};" * (name != mask))
        self.frames.append(Frame(name, self.out.fresh("end"), ends))
        yield name
        self.out.line(f"{self.frames.pop().end}:;")

    def _write_scalar(self, statement: Statement) -> None:
        """It has one value, or a step, and so is written as for one lane."""
        things = [var for var in (*statement.args, *statement.results) if not self.spread.is_uniform(var)]
        with self.out.renamed({var: self.name(var) for var in things}):
            self.out.statement(statement)

    def _write_value(self, statement: Statement) -> None:
        if not self.spread.varies(statement.var):
            return self._write_scalar(statement)
        text, kind = self._expression(statement)
        return self.out.line(f"{self.name(statement.var)} = {self.converted(text, kind, self.kind(statement.var))};")

    def _write_every(self, statement: Statement) -> None:
        self.out.line(f"{self.out.define(statement.var)} = m_covers({self.vector(statement.args[0])}, {self.mask});")

    def _write_call(self, statement: Statement) -> None:
        if self.spread.is_uniform(*statement.args):
            return self._write_scalar(statement)
        given = [self.mask, *map(self.vector, statement.args), *(f"&{self.name(var)}" for var in statement.results)]
        return self.out.line(f"{self.out.vector_routine(statement.detail)}({', '.join(given)});")

    def _write_get(self, statement: Statement) -> None:
        if not self.spread.varies(cell := statement.detail):
            return self._write_scalar(statement)
        value = self.converted(self.name(cell), self.kind(cell), self.kind(statement.var))
        return self.out.line(f"{self.name(statement.var)} = {value};")

    def _write_set(self, statement: Statement) -> None:
        if not self.spread.varies(cell := statement.detail):
            return self._write_scalar(statement)
        below = [each for each, _ in self.spread.paths[statement][self.spread.homes[cell] :]]
        is_first = cell not in self.first_sets and all(each.op == "if" for each in below)
        self.first_sets.add(cell)
        value = self.vector(statement.args[0], self.kind(cell))
        return self.assign(
            self.name(cell), self.kind(cell), value, is_first or not self.spread.masked.intersection(below)
        )

    def assign(self, name: str, kind: str, value: str, is_free: bool = False) -> None:
        """``is_free`` says that the other places hold nothing that is needed."""
        select = "m_select" if kind == "bool" else f"v{kind}_select"
        self.out.line(
            f"{name} = {value if is_free or self.mask == ALL else f'{select}({self.mask}, {value}, {name})'};"
        )

    def _write_check(self, statement: Statement) -> None:
        holds, *values = statement.args
        is_uniform = self.spread.is_uniform(holds)
        failing = self.mask if is_uniform else f"{self.mask} & m_not({self.vector(holds)})"
        with self.out.braces(f"if (RLX_RARELY({f'!{self.first(holds)}' if is_uniform else f'm_any({failing})'}))"):
            if self.retreat:
                return self.out.line(f"goto {self.retreat};")
            self.out.line(f"{self.hit} = __builtin_ctz(m_bits({failing}));")
            self.out.line(self.out.fault(statement, [self.at(value, self.hit) for value in values]))
            self.out.line(" ".join(self.dropping()))
            self._thin(self.frames)
            self._stop_if_empty()

    def dropping(self) -> list[str]:
        return [f"{frame.mask} &= m_first({self.hit});" for frame in self.frames]

    def _thin(self, frames: list[Frame]) -> None:
        for frame in frames:
            frame.is_thinned = True

    def narrow(self, test: str) -> None:
        self.out.line(f"{self.mask} &= {test};")
        self._thin(self.frames[-1:])
        self._stop_if_empty()

    def _write_if(self, statement: Statement) -> None:
        self.branch(statement, 0)
        self.branch(statement, 1)

    def branch(self, statement: Statement, side: int) -> None:
        block, (test,) = statement.blocks[side], statement.args
        if block and statement not in self.spread.masked:
            with self.out.braces(f"if ({'!' * side}{self.first(test)})"):
                self.block(block)
        elif block:
            with self.frame(f"{self.mask} & {f'm_not({self.vector(test)})' if side else self.vector(test)}") as mask:
                is_guarded = len(block) > _MOST_UNGUARDED or not all(map(self._is_harmless, block))
                is_taken = f"RLX_RARELY(m_any({mask}))" if is_seldom(statement) else f"m_any({mask})"
                with self.out.braces(f"if ({is_taken})" * is_guarded):
                    self.block(block)

    def _is_harmless(self, statement: Statement) -> bool:
        """Whether it is quick, and may run for no place at all."""
        if statement in self.plan.alone or statement in self.plan.groups or statement.blocks:
            return False
        if statement.op in ("load", "store"):
            return (
                not self.list and self.spread.step(statement.args[0]) == 1 and statement.detail.raw[1:] in ("32", "64")
            )
        is_uniform = not self.spread.varies(
            statement.detail if statement.op == "set" else (*statement.results, None)[0]
        )
        if statement.op in JUMPS or (statement.op == "convert" and statement.args[0].type not in FLOATS):
            return True
        return statement.op in (*_MODULAR, *_TESTS, *_OF_MASKS, "get", "min", "max", "abs", "bitcast") or (
            statement.op == "set" and not is_uniform
        )

    def _write_break(self, statement: Statement) -> None:
        around = [each for each, _ in self.spread.paths[statement] if each.op != "if"]
        target = next(each for each in reversed(around) if (each.op == "inline") == (statement.op == "return"))
        if target not in self.spread.masked:
            return self.out.statement(statement)
        left = self.frames[max(k for k, frame in enumerate(self.frames) if statement.op in frame.ends) : -1]
        self.out.line(" ".join(f"{frame.mask} &= m_not({self.mask});" for frame in left))
        self._thin(left)
        return self.out.line(f"{self.mask} = m_first(0); goto {self.frames[-1].end};")

    _write_continue = _write_return = _write_break

    def _write_inline(self, statement: Statement) -> None:
        with self.frame(self.mask, "return") if statement in self.spread.masked else self.out.function_body():
            self.block(statement.blocks[0])

    @contextlib.contextmanager
    def looping(self, statement: Statement) -> Iterator[None]:
        """Around the block of a loop or a row."""
        out, is_masked = self.out, statement in self.spread.masked
        with contextlib.ExitStack() as stack:
            outer = self.mask
            for index, count in itertools.zip_longest(statement.results, statement.args or [None]):
                if is_masked:
                    outer = stack.enter_context(self.frame(self.mask, "break"))
                if count is None or not self.spread.is_uniform(count):
                    counter = out.define(index) if index else ""
                    stack.enter_context(out.braces(f"for ({counter} = 0;; {counter}++)" if index else "for (;;)"))
                    if count:
                        out.line(f"{outer} &= vi64_lt(vi64_splat({counter}), {self.vector(count)});")
                else:
                    stack.enter_context(out.counting(index, self.first(count)))
                out.line(f"if (!m_any({outer})) break;" * is_masked)
                out.spend("W")
            if is_masked:
                stack.enter_context(self.frame(outer, "continue"))
            yield

    def _write_loop(self, statement: Statement) -> None:
        with self.looping(statement):
            self.block(statement.blocks[0])

    _write_for = _write_loop


def can_thin(block: Block) -> bool:
    return any(each.op == "check" for each in walk(block))


def whole_copies(plan: Plan, block: Block, effects: tuple[str, ...] = EFFECTS) -> int:
    """How many whole vectors to run side by side, with no mask, before the rest; 0 for none.

    A failed check starts its vector again, so none may follow an effect. Two vectors hide each other's latencies.
    """
    inner = list(walk(block))
    size = sum(20 if each.op == "call" else 1 for each in inner)
    first_effect = next((k for k, each in enumerate(block) if any(e.op in effects for e in walk([each]))), len(block))
    if can_thin(block[first_effect:]) or can_thin([each for each in inner if each in plan.alone]):
        return 0
    has_chain = any(each.op in ("call", "div", "sqrt") for each in block) and len(block) > len(inner) / 2
    sets_shared = any(each.op in ("set", "fold") and plan.spread.is_uniform(cell_of(each)) for each in inner)
    has_locals = any(each.op == "store" and each.detail.is_local for each in inner)
    return 2 if has_chain and not sets_shared and not has_locals and size <= 800 else int(size <= 150)


def cell_of(statement: Statement) -> Cell:
    return statement.detail.cell if statement.op == "fold" else statement.detail  # type: ignore[no-any-return]
