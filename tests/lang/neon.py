"""Runs a random kernel's NEON code under qemu, and fails if it differs from the interpreter."""

import math
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from lang import compare, programs, support

from rlxbuf.toolchain import _cc

COMPILERS = {
    "gcc": ["aarch64-linux-gnu-gcc", *_cc._gcc.GENERATED_FLAGS],
    "clang": ["clang", "--target=aarch64-linux-gnu"],
}


def _build(program, compiler, path):
    source, code = program._form("cpu"), program._code
    steps = ",".join(filter(None, (source.hooks[0], source.symbol, source.hooks[1])))
    macros = f"-DDIMS={len(code.dims)}", f"-DARGS={len(code.params)}", f"-DSTEPS={steps}"
    text = source.text + "\n" + Path(__file__).with_name("neon_driver.c").read_text()
    flags = *_cc._FLAGS, *_cc._GENERATED_FLAGS, *macros, "-static"
    subprocess.run([*COMPILERS[compiler], *flags, "-xc", "-", "-lm", "-o", path], input=text.encode(), check=True)


def _run(path, code, lanes, dims, arguments):
    arrays = {param.name: np.asarray(arguments[param.name]) for param in code.params}
    data = np.array([lanes, *(dims[str(dim)] for dim in code.dims)], "i8").tobytes()
    data += b"".join(np.int64(array.nbytes).tobytes() + array.tobytes() for array in arrays.values())
    output = subprocess.run(["qemu-aarch64", path], input=data, stdout=subprocess.PIPE, check=True, timeout=60).stdout
    failed, start, results = int(np.frombuffer(output, "i8", 1)[0]), 8, {}
    for name, array in arrays.items():
        if isinstance(arguments[name], np.ndarray):
            results[name] = support.bits(np.frombuffer(output, array.dtype, array.size, start))
        start += array.nbytes
    return results if failed < 0 else failed


def check(seed, compiler):
    """Returns how many of the calls faulted, and how many did not."""
    generator, counts = programs.Generator(seed), [0, 0]
    program = support.load(generator.source)["k"]
    with tempfile.TemporaryDirectory() as folder, compare.planning(seed):
        _build(program, compiler, f"{folder}/k")
        for trial, lanes in enumerate(compare.counts_of_lanes(seed)):
            dims, arguments = compare.arguments_for(generator, [seed, trial], lanes)
            wanted = compare.outcome(lambda held: program.interpret(**held), arguments, np.copy)
            shape = [dims[name] for name in generator.over]
            got = _run(f"{folder}/k", program._code, math.prod(shape), dims, arguments)
            if not isinstance(wanted, dict):
                wanted = wanted[0] if isinstance(wanted[0], int) else np.ravel_multi_index(wanted[0], shape)
            assert got == wanted, (
                f"seed {seed}, trial {trial}, NEON under {compiler}: {compare.difference(got, wanted)}"
            )
            counts[isinstance(wanted, dict)] += 1
    return counts
