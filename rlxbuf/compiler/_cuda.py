"""A program as CUDA: a thread for each lane, and a second kernel for the phases before and after the lanes."""

from __future__ import annotations

from dataclasses import dataclass

from rlxbuf.compiler._accumulate import OWN_SUMS_BLOCK, SHARED_SUMS_BLOCK
from rlxbuf.compiler._c import Writer, combined, symbol
from rlxbuf.compiler._ir import Code, Memory
from rlxbuf.compiler._sites import Reporter, repeat_site
from rlxbuf.dtypes._sizes import product
from rlxbuf.toolchain import _sources

PHASES_SYMBOL = "rlx_phases"
_THREADS = OWN_SUMS_BLOCK  # BODY_THREADS


@dataclass
class CudaSource:
    text: str
    symbol: str
    phases_before: int
    phases_after: int
    thread_lanes: int
    reporter: Reporter


def source(code: Code) -> CudaSource:
    writer = _Cuda(code)
    thread_lanes = SHARED_SUMS_BLOCK if code.sum_block == SHARED_SUMS_BLOCK else 1
    writer.lanes(thread_lanes)
    before, after = writer.phases() if code.sums or code.distinct else (0, 0)
    headers = _sources.read("lang.h") + _sources.read("updates.h")
    text = "\n".join([headers, '#line 1 "generated"', *writer.definitions])
    return CudaSource(text, symbol(code), before, after, thread_lanes, Reporter(tuple(writer.sites)))


class _Cuda(Writer):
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
        self.declare("u64", f"values[{self.most_values}] = {{}}")
        formals = [
            f"const rlx_bytes<{max(param.dtype.nbytes(1), 1)}, {param.dtype.alignment}> s{k}"
            if param.role == "Scalar"
            else f"{'' if param.is_written else 'const '}char *__restrict__ b{k}"
            for k, param in enumerate(self.code.params)
        ]
        formals += [*(f"const i64 d{k}" for k in range(len(self.code.dims))), "const rlx_launch launch"]
        self.end_function(f'extern "C" __global__ void __launch_bounds__({_THREADS}) {name}({", ".join(formals)})')

    def lanes(self, thread_lanes: int) -> None:
        code, are_own = self.code, self.code.sum_block == OWN_SUMS_BLOCK
        self._begin()
        lanes = self.size(product(code.over))
        self.line(f"lane = thread * {thread_lanes};")
        if are_own:
            self.start_sums(True)
        with self.braces(f"if (lane < {lanes} && !rlx_is_cancelled(launch, lane)) do"):
            self.split_lane("lane")
            if not are_own:
                self.start_sums(False)
            self.block(code.body)
        self.line(f"while (++lane % {thread_lanes} && lane < {lanes});")
        self._report()
        for number, each in enumerate(code.sums if are_own else ()):
            with self.braces(f"for (int k = 0; k < {each.size}; k++)"):
                self.line(f"__shared__ {each.memory.type} terms[{_THREADS}];")
                self.line(f"terms[threadIdx.x] = own{number}[k];")
                self.line("__syncthreads();")
                with self.braces("if (threadIdx.x < 32)"):
                    self.line(f"const {each.memory.type} total = rlx_warp_sum(terms, {_THREADS}, 1);")
                    self.line(f"if (!threadIdx.x) sums{number}[(i64)blockIdx.x * {each.size} + k] = total;")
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
        blocks = f"({self.size(product(code.over))} + {code.sum_block - 1}) / {code.sum_block}"
        for number, each in enumerate(code.sums):
            size = self.size(each.size)
            when = (
                f"launch.phase == {first_phase} && thread < 32"
                if are_own
                else f"launch.phase == {first_phase + number}"
            )
            with self.braces(
                f"if ({when}) for (i64 k = thread / 32; k < {size}; k += {1 if are_own else 'threads / 32'})"
            ):
                self.line(f"const {each.memory.type} total = rlx_warp_sum(sums{number} + k, {blocks}, {size});")
                with self.braces("if (thread % 32 == 0)"):
                    self.add_total(number, "total")
        return min(len(code.sums), 1) if are_own else len(code.sums)
