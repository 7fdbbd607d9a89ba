"""Single operations at any size, each with its check."""

from functools import cache
from typing import Any

import numpy as np

import rlxbuf as rb
from bench.data import Array, floats, masks
from bench.rows.adders import PROGRAM as ADD
from bench.timing import Contender

BLOCK = 4099  # a prime, so that a shifted result does not match
TANH = rb.Program("squash", [rb.In("x", rb.f32, "n"), rb.Out("y", rb.f32, "n")], body="y[i] = rlx_tanh(x[i]);")


@cache
def block(seed: int) -> Array:
    return floats(BLOCK, seed)


def values(shape: int | tuple[int, ...], seed: int = 0) -> Any:
    """A buffer of one random block, repeated: large ones are made and checked cheaply."""
    buffer: Any = rb.empty(shape, rb.f32)
    flat = buffer.numpy().reshape(-1)
    whole = flat.size - flat.size % BLOCK
    flat[:whole].reshape(-1, BLOCK)[...] = block(seed)
    flat[whole:] = block(seed)[: flat.size - whole]
    return buffer


def repeats(buffer: Any, pattern: Array, tolerance: float = 0) -> bool:
    """Whether the buffer holds the pattern over and over."""
    flat = buffer.numpy().reshape(-1)
    starts_right = np.allclose(flat[:BLOCK], pattern[: flat.size], rtol=0, atol=tolerance)
    bits = flat.view(f"u{flat.itemsize}")
    return starts_right and np.array_equal(bits[BLOCK:], bits[:-BLOCK])


def writer(name: str, statement: str, dst: Any, pattern: Array, tolerance: float = 0, **names: Any) -> Contender:
    names["dst"] = dst
    return Contender(name, statement, names, lambda _: repeats(dst, pattern, tolerance), lambda: dst.fill(np.nan))


def cast(count: int) -> Contender:
    dst = rb.empty(count, rb.f16)
    return writer("cast", "dst.cast_from(src, 'saturate')", dst, block(0).astype(np.float16), src=values(count))


def fill(count: int) -> Contender:
    return writer("fill", "dst.fill(1.5)", rb.empty(count, rb.f32), np.full(BLOCK, 1.5))


def copy(count: int) -> Contender:
    return writer("copy", "dst.copy_from(src)", rb.empty(count, rb.f32), block(0), src=values(count))


def tanh(count: int) -> Contender:
    names = {"kernel": TANH.compile(), "x": values(count)}
    return writer("tanh kernel", "kernel.run(x, dst)", rb.empty(count, rb.f32), np.tanh(block(0)), 1e-5, **names)


def add(count: int, spacing: int | None = None) -> Contender:
    """With `spacing`, the three buffers start that many bytes apart."""
    a, b, dst = values(count, 1), values(count, 2), rb.empty(count, rb.f32)
    if spacing:
        arena: Any = rb.empty((3, spacing // 4), rb.f32)
        arena[0, :count].copy_from(a)
        arena[1, :count].copy_from(b)
        a, b, dst = (arena[k, :count] for k in range(3))
    return writer("add kernel", "kernel.run(a, b, dst)", dst, block(1) + block(2), kernel=ADD.compile(), a=a, b=b)


def reset(shape: tuple[int, ...], share: float, axis: int = 0) -> Contender:
    state, fresh, feed = rb.empty(shape, rb.f32), values(shape), masks(shape[axis], share)

    def is_right(_: object) -> bool:
        after, wanted = (np.moveaxis(np.asarray(buffer), axis, 0) for buffer in (state, fresh))
        return np.array_equal(after[feed[0]], wanted[feed[0]]) and not after[~feed[0]].any()

    names = {"reset_lanes": rb.reset_lanes, "state": state, "fresh": fresh}
    statement = f"reset_lanes(state, fresh, item, axis={axis})"
    return Contender("reset", statement, names, is_right, lambda: state.fill(0), [*map(rb.wrap, feed)])


def selected(body: str, lanes: int, share: float, *, listed: bool) -> Contender:
    """A body that sets `y[i]` above 0 for the selected lanes, under `where=` or after a test of its own."""
    params = [rb.In("mask", rb.bool, "n"), rb.Out("y", rb.f32, "n")]
    code, where = (body, "mask") if listed else (f"if (!mask[i]) return; {body}", None)
    y: Any = rb.empty(lanes, rb.f32)
    feed, names = masks(lanes, share), {"kernel": rb.Program("some", params, body=code, where=where).compile(), "y": y}

    def is_right(_: object) -> bool:
        return np.array_equal(y.numpy() > 0, feed[0])

    return Contender("selected", "kernel.run(item, y)", names, is_right, lambda: y.fill(0), [*map(rb.wrap, feed)])


def half_reset(count: int) -> Contender:
    return reset((count // 64, 64), 0.5)


def replay(ops: int) -> Contender:
    one = add(16)
    with rb.capture() as schedule:
        for _ in range(ops):
            one.names["kernel"].run(one.names["a"], one.names["b"], one.names["dst"])
    return Contender("replay", "schedule.replay()", {"schedule": schedule}, one.check, one.prepare)
