"""Random nests of loops and branches around state that starts the same in every lane, and drifts apart."""

import random

import numpy as np
import pytest
from lang import compare, support

PARAMS = "b: In[i32, n], y: InOut[f32, n]"
STARTS = ["r = rl.Random(1, i, 2)", "c = rl.zeros(2, i32)", "s = 0"]
USES = ["y[i] = y[i] / 2 + r.uniform()", "c[0] += 1; y[i] += c[0]", "s += 1; y[i] += s"]
HEADS = ["for _ in range(2):", "for _ in range(b[i]):", "for _ in range(b[i] % 2 + 1):", "if b[i] > 1:", "if n > 3:"]


def nest(rng, use, depth, in_loop):
    """Few statements use the state, because any use after a loop makes the compiler keep it for each lane."""
    lines = [use] * (depth == 0 or rng.random() < 0.1)
    if in_loop and rng.random() < 0.3:
        lines.insert(rng.randint(0, 1), f"if y[i] % 1 > 0.5: {rng.choice(['break', 'continue'])}")
    if depth:
        head = rng.choice(HEADS)
        lines += [head, *(f"    {line}" for line in nest(rng, use, depth - 1, in_loop or head[0] == "f"))]
    return lines


def check(body):
    rng = np.random.default_rng(0)
    with compare.planning(4):
        support.run(support.kernel(PARAMS, body), b=rng.integers(0, 4, 37, "i4"), y=rng.random(37, "f4"))


@pytest.mark.parametrize("state", range(3))
def test_a_lane_that_left_a_loop_early_comes_back_with_its_own_state(state):
    check(f"{STARTS[state]}\nfor _ in range(2):\n    for _ in range(b[i]):\n        {USES[state]}")


def random_body(seed):
    rng, state = random.Random(seed), seed % 3
    lines = [STARTS[state], *nest(rng, USES[state], rng.randint(2, 3), False)]
    if rng.random() < 0.3:
        lines = [rng.choice(HEADS), *(f"    {line}" for line in lines)]
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(72, 88))
def test_random_nests_match_the_interpreter(seed):
    check(random_body(seed))
