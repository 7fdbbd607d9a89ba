"""Finds the stores that only add to what is there, or the like, and lays out the scratch that they need.

Integers, minima and maxima come out the same in any order. Floats do not, so each statement that adds them becomes a
Sum: its terms are gathered by blocks of lanes, and reach the buffer when all lanes have run.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from rlxbuf.compiler._builder import Builder, constant
from rlxbuf.compiler._facts import CALL, LANE
from rlxbuf.compiler._ir import FLOATS, NARROW_FLOATS, Block, Code, Memory, Statement, Sum, Var, walk, width
from rlxbuf.compiler._owners import Access
from rlxbuf.compiler._source import Position
from rlxbuf.compiler._symbolic import Walk
from rlxbuf.dtypes._sizes import AnySize, combine, product

MAX_PLACES = 64  # statements that sum floats, buffers that are accumulated otherwise, and Distinct parameters

# A lane keeps its own sums if they are few. Otherwise the lanes of a smaller block add to the same ones, in turn.
MOST_OWN_SUMS, OWN_SUMS_BLOCK, SHARED_SUMS_BLOCK = 32, 256, 32

_KINDS = {"add": "add", "sub": "add", "or": "or", "and": "and", "xor": "xor", "min": "min", "max": "max"}


class Updates:
    def __init__(self, code: Code, build: Builder, facts: Walk) -> None:
        self._code, self._build, self._facts = code, build, facts
        self.replaced: dict[Statement, Block] = {}
        statements = list(walk(code.body))
        self._made_by = {each.var: each for each in statements if each.results}
        self._uses = Counter(arg for each in statements for arg in each.args)
        self._block_of = {inner: block for each in statements for block in each.blocks for inner in block}

    def _step(self, load: Access, store: Access) -> tuple[Statement, Var] | None:
        """The operation between a load and the store that follows it, and its other operand."""
        read, write = load.statement, store.statement
        if (read.op, write.op) != ("load", "store") or load.indices != store.indices:
            return None
        step = self._made_by.get(write.args[-1])
        if step is None or step.op not in _KINDS or read.var not in step.args[: 1 if step.op == "sub" else 2]:
            return None
        if self._uses[read.var] > 1 or self._uses[step.var] > 1 or self._block_of[read] is not self._block_of[write]:
            return None
        return step, step.args[step.args[0] is read.var]

    def take(self, memory: Memory, accesses: list[Access]) -> bool:
        """Whether ``memory`` is only ever updated in one way. If so, this notes the statements to replace."""
        pairs = list(zip(accesses[::2], accesses[1::2], strict=False))
        steps = [found for pair in pairs if (found := self._step(*pair))]
        if 2 * len(steps) != len(accesses) or len({_KINDS[step.op] for step, _ in steps}) > 1:
            return False
        for (load, store), (step, term) in zip(pairs, steps, strict=True):
            write, kind = store.statement, _KINDS[step.op]
            _check_type(memory, kind, term, write.at)
            detail: Sum | Memory
            if kind == "add" and memory.type in FLOATS:
                op, detail = "sum", self._sum(memory, store)
            else:
                op, detail = "update", memory
                kind = {"max": "or", "min": "and"}.get(kind, kind) if memory.type == "bool" else kind
                self._code.updated[memory] = kind, 0
            self.replaced[load.statement] = self.replaced[step] = []
            self.replaced[write] = [Statement(op, (*write.args[:-1], term), (), (detail, step.op), (), write.at)]
        return True

    def _sum(self, memory: Memory, store: Access) -> Sum:
        changes = [self._facts.changes(index) for index in store.indices]
        if LANE in changes:
            store.statement.at.refuse(
                f"lanes add floats to {memory.name} at an index that depends on the lane, and no quick order of "
                "addition gives the same bits on every device",
                "add integers, as in total[k] += round(v * 2**20) on an i64 buffer; or make each element of "
                f"{memory.name} a lane, which loops over the data",
            )
        shared = next((axis for axis, each in enumerate(changes) if each > CALL), len(changes))
        size, root = product(memory.sizes[shared:]), memory.root
        if memory.whole and shared < len(changes):  # it takes in the other fields, which stay as they are
            assert root.dtype is not None
            if shared < len(root.sizes):
                size = combine(product(root.sizes[shared:]), "*", root.dtype.itemsize * 8 // width(memory.type))
            else:
                size = constant(memory.strides[shared]) * memory.sizes[shared] * 8 // width(memory.type)
        self._code.sums.append(Sum(memory, shared, size))
        return self._code.sums[-1]

    def plan_scratch(self, distinct: dict[Memory, Position]) -> None:
        code = self._code
        if len(code.sums) + len(code.updated) + len(distinct) > MAX_PLACES:
            code.at.refuse(
                f"the program accumulates or scatters in more than {MAX_PLACES} places",
                "add to a variable first, and update the buffer once; or update a whole row in one statement",
            )
        if code.sums:
            are_few = sum(each.size if isinstance(each.size, int) else 1 << 63 for each in code.sums) <= MOST_OWN_SUMS
            code.sum_block = OWN_SUMS_BLOCK if are_few else SHARED_SUMS_BLOCK
        blocks = combine(combine(product(code.over), "+", code.sum_block - 1), "//", code.sum_block)
        for each in code.sums:
            each.start = code.scratch_bytes
            sums = _rounded(combine(combine(blocks, "*", each.size), "*", width(each.memory.type) // 8))
            code.scratch_bytes = combine(each.start, "+", combine(sums, "+", 64))
        for entries, at in distinct.items():
            code.distinct.append((entries, code.scratch_bytes, at))
            code.scratch_bytes = combine(code.scratch_bytes, "+", _rounded(combine(product(entries.sizes), "*", 16)))
        for memory, (kind, _) in code.updated.items():
            assert memory.root.dtype is not None
            code.updated[memory] = kind, code.copy_bytes
            copy = _rounded(combine(product(memory.root.sizes), "*", memory.root.dtype.itemsize))
            code.copy_bytes = combine(code.copy_bytes, "+", copy)
        known = len(code.setup)
        code.sizes |= {size: self._build.size(size) for size in self._sizes()}
        for statement in code.setup[known:]:
            statement.var.type = "i64"

    def _sizes(self) -> Iterator[AnySize]:
        code = self._code
        yield product(code.over)
        for each in code.sums:
            yield from (each.size, each.start)
        for entries, start, _ in code.distinct:
            yield from (product(entries.sizes), start)
        for memory, (_, start) in code.updated.items():
            yield from (product(memory.root.sizes), start)


def _rounded(size: AnySize) -> AnySize:
    return combine(combine(combine(size, "+", 63), "//", 64), "*", 64)


def _check_type(memory: Memory, kind: str, term: Var, at: Position) -> None:
    bits, root = width(memory.type), memory.root.dtype
    if memory.type == "bool" and (term.type != "bool" or kind in ("add", "xor")):
        at.refuse(f"lanes can update the bools of {memory.name} only with |= or &= of a bool", "declare it as i32")
    if memory.type in NARROW_FLOATS or bits == 4 or (kind == "add" and bits < 32):
        at.refuse(
            f"{memory.name} holds {memory.type}, which is too narrow for many lanes to update: whether a value fits, "
            "or how it rounds, would depend on their order",
            f"declare it as {'f32' if memory.type in NARROW_FLOATS else 'i32 or i64'}, and cast it after the call",
        )
    steps = [memory.offset, *(constant(stride) for stride in memory.strides[len(memory.root.shape) :])]
    if memory.whole and root and any(step % (bits // 8) for step in [root.alignment, *steps]):
        at.refuse(f"{memory.name} is not aligned, so many lanes cannot update it", "keep it in a buffer of its own")
