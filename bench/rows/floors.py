"""Parts of a row's work that no implementation can avoid. They show how high its ratio could be."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import rlxbuf as rb
from bench.data import Array
from bench.timing import Contender

LINE = 64

# The reads are volatile so that each is made, and nothing waits for one.
TOUCH = rb.Program(
    "touch",
    [rb.In("memory", rb.u8, "size"), rb.In("offsets", rb.u32, "count"), rb.Out("last", rb.u8, 1)],
    body="""
        u8 seen = 0;
        for (i64 k = 0; k < count; k++) seen = ((const volatile u8 *)memory)[offsets[k]];
        last[0] = seen;
    """,
)


def idle_call() -> Contender:
    names = {"table": {}, "a": 1, "b": 2}
    return Contender("an idle built-in", "table.get(a, b)", names, lambda value: value == 2, is_floor=True)


def new_float() -> Contender:
    names = {"make": math.copysign, "a": 1.0, "b": -2.0}
    return Contender("a built-in that makes a float", "make(a, b)", names, lambda value: value == -1, is_floor=True)


def tensor_flags(a: Any, b: Any, out: Any) -> Contender:
    """PyTorch tells only through these whether a tensor's memory holds its values and may be used without autograd."""
    statement = " or ".join(f"{name}.requires_grad or {name}.is_neg()" for name in ("a", "b", "out"))
    return Contender("PyTorch's flags", statement, {"a": a, "b": b, "out": out}, lambda any_set: not any_set, is_floor=True)


def stores(output: Array) -> Contender:
    """Writes the output, and reads nothing."""
    names = {"memset": ctypes.memset, "address": output.ctypes.data, "size": output.nbytes}
    raw = output.view(np.uint8)
    return Contender(
        "memset", "memset(address, 1, size)", names, lambda _: (raw == 1).all(), lambda: raw.fill(0), is_floor=True
    )


def cache_lines(memory: Array, row_offsets: Sequence[Array], row_bytes: int) -> Contender:
    """Reads one byte of each cache line of the listed rows, with a new list for each call. It writes nothing."""
    kernel, raw, last = TOUCH.compile(), memory.reshape(-1).view(np.uint8), rb.zeros(1, rb.u8)
    lines = [(rows[:, None] + np.arange(0, row_bytes, LINE)).astype(np.uint32).reshape(-1) for rows in row_offsets]
    schedules = []
    for offsets in lines:
        with rb.capture() as schedule:
            kernel.run(rb.wrap(raw), rb.wrap(offsets), last)
        schedules.append(schedule)

    def spoil() -> None:
        last.fill(int(~raw[lines[0][-1]]))

    def is_right(_: object) -> bool:
        return bool(last[0] == raw[lines[0][-1]])

    return Contender("the cache lines", "item.replay()", {}, is_right, spoil, schedules, is_floor=True)
