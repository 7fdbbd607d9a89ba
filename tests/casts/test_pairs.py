"""Every pair of types in every mode: the CPU against independent oracles, and CUDA against the CPU."""

import functools
import itertools
import math
import os
import random
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import rlxbuf as rb

INTEGERS = {
    f"{kind[0]}{bits}": np.dtype(getattr(ml_dtypes if bits == 4 else np, f"{kind}{bits}"))
    for kind in ("int", "uint")
    for bits in (4, 8, 16, 32, 64)
}
FLOATS = {
    "f4e2m1": np.dtype(ml_dtypes.float4_e2m1fn),
    "f8e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "f8e8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f16": np.dtype(np.float16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
}
TYPES = {"bool": np.dtype(bool), **INTEGERS, **FLOATS}
MODES = ("checked", "exact", "saturate", "unchecked")
NARROW_FLOATS = ("f4e2m1", "f8e4m3", "f8e5m2", "bf16", "f16")
WITHOUT_INFINITY = ("f4e2m1", "f8e4m3")
REFUSED = "refused"


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def bits_of(name):
    return getattr(rb, name).bits


def code_type(name):
    return np.dtype(f"u{TYPES[name].itemsize}")


def to_buffer(codes, name):
    """A host buffer from one unsigned code per value."""
    data = codes
    if bits_of(name) == 4:
        padded = np.append(codes, np.zeros(len(codes) % 2, np.uint8))
        data = padded[0::2] | padded[1::2] << 4
    return rb.decode(data.tobytes(), getattr(rb, name), len(codes))


def to_codes(buffer, name):
    codes = np.frombuffer(bytes(buffer.to_host().host_bytes()), code_type(name))
    if bits_of(name) == 4:
        codes = np.stack([codes & 15, codes >> 4], axis=1).ravel()
        assert not codes[buffer.size :].any(), "the spare nibble is set"
    return codes[: buffer.size]


def to_numbers(codes, name):
    """Python ints or floats, as NumPy and ml_dtypes read the codes."""
    if name == "bool":
        return (codes != 0).astype(int).tolist()
    return codes.view(TYPES[name]).astype(np.float64 if name in FLOATS else f"{name[0]}8").tolist()


def convert(codes, source, target, mode):
    return to_codes(to_buffer(codes, source).astype(getattr(rb, target), mode), target)


def assert_same_codes(actual, expected, name):
    """Bit for bit, except that any NaN equals any other."""
    differs = actual != expected
    if name in FLOATS:
        differs &= ~(np.isnan(actual.view(TYPES[name])) & np.isnan(expected.view(TYPES[name])))
    assert not differs.any(), f"at {np.flatnonzero(differs)[:5]}: {actual[differs][:5]}, not {expected[differs][:5]}"


def exact_to_integer(value, target, mode):
    info = ml_dtypes.iinfo(TYPES[target])
    low, high = int(info.min), int(info.max)
    if mode in ("checked", "exact"):
        return int(value) if low <= value <= high and value == int(value) else REFUSED
    if mode == "unchecked" and isinstance(value, int):
        return (value - low) % (high - low + 1) + low
    return 0 if math.isnan(value) else int(min(max(value, low), high))


@functools.cache
def nearest_magnitude(size, target):
    """Rounds with no upper limit. A Fraction's round() takes ties to even."""
    info = ml_dtypes.finfo(TYPES[target])
    exponent = size.bit_length() - 1 if isinstance(size, int) else math.frexp(size)[1] - 1
    unit = Fraction(2) ** (max(exponent, int(info.minexp)) - int(info.nmant))
    return round(Fraction(size) / unit) * unit


def exact_to_float(value, target, mode):
    checks, largest = mode in ("checked", "exact"), float(ml_dtypes.finfo(TYPES[target]).max)
    if math.isnan(value):
        return value if target != "f4e2m1" else REFUSED if checks else 0.0
    if math.isfinite(value):
        size = nearest_magnitude(abs(value), target)
        if size <= largest:
            return REFUSED if mode == "exact" and size != abs(value) else math.copysign(size, value)
    if checks:
        return value if math.isinf(value) and target not in WITHOUT_INFINITY else REFUSED
    if mode == "saturate" or target == "f4e2m1":
        return math.copysign(largest, value)
    return math.nan if target == "f8e4m3" else math.copysign(math.inf, value)


def exact_to_power(value, mode):
    """Its one significant bit is odd, so a tie goes up."""
    if math.isnan(value):
        return value
    if 0 < value < 1.5 * 2.0**127:
        below = Fraction(2) ** (value.bit_length() - 1 if isinstance(value, int) else math.frexp(value)[1] - 1)
        nearest = max(float(below * (1 + (value >= below * 3 / 2))), 2.0**-127)
        return REFUSED if mode == "exact" and nearest != value else nearest
    return {"saturate": 2.0 ** (127 if value > 0 else -127), "unchecked": math.nan}.get(mode, REFUSED)


def exact_cast(value, target, mode):
    """The documented rules in rational arithmetic."""
    if target == "bool":
        return REFUSED if mode == "exact" and value not in (0, 1) else int(value != 0)
    if target == "f8e8m0":
        return exact_to_power(value, mode)
    return (exact_to_float if target in FLOATS else exact_to_integer)(value, target, mode)


def landmarks(name, rng):
    """A type's ends, the values just past them, and some midpoints between its neighbouring values."""
    if name not in FLOATS:
        high = 1 if name == "bool" else int(ml_dtypes.iinfo(TYPES[name]).max)
        return [high, high + 1, high + 2, 2 * high + 2, Fraction(2 * high + 1, 2), Fraction(1, 2)]
    info = ml_dtypes.finfo(TYPES[name])
    digits, largest, tiny = int(info.nmant) + 1, Fraction(float(info.max)), Fraction(float(info.smallest_subnormal))
    top = math.frexp(largest)[1]
    exponents = [rng.randint(int(info.minexp), top - 1) for _ in range(6)]
    exponents += [rng.randint(min(digits, top - 1), min(62, top - 1)) for _ in range(6)]
    ties = [(1 << digits | rng.getrandbits(digits) | 1) * Fraction(2) ** (e - digits) for e in exponents]
    return [tiny / 2, tiny, tiny * 3 / 2, largest, largest + Fraction(2) ** (top - digits - 1), *ties]


@functools.cache
def samples(source, target):
    """Codes of `source`: all of them, or those on and beside both types' landmarks, and noise."""
    bits, rng = bits_of(source), random.Random(f"{source} {target}")
    if bits <= 8:
        return np.arange(1 << bits, dtype=np.uint8)
    points = [sign * point for point in [0, 1, *landmarks(source, rng), *landmarks(target, rng)] for sign in (1, -1)]
    if source in FLOATS:
        floats = [float(point) for point in points if abs(point) <= np.finfo(np.float64).max.item()]
        centres = np.array([*floats, -0.0, math.inf, -math.inf, math.nan]).astype(TYPES[source])
        centres = centres.view(code_type(source)).tolist()
    else:
        centres = [int(point) for point in points]
    codes = {(centre + step) % (1 << bits) for centre in centres for step in (-1, 0, 1)}
    codes |= {rng.getrandbits(bits) >> shift for shift in range(0, bits, 2)}
    return np.array(sorted(codes), code_type(source))


@functools.cache
def expectations(source, target, mode):
    """The accepted codes, their results, and the refused codes."""
    codes = samples(source, target)
    results = [exact_cast(value, target, mode) for value in to_numbers(codes, source)]
    refused = np.array([result is REFUSED for result in results])
    return codes[~refused], [result for result in results if result is not REFUSED], codes[refused]


@pytest.mark.parametrize("target", TYPES)
@pytest.mark.parametrize("source", TYPES)
def test_every_mode_agrees_with_rational_arithmetic(source, target):
    for mode in MODES:
        accepted, results, refused = expectations(source, target, mode)
        actual = to_numbers(convert(accepted, source, target, mode), target)
        assert list(map(repr, actual)) == list(map(repr, results)), mode  # repr tells -0.0 from 0.0, and matches NaN
        for code, value in zip(refused, to_numbers(refused, source), strict=True):
            with pytest.raises(rb.CastError) as refusal:
                convert(np.array([accepted[0], code, code], refused.dtype), source, target, mode)
            shown = repr(bool(value) if source == "bool" else value)
            assert (refusal.value.index, repr(refusal.value.value)) == (1, shown), mode


@pytest.mark.parametrize("source", TYPES)
def test_is_lossless_exactly_when_no_value_changes(source):
    for target in TYPES:
        changed = expectations(source, target, "exact")[2]
        assert rb.is_lossless(getattr(rb, source), getattr(rb, target)) == (len(changed) == 0), target


@pytest.mark.parametrize("target", FLOATS)
@pytest.mark.parametrize("source", [name for name, dtype in TYPES.items() if dtype.itemsize <= 2 and name != "bool"])
def test_every_narrow_input_agrees_with_numpy_and_ml_dtypes(source, target):
    codes = np.arange(1 << bits_of(source)).astype(code_type(source))
    values = codes.view(TYPES[source]).astype(np.float32)
    if target == "f8e8m0":  # ml_dtypes rounds up everything between its two least values
        codes, values = (each[~((values > 2.0**-127) & (values < 1.5 * 2.0**-127))] for each in (codes, values))
    if target == "f4e2m1":  # ml_dtypes turns NaN into -0.0 there
        values = np.where(np.isnan(values), np.float32(0), values)
    expected = values.astype(TYPES[target]).view(code_type(target))
    assert_same_codes(convert(codes, source, target, "unchecked"), expected, target)


@pytest.mark.parametrize("target", NARROW_FLOATS)
def test_f32_around_every_midpoint_agrees_with_numpy_and_ml_dtypes(target):
    codes = (np.arange(1 << 20, dtype=np.uint32)[:, None] << 12) + np.array([0, 1, 0xFFF], np.uint32)
    codes = codes[~np.isnan(codes.view(np.float32))]
    expected = codes.view(np.float32).astype(TYPES[target]).view(code_type(target))
    assert_same_codes(convert(codes, "f32", target, "unchecked"), expected, target)


@pytest.mark.parametrize("target", ["f32", "f64", "i8", "u16", "i32", "u32", "i64", "u64"])
@pytest.mark.parametrize("source", ["i32", "u32", "i64", "u64"])
def test_wide_integers_wrap_and_round_as_numpy_does(source, target):
    rng, kind = np.random.default_rng(6), code_type(source)
    codes = np.frombuffer(rng.bytes(20_001 * kind.itemsize), kind) >> rng.integers(0, 12, 20_001).astype(kind)
    expected = codes.view(TYPES[source]).astype(TYPES[target]).view(code_type(target))
    assert_same_codes(convert(codes, source, target, "unchecked"), expected, target)


def cuda_cases():
    """Each case costs a compilation, so by default: every type once as source and once as target, and a few more."""
    if os.environ.get("RLXBUF_TEST_FULL") == "1":
        return list(itertools.product(TYPES, TYPES, MODES))
    targets = random.Random(6).sample(list(TYPES), len(TYPES))
    popular = [("f32", "f16", "saturate"), ("f32", "bf16", "checked"), ("f32", "f4e2m1", "checked")]
    popular += [("f32", "f8e8m0", "checked")]
    return list(dict.fromkeys([*zip(TYPES, targets, itertools.cycle(MODES)), *popular]))


@pytest.mark.parametrize(("source", "target", "mode"), cuda_cases())
def test_cuda_gives_what_the_cpu_gives(cuda, source, target, mode):
    accepted, _, refused = expectations(source, target, mode)
    count = 2 * 2048 + 77  # two whole blocks and a ragged one
    codes = np.resize(accepted, count + 2)
    expected = convert(codes, source, target, mode)
    on_device = to_buffer(codes, source).to_device(cuda)
    assert_same_codes(to_codes(on_device.astype(getattr(rb, target), mode), target), expected, target)

    # Two values in, the pointers no longer allow wide accesses.
    out = to_buffer(np.ones(count + 2, code_type(target)), target).to_device(cuda)
    out[2:].cast_from(on_device[2:], mode)
    expected = np.concatenate([np.ones(2, expected.dtype), expected[2:]])
    assert_same_codes(to_codes(out, target), expected, target)

    rng = np.random.default_rng(6)
    for code in [*refused[:2], *rng.permutation(refused)[:6]]:
        spoiled, spots = codes.copy(), rng.integers(2, count, 3)
        spoiled[spots] = code
        on_device = to_buffer(spoiled, source).to_device(cuda)
        for start in (0, 2):
            with pytest.raises(rb.CastError) as refusal:
                on_device[start:].astype(getattr(rb, target), mode)
            assert refusal.value.index == spots.min() - start
