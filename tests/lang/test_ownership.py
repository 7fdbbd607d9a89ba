"""Each written buffer is owned, accumulated or scattered, and anything else is refused."""

import re

import numpy as np
import pytest
from lang.support import fault, kernel, load, run

import rlxbuf as rb

PARAMS = "x: In[i64, n], y: InOut[i64, q], z: InOut[i64, m, n], slot: Distinct[i32, n], f: InOut[f32, q], a: int"
PARAMS += ", flat: Out[u8, n * m]"
USES = {
    "y[i] = y[i] + 1": "y: owned",
    "y[i + 1] = 1": "y: owned",
    "y[2 * i] = y[2 * i + 1]": "y: owned",
    "y[n - 1 - i] = 1": "y: owned",
    "y[i + a] = 1": "y: owned",
    "for k in range(m): y[i * m + k] = k": "y: owned",
    "for k in range(m): y[k * n + i] = k": "y: owned",
    "y[4 * i : 4 * i + 4] = 1": "y: owned",
    "flat[i * m : (i + 1) * m] = 1": "flat: owned",
    "y[2 * i + 1] = y[2 * i] + y[2 * i + 2]": "y: owned",
    "z[0, i] = z[1, n - 1 - i]": "z: owned",
    "z[x[i], i] = z[0, i]": "z: owned",
    "z[i % m, i // m] = 1": "z: owned",
    "if i == 0: y[3] = 1": "y: owned",
    "y[x[i]] += 1": "y: accumulated",
    "y[0] += 1\ny[1] -= x[i]": "y: accumulated",
    "y[x[i]] |= 4": "y: accumulated",
    "y[0] = max(y[0], x[i])": "y: accumulated",
    "f[x[i]] = min(x[i], f[x[i]])": "f: accumulated",
    "f[a] += x[i]": "f: accumulated",
    "if slot[i] >= 0: y[slot[i]] = y[slot[i]] * 2": "y: scattered",
    "z[slot[i]] = x[i]": "z: scattered",
    "z[slot[i] // 4, slot[i] % 4] = 1": "z: scattered",
}


@pytest.mark.parametrize("body", USES)
def test_a_use_is_recognised(body):
    assert USES[body] in kernel(PARAMS, body).explain()


RACES = {
    "y[0] = x[i]": "write the same element on the same line.*an axis for i",
    "y[x[i]] = 1": "Distinct",
    "y[i // 2] = 1": "same line",
    "y[i * a] = 1": "same line",
    "y[i] = y[i + 1]": "read the same element.*second buffer",
    "y[i] = 1\ny[i + 1] = 2": "write the same element at kernel.py:4",
    "y[i] = y[0]": "read the same element",
    "y[0] += 1\nf[i] = y[0]": "race on y",
    "y[0] += 1\ny[0] |= 2": "in one way",
    "y[0] *= 2": "in one way",
    "y[0] = x[i] - y[0]": "race on y",
    "if x[i] > y[0]: y[0] = x[i]": r"max\(x\[k\], v\)",
    "for k in range(m + 1): y[i * m + k] = k": "race on y",
    "y[slot[i] + 1] = 1": "race on y",
    "y[slot[0]] = 1": "race on y",
    "y[slot[i]] = y[i]": "race on y",
    "f[x[i]] += 1": "depends on the lane.*add integers",
}


@pytest.mark.parametrize("body", RACES)
def test_a_race_is_refused_with_both_accesses(body):
    with pytest.raises(rb.ProgramError, match=re.compile(rf"kernel.py:\d: .*{RACES[body]}", re.S)):
        kernel(PARAMS, body)


def test_each_lane_index_must_tell_elements_apart():
    with pytest.raises(rb.ProgramError, match="give y an axis for j"):
        load("@rl.program(over=(n, m))\ndef k(i, j, y: Out[f32, n], x: In[f32, m]):\n    y[i] = x[j]")


@pytest.mark.parametrize(
    ("kind", "body", "message"),
    [
        ("u4", "y[i] = 1", "two values to a byte"),
        ("u8", "y[0] += 1", "too narrow"),
        ("f16", "y[0] += 1", "too narrow"),
        ("rl.bool", "y[0] += True", "only with |= or &="),
        ("rb.dtype(np.dtype([('a', 'u1'), ('b', 'i4')]))", "y[0].b += 1", "not aligned"),
    ],
)
def test_a_type_that_lanes_cannot_share_is_refused(kind, body, message):
    with pytest.raises(rb.ProgramError, match=message):
        kernel(f"y: InOut[{kind}, n]", body, np=np)


def test_packed_rows_of_odd_length_are_a_fault(device):
    program = kernel("y: Out[u4, n, m]", "y[i] = i")
    program(**(even := program.zeros(device, n=2, m=2)))
    assert rb.array(even["y"]).tolist() == [[0, 0], [1, 1]]
    with pytest.raises(rb.LaneError, match="rows of 3 u4 values"):
        program(**program.zeros(device, n=2, m=3))
        rb.synchronize()


ACCUMULATE = (
    "x: In[f32, n], hist: InOut[i32, 16], best: InOut[f32, 2], flags: InOut[u8, 3], total: InOut[f32, 2], "
    "seen: InOut[rl.bool, 2], p: InOut[P, 2]",
    """
    hist[int(abs(x[i]) * 4) % 16] += 1
    best[0] = max(best[0], x[i])
    flags[1] |= 1 << i % 5
    total[1] += x[i] * x[i]
    seen[0] |= x[i] > 3
    p[1].weight -= x[i]
    p[1].low = min(p[1].low, i - 5)
    """,
)
RECORD = np.dtype([("weight", "f8"), ("low", "i2")], align=True)


def accumulated(count, ways):
    x = np.random.default_rng(1).normal(size=count).astype("f4")
    buffers = {
        "hist": np.ones(16, "i4"),
        "best": np.zeros(2, "f4"),
        "flags": np.zeros(3, "u1"),
        "p": np.zeros(2, RECORD),
    }
    got = run(
        kernel(*ACCUMULATE, P=rb.dtype(RECORD)), ways, x=x, total=np.ones(2, "f4"), seen=np.zeros(2, bool), **buffers
    )
    assert got["hist"].tolist() == (1 + np.bincount((abs(x) * 4).astype(int) % 16, minlength=16)).tolist()
    assert (got["best"].tolist(), got["flags"].tolist(), got["seen"].tolist()) == (
        [x.max(), 0],
        [0, 31, 0],
        [x.max() > 3, 0],
    )
    assert got["total"].tolist() == pytest.approx([1, 1 + (x.astype("f8") ** 2).sum()], rel=1e-6)
    assert got["p"].tolist() == [(0, 0), (pytest.approx(-x.astype("f8").sum(), rel=1e-9), -5)]
    return got["total"].tobytes(), got["p"]["weight"].tobytes()


def test_accumulation_has_one_answer_on_every_device(ways):
    accumulated(17_000, ways)


def test_accumulation_has_one_answer_at_any_thread_count(threads):
    answers = set()
    for count in 1, 2, 3, 8:
        threads(count)
        answers.add(accumulated(3_000_001, ["cpu"] * 3))
    assert len(answers) == 1


def test_lanes_add_rows_of_floats_with_one_answer(ways, threads):
    program = kernel("x: In[f32, n, m], mean: InOut[f32, q, m], t: int", "mean[t] += x[i] / n")
    x = np.random.default_rng(2).normal(size=(60_000, 50)).astype("f4")
    got = run(program, ways, x=x[:100], mean=np.zeros((3, 50), "f4"), t=1)["mean"]
    np.testing.assert_allclose(got, [np.zeros(50), x[:100].mean(0), np.zeros(50)], atol=1e-6)
    answers = set()
    for count in 1, 4:
        threads(count)
        answers.add(run(program, ["cpu"] * 3, x=x, mean=np.zeros((1, 50), "f4"), t=0)["mean"].tobytes())
    assert len(answers) == 1


def test_sums_need_no_allocation_in_the_steady_state(device, pool):
    program = kernel("x: In[f32, n, m], total: InOut[f32, m]", "total[:] += x[i]")
    buffers = program.zeros(device, n=300, m=400)
    program(**buffers)
    before = rb.stats().allocations
    program(**buffers), program(**buffers)
    assert rb.stats().allocations == before


SCATTER = "slot: Distinct[i64, n], y: InOut[i64, q]", "if slot[i] >= 0: y[slot[i]] = i"


def test_a_scatter_skips_negative_entries_and_refuses_repeats(ways):
    program, y = kernel(*SCATTER), np.full(5, 9)
    assert run(program, ways, slot=np.array([3, -1, 0, -1]), y=y)["y"].tolist() == [2, 9, 9, 0, 9]
    error = fault(program, ways, slot=np.array([4, 3, -1, 0, 3, 4, 3]), y=y)
    assert "lane 4: slot has the entry 3 here and at position 1" in str(error)
    slot = np.random.default_rng(0).permutation(5000)
    slot[[4000, 4500]] = slot[[17, 3]]
    assert fault(program, ways, slot=slot, y=np.zeros(5000, "i8")).lane == 4000
