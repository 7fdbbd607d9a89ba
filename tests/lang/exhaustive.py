"""Runs thousands of random kernels, each batch in a process of its own."""

import argparse
import collections
import multiprocessing
import os
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path[0] = str(Path(__file__).parent.parent)
BATCH = 20


def run_batch(seeds, compilers, cuda_every, levels, index_kernels):
    from lang import compare, indices, neon, test_nests

    from rlxbuf.runtime._core import simd_levels

    totals = collections.Counter()
    for seed in seeds:
        try:
            if "neon" in levels and os.uname().machine == "x86_64":
                totals["calls alike on emulated NEON"] += sum(neon.check(seed, compilers[seed // 16 % len(compilers)]))
            native = [level for level in levels if level in simd_levels()]
            faulted, ended = compare.check(seed, compilers, seed // 2 % cuda_every == 0, native)
            totals.update({"kernels": 1, "calls that faulted alike": faulted, "calls with equal bits": ended})
            test_nests.check(test_nests.random_body(seed))
            totals["nests"] += 1
            for k in range(index_kernels):
                totals[
                    f"index kernels {'accepted' if indices.check(index_kernels * seed + k) else 'refused as races'}"
                ] += 1
        except Exception as error:
            totals["failed"] += 1
            print(f"at seed {seed}: {type(error).__name__}: {error}"[:600], flush=True)
    return totals


def main():
    import cudasim

    from rlxbuf.runtime._core import simd_levels

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compilers", nargs="*", default=["gcc", "clang"])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--cuda-every", type=int, default=1, help="run only one kernel in so many on CUDA")
    parser.add_argument("--levels", nargs="+", default=[*simd_levels(), *["neon"] * bool(shutil.which("qemu-aarch64"))])
    parser.add_argument("--index-kernels", type=int, default=4, help="for each of the other kernels")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    print(f"CUDA: {cudasim.activate()}")
    seeds, context = range(options.first, options.first + options.count), multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(options.jobs, context) as pool:
        os.environ["RLXBUF_CACHE_DIR"] = cache
        batches = [seeds[at : at + BATCH] for at in range(0, len(seeds), BATCH)]
        jobs = [
            pool.submit(run_batch, batch, options.compilers, options.cuda_every, options.levels, options.index_kernels)
            for batch in batches
        ]
        totals = sum((job.result() for job in jobs), collections.Counter())
    print(f"under {', '.join(options.compilers)}: {', '.join(f'{count} {what}' for what, count in totals.items())}")
    sys.exit(bool(totals["failed"]))


if __name__ == "__main__":
    main()
