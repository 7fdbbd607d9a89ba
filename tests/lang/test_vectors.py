"""What runs as vectors and as warps, and that lanes outside a mask do nothing."""

import functools
import re

import numpy as np
import pytest
from lang import compare, support

import rlxbuf as rb
from rlxbuf.runtime._core import simd_levels
from rlxbuf.toolchain import _process

ROWS = "x: In[f32, n], w: In[f32, n, m], y: Out[f32, n]"


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("a = x[i]\nwhile a > 3: a -= 6\ny[i] = a", "across lanes, for every line.*One lane at a time: none"),
        (
            "y[i] = x[i]\nif x[i] > 1: y[i] = rl.Random(0, i, 0).normal() + rl.Random(1, i, 0).normal()",
            r"The branch at \S+ runs for its lanes alone",
        ),
        ("y[i] = rl.sum(w[i] * w[0])", r"not across lanes.*Vectors along a row or a loop:\n.*rl.sum"),
        ("y[i] = math.exp(f64(x[i]))", "exp has no vector form"),
        ("j = 0\nwhile w[i, j] > w[j, i]: j += 1\ny[i] = j", "each lane searches memory in its own way"),
    ],
)
def test_explain_says_what_runs_as_vectors_and_why_not(body, said, monkeypatch):
    monkeypatch.delenv("RLXBUF_SIMD", raising=False)
    assert re.search(said, support.kernel(ROWS, body).explain(), re.DOTALL)


@pytest.mark.parametrize("level", simd_levels())
def test_a_masked_off_lane_never_faults_and_touches_no_memory(level, monkeypatch):
    """The last lane's neighbour is past the end, odd lanes hold wild indices, and a third would divide by zero."""
    monkeypatch.setenv("RLXBUF_SIMD", level)
    body = "if i + 1 < n: y[i] += x[i + 1]\nif i % 2 == 0: y[i] += x[at[i]]\nif x[i] != 0: y[i] += 60 // x[i]"
    with compare.planning(4):
        program = support.kernel("x: In[i32, n], at: In[i64, n], y: InOut[i32, n]", body)
        assert ("across lanes, for every" in program.explain()) == (level != "scalar")
        program.compile()
    for n in range(1, 70):
        lanes = np.arange(n)
        x, at = (lanes % 3).astype("i4"), np.where(lanes % 2, 1 << 40, lanes[::-1])
        y = compare.guarded(np.zeros(n, "i4"), at_end=True)
        program(compare.guarded(x, at_end=True), compare.guarded(at, at_end=True), y)
        assert np.array_equal(y, np.pad(x[1:], (0, 1)) + x[::-1] * (lanes % 2 == 0) + np.array([0, 60, 30])[x])


@pytest.mark.parametrize("m", [1, 31, 32, 33, 64, 200])
def test_a_warp_sums_a_row_to_the_same_bits(m, cuda):
    program = support.kernel(ROWS, "y[i] = rl.sum(w[i] * w[0]) + rl.argmax(w[i]) + x[i]")
    assert "A warp takes the place of each thread if m is 32 or more" in program.explain(cuda)
    rng = np.random.default_rng(m)
    arguments = {"x": rng.random(37, "f4"), "w": rng.standard_normal((37, m), "f4"), "y": np.zeros(37, "f4")}
    wanted = compare.outcome(lambda held: program.interpret(**held), arguments, np.copy)
    for device in "cpu", cuda:
        place = functools.partial(rb.array, device=device)
        assert compare.outcome(lambda held: program(**held), arguments, place) == wanted


def test_a_cache_hit_starts_no_process(monkeypatch):
    support.kernel(ROWS, "y[i] = x[i] * 3").compile()
    monkeypatch.setattr(_process, "run", lambda *args: pytest.fail("a process was started"))
    x, y = np.ones(40, "f4"), np.zeros(40, "f4")
    support.kernel(ROWS, "y[i] = x[i] * 3")(x, np.ones((40, 1), "f4"), y)
    assert (y == 3).all()


PACKED = "x: In[i4, n, 2 * m], y: InOut[u4, n, 2 * m], total: Out[i64, n], a: int, b: int, c: int"
PACKED_ROWS = "y[i, a : a + c] = x[i, b : b + c] + 8\ntotal[i] = rl.sum(y[i, b:] * x[i, b:])"


@pytest.mark.parametrize("level", [*simd_levels(), "cuda"])
def test_packed_rows_may_begin_and_end_anywhere(level, monkeypatch, request):
    device = request.getfixturevalue("cuda") if level == "cuda" else "cpu"
    monkeypatch.setenv("RLXBUF_SIMD", level.replace("cuda", ""))
    program, rng = support.kernel(PACKED, PACKED_ROWS), np.random.default_rng(0)
    assert level == "scalar" or re.search("(along a row or a loop|these rows):\n.* y.i, a", program.explain(device))
    for _ in range(20 if level == "cuda" else 300):
        width = 2 * rng.integers(1, 50)
        x, y = rng.integers(-8, 8, (3, width)), rng.integers(0, 16, (3, width))
        a, b = rng.integers(0, width, 2).tolist()
        c = int(rng.integers(0, width - max(a, b) + 1))
        held = [rb.array(x.tolist(), rb.i4, device), rb.array(y.tolist(), rb.u4, device), rb.zeros(3, rb.i64, device)]
        program(*held, a, b, c)
        y[:, a : a + c] = x[:, b : b + c] + 8
        assert [each.to_host().tolist() for each in held[1:]] == [y.tolist(), (x * y)[:, b:].sum(1).tolist()]


@pytest.mark.parametrize("seed", [0, 4, 8, 12])
@pytest.mark.parametrize(
    ("start", "use"),
    [
        ("held = rl.zeros(2, f32)", "y[t, i] = held[0]; held[0] += x[i]"),
        ("held = rl.Random(1, i, 2)", "y[t, i] = held.uniform()"),
    ],
)
def test_what_runs_one_lane_at_a_time_keeps_its_variables_for_the_next_pass(start, use, seed):
    """Nothing else reads `held`. The update at a place that the lane picks has no vector form."""
    body = f"{start}\nfor t in range(m):\n  if x[i] > t - 3:\n    seen[t] += 1; {use}\n  z[t, i] = math.cos(x[i] * t)"
    with compare.planning(seed):
        program = support.kernel("x: In[f32, n], y: Out[f32, m, n], z: Out[f32, m, n], seen: InOut[i32, m]", body)
        y, x = np.zeros((6, 37), "f4"), np.linspace(-4, 4, 37, dtype="f4")
        support.run(program, x=x, y=y, z=y.copy(), seen=np.zeros(6, "i4"))


@pytest.mark.parametrize("level", simd_levels())
@pytest.mark.parametrize("early", ["", "if stop: return"])
def test_a_blend_into_a_variable_that_no_lane_has_set_keeps_the_new_values(early, level, monkeypatch):
    """gcc may take the whole of a blend with an unset mask as undefined, and then runs the wrong branch."""
    body = f"""for k in range(3):
    v = w[i, 0]
if flag and rl.any(w[i] > 0):
    {early}
    y[i] = x[i] // 0.75
else:
    if x[i] < 0 and w[i, 0] > 0: return
    total[0] += x[i] > 7"""
    params = "flag: rl.bool, stop: rl.bool, w: In[f32, n, m], x: In[f32, n], y: InOut[f32, n], total: InOut[f32, 1]"
    y, total = np.zeros(48, "f4"), np.zeros(1, "f4")
    monkeypatch.setenv("RLXBUF_SIMD", level)
    with compare.planning(4):
        support.kernel(params, body)(True, False, np.ones((48, 5), "f4"), np.full(48, 9, "f4"), y, total)
    assert (y.tolist(), total[0]) == ([12] * 48, 0)
