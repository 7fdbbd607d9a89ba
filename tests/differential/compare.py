"""Runs random bodies through rlxbuf, and through a plain loop that the system's compiler builds at -O0.

python tests/differential/compare.py [--first 0] [--count 2000] [compiler ...]

Each body runs under each compiler at each SIMD level, at several lengths and on 1 and 3 threads. The reference has
none of rlxbuf's flags or generated code. It takes only the rlx_ functions and narrow floats from the prelude.
"""

import argparse
import ctypes
import multiprocessing
import os
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from unittest import mock

import numpy as np

import rlxbuf as rb
from rlxbuf.runtime._core import simd_levels

sys.path.insert(0, str(Path(__file__).parents[1]))
from differential.bodies import HEADER, generate

LENGTHS = (1, 7, 37, 128, 1031)
THREADED_LENGTH = 40_009
MARGIN = 128  # values on each side of an array, which must stay as they were
BATCH = 20
PRELUDE = Path(__file__).parents[2] / "csrc" / "portable" / "prelude"
REFERENCE_START = r"""
#include <stdbool.h>
#include <stdint.h>
typedef int8_t i8; typedef int16_t i16; typedef int32_t i32; typedef int64_t i64; typedef float f32;
typedef uint8_t u8; typedef uint16_t u16; typedef uint32_t u32; typedef uint64_t u64; typedef double f64;
#define RLX_FN static
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define BOTH(p, q) __auto_type p_ = (p); __auto_type q_ = (q); __typeof__(p_ + q_) a_ = p_, b_ = q_
#define min(p, q) ({ BOTH(p, q); a_ != a_ ? a_ : b_ >= a_ ? a_ : b_; })
#define max(p, q) ({ BOTH(p, q); a_ != a_ ? a_ : b_ <= a_ ? a_ : b_; })
#define fmin(p, q) ({ BOTH(p, q); b_ != b_ ? a_ : b_ >= a_ ? a_ : b_; })
#define fmax(p, q) ({ BOTH(p, q); b_ != b_ ? a_ : b_ <= a_ ? a_ : b_; })
#define abs(p) ({ BOTH(p, 0); a_ > b_ ? a_ : a_ == b_ ? b_ : -a_; })
#define LIBM(name, ...) _Generic(a_, f32: __builtin_##name##f(__VA_ARGS__), default: __builtin_##name(__VA_ARGS__))
#define fma(p, q, r) ({ BOTH(p, q); _Generic(a_ + (r), f32: __builtin_fmaf, f64: __builtin_fma)(p_, q_, r); })
"""
for name in "floor", "ceil", "trunc", "rint", "round", "sqrt", "fabs":
    REFERENCE_START += f"#define {name}(p) ({{ BOTH(p, 0); LIBM({name}, p_); }})\n"
for name in "../numeric/narrow", "prelude_math", "prelude_narrow", "prelude_random":
    REFERENCE_START += f'#include "{name}.h"\n'


def reference_source(case):
    """The function `all_<seed>`."""
    types, formals = "", []
    for array in case.arrays:
        kind = array.types[0]
        if array.layout == "records":
            kind = f"struct {{ {''.join(f'{t} f{k}; ' for k, t in enumerate(array.types))}}}"
        types += f"typedef {kind} {array.name}_t; {array.name}_t *{array.name} = arrays[{len(formals)}];\n"
        formals.append(array.name)
    return f"""
        static void one_{case.seed}(void **arrays, i32 axis, f32 scale, i64 n, i64 m, i64 i) {{
            {types} if ({f"{case.where}[i]" if case.where else 1}) {{ {case.body} }}
        }}
        void all_{case.seed}(void **arrays, i32 axis, f32 scale, i64 n, i64 m) {{
            for (i64 i = 0; i < n; i++) one_{case.seed}(arrays, axis, scale, n, m, i);
        }}
    """


def build_references(cases):
    source = REFERENCE_START + HEADER + "".join(map(reference_source, cases))
    with tempfile.TemporaryDirectory() as folder:
        # Without -frounding-math, gcc rewrites 0.0f - k wrongly even at -O0.
        flags = ["-O0", "-fwrapv", "-ffp-contract=off", "-frounding-math", "-w", "-shared", "-fPIC", f"-I{PRELUDE}"]
        command = ["cc", *flags, "-xc", "-", "-lm", "-o", f"{folder}/reference.so"]
        subprocess.run(command, input=source, text=True, check=True)
        library = ctypes.CDLL(command[-1])
    functions = [library[f"all_{case.seed}"] for case in cases]
    for function in functions:
        function.argtypes = [ctypes.c_void_p, ctypes.c_int32, ctypes.c_float, ctypes.c_int64, ctypes.c_int64]
    return functions


def program(case):
    params = [getattr(rb, array.role)(array.name, array.dtype, array.shape) for array in case.arrays]
    params += [rb.Scalar("axis", rb.i32), rb.Scalar("scale", rb.f32)]
    return rb.Program("random", params, over="n", body=case.body, header=case.header, where=case.where)


def columns(memory):
    return [memory[name] for name in memory.dtype.names] if memory.dtype.names else [memory]


def random_memory(array, count, rng):
    memory = np.zeros(count + 2 * MARGIN, array.dtype)
    for column in columns(memory):
        if column.dtype.kind == "f":
            special = rng.choice([np.nan, np.inf, -np.inf, -0.0, 1e-40, 0.5, 2.5, 1e30], column.size)
            column[:] = np.where(rng.random(column.size) < 0.02, special, rng.normal(0, 3, column.size))
        else:
            extreme = rng.integers(-(2**63), 2**63, column.size)
            column[:] = np.where(rng.random(column.size) < 0.1, extreme, rng.integers(-100, 100, column.size))
        column[rng.random(column.size) < (0.5 if column.dtype.kind == "b" or array.name == "mask" else 0.05)] = 0
    return memory


def with_any_true_byte(array, memory, rng):
    """A copy as foreign code might have left it, where the manual allows that without `!= 0` in the body."""
    copy = memory.copy()
    for column in columns(copy) if array.role == "InOut" else []:
        if column.dtype.kind == "b":
            column.view("u1")[MARGIN:-MARGIN] *= rng.choice(np.array([1, 2, 128, 255], "u1"), column.size - 2 * MARGIN)
    return copy


def bits(column):
    if column.dtype.kind == "f":
        column = np.where(np.isnan(column), column.dtype.type("nan"), column)  # payloads are not promised
    return column.view(f"u{column.itemsize}")


class Trial:
    """One set of inputs, and what the reference makes of them."""

    def __init__(self, case, reference, n):
        rng = np.random.default_rng([case.seed, n])
        self.case, self.n, self.scalars = case, n, (int(rng.integers(2)), float(np.float32(rng.normal())))
        self.shapes = [[{"n": n, "m": case.wide}.get(size, size) for size in array.shape] for array in case.arrays]
        self.expected = [
            random_memory(array, n * array.width // max(len(array.dtype), 1), rng) for array in case.arrays
        ]
        self.inputs = [with_any_true_byte(*pair, rng) for pair in zip(case.arrays, self.expected, strict=True)]
        addresses = np.array([memory[MARGIN:].ctypes.data for memory in self.expected])
        reference(addresses.ctypes.data, *self.scalars, n, case.wide)

    def difference(self, kernel):
        """What the kernel gets wrong, or None."""
        memories = [memory.copy() for memory in self.inputs]
        views = [memory[MARGIN:-MARGIN].reshape(shape) for memory, shape in zip(memories, self.shapes, strict=True)]
        buffers = [rb.wrap(view).to_device(kernel.device) for view in views]
        kernel.run(*buffers, *self.scalars)
        for view, buffer in zip(views, buffers, strict=True):
            rb.wrap(view).copy_from(buffer)
        for array, memory, expected in zip(self.case.arrays, memories, self.expected, strict=True):
            for got, wanted in zip(columns(memory), columns(expected), strict=True):
                if (wrong := np.flatnonzero(bits(got) != bits(wanted))).size:
                    at = wrong[0]
                    return (
                        f"n={self.n}: {wrong.size} values of {array.name} differ, "
                        f"as value {at - MARGIN}, which is {got[at]} and not {wanted[at]}"
                    )
        return None


def differences(case, reference, compilers, levels):
    """A line for each compiler and SIMD level under which the body differs from the reference."""
    found, usual_threads = [], rb.get_num_threads()
    trials = [Trial(case, reference, n) for n in LENGTHS]
    trials += [Trial(case, reference, THREADED_LENGTH)] * (case.seed % 8 == 0)
    try:
        for compiler in compilers:
            for level in levels:
                with mock.patch.dict(os.environ, CC=compiler, RLXBUF_SIMD=level), warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    kernel = program(case).compile()
                for trial in trials:
                    rb.set_num_threads(3 if trial.n == THREADED_LENGTH else 1)
                    if difference := trial.difference(kernel):
                        found.append(f"seed {case.seed}, {compiler}, {level}, {difference}")
                        break
    finally:
        rb.set_num_threads(usual_threads)
    return found


def check_seeds(seeds, compilers, levels):
    cases = [generate(seed) for seed in seeds]
    pairs = zip(cases, build_references(cases), strict=True)
    return [line for case, reference in pairs for line in differences(case, reference, compilers, levels)]


def check_apart(seeds, compilers, levels):
    """In a process of their own, since wrong code may crash it."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return pool.submit(check_seeds, seeds, compilers, levels).result()
    except BrokenProcessPool:
        if len(seeds) == 1:
            return [f"seed {seeds[0]}, crashed"]
        return [line for seed in seeds for line in check_apart([seed], compilers, levels)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("compilers", nargs="*", default=["gcc", "clang"])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--levels", nargs="+", default=simd_levels())
    options = parser.parse_args()
    seeds, failed = range(options.first, options.first + options.count), set()
    with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor() as pool:
        os.environ["RLXBUF_CACHE_DIR"] = cache
        batches = [seeds[at : at + BATCH] for at in range(0, len(seeds), BATCH)]
        for job in [pool.submit(check_apart, batch, options.compilers, options.levels) for batch in batches]:
            for line in job.result():
                failed.add(line.partition(",")[0])
                print(line, flush=True)
    print(f"bodies under {', '.join(options.compilers)} at {', '.join(options.levels)}:")
    print(f"{len(seeds) - len(failed)} passed, {len(failed)} failed")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
