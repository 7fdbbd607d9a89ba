"""Fails the Nth allocation of each public call, for every N. It runs in a child process, under fail_alloc.c."""

import _testcapi
import ctypes
import faulthandler
import gc
import itertools
import sys

from trust import calls

import rlxbuf as rb

shim = ctypes.CDLL(None)
QUIET_RUNS = 8


def with_malloc_failure(n, function, args, keywords):
    """Whether the call was refused."""
    shim.fail_alloc_arm(ctypes.c_long(n))
    try:
        function(*args, **keywords)
    except MemoryError:
        return True
    finally:
        shim.fail_alloc_arm(ctypes.c_long(0))
    assert not shim.fail_alloc_fired(), "a failed allocation was swallowed"
    return False


def with_python_failure(n, function, args, keywords):
    # CPython crashes if dict.items() cannot get its pair, so leave some on the free list.
    [(k, k) for k in range(100)].clear()
    _testcapi.set_nomemory(n - 1, n)
    try:
        function(*args, **keywords)
    except MemoryError:
        return True
    finally:
        _testcapi.remove_mem_hooks()
    return False


def sweep(name, fail, call, buffers):
    """Returns how many runs were refused. Python survives some failures, so it goes on past a few clean runs."""
    refusals = quiet = 0
    for n in itertools.count(1):
        before, blocks = calls.snapshot(buffers), rb.stats().live_blocks
        if not fail(n, *call):
            quiet += 1
            if quiet == QUIET_RUNS:
                return refusals
            continue
        refusals, quiet = refusals + 1, 0
        if rb.stats().live_blocks > blocks:
            gc.collect()
        assert rb.stats().live_blocks <= blocks, f"{name} leaked when allocation {n} failed"
        assert calls.snapshot(buffers) == before, f"{name} changed a buffer when allocation {n} failed"


if __name__ == "__main__":
    faulthandler.enable()
    gc.disable()  # a collection empties the free lists
    table, buffers = calls.valid_calls("cpu")
    total = 0
    for name, call in table.items():
        print(name, file=sys.stderr)
        call[0](*call[1], **call[2])  # imports and compiles what it needs
        total += sweep(name, globals()[sys.argv[1]], call, buffers[:6])
    print(total)
