"""Runs a program in phases, each over all the vectors of a tile of lanes. Two things call for it.

A loop that all lanes share may walk down the rows of a buffer. One vector at a time would then use one cache line of
each row, so the loop goes outside and each of its passes is a phase.

A costly branch, such as a reset, is often taken by few lanes. Those are listed as the tile goes by, with no jump to
mispredict, and then fill vectors of their own.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING

from rlxbuf.compiler._builder import constant
from rlxbuf.compiler._facts import as_form
from rlxbuf.compiler._ir import JUMPS, Block, Cell, Statement, Var, walk
from rlxbuf.compiler._plan import COSTLY, Plan
from rlxbuf.compiler._spread import Spread
from rlxbuf.compiler._vector_memory import Vectors, in_turns, side_by_side
from rlxbuf.compiler._vectors import EFFECTS, can_thin, cell_of, whole_copies

if TYPE_CHECKING:
    from rlxbuf.compiler._scalars import Scalars

TILE = 512  # RLX_TILE
_MOST_KEPT = 24  # values that wait on the stack between phases
_MOST_BRANCHES = 4


def tiles_for(out: Scalars, plan: Plan) -> Tiles | None:
    if any(each.op == "load" and each.detail.is_local for each in walk(plan.block)) or not Tiles(out, plan).breaks:
        return None
    cells = [thing for thing in Tiles(out, plan).crossing() if isinstance(thing, Cell)]
    wider = out.planner.lanes(cells)  # a uniform cell would be changed once for each vector
    tiles = Tiles(out, wider) if wider else None
    if tiles is None or not tiles.breaks:
        return None
    crossing = tiles.crossing()
    tiles.vectors.kept = {thing for thing in crossing if not tiles.plan.spread.is_uniform(thing)}
    is_sound = all(thing in tiles.vectors.kept for thing in crossing if isinstance(thing, Cell))
    return tiles if is_sound and sum(map(tiles.plan.spread.varies, crossing)) <= _MOST_KEPT else None


class Tiles:
    def __init__(self, out: Scalars, plan: Plan) -> None:
        self.out, self.plan, self.vectors = out, plan, Vectors(out, plan)
        self._spine: Block = []  # the program, with a last function in its place and a last `if` before its block
        self._gates: set[Statement] = set()  # such an `if`
        self._has_gaps = False  # whether a lane may have ended in a phase that has been written
        block = plan.block
        while block and self._wraps_the_rest(last := block[-1]):
            self._gates.update([last] * (last.op == "if"))
            self._spine += block if last.op == "if" else block[:-1]
            block = last.blocks[0]
        self._spine += block
        branches = [each for each in self._spine if self._rare_side(each) is not None][:_MOST_BRANCHES]
        self.breaks = [each for each in self._spine if each in branches or self._walks_rows(each)]

    def _wraps_the_rest(self, statement: Statement) -> bool:
        if statement not in self.plan.spread.masked or statement in self.plan.alone:
            return False
        is_gate = statement.op == "if" and not statement.blocks[1]
        return statement.op == "inline" or (is_gate and any(map(self._walks_rows, walk(statement.blocks[0]))))

    def _keeps_its_jumps(self, statement: Statement, block: Block) -> bool:
        for jump in (each for each in walk(block) if each.op in JUMPS):
            around = [each for each, _ in self.plan.spread.paths[jump]]
            inside = [each for each in around[around.index(statement) + 1 :] if each.op != "if"]
            if not any((each.op == "inline") == (jump.op == "return") for each in inside):
                return False
        return True

    def _walks_rows(self, loop: Statement) -> bool:
        spread = self.plan.spread
        if (
            loop.op != "for"
            or loop in spread.masked
            or loop in self.plan.alone
            or 0 <= (constant(loop.args[0]) or -1) < 16
        ):
            return False
        passes = Spread(loop.blocks[0], {loop.var: as_form(1)}, self.out.planner.made_by)
        offsets = [each.args[0] for each in walk(loop.blocks[0]) if each.op in ("load", "store")]
        walks = any(spread.step(offset) not in (0, None) and not passes.is_uniform(offset) for offset in offsets)
        return walks and self._keeps_its_jumps(loop, loop.blocks[0])

    def _rare_side(self, branch: Statement) -> int | None:
        """Which block of the statement to run for a list of lanes, if any."""
        if (
            branch.op != "if"
            or branch not in self.plan.spread.masked
            or branch in self.plan.alone
            or branch in self._gates
        ):
            return None
        costs = self.plan.costs[branch]
        side = costs.index(max(costs))
        return side if costs[side] >= COSTLY and self._keeps_its_jumps(branch, self._rare_block(branch, side)) else None

    def _rare_block(self, branch: Statement, side: int | None = None) -> Block:
        """Without its last `return`, which happens where its lanes are listed."""
        block = branch.blocks[self._rare_side(branch) or 0 if side is None else side]
        return block[:-1] if block[-1].op == "return" else block

    def crossing(self) -> list[Var | Cell]:
        """What more than one phase uses."""
        phases: dict[Statement, int] = {}
        phase, planner = 0, self.out.planner
        for statement in self._spine:
            phases |= dict.fromkeys([statement] if statement in self._gates else walk([statement]), phase)
            if statement in self.breaks:
                inner = statement.blocks[0] if statement.op == "for" else self._rare_block(statement)
                phases |= dict.fromkeys(walk(inner), phase + 1)
                phase += 2
        found = []
        for thing, readers in [*planner.readers.items()]:
            assert isinstance(thing, Var | Cell)
            makers = planner.setters[thing] if isinstance(thing, Cell) else [planner.made_by.get(thing)]
            if (
                all(maker in phases for maker in makers)
                and len({phases[each] for each in (*makers, *readers) if each}) > 1
            ):
                found.append(thing)
        return found

    # Text

    def write(self) -> None:
        """The lanes from ``first`` up to ``last``. After a fault, ``last`` is the lane that failed."""
        out, straight = self.out, list[Statement]()
        (
            out.declare("vmask", "masks", "RLX_TILE / W + 1"),
            out.declare("int", "tile_at"),
            out.declare("unsigned", "running"),
        )
        out.line(f"{out.declare('i64', 'lowest')} = -1;")
        out.line("for (int k = 0; k < (last - first) / W; k++) masks[k] = RLX_ALL;")
        out.line("masks[(last - first) / W] = m_first((last - first) % W);")
        for statement in self._spine:
            if statement not in self.breaks:
                straight.append(statement)
                continue
            if statement.op == "if":
                self._phase([*straight, statement])
                places = out.declare("i32", "list", "RLX_TILE + 16")
                out.line(f"{out.declare('int', 'listed')} = rlx_list({places}, taken, last - first);")
                self._rare_phase(statement)
            else:
                self._phase(straight)
                with out.braces("if (running)"), out.counting(statement.var, out.value(statement.args[0])):
                    out.spend("RLX_TILE")
                    self._phase(statement.blocks[0])
            straight = []
        if straight:
            self._phase(straight)
        out.line("if (lowest >= 0) { lane = lowest; goto failed; }")

    def _phase(self, block: Block, masks: str = "masks") -> None:
        out, vectors, hit = self.out, self.vectors, self.vectors.hit
        own = [each for statement in block for each in self._own_part(statement)]
        has_exit = any(each.op == "return" or each in self._gates for each in walk(block))
        keeps_lanes, careful = not has_exit and not can_thin(own), out.fresh("careful")
        count = 0 if has_exit or masks != "masks" else whole_copies(self.plan, own, (*EFFECTS, "set"))
        out.line("running = 0, lane = first, tile_at = 0;")
        if count:
            are_whole = " && ".join(
                [
                    f"lane + {count} * W <= last",
                    *(f"m_all(masks[tile_at + {k}])" for k in range(count) if self._has_gaps),
                ]
            )
            loop = f"for (; {are_whole}; lane += {count} * W, tile_at += {count}, running = 1)"
            with out.braces(loop), side_by_side(vectors, count, careful) as copies:
                self._statements(copies, block)
        self._has_gaps |= has_exit
        with out.braces(f"{careful}: for (; lane < last; lane += W, tile_at++)"):
            out.line(f"{vectors.name(self.plan.index)} = start + (lane - first);")
            if block and block[-1] in self.breaks:
                out.line(f"{out.declare('vmask', 'taken', 'RLX_TILE / W')}[tile_at] = m_first(0);")
            out.line(f"if (!m_any({masks}[tile_at])) continue;")
            with vectors.frame(f"{masks}[tile_at]", "return") as mask:
                self._statements([vectors], block)
            out.line(f"{'' if keeps_lanes else f'{masks}[tile_at] = {mask}, '}running |= m_bits({mask});")
            if can_thin(own):
                out.line(f"if (RLX_RARELY({hit} >= 0)) {{ {self._cut_at(f'lane + {hit}')} {hit} = -1; }}")

    def _cut_at(self, lane: str) -> str:
        return f"lowest = last = {lane}; masks[(last - first) / W] &= m_first((last - first) % W);"

    def _own_part(self, statement: Statement) -> Block:
        """What a phase runs of one of its statements."""
        if statement in self.breaks:
            return statement.blocks[not self._rare_side(statement)]
        return [] if statement in self._gates else [statement]

    def _statements(self, copies: list[Vectors], block: Block) -> None:
        for is_plain, statements in itertools.groupby(
            block, lambda each: each not in self._gates and each not in self.breaks
        ):
            if is_plain:
                in_turns(copies, [*statements])
                continue
            for statement, vectors in itertools.product(statements, copies):
                if statement in self._gates:
                    vectors.narrow(vectors.vector(statement.args[0]))
                else:
                    self._note(vectors, statement)

    def _note(self, vectors: Vectors, branch: Statement) -> None:
        """Runs the common side of the branch, and notes the lanes that take the other."""
        out, side, test = self.out, self._rare_side(branch) or 0, vectors.vector(branch.args[0])
        test, taken = (
            f"m_not({test})" if side else test,
            f"{out.declare('vmask', 'taken', 'RLX_TILE / W')}[{vectors.tile_at}]",
        )
        vectors.branch(branch, not side)
        out.line(f"{taken} = {vectors.mask} & {test};")
        if branch.blocks[side][-1].op == "return":
            vectors.narrow(f"m_not({test})")

    def _rare_phase(self, branch: Statement) -> None:
        out, block = self.out, self._rare_block(branch)
        plan = out.planner.listed(self.plan, block)
        if all(each in self.plan.alone for each in block):
            return self._for_the_list(replace(plan, alone=dict.fromkeys(block, "")))
        share = min(self.plan.costs[branch][self._rare_side(branch) or 0] / plan.vector / 2, 0.5)
        with out.braces(f"if (listed > (last - first) * {round(share * 64)} / 64 + 2)"):
            self._phase(block, "taken")
        with out.braces("else"):
            return self._for_the_list(plan)

    def _for_the_list(self, plan: Plan) -> None:
        out, outer, inner = self.out, self.vectors, list(walk(plan.block))
        vectors, done, place = Vectors(out, plan), out.declare("int", "done"), out.declare("int", "place")
        vectors.list, vectors.lane = f"(list + {done})", "first"
        made = {var for each in inner for var in each.results}
        cells = dict.fromkeys(cell_of(each) for each in inner if each.op in ("get", "set", "fold"))
        changed = {cell_of(each) for each in inner if each.op in ("set", "fold")}
        used: list[Var | Cell] = [*(var for each in inner for var in each.args), *cells]
        entering = [each for each in dict.fromkeys(used) if each in outer.kept and each not in made]
        leaving = outer.kept & {*made, *changed}
        vectors.first_sets.update(entering)
        out.line(f"{vectors.hit} = -1, {vectors.name(plan.index)} = start;")
        out.line("vi32_store(list + listed, vi32_splat(0));")
        with out.braces(f"for ({done} = 0; {done} < listed; {done} += W)"):
            with vectors.frame(f"m_up_to(listed - {done})") as mask:
                for thing in entering:
                    out.line(f"{vectors.name(thing)} = {self._fetched(thing, vectors)};")
                vectors.block(plan.block)
                for thing in sorted(leaving, key=outer.name):
                    with out.braces(f"RLX_EACH({place}, m_bits({mask}))"):
                        self._put_back(thing, vectors, place)
            if can_thin(plan.block):
                failed = f"first + {vectors.lane_at(vectors.hit)}"
                out.line(f"if (RLX_RARELY({vectors.hit} >= 0)) {{ {self._cut_at(failed)} break; }}")

    def _fetched(self, thing: Var | Cell, vectors: Vectors) -> str:
        array, kind = self.vectors.name(thing).partition("[")[0], vectors.kind(thing)
        if not self.plan.spread.varies(thing):
            assert isinstance(thing, Var)
            return f"{array}[list[0] / W] - list[0] / W * W * {vectors.step(thing)}"
        if kind == "bool":
            return f"m_gather({array}, {vectors.list}, {vectors.mask})"
        return f"v{kind}_gather_i32({array}, vi32_load({vectors.list}), sizeof({kind}), {vectors.mask})"

    def _put_back(self, thing: Var | Cell, vectors: Vectors, place: str) -> None:
        array, kind, lane = self.vectors.name(thing).partition("[")[0], vectors.kind(thing), vectors.lane_at(place)
        if not self.plan.spread.varies(thing):
            assert isinstance(thing, Var)
            self.out.line(f"{array}[{lane} / W] = {vectors.name(thing)} + {lane} / W * W * {vectors.step(thing)};")
        elif kind == "bool":
            self.out.line(f"m_put({array} + {lane} / W, {lane} % W, m_at({vectors.name(thing)}, {place}));")
        else:
            self.out.line(f"(({kind} *){array})[{lane}] = v{kind}_at({vectors.name(thing)}, {place});")
