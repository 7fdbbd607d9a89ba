"""The statements of vector code that reach memory or reduce a row, and those that run for each place alone."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import cast

from rlxbuf.compiler._c import ZERO, literal, neutral
from rlxbuf.compiler._ir import COMBINING, FLOATS, Block, Cell, Fold, Memory, Statement, Var, concrete, walk, width
from rlxbuf.compiler._plan import Group, unit_bytes
from rlxbuf.compiler._vectors import ALL, EFFECTS, Masks, can_thin, cell_of


class Vectors(Masks):
    slot = "0"  # along a row: which vector of each 64 elements this is

    # Loads and stores

    def _address(self, memory: Memory, offset: Var) -> str:
        if memory.root in self.spread.steps:
            return self.out.spread_address(memory, self.first(offset), "0")
        return self.out.address(memory, self.first(offset))

    def _read(self, raw: str, address: str, mask: str) -> str:
        return f"v{raw}_load({address})" if mask == ALL else f"v{raw}_load_some({address}, {mask})"

    def _put(self, raw: str, address: str, value: str, mask: str) -> None:
        self.out.line(
            f"v{raw}_store({address}, {value});" if mask == ALL else f"v{raw}_store_some({address}, {value}, {mask});"
        )

    def _from_the_end(self, memory: Memory, offset: Var) -> tuple[str, str]:
        """The address and the mask of values that run backwards."""
        address = f"{self._address(memory, offset)} - (W - 1) * {width(memory.raw) // 8}"
        return address, ALL if self.mask == ALL else f"m_reverse({self.mask})"

    def _write_load(self, statement: Statement) -> None:
        memory, (offset,), var = statement.detail, statement.args, statement.var
        if not self.spread.varies(var):
            return self._write_scalar(statement)
        if statement in self.plan.groups:
            return self._load_group(self.plan.groups[statement], statement)
        raw, kind, step = memory.raw, var.type, 0 if self.list else (self.spread.step(offset) or 0) * unit_bytes(memory)
        if self.mask == ALL and step == width(raw) // 8 and self._is_lanes_row(memory):
            self.out.line(f"rlx_read_ahead({self._address(memory, offset)});")
        if memory.root in self.spread.steps:
            text = self._read(raw, self._address(memory, offset), ALL)
        elif width(raw) == 4:
            text = f"v{raw}_load_some({self.out.base(memory)}, {self.first(offset)}, {self.mask})"
        elif step == width(raw) // 8:
            text = self._read(raw, self._address(memory, offset), self.mask)
        elif step == -width(raw) // 8:
            text = f"v{kind}_reverse({self._read(raw, *self._from_the_end(memory, offset))})"
        elif memory.table and width(raw) == 32:
            found = (
                f"vi32_look_up({self.out.base(memory)}, {len(memory.table)}, {self.vector(offset, 'i32')}, {self.mask})"
            )
            text = f"vi32_as_{kind}({found})"
        else:
            text = self._gathered(memory, offset)
        return self.out.line(f"{self.name(var)} = {self.converted(text, kind, self.kind(var))};")

    def _is_lanes_row(self, memory: Memory) -> bool:
        """Whether this runs along the lane's own row of a buffer, so that the next lanes read what follows it."""
        return not self.plan.is_lanes and not memory.is_local and memory.root.sizes[:1] == self.out.code.over[:1]

    def _gathered(self, memory: Memory, offset: Var) -> str:
        raw, unit, step = memory.raw, unit_bytes(memory), self.spread.step(offset)
        if step is not None and abs(step) < 1 << 20:
            places = f"vi32_load({self.list})" if self.list else "vi32_iota()"
            return f"v{raw}_gather_i32({self._address(memory, offset)}, {places}, {step * unit}, {self.mask})"
        kind, start = self.kind(offset), self.out.address(memory, "0")
        text = f"v{raw}_gather_{kind}({start}, {self.vector(offset, kind)}, {unit}, {self.mask})"
        if memory.whole or not self.out.planner.is_near(self.plan, offset):
            return text
        whole = self._read(raw, self.out.address(memory, self.at(offset, "0")), ALL)
        return f"(rlx_follow({self.vector(offset)}, {self.mask}) ? {whole} : {text})"

    def _write_store(self, statement: Statement) -> None:
        memory, (offset, value) = statement.detail, statement.args
        if statement in self.plan.groups:
            return self._store_group(self.plan.groups[statement], statement)
        raw, kind, text = memory.raw, value.type, self.vector(value)
        if width(raw) == 4:
            return self.out.line(
                f"rlx_store_nibbles({self.out.base(memory)}, {self.first(offset)}, {text}, {self.mask});"
            )
        if self.mask == ALL and (streams := self.out.streams(statement, self.plan)):
            return self.out.line(f"vi32_stream({self._address(memory, offset)}, v{kind}_as_i32({text}), {streams});")
        if memory.root in self.spread.steps:
            address = self._address(memory, offset)
            return self._put(raw, address, f"v{kind}_select({self.mask}, {text}, v{raw}_load({address}))", ALL)
        if self.spread.step(offset) == -width(raw) // 8 // unit_bytes(memory):
            address, mask = self._from_the_end(memory, offset)
            return self._put(raw, address, f"v{kind}_reverse({text})", mask)
        return self._put(raw, self._address(memory, offset), text, self.mask)

    def _layout(self, group: Group, statement: Statement) -> tuple[str, str, dict[Statement, int]]:
        """The first arguments of rlx_load_rows and rlx_store_rows, the array of columns, and each member's column."""
        start = min(group.members)
        columns = {member: (place - start) // 4 for place, member in group.members.items()}
        used = sum((3 if width(member.detail.raw) == 64 else 1) << column for member, column in columns.items())
        address = f"{self._address(statement.detail, statement.args[0])} - {4 * columns[statement]}"
        return (
            f"{address}, {group.words}, {used}",
            self.out.declare("vi32", self.out.fresh("r"), group.words, ZERO),
            columns,
        )

    def _load_group(self, group: Group, statement: Statement) -> None:
        if statement is next(iter(group.members.values())):
            start, words, columns = self._layout(group, statement)
            self.out.line(f"rlx_load_rows({start}, {words}, {self.mask});")
            for member, column in columns.items():
                kind, bits = member.var.type, f"{words}[{column}]"
                bits = f"vi64_of_words({bits}, {words}[{column + 1}])" if width(kind) == 64 else bits
                self.out.line(f"{self.name(member.var)} = vi{kind[1:]}_as_{kind}({bits});")

    def _store_group(self, group: Group, statement: Statement) -> None:
        if statement is next(reversed(group.members.values())):
            start, words, columns = self._layout(group, statement)
            self.out.line(f"{' = '.join(f'{words}[{k}]' for k in range(group.words))} = vi32_splat(0);")
            for member, column in columns.items():
                kind = member.args[1].type
                bits = f"v{kind}_as_i{kind[1:]}({self.vector(member.args[1])})"
                halves = [f"vi32_lows({bits})", f"vi32_highs({bits})"] if width(kind) == 64 else [bits]
                self.out.line(" ".join(f"{words}[{column + k}] = {half};" for k, half in enumerate(halves)))
            self.out.line(f"rlx_store_rows({start}, {words}, {self.mask});")

    # Accumulation

    def _write_update(self, statement: Statement) -> None:
        memory, (offset, term), out = statement.detail, statement.args, self.out
        how, kind = out.code.updated[memory][0], memory.raw
        op = COMBINING.get(how, how)
        if memory.type == "bool":
            changes = f"vi32_{'ne' if how == 'or' else 'eq'}({self.vector(term)}, vi32_splat(0))"
            with out.braces(f"if (m_any({self.mask} & {changes}))"):
                out.update(memory, self.first(offset), str(int(how == "or")))
        elif self.spread.is_uniform(offset):
            total, is_used = out.running_total(memory, offset, op)
            self.assign(total, kind, f"v{kind}_{op}({total}, {self.vector(term)})")
            out.line(f"{is_used} = true;")
        else:
            address = out.address(memory, self.first(offset), out.target(memory))
            self._put(
                kind, address, f"v{kind}_{op}({self._read(kind, address, self.mask)}, {self.vector(term)})", self.mask
            )

    def _write_sum(self, statement: Statement) -> None:
        (base, offset, term), kind = statement.args, statement.detail.memory.type
        address = f"{self.out.own_sums(statement, self.first(base))} + {self.first(offset)}"
        if self.plan.is_lanes:
            address = f"&{self.out.term(statement.detail, self.first(offset), self.lane)}"
            old = self._read(kind, address, ALL)
            self._put(
                kind, address, f"v{kind}_select({self.mask}, v{kind}_add({old}, {self.vector(term)}), {old})", ALL
            )
        else:
            self._put(
                kind, address, f"v{kind}_add({self._read(kind, address, self.mask)}, {self.vector(term)})", self.mask
            )

    # Reductions. Across lanes each place has a row of its own; along a row, each has a share of the one.

    @property
    def _turn_type(self) -> str:
        """Of where an argmax has found a value. Along a row it counts in 64s, and the row's size is limited."""
        return "i64" if self.plan.is_lanes else "i32"

    def parts(self, fold: Fold, what: str = "parts") -> str:
        kind = f"v{self._turn_type if what == 'turns' else 'i32' if fold.type == 'bool' else fold.type}"
        count = "64 / W" if not self.plan.is_lanes else 64 if (fold.kind, what) == ("sum", "parts") else 1
        return self.out.declare(kind, self.out.name((self, fold, what), "s"), count)

    def start_fold(self, fold: Fold, count: str) -> None:
        kind = "i32" if fold.type == "bool" else fold.type
        start = literal(neutral(COMBINING.get(fold.kind, "greatest"), fold.type), kind)
        turns = f"{self.parts(fold, 'turns')}[k] = v{self._turn_type}_splat(0), " * (fold.kind == "argmax")
        self.out.line(f"for (int k = 0; k < {count}; k++) {turns}{self.parts(fold)}[k] = v{kind}_splat({start});")

    def _write_row(self, statement: Statement) -> None:
        fold, out = statement.detail, self.out
        if not fold:
            return self._write_loop(statement)
        is_float_sum = fold.kind == "sum" and fold.type in FLOATS
        sizes = [self.first(size) if self.spread.is_uniform(size) else "64" for size in statement.args]
        slots = f"rlx_slots({' * '.join(sizes)})" if is_float_sum else "1"
        self.start_fold(fold, slots)
        out.line(f"{out.declare('i64', out.name((self, fold), 'k'))} = 0;")
        self._write_loop(statement)
        result = f"{self.parts(fold)}[0]"
        if is_float_sum:
            step = f"{self.parts(fold)}[k] = v{fold.type}_add({self.parts(fold)}[k], {self.parts(fold)}[k + half])"
            out.line(f"for (int half = {slots} / 2; half; half /= 2) for (int k = 0; k < half; k++) {step};")
        elif fold.kind == "argmax":
            result = f"{self.parts(fold, 'turns')}[0]"
        elif fold.type == "bool":
            result = f"vi32_ne({result}, vi32_splat(0))"
        return self.assign(self.name(fold.cell), concrete(fold.cell.type), result)

    def _write_fold(self, statement: Statement) -> None:
        fold, position = statement.detail, self.out.name((self, statement.detail), "k")
        kind = "i32" if fold.type == "bool" else fold.type
        slot = f"{position} & 63" if self.plan.is_lanes and fold.kind == "sum" and kind in FLOATS else self.slot
        part, term = f"{self.parts(fold)}[{slot}]", self.vector(statement.args[0], kind)
        if fold.kind == "argmax":
            turn = self._turn_type
            is_better = f"m_not(v{kind}_le({term}, {part})) & v{kind}_eq({part}, {part})"
            with self.frame(f"{self.mask} & {is_better}"):
                self.assign(part, kind, term)
                self.assign(f"{self.parts(fold, 'turns')}[{slot}]", turn, f"v{turn}_splat({position})")
        else:
            op = {"max": "or", "min": "and"}.get(fold.kind) if fold.type == "bool" else None
            self.assign(part, kind, f"v{kind}_{op or COMBINING[fold.kind]}({part}, {term})")
        self.out.line(f"{position}++;" * self.plan.is_lanes)

    # One place at a time

    def alone(self, statements: Block) -> None:
        """The statements become the code of one lane, inside a loop over the running places."""
        out, inner, spread = self.out, list(walk(statements)), self.spread
        made = dict.fromkeys(var for each in inner for var in each.results)
        changed = dict.fromkeys(cell_of(each) for each in inner if each.op in ("set", "fold"))
        cells = dict.fromkeys(cell_of(each) for each in inner if each.op in ("get", "set", "fold"))
        used = [var for each in inner for var in each.args if var not in made and not spread.is_uniform(var)]
        within = set(inner)
        self.first_sets.update(changed)
        leaving: list[Var | Cell] = [*made, *changed]
        leaving = [thing for thing in leaving if self._goes_out(thing, within)]
        entering: list[Var | Cell] = [*dict.fromkeys(used), *(cell for cell in cells if self._comes_in(cell, within))]
        arrays = {
            thing: self._spill(thing, thing in entering) for thing in (*entering, *leaving) if spread.varies(thing)
        }
        is_same = not used and spread.is_uniform(*cells, *made) and all(each.op not in EFFECTS for each in inner)
        place, failed = out.declare("int", out.fresh("at")), out.fresh("failed")
        places = f"m_bits({self.mask}){f' & -m_bits({self.mask})' * is_same}"
        restored: dict[Var | Cell, str] = {
            cell: out.declare(concrete(cell.type), out.fresh("c")) for cell in changed if spread.is_uniform(cell)
        }
        for thing, saved in restored.items():
            out.line(f"{saved} = {out.define(thing)};")
        loop = (
            f"for ({place} = 0; {place} < W; {place}++)"
            if self.mask == ALL and not is_same
            else f"RLX_EACH({place}, {places})"
        )
        with out.braces(loop), out.one_place(self.plan, self.lane_at(place), self.lane, failed):
            for thing in entering:
                value = f"{arrays[thing]}[{place}]" if thing in arrays else restored.get(thing)
                if value or not spread.is_uniform(thing):
                    out.line(f"{out.define(thing)} = {value or self.at(cast(Var, thing), place)};")
            out.block(statements)
            for thing in leaving:
                if thing in arrays:
                    out.line(f"{arrays[thing]}[{place}] = {out.define(thing)};")
                elif isinstance(thing, Var) and not spread.is_uniform(thing):
                    out.line(f"{self.name(thing)} = {out.define(thing)} - {self.lane_at(place)} * {self.step(thing)};")
        if can_thin(statements):
            out.line(f"if (false) {{ {failed}: {self.hit} = {place}; {' '.join(self.dropping())} }}")
            self._thin(self.frames)
        for thing in (thing for thing in leaving if thing in arrays):
            words = f"v{'i32' if thing.type == 'bool' else self.kind(thing)}_load({arrays[thing]})"
            out.line(f"{self.name(thing)} = {f'vi32_ne({words}, vi32_splat(0))' if thing.type == 'bool' else words};")

    def _comes_in(self, cell: Cell, within: set[Statement]) -> bool:
        return not within.issuperset(self.out.planner.setters[cell])

    def _goes_out(self, thing: Var | Cell, within: set[Statement]) -> bool:
        """What came in may be read by these same statements, in the next pass of a loop around them."""
        comes_back = isinstance(thing, Cell) and self._comes_in(thing, within)
        return comes_back or not within.issuperset(self.out.planner.readers[thing])

    def _spill(self, thing: Var | Cell, is_needed: bool) -> str:
        kind = "i32" if thing.type == "bool" else self.kind(thing)
        array = self.out.declare(kind, self.out.fresh("e"), "W", ZERO)
        if is_needed or isinstance(thing, Cell):
            self.out.line(f"v{kind}_store({array}, {self.converted(self.name(thing), self.kind(thing), kind)});")
        return array


@contextlib.contextmanager
def side_by_side(first: Vectors, count: int, retreat: str) -> Iterator[list[Vectors]]:
    """Writers for ``count`` whole vectors of lanes, from ``lane`` on."""
    with contextlib.ExitStack() as frames:
        copies = [Vectors(first.out, first.plan) for _ in range(count)]
        for number, each in enumerate(copies):
            each.kept, each.retreat, each.first_sets = first.kept, retreat, set(first.first_sets)
            each.tile_at, each.lane = f"tile_at + {number}", f"(lane + {number} * W)"
            first.out.line(f"{each.name(each.plan.index)} = start + ({each.lane} - first);")
            frames.enter_context(each.frame(ALL))
        yield copies


def in_turns(copies: list[Vectors], block: Block) -> None:
    for piece in copies[0].pieces(block):
        for each in copies:
            each.piece(piece)
