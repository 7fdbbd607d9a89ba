"""A program as C for the CPU: a loop over a range of lanes, and the hooks that csrc/body.c calls around it."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass

from rlxbuf.compiler._builder import constant
from rlxbuf.compiler._c import literal, neutral, symbol
from rlxbuf.compiler._ir import LOOPS, Block, Code, Memory, loaded
from rlxbuf.compiler._lanes import Lanes
from rlxbuf.compiler._scalars import FUEL
from rlxbuf.compiler._sites import Reporter, repeat_site
from rlxbuf.dtypes._sizes import product
from rlxbuf.toolchain import _sources

HOOKS = ("before", "after", "start_copies", "merge_copies")  # in the order of rlx_hook

_SHORT_LANE = 2000  # statements. A longer lane, or one of unknown length, must look out for Ctrl-C
_FORMALS = "void *const *args, const i64 *dims, i64 begin, i64 end, rlx_run *run"


@dataclass
class CpuSource:
    text: str
    symbol: str
    hooks: tuple[str | None, ...]
    may_take_long: bool
    lane_multiple: int
    reporter: Reporter
    writer: Lanes  # which knows what runs as vectors


def source(code: Code, has_vectors: bool) -> CpuSource:
    writer, is_long = _Cpu(code, has_vectors), may_take_long(code)
    multiple = writer.lanes(is_long)
    needed = code.distinct, code.sums, code.updated, code.updated
    hooks = tuple(writer.hook(name) if is_needed else None for name, is_needed in zip(HOOKS, needed, strict=True))
    uses_vectors = writer.plan or writer.swept or (has_vectors and code.sums)
    headers = _sources.read("lang.h") + (_sources.read("vector.h") if uses_vectors else "")
    text = "\n".join([headers, '#line 1 "generated"', *writer.definitions])
    return CpuSource(text, symbol(code), hooks, is_long, multiple, Reporter(tuple(writer.sites)), writer)


def may_take_long(code: Code) -> bool:
    return not _length(code.body) <= _SHORT_LANE


def _length(block: Block) -> float:
    total = 0.0
    for statement in block:
        counts = [math.inf if constant(arg) is None else constant(arg) for arg in statement.args]
        passes = 1 if statement.op not in LOOPS else math.inf if statement.op == "loop" else math.prod(counts)
        total += 1 + (passes * sum(map(_length, statement.blocks)) if passes > 0 and statement.blocks else 0)
    return total


class _Cpu(Lanes):
    def _copy_of(self, memory: Memory) -> str:
        return f"(run->copies + {self.size(self.code.updated[memory][1])})"

    def _begin(self) -> None:
        self.line("char *const scratch = run->scratch;" if self.code.scratch_bytes else "")
        self.line("u64 *const values = run->fault.values;")
        self.declare("i64", "lane"), self.declare("int", "site")
        self.begin([f"dims[{k}]" for k in range(len(self.code.dims))])

    def _end(self, name: str) -> None:
        """Compilers trust `restrict` only on parameters, and gcc forgets it when it inlines the function."""
        self.line("return 0;")
        self.line("failed: run->fault.lane = lane, run->fault.site = site;")
        self.line("return RLX_FAULTED;")
        count = len(self.code.params)
        pointers = "".join(f", char *__restrict__ p{k}" for k in range(count))
        formals = f"const i64 *dims, i64 begin, i64 end, rlx_run *run{pointers}"
        self.end_function(f"static __attribute__((noinline)) int {name}_of({formals})")
        self.line(f"return {name}_of(dims, begin, end, run{''.join(f', args[{k}]' for k in range(count))});")
        self.end_function(f'__attribute__((visibility("default"))) int {name}({_FORMALS})')

    def lanes(self, is_long: bool) -> int:
        self.line("if (begin == end) return 0;")
        self._begin()
        self.line(f"{self.declare('i64', 'fuel')} = {FUEL};")
        self.line("const bool may_stream = run->may_stream;" * bool(self._streamed))
        for memory in self.code.updated:
            self.declare("char", f"*{self.target(memory)}")
            self.line(f"{self.target(memory)} = run->copies ? {self._copy_of(memory)} : {self.base(memory)};")
        self.is_watched = is_long
        multiple = self.lane_loops()
        self.is_watched = False
        self._end(symbol(self.code))
        return multiple

    def hook(self, name: str) -> str:
        self._begin()
        getattr(self, f"_{name}")()
        self._end(f"rlx_{name}")
        return f"rlx_{name}"

    def _before(self) -> None:
        """Looks for repeats. A place in the table holds one more than the position of an entry, or 0."""
        for entries, start, at in self.code.distinct:
            count, entry = self.size(product(entries.sizes)), self.entry_of(entries, "lane")
            with self.braces(""):
                self.line(f"u64 *const table = (u64 *)(scratch + {self.size(start)});")
                self.line(f"for (i64 k = 0; k < 2 * {count}; k++) table[k] = 0;")
                with self.braces(f"for (lane = 0; lane < {count}; lane++)"):
                    self.line(f"if ((i64){entry} < 0) continue;" if entries.type[0] == "i" else "")
                    self.line(f"u64 place = rlx_place({entry}, {count});")
                    with self.braces(f"for (; table[place]; place = place + 1 == 2 * {count} ? 0 : place + 1)"):
                        words = [*map(self.value, entries.shape[1:]), entry, "table[place] - 1"]
                        failure = f"{{ {self.noted(repeat_site(entries, at), words)} goto failed; }}"
                        self.line(f"if ({self.entry_of(entries, 'table[place] - 1')} == {entry}) {failure}")
                    self.line("table[place] = lane + 1;")

    def _after(self) -> None:
        blocks = f"({self.size(product(self.code.over))} + {self.code.sum_block - 1}) / {self.code.sum_block}"
        for number, each in enumerate(self.code.sums):
            kind, size = each.memory.type, self.size(each.size)
            with self.braces(f"for (i64 k = 0; k < {size}; k++)"):
                self.line(f"const {kind} total = rlx_sum_{kind}(sums{number} + k, {blocks}, {size});")
                self.add_total(number, "total")

    def _each_element(self, memory: Memory, loops: contextlib.ExitStack) -> str:
        root = memory.root
        assert root.dtype is not None
        axes = [(self.size(product(root.sizes)), root.dtype.itemsize if memory.whole else 1)]
        axes += [(str(size), constant(stride)) for size, stride in zip(memory.sizes, memory.strides, strict=True)][
            len(root.sizes) :
        ]
        for axis, (size, _) in enumerate(axes):
            loops.enter_context(self.braces(f"for (i64 k{axis} = 0; k{axis} < {size}; k{axis}++)"))
        return " + ".join(f"k{axis} * {stride}" for axis, (_, stride) in enumerate(axes))

    def _start_copies(self) -> None:
        for memory, (how, _) in self.code.updated.items():
            with contextlib.ExitStack() as loops:
                element = self.element(memory, self._each_element(memory, loops), self._copy_of(memory))
                self.line(f"{element} = {literal(neutral(how, memory.type), loaded(memory.raw))};")

    def _merge_copies(self) -> None:
        for memory in self.code.updated:
            with contextlib.ExitStack() as loops:
                offset = self._each_element(memory, loops)
                self.update(memory, offset, self.element(memory, offset, self._copy_of(memory)), self.base(memory))
