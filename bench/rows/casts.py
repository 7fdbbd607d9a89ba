"""Casts between f32 and the narrow floats, into memory that exists already."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

import rlxbuf as rb
from bench.data import KI, MI, Array, aligned, count_text, floats
from bench.peers import Peers
from bench.results import Row
from bench.timing import Contender

NUMKONG_NAMES = {"f32": "f32", "f16": "f16", "bf16": "bf16", "f8e4m3": "e4m3", "f8e5m2": "e5m2"}
random_floats = cache(floats)


def numpy_dtype(name: str) -> np.dtype[Any]:
    import ml_dtypes

    full_name = rb.dtype(name).name
    return np.dtype(getattr(ml_dtypes, full_name, full_name))


def bytes_of(array: Any) -> Array:
    return np.asarray(array).view(np.uint8)


class Cast:
    """One source and one destination, shared by all contenders. NumPy holds a 4-bit value in each byte."""

    def __init__(self, source: str, target: str, count: int) -> None:
        self.source, self.target = source, target
        self.src, self.dst = aligned(count, numpy_dtype(source)), aligned(count, numpy_dtype(target))
        self.src[...] = random_floats(count)
        self.expected = bytes_of(self.src.astype(self.dst.dtype))

    def entry(self, name: str, statement: str, expected: Array | None = None, **names: Any) -> Contender:
        wanted, written = self.expected if expected is None else expected, bytes_of(self.dst)
        return Contender(
            name, statement, names, lambda _: np.array_equal(written[: wanted.size], wanted), lambda: written.fill(0xFF)
        )

    def ours(self, name: str, mode: str) -> Contender:
        src = rb.wrap(bytes_of(self.src)).view(self.source)
        dst = rb.wrap(bytes_of(self.dst)).view(self.target, self.src.size)
        expected = self.expected[::2] | self.expected[1::2] << 4 if dst.dtype.bits == 4 else self.expected
        return self.entry(name, f"dst.cast_from(src, {mode!r})", expected, dst=dst, src=src)


def against_peers(source: str, target: str, count: int, peers: Peers) -> Iterator[Contender]:
    work = Cast(source, target, count)
    src, dst = work.src, work.dst
    yield work.ours("rlxbuf", "saturate")
    provider = "NumPy" if "f16" in (source, target) else "ml_dtypes"
    if peers.load(provider):
        yield work.entry(provider, "dst[...] = src", dst=dst, src=src)
    if target != "f4e2m1" and (torch := peers.load("PyTorch")):
        x, y = (torch.from_numpy(bytes_of(array)).view(getattr(torch, array.dtype.name)) for array in (src, dst))
        yield work.entry("PyTorch", "dst.copy_(src)", src=x, dst=y)
    if target in NUMKONG_NAMES and (numkong := peers.load("NumKong")):
        x = numkong.from_pointer(src.ctypes.data, count, NUMKONG_NAMES[source], owner=src)
        y = numkong.from_pointer(dst.ctypes.data, count, NUMKONG_NAMES[target], owner=dst)
        yield work.entry("NumKong", f"cast(src, {NUMKONG_NAMES[target]!r}, out=dst)", cast=numkong.astype, src=x, dst=y)
    if jax := peers.load("JAX"):
        # JAX cannot write to our memory; donating the last result spares it an allocation.
        cast = jax.jit(lambda x, _: x.astype(dst.dtype), donate_argnums=1, keep_unused=True)
        names = {"cast": cast, "src": jax.device_put(src), "dst": jax.numpy.zeros(count, dst.dtype)}
        statement = "dst = cast(src, dst).block_until_ready()"
        yield Contender("JAX", statement, names, lambda after: np.array_equal(bytes_of(after["dst"]), work.expected))


def against_memcpy(source: str, target: str, count: int, _: Peers) -> Iterator[Contender]:
    """The copy reads and writes as many bytes in all as the cast does."""
    yield Cast(source, target, count).ours("rlxbuf", "saturate")
    nbytes = (rb.dtype(source).nbytes(count) + rb.dtype(target).nbytes(count)) // 2
    src, dst = bytes_of(random_floats(count))[:nbytes], aligned(nbytes, np.uint8)
    yield Contender("memcpy", "dst[:] = src", {"dst": dst.data, "src": src.data}, lambda _: np.array_equal(dst, src))


def against_saturate(source: str, target: str, count: int, _: Peers) -> Iterator[Contender]:
    work = Cast(source, target, count)
    yield work.ours("rlxbuf", "checked")
    yield work.ours("saturate", "saturate")


def with_reference(build: Any, source: str, target: str, count: int, peers: Peers) -> Iterator[Contender]:
    if peers.need("ml_dtypes"):  # every contender is checked against it
        yield from build(source, target, count, peers)


def rows(group: str, build: Any, count: int, pairs: list[tuple[str, str]]) -> list[Row]:
    suffix = {against_peers: "", against_memcpy: ", against `memcpy`", against_saturate: ", checked"}[build]
    return [
        Row(group, f"{a} to {b}, {count_text(count)}{suffix}", partial(with_reference, build, a, b, count))
        for a, b in pairs
    ]


NARROWING = [("f32", narrow) for narrow in ("f16", "bf16", "f8e4m3", "f8e5m2", "f4e2m1")]
PAIRS = [*NARROWING, *((narrow, wide) for wide, narrow in NARROWING[:-1])]
ROWS = [
    *rows("Casts", against_peers, KI, NARROWING[:3]),
    *rows("Casts", against_peers, 64 * KI, PAIRS),
    *rows("Casts", against_peers, 16 * MI, PAIRS),
    *rows("Casts against their limits", against_memcpy, 16 * MI, PAIRS),
    *rows("Casts against their limits", against_saturate, 64 * KI, NARROWING),
]
