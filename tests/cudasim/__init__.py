"""A strict simulated CUDA driver for the tests. See README.md for what it models."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import subprocess
import sys
from collections.abc import Iterator

from .build import SONAME, build

__all__ = [
    "activate",
    "calls",
    "clear_fault",
    "fail_call",
    "failed_call",
    "is_simulated",
    "lagging",
    "live_handles",
    "select_simulator",
    "take_violations",
]

CUDA_ERROR_UNKNOWN = 999

# Names the library in every process that runs on the simulator.
_LIBRARY_VARIABLE = "CUDASIM_LIBRARY"

# In the order of `Kind` in driver/sim.h.
_KINDS = ("allocations", "host allocations", "streams", "events", "modules", "graphs", "graph execs", "user objects")

_PROBE = f"""
import ctypes
driver, name, version = ctypes.CDLL({SONAME!r}), ctypes.create_string_buffer(256), ctypes.c_int()
if driver.cuInit(0) == driver.cuDeviceGetName(name, 256, 0) == driver.cuDriverGetVersion(ctypes.byref(version)) == 0:
    print(f"real driver for CUDA {{version.value // 1000}}.{{version.value % 1000 // 10}} on {{name.value.decode()}}")
"""


def select_simulator() -> None:
    """Build the simulator if need be, and make the processes that this one starts load it."""
    library = build()
    os.environ[_LIBRARY_VARIABLE] = str(library)
    search_path = [str(library.parent), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, search_path))


@functools.cache
def activate() -> str:
    """Choose the driver for this process and its children, and return a line that says which.

    Call it before anything loads the driver. A real driver with a device wins, except under `run`.
    """
    if not is_simulated():
        # A child asks, because a process that has called cuInit cannot fork workers that use CUDA.
        probe = subprocess.run([sys.executable, "-I", "-S", "-c", _PROBE], capture_output=True, text=True, check=False)
        if probe.stdout:
            return probe.stdout.strip()
        select_simulator()
    _library()
    return "simulated driver (tests/cudasim), not hardware"


def is_simulated() -> bool:
    """Whether `activate` or `run` chose the simulator, here or in a parent process."""
    return _LIBRARY_VARIABLE in os.environ


@functools.cache
def _library() -> ctypes.CDLL:
    if not is_simulated():
        raise RuntimeError("the CUDA simulator is not in use. Fix: check cudasim.is_simulated() first.")
    library = ctypes.CDLL(os.environ[_LIBRARY_VARIABLE])
    if not hasattr(ctypes.CDLL(SONAME), "cudasim_live"):
        raise RuntimeError(f"another {SONAME} is already loaded. Fix: call cudasim.activate() earlier.")
    library.cudasim_live.restype = ctypes.c_long
    library.cudasim_calls.restype = ctypes.c_uint64
    library.cudasim_fail_call.argtypes = [ctypes.c_uint64, ctypes.c_int]
    library.cudasim_failed_call.restype = ctypes.c_char_p
    library.cudasim_take_violation.argtypes = [ctypes.c_char_p, ctypes.c_size_t]
    library.cudasim_take_violation.restype = ctypes.c_bool
    return library


def live_handles() -> dict[str, int]:
    """Count what has been created and not destroyed, by kind, after any due user-object destructors have run."""
    return {kind: _library().cudasim_live(index) for index, kind in enumerate(_KINDS)}


def calls(name: str | None = None) -> int:
    """Count this process's calls to one driver function, named without a version suffix, or to all of them."""
    return int(_library().cudasim_calls(None if name is None else name.encode()))


def fail_call(n: int, code: int = CUDA_ERROR_UNKNOWN) -> None:
    """Make the `n`th driver call from now return `code` without effect, once. Zero disarms."""
    _library().cudasim_fail_call(n, code)


def failed_call() -> str | None:
    """Name the call that was failed since `fail_call` was last armed, if any."""
    name: bytes | None = _library().cudasim_failed_call()
    return None if name is None else name.decode()


@contextlib.contextmanager
def lagging(launches: int = 1000) -> Iterator[None]:
    """Make a query find an event unfinished until its stream has this much later work, as on a busy GPU."""
    _library().cudasim_set_lag(ctypes.c_uint64(launches))
    try:
        yield
    finally:
        _library().cudasim_set_lag(ctypes.c_uint64(0))


def take_violations() -> list[str]:
    """Run all queued work, then return and forget the races, faults and misuse seen so far."""
    _library().cudasim_run_queued_work()
    text = ctypes.create_string_buffer(1024)
    messages = []
    while _library().cudasim_take_violation(text, len(text)):
        messages.append(text.value.decode(errors="replace"))
    return messages


def clear_fault() -> None:
    """Drop the work queued behind a sticky fault and forget the fault, which on hardware takes a new process."""
    _library().cudasim_clear_fault()
