"""The scaled formats on 16 Mi values beside a `memcpy` of them, and on 1 Mi beside torchao and gguf."""

import ctypes
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

import rlxbuf as rb
from bench.peers import Peers
from bench.results import Row
from bench.scaled_peers import by_peer, bytes_of
from bench.timing import Contender

FORMATS = ("fp8_tensor", "fp8_row", "fp8_block", "int8_row", "mxfp8", "mxfp4", "nvfp4", "q8_0", "q4_0")
COLS, PATTERN_ROWS = 4096, 128


@cache
def pattern() -> Any:
    """The values are these rows again and again, so the bytes that they should give are quick to work out."""
    return np.random.default_rng(0).standard_normal((PATTERN_ROWS, COLS), np.float32)


def contenders(name: str, is_quantizing: bool, against_memcpy: bool, peers: Peers) -> Iterator[Contender]:
    peer = "gguf" if name[0] == "q" else "torchao"
    if not peers.load(peer):
        return
    repeats = 32 if against_memcpy else 2
    x, y = rb.array(np.tile(pattern(), (repeats, 1))), rb.zeros((repeats * PATTERN_ROWS, COLS), rb.f32)
    (codes, *_), values = by_peer(pattern(), name)
    q, expected = rb.quantize(x, name), np.asarray(values())

    def has_codes(data: bytes) -> bool:
        return data == bytes_of(codes) * repeats

    def has_values(found: Any) -> bool:
        return bool((np.asarray(found).reshape(repeats, *expected.shape) == expected).all())

    names = {"rb": rb, "x": x, "y": y, "q": q, "name": name}
    if is_quantizing:
        spoil = partial(q.codes.view(rb.u8).fill, 0)
        yield Contender(
            "rlxbuf", "rb.quantize(x, name, out=q)", names, lambda _: has_codes(bytes(q.codes.host_bytes())), spoil
        )
    else:
        yield Contender("rlxbuf", "rb.dequantize(q, out=y)", names, has_values)
    if against_memcpy:
        copy = partial(ctypes.memmove, y.ptr, x.ptr, x.nbytes)
        yield Contender("memcpy", "copy()", {"copy": copy}, lambda _: np.array_equal(x, y))
    elif is_quantizing:
        run = partial(by_peer, x.numpy(), name)
        yield Contender(peer, "run()", {"run": run}, lambda made: has_codes(bytes_of(made[0][0])))
    else:
        yield Contender(peer, "run()", {"run": by_peer(x.numpy(), name)[1]}, has_values)


ROWS = [
    Row("Scaled formats", f"{verb} {name}, {size}", partial(contenders, name, verb == "quantize", "memcpy" in size))
    for size in ("16 Mi, against `memcpy`", "1 Mi")
    for verb in ("quantize", "dequantize")
    for name in FORMATS
]
