"""Parts of a row's work, each done alone in the fastest way that we know. They estimate how high its ratio could be."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import rlxbuf as rb
from bench.data import Array
from bench.timing import Contender

LINE = 64


def idle_call() -> Contender:
    names = {"table": {}, "a": 1, "b": 2}
    return Contender("idle call", "table.get(a, b)", names, lambda value: value == 2, is_floor=True)


def new_float() -> Contender:
    names = {"make": math.copysign, "a": 1.0, "b": -2.0}
    return Contender("new float", "make(a, b)", names, lambda value: value == -1, is_floor=True)


def tensor_flags(a: Any, b: Any, out: Any) -> Contender:
    """PyTorch tells only through these whether a tensor's memory holds its values and may be used without autograd."""
    statement = " or ".join(f"{name}.requires_grad or {name}.is_neg()" for name in ("a", "b", "out"))
    return Contender("flags", statement, {"a": a, "b": b, "out": out}, lambda any_set: not any_set, is_floor=True)


def stores(output: Array) -> Contender:
    """Writes the output, and reads nothing."""
    raw = output.view(np.uint8)
    kernel = rb.Program("set", [rb.Out("y", rb.u8, "n")], over=1, body="__builtin_memset(y, 1, n);").compile()
    names = {"kernel": kernel, "y": rb.wrap(raw)}
    return Contender("memset", "kernel.run(y)", names, lambda _: (raw == 1).all(), lambda: raw.fill(0), is_floor=True)


def cache_lines(arena: Array, masks: Sequence[Array]) -> Contender:
    """Copies one byte of each cache line of the selected rows, from ready lists and with every size a constant.

    The arena's axes are destination or source, field, lane and row.
    """
    raw = arena.view(np.uint8)
    _, fields, _, row = raw.shape
    source, field = raw.strides[:2]
    each_line = f"for (i64 f = 0; f < {fields * field}; f += {field}) for (i64 at = f; at < f + {row}; at += {LINE})"
    ahead = 3 if row > LINE else 12  # lanes: the fastest that were tried
    body = f"""
        for (i64 k = 0; k < count; k++) {{
            u8 *now = memory + chosen[k] * {row}, *next = memory + chosen[min(k + {ahead}, count - 1)] * {row};
            {each_line} __builtin_prefetch(next + at, 0, 2), __builtin_prefetch(next + at + {source}, 0, 2);
            {each_line} now[at] = now[at + {source}];
        }}
    """
    params = [rb.InOut("memory", rb.u8, raw.shape), rb.In("chosen", rb.i32, "count")]
    kernel, schedules = rb.Program("lines", params, over=1, body=body).compile(), []
    for mask in masks:
        chosen = rb.array(mask.nonzero()[0], rb.i32)
        with rb.capture() as schedule:
            kernel.run(rb.wrap(raw), chosen)
        schedules.append(schedule)

    def spoil() -> None:
        raw[0] = ~raw[1]

    def is_right(_: object) -> bool:
        return np.array_equal(*raw[:, :, masks[0].nonzero()[0], ::LINE])

    return Contender("cache lines", "item.replay()", {}, is_right, spoil, schedules, is_floor=True)
