import ctypes
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlxbuf as rb
from rlxbuf.dtypes._stored import load_dtype

PARTICLE = rb.struct("Particle", alive=rb.u8, x=rb.f64, v=(rb.f32, 3))
C_TYPES = {rb.u8: ctypes.c_uint8, rb.i16: ctypes.c_int16, rb.f32: ctypes.c_float, rb.f64: ctypes.c_double}


def structure(*fields, base=ctypes.Structure, **attributes):
    return type("Made", (base,), {**attributes, "_fields_": list(fields)})


def both_ways(members):
    """One declaration as our record and as a ctypes structure."""
    ours, theirs = {}, []
    for k, ((kind, ctype), shape) in enumerate(members):
        for length in reversed(shape):
            ctype = ctype * length
        ours[f"m{k}"] = (kind, tuple(shape))
        theirs.append((f"m{k}", ctype))
    return rb.struct("Made", **ours), structure(*theirs)


def records_of(elements):
    shapes = st.lists(st.integers(1, 3), max_size=3)
    return st.lists(st.tuples(elements, shapes), min_size=1, max_size=4).map(both_ways)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(records_of(st.recursive(st.sampled_from(list(C_TYPES.items())), records_of, max_leaves=4)))
def test_a_record_has_the_c_layout_and_survives_every_round_trip(made):
    kind, ctype = made
    assert (kind.itemsize, kind.alignment) == (ctypes.sizeof(ctype), ctypes.alignment(ctype))
    assert [offset for _, offset in kind.fields.values()] == [getattr(ctype, name).offset for name in kind.fields]
    assert rb.dtype(ctype) == rb.dtype(rb.empty(1, kind).numpy().dtype) == pickle.loads(pickle.dumps(kind)) == kind


def test_a_record_describes_its_fields():
    assert dict(PARTICLE.fields) == {"alive": (rb.u8, 0), "x": (rb.f64, 8), "v": ((rb.f32, 3), 16)}
    assert (PARTICLE.name, PARTICLE.itemsize, PARTICLE.bits, PARTICLE.nbytes(3)) == ("Particle", 32, 256, 96)
    assert repr(rb.struct("P", a=rb.u8, b=rb.i16)) == "<record P of 4 bytes: a: rlxbuf.u8 at 0, b: rlxbuf.i16 at 2>"
    assert rb.struct("Padded", a=rb.u8, b=rb.f64, c=rb.f32).itemsize == 24
    assert rb.struct("Grid", name=("int16", [2, 3])).fields["name"] == ((rb.i16, (2, 3)), 0)
    with pytest.raises(TypeError, match="does not support item assignment"):
        PARTICLE.fields["x"] = (rb.f32, 0)


def test_records_are_equal_by_layout_whatever_their_names():
    kind = rb.struct("A", x=rb.f32, n=rb.i32)
    twin = rb.struct("B", x=rb.f32, n=rb.i32)
    assert (kind == twin, hash(kind) == hash(twin), twin.name) == (True, True, "B")
    others = [
        rb.struct("A", y=rb.f32, n=rb.i32),
        rb.struct("A", x=rb.f32, n=rb.u32),
        rb.struct("A", x=(rb.f32, 1), n=rb.i32),
        rb.dtype(np.dtype({"names": ["x", "n"], "formats": ["f4", "i4"], "offsets": [4, 0]})),
        rb.dtype(np.dtype({"names": ["x", "n"], "formats": ["f4", "i4"], "itemsize": 12})),
    ]
    assert len({kind, *others}) == 6


def test_a_packed_record_keeps_its_offsets_and_needs_no_alignment():
    numpy_dtype = np.dtype([("tag", "u1"), ("x", "f8"), ("z", "c8")])
    kind = rb.dtype(numpy_dtype)
    assert (kind.itemsize, kind.alignment, kind.fields["x"]) == (17, 1, (rb.f64, 1))
    values = [(1, 2.5, 1j), (3, -4.5, 2 + 0j)]
    assert rb.array(values, kind).numpy().tolist() == rb.array(np.array(values, numpy_dtype)).tolist() == values
    packed = structure(("tag", ctypes.c_uint8), ("x", ctypes.c_double), _pack_=1, _layout_="ms")
    assert rb.dtype(packed) == rb.dtype(np.dtype([("tag", "u1"), ("x", "f8")]))


def test_nested_ctypes_records_keep_their_names():
    inner = type("Inner", (ctypes.Structure,), {"_fields_": [("x", ctypes.c_float)]})
    assert rb.dtype(structure(("pair", inner * 2))).fields["pair"][0][0].name == "Inner"


def test_narrow_float_fields_reach_numpy_through_ml_dtypes():
    values = rb.array([(1.5, -2)], rb.struct("Narrow", w=rb.bf16, q=rb.f8e4m3)).numpy()
    assert (values.dtype["w"], values["w"][0], values["q"][0]) == (ml_dtypes.bfloat16, 1.5, -2)


def test_renaming_numpys_fields_gives_another_record():
    numpy_dtype = np.dtype([("a", "f4")])
    assert list(rb.dtype(numpy_dtype).fields) == ["a"]
    numpy_dtype.names = ["b"]
    assert list(rb.dtype(numpy_dtype).fields) == ["b"]


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({}, rb.DTypeError, "record 'Bad' has no bytes"),
        ({"q": rb.i4}, rb.DTypeError, "field 'q' is i4, which takes half a byte"),
        ({"x": "f4"}, rb.DTypeError, "field 'x': 'f4' is ambiguous"),
        ({"x": None}, rb.DTypeError, "field 'x': a dtype was expected"),
        ({"x": rb.sparse_bsr(rb.f32, 2, 2)}, rb.DTypeError, "variable size"),
        ({"v": (rb.f32, 0)}, rb.ShapeError, "field 'v' has an empty, negative or oversized shape"),
        ({"v": (rb.f32, (-1, -1))}, rb.ShapeError, "field 'v' has an empty"),
        ({"v": (rb.f32, (1,) * 9)}, rb.ShapeError, "at most 8 lengths"),
        ({"v": (rb.f32, 2**29)}, rb.ShapeError, "under 2 GiB"),
        ({"v": (rb.f32, 2.0)}, TypeError, "field 'v' needs an integer, got float"),
        ({"a": (rb.u8, 2**30), "b": (rb.u8, 2**30)}, rb.DTypeError, "2 GiB or more"),
    ],
)
def test_a_bad_declaration_is_refused(fields, error, message):
    with pytest.raises(error, match=message):
        rb.struct("Bad", **fields)


def test_a_record_needs_a_name():
    with pytest.raises(TypeError, match="name must be a str, got DType"):
        rb.struct(rb.f32, x=rb.f32)


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        (np.dtype([]), "has no bytes"),
        (np.dtype([("a", "O")]), "'object' is no type"),
        (np.dtype([("a", ">i4")]), "big-endian"),
        (structure(("a", ctypes.c_int), base=ctypes.BigEndianStructure), "big-endian"),
        (structure(("a", ctypes.c_int), ("b", ctypes.c_float), base=ctypes.Union), "overlaps another"),
        (structure(("a", ctypes.c_int, 3)), "Made is no plain data"),
        (structure(("a", ctypes.POINTER(ctypes.c_int))), "Made is no plain data"),
        (structure(("b", ctypes.c_int), base=structure(("a", ctypes.c_int))), "inherits fields"),
    ],
)
def test_a_foreign_record_that_is_not_plain_data_is_refused(spelling, message):
    with pytest.raises(rb.DTypeError, match=message):
        rb.dtype(spelling)


def test_records_nest_32_deep_and_no_deeper():
    kind, value = rb.f32, 1.5
    for _ in range(32):
        kind, value = rb.struct("Level", inner=kind), (value,)
    assert rb.full((), value, pickle.loads(pickle.dumps(kind))).item() == value
    sparse = rb.sparse_bsr(kind, 1, 1)
    assert pickle.loads(pickle.dumps(sparse)) == sparse
    with pytest.raises(rb.DTypeError, match="nest more than 32 deep"):
        rb.struct("Level", inner=kind)
    with pytest.raises(rb.DTypeError, match="nest more than 32 deep"):
        rb.dtype(np.dtype([("inner", rb.empty(1, kind).numpy().dtype)]))


def test_a_record_that_doubles_at_each_level_is_refused_at_the_field_limit():
    numpy_dtype, stored = np.dtype("u1"), "uint8"
    for level in range(20):
        numpy_dtype = np.dtype([("a", numpy_dtype), ("b", numpy_dtype)])
        stored = ("record", "Twice", 2 << level, (("a", stored, (), 0), ("b", stored, (), 1 << level)))
    for load in (lambda: rb.dtype(numpy_dtype), lambda: load_dtype(1, stored)):
        with pytest.raises(rb.DTypeError, match="more than 65536 fields in all"):
            load()


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (None, "does not describe a dtype"),
        (("record", "R", 4, ("x",)), "does not describe a dtype"),
        (("record", "R", 2, (("x", "uint8", (), 0), ("x", "uint8", (), 1))), "does not describe a dtype"),
        (("sparse_bsr", ("sparse_bsr", "uint8", 1, 1), 1, 1), "does not describe a dtype"),
        (("record", "R", 4, (("x", "float64", (), 0),)), "lies outside its 4 bytes"),
        (("record", "R", 4, (("x", "uint8", (), -1),)), "lies outside its 4 bytes"),
    ],
)
def test_a_damaged_pickle_of_a_type_is_refused(stored, message):
    with pytest.raises(rb.DTypeError, match=message):
        load_dtype(1, stored)


def test_a_pickle_from_a_later_format_is_refused():
    with pytest.raises(rb.DTypeError, match="format version 2.*Fix: upgrade rlxbuf"):
        load_dtype(2, "float32")


def test_a_sparse_type_is_a_description_that_no_buffer_holds():
    kind = rb.sparse_bsr("float32", 2, 4)
    assert kind == rb.sparse_bsr(rb.f32, 2, 4) == pickle.loads(pickle.dumps(kind))
    assert kind != rb.sparse_bsr(rb.f32, 4, 2)
    assert (kind.name, kind.alignment) == ("sparse_bsr(f32, 2, 4)", 4)
    for use in (
        lambda: kind.itemsize,
        lambda: kind.nbytes(1),
        lambda: rb.empty(1, kind),
        lambda: rb.empty(4, rb.u8).view(kind),
        lambda: rb.In("x", kind, "n"),
        lambda: rb.sparse_bsr(kind, 1, 1),
    ):
        with pytest.raises(rb.DTypeError, match="variable size.*Fix: keep its values and its indices in separate"):
            use()


@pytest.mark.parametrize(
    ("rows", "cols", "side"), [(0, 1, "rows"), (1, 0, "cols"), (-3, 1, "rows"), (1, 2**31, "cols")]
)
def test_a_sparse_block_side_must_be_positive(rows, cols, side):
    with pytest.raises(rb.ShapeError, match=f"SparseBsr block_{side} must be > 0"):
        rb.sparse_bsr(rb.f32, rows, cols)
