"""Runs a random kernel in every way, and fails on any difference."""

import contextlib
import ctypes
import mmap
import os
import random
from unittest import mock

import numpy as np
from lang import programs, reference, support

import rlxbuf as rb
from rlxbuf.compiler import _plan, _tiles

RECORD = np.dtype([("x", "f4"), ("tag", "u1"), ("pos", "f8", 2), ("k", "i4")], align=True)
SPECIAL = [0.0, -0.0, np.nan, np.inf, -np.inf, 1e-42, 3e38, -1.0, 0.5, 2.5]
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded(array, at_end):
    """A copy that ends, or begins, at a page that cannot be touched."""
    pages = -(-array.nbytes // mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
    for page in 0, pages + 1:
        assert _protect(memory.ctypes.data + page * mmap.PAGESIZE, mmap.PAGESIZE, 0) == 0
    start = (pages + 1) * mmap.PAGESIZE - array.nbytes if at_end else mmap.PAGESIZE
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _values(rng, dtype, shape, is_wild):
    dtype = np.dtype(dtype)
    if dtype.names:
        records = np.zeros(shape, dtype)
        for name in dtype.names:
            records[name] = _values(rng, records[name].dtype, records[name].shape, is_wild)
        return records
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < rng.choice([0.05, 0.5, 0.95]))
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        tame = rng.integers(max(info.min, -9), 20, shape).astype(dtype)
        wild = rng.choice(np.array([info.min, info.max, info.max // 3, 64], dtype), shape)
    else:
        tame, wild = rng.normal(size=shape) * 3, rng.choice(SPECIAL, shape)
    with np.errstate(all="ignore"):
        return np.where(rng.random(shape) < 0.1 * is_wild, wild, tame).astype(dtype)


def arguments_for(generator, seed, lanes):
    rng = np.random.default_rng(seed)
    dims = {"n": lanes, "m": int(rng.choice([3, 5, 8, 16, 17, 37, 64, 130])), "q": int(rng.integers(1, 9))}
    if len(generator.over) > 1:
        dims["c"] = int(rng.choice([1, 2, 5, 19]))
        dims["n"] = -(-lanes // dims["c"])
    is_wild, arguments = rng.random() < 0.4, {}
    for name, param in generator.params.items():
        shape = tuple(eval(size, dict(dims)) for size in param.shape)
        arguments[name] = _values(rng, reference.NUMPY.get(param.kind, RECORD), shape, is_wild and name[:5] != "count")
        if name.startswith("count"):
            arguments[name][:] = 3
        elif param.role == "Distinct":
            count = arguments[name].size
            arguments[name] = (
                np.maximum(rng.permutation(2 * count)[:count] - count // 2, -1).astype("i4").reshape(shape)
            )
        elif param.role == "Scalar":
            arguments[name] = arguments[name][()]
    return dims, arguments


def outcome(call, arguments, place):
    held = {name: place(x) if isinstance(x, np.ndarray) else x for name, x in arguments.items()}
    try:
        call(held)
        rb.synchronize()
    except rb.LaneError as error:
        return error.lane, error.lineno, str(error).replace("-nan", "nan")
    kept = {name: x for name, x in held.items() if isinstance(arguments[name], np.ndarray)}
    return {name: support.bits(rb.array(x) if isinstance(x, rb.Buffer) else x) for name, x in kept.items()}


def _by_numpy(generator, dims, arguments):
    held = {name: reference.Array(x.copy()) if isinstance(x, np.ndarray) else x for name, x in arguments.items()}
    held |= {name: reference._widened(x) for name, x in arguments.items() if name.startswith("b_")}
    lanes = np.ndindex(*(dims[name] for name in generator.over))
    failure = reference.run(generator.source, lanes, generator.mask, dims, held)
    results = {name: x.data if isinstance(x, reference.Array) else arguments[name] for name, x in held.items()}
    return failure or {name: support.bits(x) for name, x in results.items() if isinstance(x, np.ndarray)}


def difference(got, wanted):
    if isinstance(got, dict) and isinstance(wanted, dict):
        return f"{[name for name in wanted if got[name] != wanted[name]]} differ"
    return f"{'no fault' if isinstance(got, dict) else got}, not {'no fault' if isinstance(wanted, dict) else wanted}"


@contextlib.contextmanager
def planning(seed):
    """Half of the kernels use vectors wherever they can, and half list the lanes of any branch."""
    with (
        mock.patch.object(_plan, "_WORTH", [_plan._WORTH, 1e9][seed // 4 % 2]),
        mock.patch.object(_tiles, "COSTLY", [_tiles.COSTLY, 3][seed // 8 % 2]),
        mock.patch.object(_plan, "_routine_plans", {}),  # plans made with these figures stay out of other tests
    ):
        yield


def counts_of_lanes(seed):
    return 1 + seed % 35, 48, random.Random(seed).choice([63, 65, 257, 300, 530])


def check(seed, compilers=("cc",), on_cuda=False, levels=("",)):
    """Returns how many of the calls faulted, and how many did not."""
    generator, counts = programs.Generator(seed), [0, 0]
    program, kernels = support.load(generator.source)["k"], {}
    for compiler in compilers:
        for level in levels:
            with mock.patch.dict(os.environ, CC=compiler, RLXBUF_SIMD=level), planning(seed):
                program._made.pop("cpu", None)
                kernels[compiler, level] = program._kernel_for(rb.Device("cpu"))
    for trial, lanes in enumerate(counts_of_lanes(seed)):
        dims, arguments = arguments_for(generator, [seed, trial], lanes)
        wanted, got = outcome(lambda held: program.interpret(**held), arguments, np.copy), {}
        for compiler, kernel in kernels.items():
            for at_end in False, True:
                place = lambda x, at_end=at_end: guarded(x, at_end)  # noqa: E731
                got[compiler, at_end] = outcome(lambda held, kernel=kernel: kernel.run(**held), arguments, place)
        if on_cuda:
            got["cuda"] = outcome(lambda held: program(**held), arguments, lambda x: rb.array(x, device="cuda"))
        if trial < 2 and isinstance(wanted, dict) and not any(name.startswith("rows") for name in wanted):
            count = int(np.prod([dims[name] for name in generator.over]))
            order = iter(random.Random(seed).sample(range(count), count))
            if program._code.sum_block != 32:  # the lanes of such a block add in turn
                got["shuffled"] = outcome(lambda held: program._interpret((), held, order), arguments, np.copy)  # noqa: B023
        for way, result in got.items():
            assert result == wanted, f"seed {seed}, trial {trial}, {way}: {difference(result, wanted)}"
        if generator.is_plain:
            plain, own = _by_numpy(generator, dims, arguments), wanted if isinstance(wanted, dict) else wanted[:2]
            assert own == plain, f"seed {seed}, trial {trial}, against NumPy: {difference(wanted, plain)}"
        counts[isinstance(wanted, dict)] += 1
    return counts
