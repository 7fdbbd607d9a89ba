"""A lane that owns long rows, as CUDA for a whole warp.

All 32 threads run the lane's code with the same values, and deal out the elements of each long row. So loads and
stores are side by side, and a float sum keeps its order: thread t has the slots t and t + 32.
"""

from __future__ import annotations

import math

from rlxbuf.compiler._accumulate import SHARED_SUMS_BLOCK
from rlxbuf.compiler._builder import constant
from rlxbuf.compiler._c import Writer, combined, literal, neutral
from rlxbuf.compiler._facts import as_form
from rlxbuf.compiler._ir import FLOATS, Block, Code, Fold, Statement, walk, width
from rlxbuf.compiler._spread import Spread
from rlxbuf.dtypes._sizes import AnySize

WARP = 32
_COMBINING = {"sum": "add", "any": "or", "all": "and"}


def long_row(code: Code) -> tuple[AnySize, int] | None:
    """The size of a row along memory, and the least at which warps pay. Most lanes may skip one in a branch."""
    made_by = {var: each for each in walk(code.setup + code.body) for var in each.results}
    others = sum(1 for _ in walk(code.body)) - sum(sum(1 for _ in walk([row])) for row in code.find("row"))
    in_branch = {each for branch in code.find("if") for each in walk([branch]) if each.op == "row"}
    found = []
    for row in (each for each in code.find("row") if _can_share(code, each)):
        spread = Spread(row.blocks[0], {row.results[-1]: as_form(1)}, made_by)
        for access in (each for each in row.blocks[0] if each.op in ("load", "store")):
            if access.detail.binding is not None and spread.step(access.args[0]) in (1, -1):
                is_fixed = None not in map(constant, row.args)
                sizes = tuple(map(constant, row.args)) if is_fixed else access.detail.sizes[-len(row.args) :]
                fixed = math.prod(size for size in sizes if isinstance(size, int))
                size = next((size for size in reversed(sizes) if not isinstance(size, int)), 1)  # one that a call knows
                least = max(WARP, 2 * others * (row in in_branch))
                found += [(size, -(-least // fixed))] if fixed else []
    return min(
        ((size, least) for size, least in found if not isinstance(size, int) or size >= least),
        key=lambda pair: (pair[1], not isinstance(pair[0], int)),
        default=None,
    )


def _can_share(code: Code, row: Statement) -> bool:
    last = row.blocks[0][-1]
    if last.op == "store":
        return not last.detail.is_local and (width(last.detail.raw) > 4 or len(row.args) == 1)
    return last.op in ("fold", "update") or (last.op == "sum" and code.sum_block == SHARED_SUMS_BLOCK)


class Warps(Writer):
    """Its code is for a warp while ``is_warp`` is set. That needs the thread's number in the warp as ``place``."""

    is_warp = False

    def __init__(self, code: Code) -> None:
        self.shared_rows: Block = []
        super().__init__(code)

    def statement(self, statement: Statement) -> None:
        is_shared_sum = statement.op == "sum" and self.code.sum_block == SHARED_SUMS_BLOCK
        if not self.is_warp:
            super().statement(statement)
        elif statement.op == "row" and _can_share(self.code, statement):
            self._share(statement)
        elif statement.op == "update" or is_shared_sum:
            with self.braces("if (!place)"):
                super().statement(statement)
        else:
            is_shared_store = statement.op == "store" and not statement.detail.is_local
            self.line("__syncwarp();" * is_shared_store)  # the others have read what is there. Then all store alike
            super().statement(statement)

    def _share(self, row: Statement) -> None:
        *first, last = row.blocks[0]
        fold, count = row.detail, f"({' * '.join(map(self.value, row.args))})"
        start, failed, outer = self.declare("i64", self.fresh("k")), self.fresh("failed"), self.failed
        self.shared_rows.append(row)
        self.is_warp, self.failed = False, failed
        if fold:
            self._start_fold(fold)
        self.line("__syncwarp();" * (not fold))
        with self.braces(f"for ({start} = 0; {start} < {count}; {start} += {WARP})"):
            is_checked, is_inside = any(each.op == "check" for each in walk(first)), f"if ({start} + place < {count})"
            self.line(f"{self.declare('bool', 'has_failed')} = false;" * is_checked)
            with self.braces(is_inside):
                rest = f"(u64)({start} + place)"
                for index, size in reversed(list(zip(row.results, map(self.value, row.args), strict=True))):
                    self.line(f"{self.define(index)} = {rest}{f' % {size}' * (index is not row.results[0])};")
                    rest = f"{rest} / {size}"
                self.block(first)
                self.line(f"if (false) {{ {failed}: has_failed = true; }}" * is_checked)
            if is_checked:
                with self.braces("if (const unsigned failures = __ballot_sync(~0u, has_failed))"):
                    self.line(f"if (place == __ffs(failures) - 1) goto {outer};")
                    self.line("goto ended;")
            is_in_place = any(each.op == "load" and each.detail is last.detail for each in first)
            self.line("__syncwarp();" * is_in_place)
            is_packed = last.op == "store" and width(last.detail.raw) == 4  # then neighbours take turns with their byte
            for turn in ("place % 2 == 0", "place % 2") if is_packed else ("true",):
                with self.braces(f"{is_inside} if ({turn})"):
                    self._fold(fold, self.value(last.args[0]), start) if fold else self.statement(last)
                self.line("__syncwarp();" * is_packed)
        self._finish_fold(fold) if fold else self.line("__syncwarp();")
        self.is_warp, self.failed = True, outer

    def _parts(self, fold: Fold) -> tuple[str, str]:
        """A thread's share of the result; and its second slot, or where it found its best."""
        is_sum = fold.kind == "sum" and fold.type in FLOATS
        second = self.declare(fold.type if is_sum else "i64", self.name((fold, "second"), "s"))
        return self.declare(fold.type, self.name((fold, "part"), "s")), second

    def _start_fold(self, fold: Fold) -> None:
        (part, second), how = self._parts(fold), _COMBINING.get(fold.kind, "min" if fold.kind == "min" else "max")
        start = literal(neutral(how, fold.type), fold.type)
        self.line(f"{part} = {start}, {second} = {'place' if fold.kind == 'argmax' else 0};")

    def _fold(self, fold: Fold, term: str, start: str) -> None:
        part, second = self._parts(fold)
        if fold.kind == "argmax":
            self.line(f"if (!({term} <= {part}) && {part} == {part}) {part} = {term}, {second} = {start} + place;")
        elif fold.kind == "sum" and fold.type in FLOATS:
            self.line(f"if ({start} & {WARP}) {second} += {term}; else {part} += {term};")
        else:
            self.line(f"{part} = {combined(_COMBINING.get(fold.kind, fold.kind), fold.type, part, term)};")

    def _finish_fold(self, fold: Fold) -> None:
        (part, second), kind = self._parts(fold), fold.type
        is_float_sum = fold.kind == "sum" and kind in FLOATS
        self.line(f"{part} += {second};" * is_float_sum)
        with self.braces(f"for (int half = {WARP // 2}; half; half /= 2)"):
            self.line(f"const {kind} other = __shfl_xor_sync(~0u, {'+' * (kind == 'bool')}{part}, half);")
            if fold.kind == "argmax":
                self.line(f"const i64 position = __shfl_xor_sync(~0u, {second}, half);")
                is_tie = f"other == {part} || (other != other && {part} != {part})"
                wins = f"({is_tie}) ? position < {second} : !(other <= {part}) && {part} == {part}"
                self.line(f"if ({wins}) {part} = other, {second} = position;")
            else:
                how = _COMBINING.get(fold.kind, fold.kind)
                self.line(f"{part} = {f'{part} + other' if is_float_sum else combined(how, kind, part, 'other')};")
        self.line(f"{self.define(fold.cell)} = {second if fold.kind == 'argmax' else part};")
