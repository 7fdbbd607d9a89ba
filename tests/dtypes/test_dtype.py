import copy
import pickle

import pytest

import rlxbuf as rb

TYPES = [  # short name, name, bits, alignment
    ("bool", "bool", 8, 1),
    *((f"i{n}", f"int{n}", n, max(n // 8, 1)) for n in (4, 8, 16, 32, 64)),
    *((f"u{n}", f"uint{n}", n, max(n // 8, 1)) for n in (4, 8, 16, 32, 64)),
    *((f"f{n}", f"float{n}", n, n // 8) for n in (16, 32, 64)),
    ("bf16", "bfloat16", 16, 2),
    ("f8e4m3", "float8_e4m3fn", 8, 1),
    ("f8e5m2", "float8_e5m2", 8, 1),
    ("f8e8m0", "float8_e8m0fnu", 8, 1),
    ("f4e2m1", "float4_e2m1fn", 4, 1),
    ("c64", "complex64", 64, 4),
    ("c128", "complex128", 128, 8),
]


@pytest.mark.parametrize(("short", "name", "bits", "alignment"), TYPES)
def test_a_built_in_type_describes_itself(short, name, bits, alignment):
    kind = getattr(rb, short)
    assert (kind.name, kind.bits, kind.alignment, kind.fields) == (name, bits, alignment, None)
    assert (str(kind), repr(kind)) == (short, f"rlxbuf.{short}")
    assert [kind.nbytes(n) for n in range(5)] == [-(-n * bits // 8) for n in range(5)]
    if bits > 4:
        assert kind.itemsize == bits // 8
    else:
        with pytest.raises(rb.DTypeError, match=f"{short} packs two values in a byte.*Fix: use nbytes"):
            kind.itemsize


def test_built_in_types_are_distinct_singletons():
    kinds = [getattr(rb, short) for short, *_ in TYPES]
    assert len(set(kinds)) == len(kinds)
    for kind in kinds:
        assert pickle.loads(pickle.dumps(kind)) is copy.deepcopy(kind) is rb.dtype(kind) is kind
        assert kind != kind.name


@pytest.mark.parametrize("count", [-1, 2**61, 2**63, 10**100])
def test_nbytes_refuses_a_count_out_of_range(count):
    with pytest.raises(rb.ShapeError, match="count of f32 values is negative or too large"):
        rb.f32.nbytes(count)


def test_nbytes_reaches_the_largest_size():
    assert rb.u8.nbytes(2**63 - 1) == 2**63 - 1
    assert rb.u4.nbytes(2**63 - 1) == 2**62


def test_nbytes_refuses_a_float():
    with pytest.raises(TypeError, match="count must be an integer, got float. Fix"):
        rb.f32.nbytes(2.0)


def test_a_type_cannot_be_built_by_hand_or_changed():
    for build in (rb.DType, lambda: rb.DType.__new__(rb.DType)):
        with pytest.raises(TypeError, match="cannot be created directly"):
            build()
    with pytest.raises(AttributeError, match="not writable"):
        rb.f32.bits = 8


def test_is_lossless_covers_complex_and_record_types():
    pair = rb.struct("Pair", a=rb.f32, b=rb.f32)
    kept = [(rb.f32, rb.c64), (rb.c64, rb.c128), ("int32", "complex128"), (pair, pair)]
    lost = [(rb.f64, rb.c64), (rb.c128, rb.c64), (rb.c64, rb.f64), (pair, rb.c64), (rb.u8, pair)]
    assert all(rb.is_lossless(*types) is True for types in kept)
    assert all(rb.is_lossless(*types) is False for types in lost)
