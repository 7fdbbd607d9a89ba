import math
import platform
import sys
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlxbuf as rb

FLOATS = [rb.f4e2m1, rb.f8e4m3, rb.f8e5m2, rb.f16, rb.bf16, rb.f32, rb.f64]
INTEGERS = [rb.i4, rb.i8, rb.i16, rb.i32, rb.i64, rb.u4, rb.u8, rb.u16, rb.u32, rb.u64]
BODY = rb.struct("Body", alive=rb.bool, at=(rb.f32, (2, 2)), tag=rb.struct("Tag", kind=rb.u8, z=rb.c64))


def stored(value, kind):
    return rb.full((), value, kind).item()


def nearest(value, kind):
    """The exact value rounded to `kind`, ties to even, or None if that overflows."""
    info = ml_dtypes.finfo(kind.name)
    size = abs(value)
    binade = size.numerator.bit_length() - size.denominator.bit_length()
    binade -= Fraction(2) ** binade > size
    step = Fraction(2) ** (max(binade, info.minexp) - info.nmant)
    rounded = round(value / step) * step
    return rounded if abs(rounded) <= Fraction(float(info.max)) else None


def check_rounding(given_value, exact, kind):
    expected = nearest(exact, kind)
    if expected is None:
        with pytest.raises(rb.CastError, match=f"out of range for {kind}"):
            stored(given_value, kind)
    else:
        result = stored(given_value, kind)
        assert (Fraction(result), math.copysign(1, result) < 0) == (expected, exact < 0)


@pytest.mark.parametrize("kind", FLOATS, ids=str)
@settings(derandomize=True, max_examples=120, deadline=None, database=None)
@given(st.data())
def test_a_number_near_a_tie_is_rounded_once(kind, data):
    info = ml_dtypes.finfo(kind.name)
    ends = st.sampled_from([info.minexp, info.maxexp - 1])
    binade = data.draw(ends | st.integers(info.minexp, info.maxexp))
    halves = data.draw(st.integers(0, 4 << info.nmant) | st.integers(0, 3).map(lambda n: (4 << info.nmant) - n))
    nudge = data.draw(st.sampled_from([-1, 0, 1])) * Fraction(1, data.draw(st.sampled_from([2**20, 2**45, 3**90])))
    exact = (halves + nudge) * Fraction(2) ** (binade - info.nmant - 1) * data.draw(st.sampled_from([-1, 1]))
    check_rounding(exact, exact, kind)
    for whole in (math.floor(exact), math.floor(exact) + 1):
        check_rounding(whole, Fraction(whole), kind)
    if 1e-300 < abs(exact) < 1e300:
        check_rounding(float(exact), Fraction(float(exact)), kind)


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (1 + 2**-11 + 2**-30, rb.f16, 1.0009765625),
        (16842753, rb.bf16, 16908288),
        (2**100 + 2**76 + 1, rb.f32, 2**100 + 2**77),  # through a double, the 1 would be lost and the tie go down
        (np.uint64(2**63 + 2**39 + 1), rb.f32, 2**63 + 2**40),
        (16777217, rb.i32, 16777217),
        (0.1, rb.f64, 0.1),
        (2.0**63, rb.u64, 2**63),
        (-0.0, rb.u8, 0),
        (True, rb.f16, 1),
        (np.True_, rb.i8, 1),
        (Fraction(6, 3), rb.i8, 2),
    ],
)
def test_a_scalar_goes_straight_to_its_type(device, value, kind, expected):
    assert rb.full(3, value, kind, device).to_host().tolist() == [expected] * 3


@pytest.mark.parametrize("kind", INTEGERS, ids=str)
def test_an_integer_type_takes_exactly_its_range(kind):
    info = ml_dtypes.iinfo(kind.name)
    assert [stored(int(end), kind) for end in (info.min, info.max)] == [info.min, info.max]
    for value in (int(info.min) - 1, int(info.max) + 1, 2**64 + 5, -(2**200), 1e300):
        with pytest.raises(rb.CastError, match=f"full: .* is out of range for {kind}. Fix") as caught:
            stored(value, kind)
        assert (caught.value.index, caught.value.value) == (None, value)


@pytest.mark.parametrize("value", [0.5, 5e-324, np.float32(2.5), Fraction(1, 3), 2**63 + Fraction(1, 4)])
def test_a_fraction_is_no_integer(value):
    with pytest.raises(rb.CastError, match="is not a whole number, as u64 needs"):
        stored(value, rb.u64)


def test_a_huge_number_is_refused_without_being_printed():
    with pytest.raises(rb.CastError, match="an integer of 3000001 bits is out of range for f64"):
        stored(1 << 3_000_000, rb.f64)
    with pytest.raises(rb.CastError, match="the fraction is out of range for f64"):
        stored(Fraction(1 << 30_000, 3), rb.f64)


@pytest.mark.parametrize("kind", FLOATS + INTEGERS, ids=str)
def test_nan_and_infinity_are_kept_or_refused(kind):
    with_infinity = kind in (rb.f8e5m2, rb.f16, rb.bf16, rb.f32, rb.f64)
    for value, is_kept in [(math.nan, with_infinity or kind is rb.f8e4m3), (-math.inf, with_infinity)]:
        for spelled in (value, np.float16(value), np.longdouble(value)):
            if is_kept:
                assert repr(stored(spelled, kind)) == repr(value)
            else:
                with pytest.raises(rb.CastError, match=f"has no counterpart in {kind}"):
                    stored(spelled, kind)


def test_bool_means_nonzero():
    values = [0, -0.0, Fraction(0), 2, math.nan, 5e-324, 2**64, Fraction(1, 10**400)]
    assert [stored(value, rb.bool) for value in values] == [False] * 3 + [True] * 5
    assert rb.decode(b"\0\2", rb.bool).tolist() == [False, True]


@pytest.mark.parametrize("kind", [rb.i4, rb.u4, rb.f4e2m1, rb.f8e4m3, rb.f8e5m2, rb.f16, rb.bf16], ids=str)
def test_narrow_numpy_scalars_keep_their_values(kind):
    codes = np.arange(0, 1 << kind.bits, 1 if kind.bits <= 8 else 61, f"u{kind.alignment}")
    values = list(codes.view(kind.name))
    expected = [repr(float(value)) for value in values]
    assert [repr(value) for value in rb.array(values, rb.f64).tolist()] == expected
    assert [repr(float(value)) for value in rb.array(values, kind).tolist()] == expected


@pytest.mark.parametrize("code", "?bhilqBHILQef")
def test_numpy_scalars_keep_their_values_once_their_class_is_known(code):
    kind = np.dtype(code)
    ends = np.finfo(kind) if kind.kind == "f" else np.iinfo(kind if code != "?" else "u1")
    values = list(np.array([ends.min, ends.max, 0, 1], kind)) * 2
    assert [stored(value, kind) for value in values] == [value.item() for value in values]


def test_a_subclass_of_a_numpy_scalar_is_not_read_as_the_type_that_it_claims():
    class Claims(np.int8):
        dtype = np.dtype(np.int64)

    assert [stored(Claims(-3), rb.i64) for _ in range(2)] == [-3, -3]


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="long double is a double here")
def test_a_long_double_is_not_rounded_through_a_double():
    two = np.longdouble(2)
    assert stored(1 + two**-24 + two**-60, rb.f32) == 1 + 2**-23
    assert stored(two**63 + 1, rb.u64) == 2**63 + 1
    assert stored(two**-5000, rb.bool) is True
    with pytest.raises(rb.CastError, match="out of range for f64"):
        stored(two**5000, rb.f64)
    with pytest.raises(rb.CastError, match="not a whole number"):
        stored(two**62 + 0.5, rb.i64)


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="sets MXCSR through fenv_t")
def test_subnormals_survive_flush_to_zero(run_python):
    source = """
        import ctypes, ml_dtypes, numpy as np, rlxbuf as rb
        single, brain = np.uint32(1).view(np.float32), np.uint16(1).view(ml_dtypes.bfloat16)
        double, pair = 2.0**-149, np.uint64(1).view(np.complex64)
        libm, state = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        libm.fegetenv(state)
        state[7] |= 0x8040
        libm.fesetenv(state)
        assert float(single) == 0
        for value, kind in (single, rb.f32), (brain, rb.bf16), (double, rb.f32), (single, rb.bool), (pair, rb.c64):
            print(int.from_bytes(rb.full((), value, kind).host_bytes(), "little"))
        print(rb.decode(bytes([1, 0, 0, 0]), rb.f32).item() == double)
    """
    assert run_python(source).split() == ["1"] * 5 + ["True"]


def test_a_complex_type_takes_real_and_complex_numbers():
    values = [1 + 2j, np.complex64(3 - 1j), np.clongdouble(2j), 4, 0.5]
    assert rb.array(values, rb.c64).tolist() == [1 + 2j, 3 - 1j, 2j, 4, 0.5]
    target = rb.full(1, 1j, rb.c64)
    with pytest.raises(rb.CastError, match="out of range for c64"):
        target[0] = complex(5, 1e300)
    assert target.tolist() == [1j]


@pytest.mark.parametrize(
    "value", [None, "1", b"1", [1], (1,), 1j, np.complex64(1), np.array(1.0), np.timedelta64(1, "s"), Decimal(1)]
)
def test_a_scalar_is_a_real_number_and_never_an_array(value):
    with pytest.raises(rb.DTypeError, match=f"the value must be a real number for f32, got {type(value).__name__}"):
        stored(value, rb.f32)


def test_a_record_value_is_a_tuple_and_its_padding_is_zero(device):
    value = (True, ((1.0, 2.0), (3.0, 4.0)), (7, 1j))
    filled = rb.full(2, (2, [[1, 2], np.array([3, 4])], (7, 1j)), BODY, device).to_host()
    assert filled.tolist() == [value, value]
    assert filled.host_bytes()[1:4] == filled.host_bytes()[21:24] == bytes(3)
    assert stored(filled.numpy()[0], BODY) == value


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (0, rb.DTypeError, r"a Body value is a tuple of its 3 fields, got int. Fix: pass \(alive, at, tag\)"),
        ((1, 2), rb.DTypeError, "got a tuple of 2"),
        ((1, 0, (0, 0)), rb.DTypeError, "field 'at' holds 2 values, got int"),
        ((1, [(1, 2), (3,)], (0, 0)), rb.ShapeError, "field 'at' holds 2 values, got 1"),
        ((1, [(1, 2), (3, 4)], (256, 0)), rb.CastError, "field 'tag', field 'kind': 256 is out of range for u8"),
        ((1, [(1, 2), (3, 4)], (0, "j")), rb.DTypeError, "field 'z': the value must be a number for c64"),
    ],
)
def test_a_refused_record_names_its_field_and_changes_nothing(value, error, message):
    target = rb.zeros(1, BODY)
    with pytest.raises(error, match=message):
        target[0] = value
    with pytest.raises(error, match=message):
        target.fill(value)
    assert target.host_bytes() == bytes(BODY.itemsize)
