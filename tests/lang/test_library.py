"""The routines that are written in the language: math, casts and random numbers."""

import ctypes
import math

import numpy as np
import pytest
from lang.support import bits, kernel, run

import rlxbuf as rb
from rlxbuf import lang as rl
from rlxbuf.compiler._library import ELEMENTARY

EDGES = [
    0.0,
    -0.0,
    np.inf,
    -np.inf,
    np.nan,
    1,
    -1,
    0.5,
    -0.5,
    2,
    -2,
    3,
    -3,
    1e-45,
    1e-38,
    3.4e38,
    -3.4e38,
    88.7,
    -103.9,
]
PAIRS = ("atan2", "pow", "hypot")
ULPS = {"sin": 2, "cos": 2, "tan": 4, "exp": 2, "log": 2, "tanh": 3}


def samples(count, seed=0):
    rng = np.random.default_rng(seed)
    anything = rng.integers(0, 1 << 32, count, "u4").view("f4")
    parts = [EDGES, rng.normal(size=count), rng.normal(size=count) * 30, np.where(anything == anything, anything, 0)]
    return np.concatenate(parts, dtype="f4", casting="unsafe")


def exactly(name, *arrays):
    function = ctypes.CDLL("libm.so.6")["tgamma" if name == "gamma" else name]
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_double] * len(arrays)
    return np.array([function(*each) for each in zip(*(x.tolist() for x in arrays), strict=True)])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ELEMENTARY)
def test_an_f32_function_is_accurate_and_has_the_same_bits_everywhere(name, ways):
    program = kernel(
        "x: In[f32, n], z: In[f32, n], y: Out[f32, n]", f"y[i] = math.{name}(x[i]{', z[i]' * (name in PAIRS)})"
    )
    x, z = samples(10_000), samples(10_000, 1)
    x, z = np.append(np.repeat(x[:19], 19), x), np.append(np.tile(z[:19], 19), z)
    some = np.r_[:380, 380 : len(x) : 101]
    run(program, ways, x=x[some], z=z[some], y=x[some])
    got, true = run(program, ["cpu"], x=x, z=z, y=x)["y"], exactly(name, *[x, z][: 1 + (name in PAIRS)])
    rounded = true.astype("f4")
    is_special = ~np.isfinite(rounded) | (true == 0)
    assert bits(got[is_special]) == bits(rounded[is_special])
    errors = abs(got - true)[~is_special] / np.spacing(np.minimum(abs(rounded[~is_special]), np.float32(3e38)))
    assert errors.max() <= ULPS.get(name, 1), x[~is_special][errors.argmax()]


@pytest.mark.parametrize("name", ["sin", "cos", "exp", "log", "tanh"])
def test_a_function_has_the_bits_of_the_c_preludes(name):
    x = samples(5000)
    x = x[abs(x) < 1000]
    in_c, y = (
        rb.Program("k", [rb.In("x", "f32", "n"), rb.Out("y", "f32", "n")], body=f"y[i] = rlx_{name}(x[i]);"),
        x * 0,
    )
    in_c(x, y)
    assert bits(run(kernel("x: InOut[f32, n]", f"x[i] = math.{name}(x[i])"), ["cpu"], x=x)["x"]) == bits(y)


NAMES = "bool i4 u4 i8 u8 i16 u16 i32 u32 i64 u64 f4e2m1 f8e4m3 f8e5m2 f8e8m0 f16 bf16 f32 f64"
NUMBERS = [getattr(rb, name) for name in NAMES.split()]
MODES = ["checked", "exact", "saturate", "unchecked"]


def values_of(kind):
    near = [2.0**k + d for k in (0, 3, 4, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64) for d in (-1, -0.5, 0, 1)]
    near += [0.1, 0.25, 0.75, 5, 6, 7, 448, 464, 465, 57344, 61440, 65504, 65519.99, 65520, 3.39e38, 3.4028235e38, 1e39]
    near += [
        1 + 2.0**-11 + 2.0**-40,
        2.0**-10,
        2.0**-17,
        2.0**-25,
        6e-8,
        1e-40,
        2.0**-127,
        8.8e-39,
        8.9e-39,
        2.56e38,
        1e-310,
        math.inf,
    ]
    found = rb.array([0, math.nan, *near, *(-x for x in near), -0.0], "f64").astype(kind, mode="unchecked")
    odd = rb.array([2**60 + 2**52 + 1, 2**63 - 1, 2**24 + 1, -(2**53) - 1], "i64").astype(kind, mode="saturate")
    return rb.array(found.tolist() + odd.tolist(), kind)


@pytest.mark.parametrize("source", NUMBERS, ids=str)
def test_a_cast_gives_what_astype_gives(source):
    cases = [(target, mode) for target in NUMBERS for mode in MODES]
    body = "\n".join(
        f"if case == {k}: {'real' if str(target)[0] in 'fb' else 'whole'}[i] = "
        + (cast if str(target)[0] in "fb" else f"rl.cast({cast}, i64, 'unchecked')")
        for k, (target, mode) in enumerate(cases)
        for cast in [f"rl.cast(x[i], rl.{target}, {mode!r})"]
    )
    program = kernel(f"x: In[rl.{source}, n], real: Out[f64, n], whole: Out[i64, n], case: int", body)
    real, whole = np.zeros(1), np.zeros(1, "i8")
    for value in {repr(x): x for x in values_of(source).tolist()}.values():
        x = rb.array([value], source)
        for k, (target, mode) in enumerate(cases):
            try:
                wanted = x.astype(target, mode=mode).tolist()[0]
            except rb.CastError:
                with pytest.raises(rb.LaneError):
                    program(x, real, whole, k)
                continue
            program(x, real, whole, k)
            got = real.item() if str(target)[0] in "fb" else whole.view("u8" if target == rb.u64 else "i8").item()
            assert repr(got) == repr(float(wanted) if str(target)[0] in "fb" else wanted), (value, target, mode)


DRAWS = """
    rng = rl.Random(seed, i, -3)
    for k in range(5):
        y[i, k] = rng.uniform()
    y[i, 5], y[i, 6] = rng.uniform(-2, 5), rng.normal()
    if i % 2:
        rng.normal()
    y[i, 7], y[i, 8] = rng.integers(-3, 4), rng.categorical((0.0, -math.inf, 1.0, 2.0))
"""


def draws(lanes, ways):
    return run(kernel("y: Out[f32, n, 9], seed: u64", DRAWS), ways, y=np.zeros((lanes, 9), "f4"), seed=2**63 + 5)["y"]


def test_a_stream_draws_the_same_in_a_kernel_and_outside(ways):
    for lane, row in enumerate(draws(20, ways).tolist()):
        rng = rl.Random(2**63 + 5, lane, -3)
        wanted = [*(rng.uniform() for _ in range(5)), rng.uniform(-2, 5), rng.normal()]
        if lane % 2:
            rng.normal()
        assert row == [*wanted, rng.integers(-3, 4), rng.categorical([0, -math.inf, 1, 2])]
    with pytest.raises(ValueError, match="no number to draw"):
        rng.integers(1, 1)
    with pytest.raises(ValueError, match="no distribution"):
        rng.categorical([math.nan])


def test_the_first_four_uniforms_are_the_c_preludes():
    body = "for (int k = 0; k < 4; k++) y[4 * i + k] = rlx_uniform4(seed, i, -3).v[k];"
    y = np.zeros((50, 4), "f4")
    rb.Program("k", [rb.Out("y", "f32", ("n", 4)), rb.Scalar("seed", "u64")], over="n", body=body)(y, 2**63 + 5)
    assert draws(50, ["cpu"])[:, :4].tolist() == y.tolist()


def test_draws_have_their_distributions():
    y = draws(200_000, ["cpu"]).astype("f8")
    assert abs(np.corrcoef(y.T) - np.eye(9)).max() < 0.012
    np.testing.assert_allclose(y.mean(0)[:8], [0.5] * 5 + [1.5, 0, 0], atol=0.02)
    np.testing.assert_allclose([y[:, 6].var(), (y[:, 6] ** 4).mean() / 3], 1, atol=0.03)
    np.testing.assert_allclose(np.bincount(y[:, 7].astype(int) + 3) / len(y), [1 / 7] * 7, atol=0.004)
    weights = np.exp([0, -np.inf, 1, 2])
    np.testing.assert_allclose(np.bincount(y[:, 8].astype(int)) / len(y), weights / weights.sum(), atol=0.004)
