"""A program as CUDA: a thread or a warp for each lane, and a second kernel for what comes before and after them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from rlxbuf.compiler._accumulate import OWN_SUMS_BLOCK, SHARED_SUMS_BLOCK
from rlxbuf.compiler._c import ZERO, combined, symbol
from rlxbuf.compiler._ir import Block, Code, Memory
from rlxbuf.compiler._sites import Reporter, repeat_site
from rlxbuf.compiler._warps import WARP, Warps, long_row
from rlxbuf.dtypes._sizes import AnySize, Size, product
from rlxbuf.toolchain import _sources

PHASES_SYMBOL = "rlx_phases"
_THREADS = OWN_SUMS_BLOCK  # BODY_THREADS


@dataclass
class CudaSource:
    text: str
    symbol: str
    phases_before: int
    phases_after: int
    block_lanes: tuple[int, int]  # how many lanes a block runs with threads, and with warps
    long_row: tuple[AnySize, int] | None  # the size of a row, and the least at which there are warps
    shared_rows: Block
    reporter: Reporter


def source(code: Code) -> CudaSource:
    writer = _Cuda(code)
    row = long_row(code)
    writer.lanes(row)
    before, after = writer.phases() if code.sums or code.distinct else (0, 0)
    headers = _sources.read("lang.h") + _sources.read("updates.h")
    text = "\n".join([headers, '#line 1 "generated"', *writer.definitions])
    block_lanes = _THREADS * _lanes_in_turn(code, False), _THREADS // WARP * _lanes_in_turn(code, True)
    return CudaSource(
        text, symbol(code), before, after, block_lanes, row, writer.shared_rows, Reporter(tuple(writer.sites))
    )


@dataclass
class MemberSource:
    text: str
    reporter: Reporter


def member_source(code: Code) -> MemberSource:
    """The two functions that csrc/portable/cuda/group.h calls for a program in a group."""
    writer = _Member(code)
    writer.lanes(long_row(code))
    writer.totals()
    return MemberSource("\n".join(writer.definitions), Reporter(tuple(writer.sites)))


def _lanes_in_turn(code: Code, is_warp: bool) -> int:
    """How many a thread or a warp runs. A block of sums must lie with one of them, or fill a block of threads."""
    return SHARED_SUMS_BLOCK if code.sum_block == SHARED_SUMS_BLOCK or (is_warp and code.sums) else 1


class _Cuda(Warps):
    _block = "(i64)blockIdx.x"  # which block of sums it has

    def update(self, memory: Memory, offset: str, term: str) -> None:
        how, element, kind = self.code.updated[memory][0], self.element(memory, offset), memory.raw
        if memory.type == "bool":  # every thread that stores has the same value
            self.line(f"if ({'!' * (how == 'and')}{term}) {element} = {int(how == 'or')};")
        elif how == "add":
            self.line(f"rlx_add(&{element}, {term});")
        else:
            assert memory.root.dtype is not None
            change = f"[=]({kind} old) {{ return ({kind})({combined(how, kind, 'old', term)}); }}"
            extent = f"{self.base(memory)}, {self.size(product(memory.root.sizes))} * {memory.root.dtype.itemsize}"
            self.line(f"rlx_update(&{element}, {change}, {extent}, launch);")

    def _begin(self) -> None:
        for k, param in enumerate(self.code.params):
            self.line(
                f"char *const p{k} = (char *)&s{k};" if param.role == "Scalar" else f"char *const p{k} = (char *)b{k};"
            )
        self.line("char *const scratch = launch.scratch;")
        self.line(f"const i64 thread = (i64)blockIdx.x * {_THREADS} + threadIdx.x;")
        self.declare("i64", "lane"), self.declare("int", "site")
        self.begin([f"d{k}" for k in range(len(self.code.dims))])

    def _report(self) -> None:
        with self.braces("if (false)"):
            self.line("failed: rlx_report(launch, lane, site, values);")

    def _end(self, name: str) -> None:
        self.declare("u64", "values", self.most_values, ZERO)
        written = "char *" if self.shared_rows else "char *__restrict__ "
        formals = [
            f"const rlx_bytes<{max(param.dtype.nbytes(1), 1)}, {param.dtype.alignment}> s{k}"
            if param.role == "Scalar"
            else f"{written if param.is_written else 'const char *__restrict__ '}b{k}"
            for k, param in enumerate(self.code.params)
        ]
        formals += [*(f"const i64 d{k}" for k in range(len(self.code.dims))), "const rlx_launch launch"]
        self.end_function(f'extern "C" __global__ void __launch_bounds__({_THREADS}) {name}({", ".join(formals)})')

    def _size_text(self, size: AnySize) -> str:
        if not isinstance(size, Size):
            return str(size) if isinstance(size, int) else self.value(self.code.dims[size])
        left, right = self._size_text(size.left), self._size_text(size.right)
        return f"rlx_floor_divide({left}, {right})" if size.op == "//" else f"({left} {size.op} {right})"

    @contextlib.contextmanager
    def _each_turn(self, first: str, count: int, is_warp: bool) -> Iterator[None]:
        lanes, is_cancelled = self.size(product(self.code.over)), "rlx_is_cancelled(launch, lane)"
        self.line(f"lane = {first};")
        with self.braces(
            f"if (lane < {lanes} && !{f'__any_sync(~0u, {is_cancelled})' if is_warp else is_cancelled}) do"
        ):
            yield
        self.line(f"while (++lane % {count} && lane < {lanes});")

    def _turns(self, is_warp: bool) -> None:
        code, are_own, count = self.code, self.code.sum_block == OWN_SUMS_BLOCK, _lanes_in_turn(self.code, is_warp)
        with self._each_turn(f"thread{f' / {WARP}' * is_warp} * {count}", count, is_warp):
            self.split_lane("lane")
            if is_warp and code.sums:
                self.line("__syncwarp();")
            self.start_sums(are_own)
            self.line("__syncwarp();" * bool(is_warp and code.sums))
            self.is_warp = is_warp
            self.block(code.body)
            self.is_warp = False
            for number, each in enumerate(code.sums if are_own else ()):
                when = f"if (lane % {WARP} == place) " * is_warp
                self.line(f"{when}for (int k = 0; k < {each.size}; k++) kept{number}[k] = own{number}[k];")

    def lanes(self, row: tuple[AnySize, int] | None) -> None:
        code, are_own = self.code, self.code.sum_block == OWN_SUMS_BLOCK
        self._begin()
        self.line(f"{self.declare('int', 'place')} = threadIdx.x % {WARP};")
        for number, each in enumerate(code.sums if are_own else ()):
            kept = self.declare(each.memory.type, f"kept{number}", f"{each.size or 1}")
            self.line(f"for (int k = 0; k < {each.size}; k++) {kept}[k] = -0.0;")
        if row is None or isinstance(row[0], int):
            self._turns(row is not None)
        else:
            with self.braces(f"if ({self._size_text(row[0])} >= {row[1]})"):
                self._turns(True)
            with self.braces("else"):
                self._turns(False)
        self._report()
        self.line("ended:;")
        for number, each in enumerate(code.sums if are_own else ()):
            with self.braces(f"for (int k = 0; k < {each.size}; k++)"):
                self.line(f"{each.memory.type} *const terms = rlx_block_terms<{each.memory.type}>();")
                self.line(f"terms[threadIdx.x] = kept{number}[k];")
                self.line("__syncthreads();")
                with self.braces("if (threadIdx.x < 32)"):
                    self.line(f"const {each.memory.type} total = rlx_warp_sum(terms, {_THREADS}, 1);")
                    self.line(f"if (!threadIdx.x) sums{number}[{self._block} * {each.size} + k] = total;")
                self.line("__syncthreads();")
        self._end(symbol(code))

    def phases(self) -> tuple[int, int]:
        """Writes the second kernel, and returns how many times it is launched before the lanes and after them."""
        self._begin()
        self.line(f"const i64 threads = (i64)gridDim.x * {_THREADS};")
        self.line("if (rlx_is_cancelled(launch, 0)) return;")
        for number, (entries, start, _) in enumerate(self.code.distinct):
            count = self.size(product(entries.sizes))
            with self.braces(f"if (launch.phase <= {number + 1})"):
                self.line(f"unsigned long long *const table = (unsigned long long *)(scratch + {self.size(start)});")
                self.line(f"if (launch.phase == 0) for (i64 k = thread; k < 2 * {count}; k += threads) table[k] = 0;")
                with self.braces(f"if (launch.phase == {number + 1}) for (i64 k = thread; k < {count}; k += threads)"):
                    self._insert(number, count)
        before = len(self.code.distinct) + bool(self.code.distinct)
        after = self._add_totals(before)
        self._end(PHASES_SYMBOL)
        return before, after

    def _insert(self, number: int, count: str) -> None:
        """A place keeps the lowest position that has its entry, so the second lowest is always among those reported."""
        entries, _, at = self.code.distinct[number]
        entry = self.entry_of(entries, "k")
        self.line(f"if ((i64){entry} < 0) continue;" if entries.type[0] == "i" else "")
        with self.braces(f"for (u64 place = rlx_place({entry}, {count});; place = (place + 1) % (2 * {count}))"):
            self.line("i64 other = (i64)atomicCAS(table + place, 0ull, k + 1ull) - 1;")
            self.line("if (other < 0) break;")
            self.line(f"if ({self.entry_of(entries, 'other')} != {entry}) continue;")
            self.line("other = (i64)atomicMin(table + place, k + 1ull) - 1;")
            words = [*(f"(u64){self.value(size)}" for size in entries.shape[1:]), entry, "(u64)(k < other ? k : other)"]
            self.sites.append(repeat_site(entries, at))
            self.line(f"const u64 found[] = {{{', '.join(words)}}};")
            self.line(f"rlx_report(launch, k < other ? other : k, {len(self.sites) - 1}, found);")
            self.line("break;")

    def _add_totals(self, first_phase: int) -> int:
        """A warp for each element. Two Sums may reach one, so each has a phase, unless one warp does them all."""
        code, are_own = self.code, self.code.sum_block == OWN_SUMS_BLOCK
        for number in range(len(code.sums)):
            when = f"{first_phase} && thread < 32" if are_own else first_phase + number
            with self.braces(f"if (launch.phase == {when})"):
                self._add_sum(number, "1" if are_own else "threads / 32")
        return min(len(code.sums), 1) if are_own else len(code.sums)

    def _add_sum(self, number: int, warps: str) -> None:
        code, each = self.code, self.code.sums[number]
        blocks, size = (
            f"({self.size(product(code.over))} + {code.sum_block - 1}) / {code.sum_block}",
            self.size(each.size),
        )
        with self.braces(f"for (i64 k = thread / 32; k < {size}; k += {warps})"):
            self.line(f"const {each.memory.type} total = rlx_warp_sum(sums{number} + k, {blocks}, {size});")
            with self.braces("if (thread % 32 == 0)"):
                self.add_total(number, "total")


class _Member(_Cuda):
    """A block runs the lanes from ``first`` on, but none from ``end`` on."""

    _block = f"first / {_THREADS}"

    def _begin(self) -> None:
        for k in range(len(self.code.params)):
            self.line(f"char *const p{k} = turn.pointer({k});")
        self.line("char *const scratch = turn.scratch;")
        self.line("const i64 thread = threadIdx.x;")
        self.declare("i64", "lane"), self.declare("int", "site"), self.declare("bool", "has_reported")
        self.begin([f"turn.word({len(self.code.params) + k})" for k in range(len(self.code.dims))])

    @contextlib.contextmanager
    def _each_turn(self, first: str, count: int, is_warp: bool) -> Iterator[None]:
        with self.braces(f"if ((lane = first + {first}) < end) do"):
            yield
        self.line(f"while (++lane % {count} && lane < end);")

    def _report(self) -> None:
        with self.braces("if (false)"):
            self.line("failed: rlx_report(launch, turn.order + lane, turn.first_site + site, values);")
            self.line("has_reported = true;")

    def _end(self, name: str) -> None:
        self.declare("u64", "values", self.most_values, ZERO)
        self.line("return has_reported;")
        self.end_function("RLX_INLINE bool lanes(const rlx_turn &turn, i64 first, i64 end, const rlx_launch &launch)")

    def totals(self) -> None:
        if self.code.sums:
            self._begin()
        for number in range(len(self.code.sums)):
            self._add_sum(number, "1")
        self.end_function("RLX_INLINE void totals(const rlx_turn &turn)")
