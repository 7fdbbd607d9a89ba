"""The loops over a range of lanes on the CPU: one lane at a time, a vector at a time, or a tile at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from rlxbuf.compiler._accumulate import OWN_SUMS_BLOCK
from rlxbuf.compiler._plan import Plan
from rlxbuf.compiler._scalars import WIDEST, Scalars
from rlxbuf.compiler._tiles import TILE, Tiles, tiles_for
from rlxbuf.compiler._vector_memory import Vectors, in_turns, side_by_side
from rlxbuf.compiler._vectors import can_thin, whole_copies


class Lanes(Scalars):
    plan: Plan | None = None
    tiles: Tiles | None = None

    def lane_loops(self) -> int:
        """Writes them, and returns what a thread's share of the lanes should be a multiple of."""
        self.plan = self.planner.lanes() if self.has_vectors else None
        if self.plan is None:
            self._one_by_one()
            self.add_totals()
            return self.code.sum_block
        self.tiles = tiles_for(self, self.plan)
        vectors = self.tiles.vectors if self.tiles else Vectors(self, self.plan)
        self.plan = vectors.plan
        self.line(f"{vectors.hit} = -1;")
        with self._stretches(self.plan):
            self.tiles.write() if self.tiles else self._stretch(vectors)
        self.add_totals()
        is_wide = self.tiles and any(each.op == "for" for each in self.tiles.breaks)
        return max(self.code.sum_block, TILE if is_wide else WIDEST)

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
                self.line(f"for (int k = 0; k < {each.size}; k++) {self.term(each, 'k', 'lane')} = own{number}[k];")
            self._add_terms("lane + 1", "lane")
            sizes = map(self.size, code.over[1:])
            carries = [f"++{index} == {size} && !({index} = 0)" for index, size in zip(others, sizes, strict=True)]
            self.line(f"if ({' && '.join(reversed(carries))}) {first}++;" * bool(others))

    def _add_terms(self, reached: str, lane: str) -> None:
        """Adds up the terms of the block that holds ``lane``, once it has ended."""
        if self.code.sum_block == OWN_SUMS_BLOCK:
            with self.braces(f"if (({reached}) % {OWN_SUMS_BLOCK} == 0 || {reached} == end)"):
                for number, each in enumerate(self.code.sums):
                    given, kind = (
                        f"&{self.term(each, 'k', '0')}, ({reached} - 1) % {OWN_SUMS_BLOCK} + 1",
                        each.memory.type,
                    )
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
            limits = ["first + RLX_TILE"] * bool(self.tiles) + ["(first | 255) + 1"] * bool(code.sums)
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
            for each in code.sums:
                kind, loops = (
                    each.memory.type,
                    f"for (int k = 0; k < {each.size}; k++) for (lane = first; lane < last; lane += W)",
                )
                self.line(f"{loops} v{kind}_store(&{self.term(each, 'k', 'lane')}, v{kind}_splat(-0.0));")
            yield
            self._add_terms("last", "first")

    def _stretch(self, vectors: Vectors) -> None:
        block, hit = vectors.plan.block, vectors.hit
        self.line("lane = first;")
        if count := whole_copies(vectors.plan, block):
            with (
                self.braces(f"for (; lane + {count} * W <= last; lane += {count} * W)"),
                side_by_side(vectors, count, "careful") as copies,
            ):
                in_turns(copies, block)
        with self.braces("careful: for (; lane < last; lane += W)"):
            self.line(f"{vectors.name(vectors.plan.index)} = start + (lane - first);")
            with vectors.frame("m_up_to(last - lane)"):
                vectors.block(block)
            self.line(f"if (RLX_RARELY({hit} >= 0)) {{ lane += {hit}; goto failed; }}" * can_thin(block))
