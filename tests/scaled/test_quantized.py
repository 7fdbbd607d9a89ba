import pickle

import numpy as np
import pytest
from scaled.reference import FORMATS

import rlxbuf as rb
from rlxbuf.scaled import _quantized

X = np.linspace(-3, 3, 2 * 130 * 64, dtype=np.float32).reshape(2, 130, 64)


def parts_of(q):
    return [part for part in (q.codes, q.scales, q.global_scale) if part is not None]


def test_each_format_has_its_documented_buffers():
    found = {name: " ".join(f"{p.dtype}{list(p.shape)}" for p in parts_of(rb.quantize(X, name))) for name in FORMATS}
    assert found == {
        "fp8_tensor": "f8e4m3[2, 130, 64] f32[]",
        "fp8_row": "f8e4m3[2, 130, 64] f32[2, 130, 1]",
        "fp8_block": "f8e4m3[2, 130, 64] f32[2, 2, 1]",
        "int8_row": "i8[2, 130, 64] f32[2, 130, 1]",
        "mxfp8": "f8e4m3[2, 130, 64] f8e8m0[2, 130, 2]",
        "mxfp4": "f4e2m1[2, 130, 64] f8e8m0[2, 130, 2]",
        "nvfp4": "f4e2m1[2, 130, 64] f8e4m3[2, 130, 4] f32[]",
        "q8_0": "q8_0[2, 130, 2]",
        "q4_0": "q4_0[2, 130, 2]",
    }


@pytest.mark.parametrize("name", FORMATS)
def test_it_pickles_moves_and_wraps_a_checkpoints_bytes(cuda, name):
    q = rb.quantize(X, name)
    as_stored = [p.numpy() if p.dtype in (rb.f32, rb.i8) else p.view(rb.u8).numpy() for p in parts_of(q)]
    wrapped = rb.Quantized(name, *as_stored)
    assert [part.ptr for part in parts_of(wrapped)] == [part.ptr for part in parts_of(q)]
    assert repr(q.to_device(cuda)) == f"<Quantized {name}[2, 130, 64] on cuda:0>"
    for other in wrapped, pickle.loads(pickle.dumps(q)), q.to_device(cuda).to_device("cpu"):
        assert (rb.dequantize(other).numpy() == rb.dequantize(q).numpy()).all()


def test_a_stored_pickle_opens_and_a_later_one_is_refused():
    with open(__file__.replace("test_quantized.py", "v1-quantized.pickle"), "rb") as file:
        assert rb.dequantize(pickle.load(file)).tolist() == [6, -3, 0.5, 0] * 8
    with pytest.raises(rb.Error, match="upgrade rlxbuf"):
        _quantized.restore(2, "q8_0")


def test_scales_may_lack_their_last_axis_or_be_one_value_of_any_rank():
    codes = rb.full((2, 3), 2, rb.f8e4m3)
    assert rb.dequantize(rb.Quantized("fp8_row", codes, np.float32([1, 5]))).tolist() == [[2] * 3, [10] * 3]
    assert rb.Quantized("fp8_tensor", codes, np.float32([[4]])).scales.shape == ()


def test_buffers_that_do_not_belong_together_are_refused(cuda):
    codes, scales = rb.zeros((2, 32), rb.f8e4m3), rb.zeros((2, 1), rb.f32)
    for arguments, kind, words in [
        (("fp8_row", codes), TypeError, "fp8_row needs scales"),
        (("fp8_row", codes, scales, scales), TypeError, "has no global_scale"),
        (("mxfp8", codes, scales), rb.DTypeError, "has scales of f8e8m0"),
        (("fp8_row", codes, scales.astype(rb.bf16)), rb.DTypeError, r"astype\(rb.f32\)"),
        (("fp8_row", codes, scales.reshape((1, 2))), rb.ShapeError, r"need the shape \(2, 1\)"),
        (("fp8_tensor", codes, scales), rb.ShapeError, r"need the shape \(\)"),
        (("fp8_row", codes, scales.to_device(cuda)), rb.DeviceError, "scales is on cuda:0"),
        (("q8_0", codes.view(rb.u8)), rb.ShapeError, "codes, as q8_0"),
        (("int8_row", None, scales), TypeError, "Quantized: codes"),
    ]:
        with pytest.raises(kind, match=words):
            rb.Quantized(*arguments)
