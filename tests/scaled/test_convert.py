"""quantize and dequantize against NumPy. tests/interop holds them against torchao and gguf."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from scaled import reference
from scaled.reference import CASES, FORMATS

import rlxbuf as rb


def raw(q):
    return [bytes(part.to_host().host_bytes()) for part in (q.codes, q.scales, q.global_scale) if part is not None]


def check(x, name, rule=None, device="cpu"):
    parts, values = reference.quantize(x, name, rule)
    q = rb.quantize(rb.array(x, device=device), name, rule=rule)
    assert (q.format, q.shape, q.device) == (name, x.shape, rb.Device(device))
    assert raw(q) == parts
    assert rb.dequantize(q).to_host().numpy().tobytes() == values.tobytes()
    return q


def sample(seed, name, small=False):
    block = 1 if "fp8_" in name or "row" in name else 16 if name == "nvfp4" else 32
    r = np.random.default_rng(seed)
    cols = block * (1 + r.integers(300 // block))
    shape = [(r.integers(1, 9 if small else 140), cols), (2, r.integers(1, 5), cols), (1, cols)][seed % 3]
    return reference.hard_values(seed, shape, (-140, 17 if name[0] == "q" else 125))


@pytest.mark.parametrize(("name", "rule"), CASES)
def test_bytes_and_values_follow_the_rules(name, rule):
    for seed in range(60):
        check(sample(seed, name), name, rule)


@pytest.mark.parametrize("name", FORMATS)
def test_cuda_gives_the_same(cuda, name):
    for seed in range(6):
        check(sample(seed, name, small=seed > 0), name, device=cuda)


@pytest.mark.parametrize(("name", "kind"), [("mxfp4", ml_dtypes.bfloat16), ("fp8_row", np.float16)])
def test_narrow_floats_are_widened_first_and_rounded_last(name, kind):
    x = reference.hard_values(0, (9, 64), (-20, 10)).astype(kind)
    q = check(x, name)
    assert rb.dequantize(q, kind).numpy().tobytes() == rb.dequantize(q).numpy().astype(kind).tobytes()


@pytest.mark.parametrize("name", ["fp8_tensor", "fp8_block", "q4_0"])
def test_large_results_are_the_same_past_the_cache_and_on_threads(threads, name):
    threads(3)
    x = np.tile(reference.hard_values(1, (128, 1024), (0, 5)), (26, 1))
    values = reference.quantize(x[:128], name)[1]
    q, room = rb.quantize(x, name), rb.empty(x.size + 8, rb.f32)
    for start in 0, 4, 8:
        y = rb.dequantize(q, out=room[start : start + x.size].reshape(x.shape))
        assert (y.numpy().reshape(26, 128, -1) == values).all()


@pytest.mark.parametrize("name", FORMATS)
def test_zeros_and_empty_tensors_decode_to_themselves(name):
    for shape in (2, 32), (0, 32), (3, 0):
        assert rb.dequantize(rb.quantize(np.zeros(shape, np.float32), name)).tolist() == np.zeros(shape).tolist()


def test_an_mx_block_under_the_least_scale_keeps_its_values():
    x = np.float32([2.0**-127, -(2.0**-128)] * 16)
    assert rb.dequantize(rb.quantize(x, "mxfp4")).tolist() == x.tolist()


@pytest.mark.parametrize("name", FORMATS)
def test_a_value_that_is_not_finite_is_an_error_that_names_its_place(device, name):
    for bad in np.nan, -np.inf:
        x = np.ones((2, 3, 160), np.float32)
        x[1, 1, 131] = x[1, 2, 159] = bad
        with pytest.raises(rb.LaneError, match=f"row 4, column 131 of the source is {bad}, .* Fix: replace"):
            rb.quantize(rb.array(x, device=device), name)
            rb.synchronize(device)


def test_what_overflows_f16_is_an_error():
    x = np.ones((2, 64), np.float32)
    x[1, 40] = 1e7
    for name in "q8_0", "q4_0":
        with pytest.raises(rb.LaneError, match="block at row 1, column 32 .* overflows f16.* Fix: scale"):
            rb.quantize(x, name)
    with pytest.raises(rb.LaneError, match="does not fit y, which holds f16"):
        rb.dequantize(rb.quantize(x, "fp8_row"), rb.f16)


@pytest.mark.parametrize(
    ("name", "device"), [*itertools.product(FORMATS, ["cpu"]), ("nvfp4", "cuda")], indirect=["device"]
)
def test_with_out_nothing_is_allocated_and_both_can_be_captured(name, device):
    first, second = (reference.hard_values(seed, (5, 96), (-3, 3)) for seed in (2, 3))
    x, y = rb.array(first, device=device), rb.empty((5, 96), rb.f32, device)
    q = rb.quantize(x, name)
    before = rb.stats().allocations
    assert rb.dequantize(rb.quantize(x, name, out=q), out=y) is y
    assert rb.stats().allocations == before
    with rb.capture(device) as step:
        rb.dequantize(rb.quantize(x, name, out=q), out=y)
    x.copy_from(second)
    step._force_tiles(3)
    step.replay(2)
    parts, values = reference.quantize(second, name)
    assert (raw(q), y.to_host().tolist()) == (parts, values.tolist())


def test_a_refused_call_names_its_cause_and_changes_nothing(cuda):
    x = rb.full((2, 32), 3, rb.f32)
    q, rows = rb.quantize(x, "nvfp4"), rb.quantize(x, "fp8_row")
    fixed = rb.Quantized("fp8_row", rows.codes, rb.wrap(bytes(8)).view(rb.f32))
    inside = rb.Quantized("nvfp4", q.codes, q.scales, x[0][:1])
    before = raw(q)
    for call, kind, words in [
        (lambda: rb.quantize(x, "fp4"), ValueError, "'fp4' is no scaled format. Fix: pass one of 'fp8_tensor'"),
        (lambda: rb.quantize(x.astype(rb.f64), "nvfp4", out=q), rb.DTypeError, "source is f64"),
        (lambda: rb.quantize(x.numpy().T, "nvfp4", out=q), rb.LayoutError, "quantize: source.*Fix"),
        (
            lambda: rb.quantize(x.reshape((4, 16)), "q8_0"),
            rb.ShapeError,
            "blocks of 32 .*pad that axis with zeros to 32",
        ),
        (lambda: rb.quantize(x[0], "fp8_block"), rb.ShapeError, "needs two axes"),
        (lambda: rb.quantize(x, "nvfp4", rule="ceil", out=q), ValueError, "only MX formats"),
        (lambda: rb.quantize(x, "mxfp4", rule="up"), ValueError, "'floor', 'ceil', 'even', 'rceil'"),
        (lambda: rb.quantize(x, "mxfp4", out=q), rb.ShapeError, r"out is nvfp4\[2, 32\], but the result is mxfp4"),
        (lambda: rb.quantize(x, "nvfp4", out=x), TypeError, "pass a Quantized"),
        (lambda: rb.quantize(x, "fp8_row", out=fixed), rb.LayoutError, "out.scales is read-only"),
        (lambda: rb.quantize(x, "nvfp4", out=inside), rb.LayoutError, "out.global_scale overlaps source"),
        (lambda: rb.quantize(x.to_device(cuda), "nvfp4", out=q), rb.DeviceError, "out.codes is on cpu"),
        (lambda: rb.dequantize(x), TypeError, "make an rb.Quantized"),
        (lambda: rb.dequantize(q, rb.f64), rb.DTypeError, "cannot give f64"),
        (lambda: rb.dequantize(q, rb.f16, out=x), rb.DTypeError, "out is f32"),
        (lambda: rb.dequantize(q, out=x[0]), rb.ShapeError, r"the result is f32\[2, 32\]"),
    ]:
        with pytest.raises(kind, match=words):
            call()
    with rb.capture(), pytest.raises(rb.CaptureError, match="rb.wrap"):
        rb.quantize(x.numpy(), "nvfp4", out=q)
    assert (raw(q), set(x.reshape(-1).tolist())) == (before, {3})
