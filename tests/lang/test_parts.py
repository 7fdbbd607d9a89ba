"""The part of a buffer that the compiler gives a lane holds all that plain Python sees the lane touch."""

import itertools
import random

from lang.support import kernel

from rlxbuf.compiler import _parts

TERMS = ["i", "i", "i", "j", "j", "t", "1", "i * m", "i * 2", "i * 3", "j * n", "j * 2", "t * n", "t * m", "i // 2"]
TERMS += ["i * m * 2", "t * n * m", "(n - 1 - i)", "i % 2", "(i * m + j) // 2", "t * 2 * n", "i * j", "-t", "j // 2"]
SIZES = ["n", "m", "2", "3", "2 * n", "n * m", "2 * n * m", "3 * n", "n + 1", "q"]


def check(seed):
    """Returns how many of its calls have a part."""
    r = random.Random(seed)
    shape = r.choices(SIZES, k=r.randint(1, 3))
    first = [" + ".join(r.choices(TERMS, k=r.choice([1, 1, 2, 2, 3]))) for _ in shape]
    second = [index if r.random() < 0.8 else f"{index} + {r.choice(TERMS)}" for index in first]
    program = kernel(
        f"j, x: In[u8, {', '.join(shape)}], y: Out[u8, n, m], z: In[u8, q]",
        f"for t in range(2):\n    y[i, j] = x[{', '.join(first)}] ^ x[{', '.join(second)}]",
        over="(n, m)",
    )
    found = 0
    for n, m, q in itertools.product([1, 2, 4, 5], [1, 2, 3], [7, 24]):
        dims = {"n": n, "m": m, "q": q}
        sizes = [eval(size, dict(dims)) for size in shape]
        bits, unit, count, _ = _parts.parts(program._code, {}, dims)[0]
        found += count > 1
        for i, j, t, indices in itertools.product(range(n * (count > 1)), range(m), range(2), [first, second]):
            at, offset = eval(f"[{', '.join(indices)}]", {**dims, "i": i, "j": j, "t": t}), 0
            for index, size in zip(at, sizes, strict=True):
                offset = offset * size + index
            if all(0 <= index < size for index, size in zip(at, sizes, strict=True)):
                assert 8 * offset // bits % count == (i * m + j) // unit % count, (seed, shape, indices, dims)
    return found


def test_a_lane_touches_only_its_own_part():
    assert sum(bool(check(seed)) for seed in range(250)) > 50
