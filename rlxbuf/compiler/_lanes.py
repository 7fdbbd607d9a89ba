"""The loops over a range of lanes on the CPU: one lane at a time, a vector at a time, or a tile at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from rlxbuf.compiler._accumulate import OWN_SUMS_BLOCK
from rlxbuf.compiler._builder import constant
from rlxbuf.compiler._facts import as_form
from rlxbuf.compiler._ir import JUMPS, Block, Cell, Statement, walk
from rlxbuf.compiler._plan import Plan
from rlxbuf.compiler._scalars import MOST_COPIED, Scalars
from rlxbuf.compiler._spread import Spread
from rlxbuf.compiler._vector_memory import Vectors
from rlxbuf.compiler._vectors import ALL, can_thin

_WIDEST, _TILE = 16, 512  # W and RLX_TILE
_MOST_KEPT = 24  # values that wait on the stack while a tile goes through a loop


class Lanes(Scalars):
    plan: Plan | None = None
    shared_loops: tuple[Statement, ...] = ()  # those that stay outside the lanes of a tile

    def lane_loops(self) -> int:
        """Writes them, and returns what a thread's share of the lanes should be a multiple of."""
        self.plan = plan = self.planner.lanes() if self.has_vectors else None
        if plan is None:
            self._one_by_one()
            return self.code.sum_block
        vectors = self._for_tiles(plan) or Vectors(self, plan)
        self.line(f"{vectors.hit} = -1;")
        with self._stretches(vectors.plan):
            (self._tile if self.shared_loops else self._stretch)(vectors)
        self.add_totals()
        return max(self.code.sum_block, _TILE if self.shared_loops else _WIDEST)

    def _one_by_one(self) -> None:
        code, are_own = self.code, self.code.sum_block == OWN_SUMS_BLOCK
        first, *others = map(self.name, code.inputs)
        self.split_lane("begin")
        with self.braces("for (lane = begin; lane < end; lane++)"):
            if not others:
                self.split_lane("lane")
            self.start_sums(are_own)
            self.block(code.body)
            for number, each in enumerate(code.sums if are_own else ()):
                self.line(f"for (int k = 0; k < {each.size}; k++) {self._terms(number)}[lane & 255] = own{number}[k];")
            self._add_terms("lane + 1", "lane")
            sizes = map(self.size, code.over[1:])
            carries = [f"++{index} == {size} && !({index} = 0)" for index, size in zip(others, sizes, strict=True)]
            self.line(f"if ({' && '.join(reversed(carries))}) {first}++;" * bool(others))

    def _terms(self, number: int) -> str:
        """Element k of a Sum, for each lane of a block, with room after it for the rest of a vector."""
        each, room = self.code.sums[number], OWN_SUMS_BLOCK + _WIDEST
        return f"({self.declare(each.memory.type, f'terms{number}', f'{each.size or 1} * {room}')} + k * {room})"

    def _add_terms(self, reached: str, lane: str) -> None:
        """Adds up the terms of the block that holds ``lane``, once it has ended."""
        if self.code.sum_block == OWN_SUMS_BLOCK:
            with self.braces(f"if (({reached}) % {OWN_SUMS_BLOCK} == 0 || {reached} == end)"):
                for number, each in enumerate(self.code.sums):
                    given, kind = f"{self._terms(number)}, ({reached} - 1) % {OWN_SUMS_BLOCK} + 1", each.memory.type
                    total = f"v{kind}_sum({given})" if self.has_vectors else f"rlx_sum_{kind}({given}, 1)"
                    place = f"sums{number}[{lane} / {OWN_SUMS_BLOCK} * {each.size} + k]"
                    self.line(f"for (int k = 0; k < {each.size}; k++) {place} = {total};")

    # Vectors

    @contextlib.contextmanager
    def _stretches(self, plan: Plan) -> Iterator[None]:
        """A loop over stretches of lanes, from ``first`` up to ``last``, in which only the plan's index changes."""
        code, outer = self.code, len(self.code.inputs) - plan.joined
        for name in "first", "last", "start":
            self.declare("i64", name)
        with self.braces("for (first = begin; first < end; first = last)"):
            limits = [f"first + {_TILE}"] * bool(self.shared_loops) + ["(first | 255) + 1"] * bool(code.sums)
            self.line("start = first, last = end;")
            if outer:
                turn = " * ".join(map(self.size, code.over[outer:]))
                self.split_lane("first")
                self.line(f"start = first % ({turn});")
                limits.append(f"first - start + {turn}")
            for index in code.inputs[outer:-1]:
                self.line(f"{self.define(index)} = 0;")
            for limit in limits:
                self.line(f"if (last > {limit}) last = {limit};")
            yield
            self._add_terms("last", "first")

    def _stretch(self, vectors: Vectors) -> None:
        block, is_checked = vectors.plan.block, can_thin(vectors.plan.block)
        size = sum(40 if each.op == "call" else 1 for each in walk(block))
        self.line("lane = first;")
        for is_whole in [True] * (not is_checked and size <= 2 * MOST_COPIED) + [False]:
            with self.braces(f"for (; lane {'+ W <=' if is_whole else '<'} last; lane += W)"):
                self.line(f"{vectors.name(vectors.plan.index)} = start + (lane - first);")
                for number, each in enumerate(self.code.sums):
                    kind, own = (
                        each.memory.type,
                        self.declare(each.memory.type, f"own{number}", f"{each.size or 1} * W"),
                    )
                    self.line(
                        f"for (int k = 0; k < {each.size}; k++) v{kind}_store({own} + k * W, v{kind}_splat(-0.0));"
                    )
                with vectors.frame(ALL if is_whole else "m_up_to(last - lane)"):
                    vectors.run(block)
                self.line(f"if (RLX_RARELY({vectors.hit} >= 0)) {{ lane += {vectors.hit}; goto failed; }}" * is_checked)
                for number, each in enumerate(self.code.sums):
                    kind, place = each.memory.type, f"{self._terms(number)} + (lane & 255)"
                    self.line(
                        f"for (int k = 0; k < {each.size}; k++) v{kind}_store({place}, v{kind}_load(own{number} + k * W));"
                    )

    # Tiles. If a loop that all lanes share walks down the rows of a buffer, one vector at a time would use a single
    # cache line of each row. So the loop goes outside, and each pass runs all the vectors of a tile.

    def _for_tiles(self, plan: Plan) -> Vectors | None:
        spine = _spine(plan)
        loops = [each for each in spine if self._walks_rows(plan, each)]
        if not loops or self.code.sums or any(each.op == "load" and each.detail.is_local for each in walk(plan.block)):
            return None
        phases, phase = {}, 0
        for statement in spine:
            phase += statement in loops
            phases |= dict.fromkeys(
                [statement] if statement.op == "if" and _is_last(plan, statement) else walk([statement]), phase
            )
            phase += statement in loops
        planner, kept = self.planner, set[object]()
        for thing, readers in planner.readers.items():
            makers = planner.setters[thing] if isinstance(thing, Cell) else [planner.made_by.get(thing)]  # type: ignore[call-overload]
            if all(maker in phases for maker in makers) and len({phases.get(each) for each in (*makers, *readers)}) > 1:
                kept.add(thing)
        wider = planner.lanes([thing for thing in kept if isinstance(thing, Cell)])
        if wider is None or _spine(wider) != spine or not all(self._walks_rows(wider, loop) for loop in loops):
            return None
        vectors = Vectors(self, wider)
        vectors.kept = {thing for thing in kept if not wider.spread.is_uniform(thing)}
        if len(vectors.kept) > _MOST_KEPT:
            return None
        self.plan, self.shared_loops = wider, tuple(loops)
        return vectors

    def _walks_rows(self, plan: Plan, loop: Statement) -> bool:
        if (
            loop.op != "for"
            or loop in plan.spread.masked
            or loop in plan.alone
            or 0 <= (constant(loop.args[0]) or -1) < 16
        ):
            return False
        inner = list(walk(loop.blocks[0]))
        passes = Spread(loop.blocks[0], {loop.var: as_form(1)}, self.planner.made_by)
        offsets = [each.args[0] for each in inner if each.op in ("load", "store")]
        walks = any(plan.spread.step(offset) not in (0, None) and not passes.is_uniform(offset) for offset in offsets)
        return walks and all(_is_inside(plan, each, loop) for each in inner if each.op in JUMPS)

    def _tile(self, vectors: Vectors) -> None:
        masks, straight = self.declare("vmask", "masks", "RLX_TILE / W"), list[Statement]()
        self.declare("int", "tile_at"), self.declare("unsigned", "running")
        self.line(f"{self.declare('i64', 'lowest')} = -1;")
        self.line(f"for (int k = 0; first + k * W < last; k++) {masks}[k] = m_up_to(last - first - k * W);")
        for statement in _spine(vectors.plan):
            if statement not in self.shared_loops:
                straight.append(statement)
                continue
            self._phase(vectors, straight)
            with self.braces("if (running)"), self.counting(statement.var, self.value(statement.args[0])):
                self.spend(str(_TILE))
                self._phase(vectors, statement.blocks[0])
            straight = []
        self._phase(vectors, straight)
        self.line("if (lowest >= 0) { lane = lowest; goto failed; }")

    def _phase(self, vectors: Vectors, block: Block) -> None:
        plan, hit = vectors.plan, vectors.hit
        is_light = not can_thin(block) and not any(
            each.op in ("return", "call") or _is_last(plan, each) for each in walk(block)
        )
        self.line("running = 0;")
        with self.braces("for (lane = first, tile_at = 0; lane < last; lane += W, tile_at++)"):
            self.line(f"{vectors.name(plan.index)} = start + (lane - first);")
            if is_light and sum(1 for _ in walk(block)) <= MOST_COPIED:
                with self.braces("if (m_all(masks[tile_at]))"):
                    with vectors.frame(ALL):
                        vectors.block(block)
                    self.line("running = 1; continue;")
            self.line("if (!m_any(masks[tile_at])) continue;")
            with vectors.frame("masks[tile_at]", "return") as mask:
                for statement in block:
                    if _is_last(plan, statement):
                        vectors.narrow(statement.args[0])
                    else:
                        vectors.block([statement])
            self.line(f"{'' if is_light else f'masks[tile_at] = {mask}, '}running |= m_bits({mask});")
            self.line(f"if (RLX_RARELY({hit} >= 0)) lowest = last = lane + {hit}, {hit} = -1;" * can_thin(block))


def _is_last(plan: Plan, statement: Statement) -> bool:
    """Whether it is a masked `if` around all the rest of the program."""
    path = [*(each for each, _ in plan.spread.paths[statement]), statement]
    blocks = [plan.block, *(each.blocks[0] for each in path[:-1])]
    return statement.op == "if" and all(_wraps(plan, each, block) for each, block in zip(path, blocks, strict=True))


def _wraps(plan: Plan, statement: Statement, block: Block) -> bool:
    is_open = statement.op == "inline" or (statement.op == "if" and not statement.blocks[1])
    return is_open and statement is block[-1] and statement in plan.spread.masked and statement not in plan.alone


def _spine(plan: Plan) -> Block:
    """The program's statements, with those inside a last `if` after it and those of a last function in its place."""
    spine, block = [], plan.block
    while block and _wraps(plan, block[-1], block):
        spine += block if block[-1].op == "if" else block[:-1]
        block = block[-1].blocks[0]
    return spine + block


def _is_inside(plan: Plan, jump: Statement, loop: Statement) -> bool:
    around = [each for each, _ in plan.spread.paths[jump]]
    return any(
        each.op != "if" and (each.op == "inline") == (jump.op == "return") for each in around[around.index(loop) + 1 :]
    )
