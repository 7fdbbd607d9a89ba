import contextlib
import ctypes
import sys
import types

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlxbuf as rb

ALL = [value for value in vars(rb).values() if isinstance(value, rb.DType)]
AMBIGUOUS = {
    "i4": ("int4", "int32"),
    "u4": ("uint4", "uint32"),
    "i8": ("int8", "int64"),
    "u8": ("uint8", "uint64"),
    "f4": ("float4_e2m1fn", "float32"),
    "f8": ("float8_e4m3fn", "float64"),
}
SAFETENSORS = {
    **{name.upper(): getattr(rb, name) for name in ("bool", "f16", "bf16", "f32", "f64", "c64")},
    **{f"{sign}{bits}": getattr(rb, f"{sign.lower()}{bits}") for sign in "IU" for bits in (8, 16, 32, 64)},
    "F8_E4M3": rb.f8e4m3,
    "F8_E5M2": rb.f8e5m2,
    "F8_E8M0": rb.f8e8m0,
    "F4": rb.f4e2m1,
}


@pytest.mark.parametrize("kind", ALL, ids=str)
def test_every_spelling_of_a_type_gives_its_singleton(kind):
    numpy_dtype = np.dtype(getattr(ml_dtypes, kind.name, kind.name))
    spellings = [kind.name, np.str_(kind.name), numpy_dtype, numpy_dtype.type]
    if str(kind) not in AMBIGUOUS:
        spellings.append(str(kind))
    if not hasattr(ml_dtypes, kind.name):
        spellings.append(numpy_dtype.str)
    for spelling in spellings * 2:  # the second time from the cache
        assert rb.dtype(spelling) is rb.empty(2, spelling).dtype is kind


def test_safetensors_names_are_understood():
    assert {name: rb.dtype(name) for name in SAFETENSORS} == SAFETENSORS


def test_python_numpy_and_ctypes_aliases_are_understood():
    aliases = {
        rb.bool: [bool, "bool_", ctypes.c_bool],
        rb.i64: [int, np.longlong, ctypes.c_longlong],
        rb.f64: [float, "double", ctypes.c_double],
        rb.f32: ["single", "=f4", ctypes.c_float],
        rb.f16: ["half"],
        rb.u16: [ctypes.c_uint16],
        rb.c128: [complex],
    }
    for kind, spellings in aliases.items():
        assert {rb.dtype(spelling) for spelling in spellings} == {kind}


def test_a_torch_dtype_is_known_by_its_name(monkeypatch):
    class TorchDType:
        def __init__(self, name):
            self.name = name

        def __str__(self):
            return f"torch.{self.name}"

    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(dtype=TorchDType))
    assert rb.dtype(TorchDType("bfloat16")) is rb.bf16
    assert rb.dtype(TorchDType("float4_e2m1fn_x2")) is rb.f4e2m1
    with pytest.raises(rb.DTypeError, match="'qint8' is no type that rlxbuf supports"):
        rb.dtype(TorchDType("qint8"))


def test_a_short_lived_spelling_is_never_taken_for_an_earlier_one():
    for name in ["float32", "int16", "uint8"] * 200:
        assert rb.dtype(np.dtype(name, metadata={"fresh": True})).name == name


@pytest.mark.parametrize(("code", "readings"), AMBIGUOUS.items())
def test_a_code_that_could_count_bits_or_bytes_is_refused_with_both_readings(code, readings):
    with pytest.raises(rb.DTypeError, match='ambiguous.*Fix: write "{}" or "{}"'.format(*readings)):
        rb.dtype(code)
    assert np.dtype(code).name == readings[1]


@pytest.mark.parametrize("spelling", ["float8_e4m3", ml_dtypes.float8_e4m3, np.dtype(ml_dtypes.float8_e4m3)])
def test_the_fp8_format_with_infinities_is_refused(spelling):
    with pytest.raises(rb.DTypeError, match="another format, float8_e4m3fn"):
        rb.dtype(spelling)


@pytest.mark.parametrize(
    "spelling", ["", "F32 ", "U4", "float", ">f4", "<f16", np.dtype("U3"), np.dtype(object), np.dtype("M8[s]")], ids=str
)
def test_an_unsupported_type_is_refused_with_the_supported_names(spelling):
    with pytest.raises(rb.DTypeError, match="is no type that rlxbuf supports. Fix: use one of bool, int8"):
        rb.dtype(spelling)


@pytest.mark.parametrize("spelling", [None, 4, b"f32", [rb.f32], str, np.floating, np.float32(1), np.zeros(2)])
def test_what_is_no_type_is_refused(spelling):
    with pytest.raises(rb.DTypeError, match=r"a dtype was expected, got \w+. Fix"):
        rb.dtype(spelling)


def test_a_big_endian_type_is_refused():
    with pytest.raises(rb.DTypeError, match="'>f4' is big-endian. Fix: copy the data with rb.array"):
        rb.dtype(np.dtype(">f4"))


@pytest.mark.parametrize("spelling", [np.dtype(("f4", 3)), ctypes.c_float * 3])
def test_an_array_type_is_refused(spelling):
    with pytest.raises(rb.DTypeError, match=r"itself an array, of shape \(3,\)"):
        rb.dtype(spelling)


PIECES = [*"<>=|iufcbFIU_ \0²٤", "1", "2", "4", "8", "16", "32", "64", "128", "bf", "int", "float", "e4m3", "fn"]


@settings(derandomize=True, max_examples=600, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
    | st.binary(max_size=200).map(lambda raw: raw.decode(errors="surrogateescape"))
)
def test_any_name_is_refused_briefly_or_means_what_it_means_elsewhere(name):
    try:
        kind = rb.dtype(name)
    except rb.DTypeError as error:
        assert "Fix: " in str(error)
        assert len(str(error)) < 1200
        return
    readings = {str(own): own.name for own in ALL} | {key: own.name for key, own in SAFETENSORS.items()}
    if name not in readings:
        with contextlib.suppress(TypeError):
            readings[name] = np.dtype(name).name
    assert kind.name == readings[name]


def test_our_names_need_no_numpy(run_python):
    source = """
        import sys, rlxbuf as rb
        rb.array([(1, 2)], rb.struct("P", a="BF16", b="<i4")).tolist()
        print("numpy" in sys.modules)
    """
    assert run_python(source) == "False"
