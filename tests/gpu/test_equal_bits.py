"""The CPU and the GPU give the same bits, NaN payloads aside. The simulator runs a small sample."""

import itertools

import cudasim
import numpy as np
import pytest

import rlxbuf as rb

SMALL = cudasim.is_simulated()
COUNT = 1001 if SMALL else 100_001
FLOATS = [rb.f4e2m1, rb.f8e4m3, rb.f8e5m2, rb.f16, rb.bf16, rb.f32, rb.f64]
TYPES = [rb.bool, rb.i4, rb.i8, rb.i16, rb.i32, rb.i64, rb.u4, rb.u8, rb.u16, rb.u32, rb.u64, *FLOATS]
SAMPLE = [(rb.f32, rb.f8e4m3), (rb.f64, rb.f16), (rb.bf16, rb.i4)]


def random_bits(dtype, shape, rng):
    buffer = rb.empty(shape, dtype)
    buffer.decode_from(rng.bytes(buffer.nbytes))
    return buffer


def sample(dtype, rng):
    """Random bit patterns, and values in the range of the narrow types, ties among them."""
    buffer, half = random_bits(dtype, COUNT, rng), COUNT // 4 * 2
    near = np.ldexp(rng.integers(-4096, 4096, half), rng.integers(-36, 8, half))
    near[:6] = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45]
    buffer[:half].cast_from(near, "unchecked")
    return buffer


def assert_same(got, expected):
    got = got.to_host()
    if got.dtype in FLOATS:
        wide = [np.array(buffer.astype(rb.f64).numpy()) for buffer in (got, expected)]
        got, expected = (np.where(np.isnan(each), np.nan, each).view(np.uint64) for each in wide)
    else:
        got, expected = np.array(got.host_bytes()), np.array(expected.host_bytes())
    np.testing.assert_array_equal(got, expected)


def first_bad_index(source, target, mode):
    try:
        source.astype(target, mode)
    except rb.CastError as error:
        return error.index
    return None


@pytest.mark.parametrize(("source", "target"), SAMPLE if SMALL else list(itertools.product(TYPES, TYPES)), ids=str)
def test_casts_give_equal_bits_and_equal_verdicts(cuda, source, target):
    host = sample(source, np.random.default_rng(0))
    there = host.to_device(cuda)
    for mode in ("saturate", "unchecked"):
        assert_same(there.astype(target, mode), host.astype(target, mode))
        assert_same(there[2:].astype(target, mode), host[2:].astype(target, mode))
    mode = ("checked", "exact")[(TYPES.index(source) + TYPES.index(target)) % 2]  # each costs a compilation
    assert first_bad_index(there[6:], target, mode) == first_bad_index(host[6:], target, mode)


@pytest.mark.parametrize(
    ("lanes", "width"), [(300, 1), (70, 3), (5, 260), (2, 9000)] + ([] if SMALL else [(65536, 4), (4, 1 << 20)])
)
@pytest.mark.parametrize("mask_type", [rb.bool, rb.i4, rb.f16, rb.f32, rb.i64], ids=str)
def test_resets_give_equal_bits(cuda, lanes, width, mask_type):
    rng = np.random.default_rng(lanes)
    shapes = [(rb.u8, (lanes, width)), (rb.u32, (lanes, width)), (rb.u16, (2, lanes, width)), (rb.u64, lanes)]
    states = [random_bits(dtype, shape, rng) for dtype, shape in shapes]
    row, whole = random_bits(rb.u32, width, rng), random_bits(*shapes[2], rng)
    mask = rb.array((np.arange(lanes) == 1) | (rng.random(lanes) < 0.3)).astype(mask_type)
    results = {}
    for device in ("cpu", cuda):
        copies, saved = [each.to_device(device, copy=True) for each in states], rb.zeros(shapes[1][1], rb.u32, device)
        sources = [7, row.to_device(device), whole.to_device(device), 2**40 + 3]
        rb.reset_lanes(copies, sources, mask.to_device(device), axis=[0, 0, 1, 0], save=[None, saved, None, None])
        results[device] = [*copies, saved]
    for got, expected in zip(results[cuda], results["cpu"], strict=True):
        assert_same(got, expected)


@pytest.mark.parametrize("seed", range(6 if SMALL else 60))
def test_random_resets_of_many_narrow_lanes_match_numpy(cuda, seed):
    """Enough lanes that a block owns whole words of the mask, and runs of selected ones, as wide accesses need."""
    rng = np.random.default_rng(seed)
    lanes = int(rng.integers(4200, 9000 if SMALL else 3_000_000))
    lanes -= lanes % 16 * (seed % 2)
    chosen = rng.random(lanes) < np.repeat(rng.choice([0, 0.02, 0.6, 0.95, 1, 1], lanes // 100 + 1), 100)[:lanes]
    mask = rb.array(chosen * rng.integers(1, 100, lanes), [rb.u8, rb.i32, rb.f16][seed % 3], cuda)
    expected, found, sources, saves = [], [], [], []
    for kind in rng.choice(["u1", "u2", "u4", "u8"], 3):
        shape, skip = (int(rng.integers(1, 3)), lanes), int(rng.random() < 0.2)
        old, fresh, kept = (rng.integers(0, 256, shape).astype(kind) for _ in range(3))
        state, source, save = (
            rb.array(np.insert(each.ravel(), 0, [0] * skip), device=cuda)[skip:].reshape(shape)
            for each in (old, fresh, kept)
        )
        has_source, has_save = rng.random(2) < 0.6
        sources.append(source if has_source else 9)
        saves.append(save if has_save else None)
        expected += [np.where(chosen, fresh if has_source else 9, old), np.where(chosen & has_save, old, kept)]
        found += [state, save]
    rb.reset_lanes(found[::2], sources, mask, axis=1, save=saves)
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(got.to_host().numpy(), wanted)


def test_a_body_reaches_the_last_of_more_indices_than_one_row_of_blocks_holds(cuda):
    def last(count):
        y, body = rb.zeros(1, rb.i64, cuda), f"if (i >= {count - 1}) y[0] += i;"
        rb.Program("last", [rb.InOut("y", rb.i64, 1)], over=count, body=body).compile(cuda).run(y)
        return y.to_host().item()

    count = 773 if SMALL else 2**39 + 5
    assert last(count) == count - 1
    with pytest.raises(rb.ProgramError, match="grid of program 'last' is negative or too large"):
        last(2**56)


EXPRESSIONS = [
    *(f"rlx_{name}(a)" for name in ("sin", "cos", "exp", "log", "tanh")),
    *(f"{name}(a)" for name in ("sqrt", "abs", "floor", "rint")),
    *(f"{name}_to_f32(f32_to_{name}(a))" for name in ("f16", "bf16", "f8e4m3", "f8e5m2")),
    "min(a, b)",
    "max(a, b)",
    "a / b",
    "a * b + a",
    "rlx_uniform(7, i, 3)",
]


def test_the_prelude_gives_equal_bits(cuda):
    program = rb.Program(
        "prelude",
        [rb.Out("y", rb.f32, (len(EXPRESSIONS), "n")), rb.In("x", rb.f32, "n")],
        over="n",
        body="f32 a = x[i], b = x[n - 1 - i];" + "".join(f"y[{k} * n + i] = {e};" for k, e in enumerate(EXPRESSIONS)),
    )
    x = sample(rb.f32, np.random.default_rng(1))
    got, expected = (rb.zeros((len(EXPRESSIONS), COUNT), rb.f32, device) for device in (cuda, "cpu"))
    program.compile(cuda).run(got, x.to_device(cuda))
    program.compile("cpu").run(expected, x)
    for k in range(len(EXPRESSIONS)):
        assert_same(got[k], expected[k])
