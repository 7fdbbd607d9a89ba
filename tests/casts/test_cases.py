"""Casts that other converters get wrong, and the edges of each mode."""

import math

import numpy as np
import pytest

import rlxbuf as rb

NAN, INF = math.nan, math.inf
I32_MAX = 2**31 - 1


def cast(values, source, target, device, mode="checked"):
    return rb.array(values, source, device).astype(target, mode).to_host().tolist()


@pytest.mark.parametrize(
    ("value", "source", "target", "expected"),
    [
        (1 + 2**-11 + 2**-30, "f64", "f16", 1.0009765625),
        (65519.999, "f64", "f16", 65504),
        (1 + 2**-8 + 2**-30, "f64", "bf16", 1.0078125),
        (16842753, "i32", "bf16", 16908288),
        (1 + 2**-4 + 2**-40, "f64", "f8e4m3", 1.125),
        (2**60 + 2**36 + 1, "i64", "f32", 2**60 + 2**37),
    ],
)
def test_a_value_just_past_a_midpoint_is_rounded_once(device, value, source, target, expected):
    assert cast([value], source, target, device) == [expected]
    assert rb.array([value], target).tolist() == [expected]


def test_f8e4m3_overflows_only_above_the_tie(device):
    with pytest.raises(rb.CastError) as refusal:
        cast([464, 465], rb.f32, rb.f8e4m3, device)
    assert (refusal.value.index, refusal.value.value) == (1, 465)
    assert cast([464, 465], rb.f32, rb.f8e4m3, device, "saturate") == [448, 448]
    np.testing.assert_array_equal(cast([464, 465], rb.f32, rb.f8e4m3, device, "unchecked"), [448, NAN])


def test_nan_is_refused_by_an_integer(device):
    with pytest.raises(rb.CastError) as refusal:
        cast([NAN, INF, 2**31], rb.f32, rb.i32, device)
    assert refusal.value.index == 0
    assert math.isnan(refusal.value.value)


def test_saturation_does_not_depend_on_the_position(device):
    assert cast([NAN, INF, 2**31] * 2049, rb.f32, rb.i32, device, "saturate") == [0, I32_MAX, I32_MAX] * 2049


def test_the_smallest_subnormal_is_true(device):
    assert cast([1e-45, -0.0, NAN], rb.f32, rb.bool, device) == [True, False, True]


def test_is_lossless_looks_at_values_not_sizes():
    assert not rb.is_lossless(rb.u8, rb.f4e2m1)
    assert not rb.is_lossless(rb.i32, rb.f32)
    assert rb.is_lossless(rb.u8, rb.bf16)


def test_packing_puts_the_first_value_low_and_clears_the_spare_nibble(device):
    packed = rb.full(3, -1, rb.i4, device)
    packed.cast_from(rb.array([1, 2, -3], rb.i8, device))
    assert bytes(packed.to_host().host_bytes()) == b"\x21\x0d"


def test_a_cast_into_its_own_source_is_refused(device):
    memory = rb.array([1, 2, 3, 4], rb.i32, device)
    with pytest.raises(rb.LayoutError):
        memory.view(rb.i64).cast_from(memory[0:2])
    assert memory.to_host().tolist() == [1, 2, 3, 4]


def test_the_error_names_the_first_bad_value_of_a_large_array(device):
    values = np.zeros(1 << 20, np.float32)
    values[[300_001, 300_002, 900_000]] = 1e5, 2e5, 3e5
    with pytest.raises(rb.CastError) as refusal:
        rb.array(values, device=device).astype(rb.f16)
    assert (refusal.value.index, refusal.value.value) == (300_001, 1e5)
