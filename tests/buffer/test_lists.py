import collections
import math

import ml_dtypes
import numpy as np
import pytest

import rlxbuf as rb

POINT = rb.struct("Point", x=rb.f32, n=rb.i16)


def nested(value, depth, width=1):
    for _ in range(depth):
        value = [value] * width
    return value


@pytest.mark.parametrize(
    ("data", "kind", "shape"),
    [
        ([True, np.False_], rb.bool, (2,)),
        ([[True, 2], [np.uint8(3), ml_dtypes.int4(4)]], rb.i64, (2, 2)),
        ((1, 2.5, np.float32(3)), rb.f64, (3,)),
        ([1, 2.5, 1j], rb.c128, (3,)),
        ([np.complex64(1j)], rb.c128, (1,)),
        ([range(3), (3, 4, 5)], rb.i64, (2, 3)),
        (7, rb.i64, ()),
        (True, rb.bool, ()),
        ([], rb.f64, (0,)),
        ([[], []], rb.f64, (2, 0)),
        (nested(1.5, 32), rb.f64, (1,) * 32),
    ],
)
def test_lists_default_to_the_widest_kind_of_their_values(device, data, kind, shape):
    made = rb.array(data, device=device)
    assert (made.dtype, made.shape, made.device) == (kind, shape, rb.Device(device))
    assert made.to_host().tolist() == np.array(data, kind.name).tolist()


def test_a_numpy_scalar_keeps_its_type():
    made = rb.array(np.float16(1.5))
    assert (made.dtype, made.shape, made.item()) == (rb.f16, (), 1.5)
    assert rb.array(np.float16(2), rb.u8).item() == 2


@pytest.mark.parametrize(("data", "raw"), [([1, 2, -3], "210d"), ([[1, 2, 3], [4, 5, -1]], "2143f5"), (-1, "0f")])
def test_packed_values_fill_the_low_nibble_first(data, raw):
    assert rb.array(data, rb.i4).host_bytes().hex() == raw


def test_arrays_can_be_rows(device):
    made = rb.array([np.arange(6, dtype=">i2")[::2], rb.array([1, 2, 3], rb.u4, device), [7, 8, 9]])
    assert (made.dtype, made.tolist()) == (rb.i64, [[0, 2, 4], [1, 2, 3], [7, 8, 9]])
    assert rb.array([np.zeros((0, 3))] * 2).shape == (2, 0, 3)
    assert rb.array([np.eye(2), np.ones((2, 2))], rb.u4).tolist() == [[[1, 0], [0, 1]], [[1, 1], [1, 1]]]


def test_with_a_record_type_tuples_are_values():
    point = collections.namedtuple("point", "x n")
    made = rb.array([[(1.5, 2), point(3, 4)]], POINT)
    assert (made.shape, made.tolist()) == ((1, 2), [[(1.5, 2), (3, 4)]])
    assert rb.array((1, 2), POINT).shape == ()
    assert rb.array([made, made], POINT).tolist() == [made.tolist()] * 2
    with pytest.raises(rb.DTypeError, match="the list holds records.*Fix: pass their dtype"):
        rb.array([made])


@pytest.mark.parametrize("kind", [None, rb.f32])
@pytest.mark.parametrize("data", [[[1, 2], [3]], [[1], 2], [1, [2]], [[], [1]], [[1, 2], np.zeros(3)], [1, np.ones(1)]])
def test_ragged_lists_are_refused(data, kind):
    with pytest.raises(rb.ShapeError, match="ragged at depth 1"):
        rb.array(data, kind)


@pytest.mark.parametrize("item", [None, "2", {2}, np.array(2.0)])
def test_an_item_that_is_no_number_is_refused_by_its_index(item):
    with pytest.raises(rb.DTypeError, match=f"item 3 must be a real number for f64, got {type(item).__name__}"):
        rb.array([[0, 1], [2, item]])


@pytest.mark.parametrize(("value", "kind"), [(300, rb.u8), (0.5, rb.i4), (math.inf, rb.f8e4m3), (2**63, None)])
def test_a_value_that_does_not_fit_is_reported_with_its_flat_index(value, kind):
    with pytest.raises(rb.CastError, match="at index 2") as caught:
        rb.array([[0, 1], [value, value]], kind)
    assert (caught.value.index, caught.value.value) == (2, value)


def test_lists_nest_64_deep_and_no_deeper():
    assert rb.array(nested(5, 64)).tolist() == nested(5, 64)
    endless = []
    endless.append(endless)
    for data in (nested(5, 65), endless, nested(np.zeros((1, 1)), 63)):
        with pytest.raises(rb.ShapeError, match="nest more than 64 deep"):
            rb.array(data)


def test_repeated_rows_that_describe_too_much_are_refused_before_they_are_read():
    for data in (nested(0, 50, 2), range(2**50)):
        with pytest.raises(MemoryError, match="cannot allocate"):
            rb.array(data)
    with pytest.raises(rb.ShapeError, match="overflows 64 bits"):
        rb.array(nested(0, 64, 2))
    with pytest.raises(rb.ShapeError, match="a range is longer than 64 bits"):
        rb.array(range(2**70))
    assert rb.array(nested([], 50, 2)).shape == (2,) * 50 + (0,)


def test_a_list_that_shrinks_during_the_call_is_refused():
    class Clearing(list):
        def __getitem__(self, index):
            data.clear()
            return 1

    data = [[1], Clearing([1]), [1]]
    with pytest.raises(rb.ShapeError, match="a list shrank while it was read"):
        rb.array(data, rb.i32)


def test_a_list_of_ints_or_floats_takes_one_allocation():
    before = rb.stats().allocations
    rb.array([1, 2]), rb.array([1.5])
    assert rb.stats().allocations == before + 2


@pytest.mark.parametrize("source", ["?", "u1", "i8", "f2", "f8", "c8", ml_dtypes.bfloat16])
@pytest.mark.parametrize("kind", [None, rb.u4, rb.i32, rb.bf16, rb.f32, rb.c64])
def test_rows_that_are_arrays_give_what_their_lists_give(source, kind):
    def outcome(data):
        try:
            made = rb.array(data, kind)
        except rb.Error as error:
            return type(error), str(error)
        return made.dtype, made.shape, made.host_bytes().tobytes()

    for values in np.arange(9), np.arange(9) * 2.5:
        rows = list(values.reshape(3, 3).astype(source))
        assert outcome(rows) == outcome([rb.array(row).tolist() for row in rows])


def test_rows_that_are_arrays_are_not_copied_first():
    before = rb.stats().allocations
    rb.array([np.ones((4, 4), "u1")] * 50, rb.f32)
    assert rb.stats().allocations == before + 1
