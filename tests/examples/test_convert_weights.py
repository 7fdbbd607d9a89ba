import json
import os
import re
import signal
import sys

import convert_weights
import ml_dtypes
import numpy as np
import pytest

import rlxbuf as rb

TYPES = {
    **{"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16},
    **{"F8_E4M3": ml_dtypes.float8_e4m3fn, "F8_E5M2": ml_dtypes.float8_e5m2, "F8_E8M0": ml_dtypes.float8_e8m0fnu},
    **{"I64": np.int64, "U8": np.uint8, "BOOL": np.bool_, "C64": np.complex64},
}
NAMES = {np.dtype(kind): name for name, kind in TYPES.items()}


def framed(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype="F32", shape=(1,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def save(path, tensors, skew=0, **header):
    data = b""
    for name, array in tensors.items():
        header[name] = entry(NAMES[array.dtype], array.shape, (len(data), len(data) + array.nbytes))
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(framed(text + b" " * (-len(text) % 8 + skew), data))


def load(path):
    raw = path.read_bytes()
    base = 8 + int.from_bytes(raw[:8], "little")
    header = json.loads(raw[8:base])
    tensors = {"__metadata__": header.pop("__metadata__")} if "__metadata__" in header else {}
    for name, found in header.items():
        start, stop = (base + offset for offset in found["data_offsets"])
        tensors[name] = np.frombuffer(raw[start:stop], TYPES[found["dtype"]]).reshape(found["shape"])
        assert start % tensors[name].itemsize == 0, f"{name} is misaligned"
    return tensors


@pytest.fixture(autouse=True)
def small_chunks_and_no_optional_package(monkeypatch):
    monkeypatch.setattr(convert_weights, "CHUNK", 100)
    monkeypatch.setitem(sys.modules, "tqdm", None)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)


@pytest.fixture
def source(tmp_path):
    save(tmp_path / "in.safetensors", {"w": np.arange(1000, dtype=np.float32)})
    return tmp_path / "in.safetensors"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.safetensors"


@pytest.mark.parametrize("skew", [0, 1])
@pytest.mark.parametrize("target", ["bf16", "f8e4m3", "f8e5m2"])
@pytest.mark.parametrize("kind", ["F64", "F32", "F16", "BF16"])
def test_bits_and_overflow_count_equal_ml_dtypes(figures, source, output, kind, target, skew):
    random = np.random.default_rng(0)
    values = random.standard_normal((30, 33)) * 10.0 ** random.integers(-6, 6, (30, 33))
    values[0, :7] = 464, 465, -0.0, 61440, 3.4e38, np.inf, -np.inf
    with np.errstate(all="ignore"):
        weights = values.astype(TYPES[kind])
        expected = weights.astype(rb.zeros(0, target).numpy().dtype)
    save(source, {"w": weights}, skew)
    wide, narrow = weights.astype(np.float64), expected.astype(np.float64)
    lost = np.isnan(narrow).sum() + (np.isinf(narrow) & np.isfinite(wide)).sum()
    assert figures(convert_weights, source, output, "--to", target)["values that overflow"] == str(lost)
    result = load(output)["w"]
    assert (result.dtype, result.shape, result.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


@pytest.mark.parametrize(
    ("target", "expected", "count"),
    [("f8e4m3", [448, 448, -448, 448, np.nan], 3), ("f8e5m2", [448, 448, -57344, np.inf, np.nan], 1)],
)
def test_saturate_clamps_only_what_it_counts(figures, source, output, target, expected, count):
    save(source, {"w": np.array([464, 465, -1e9, np.inf, np.nan], np.float32)})
    assert figures(convert_weights, source, output, "--to", target, "--saturate")["values that overflow"] == str(count)
    np.testing.assert_array_equal(load(output)["w"].astype(np.float32), expected)


def test_other_tensors_and_metadata_pass_through_and_come_out_aligned(figures, source, output):
    kept = {
        "odd": np.arange(3, dtype=np.uint8),
        "ids": np.arange(100).reshape(4, 25) + 2**60,
        "flag": np.array(True),
        "scale": np.ones(3, ml_dtypes.float8_e8m0fnu),
        "quantised": np.ones(3, ml_dtypes.float8_e5m2),
        "phase": np.array([1j], np.complex64),
    }
    floats = {"scalar": np.array(1.5, np.float32), "größe": np.zeros((0, 3), np.float16)}
    save(source, kept | floats, __metadata__={"format": "pt"})
    assert figures(convert_weights, source, output)["tensors converted to bf16"] == "2"
    result = load(output)
    assert result.pop("__metadata__") == {"format": "pt"}
    expected = kept | {name: array.astype(ml_dtypes.bfloat16) for name, array in floats.items()}
    assert result.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(result[name], array, strict=True)


def test_a_damaged_file_is_refused_and_nothing_is_written(run_main, source, output):
    source.write_bytes(source.read_bytes()[:-1])
    status, _, err = run_main(convert_weights, source, output)
    assert (status, "no valid safetensors file" in err, list(source.parent.iterdir())) == (1, True, [source])


@pytest.mark.parametrize("target", ["bf16", "f8e4m3", "fp8_row"])
def test_a_checkpoints_scales_are_kept_and_new_zeros_are_counted(figures, source, output, target):
    kept = {
        "w.weight": np.ones((2, 4), ml_dtypes.float8_e4m3fn),
        **{name: np.full((2, 1), 3e-4, np.float32) for name in ("w.weight_scale", "w.step", "x.input_Scale_inv")},
    }
    save(source, kept | {"v": np.array([[1, 1e-44, 0, 1e-3]], np.float32)})
    printed, result = figures(convert_weights, source, output, "--to", target), load(output)
    for name, array in kept.items():
        np.testing.assert_array_equal(result[name], array, strict=True)
    assert (printed["tensors kept as they were"], printed["values that became zero"]) == ("4", "1")


@pytest.mark.parametrize("target", convert_weights.SCALED)
def test_a_scaled_file_opens_as_quantized_with_the_error_that_was_reported(run_main, source, output, target):
    w = np.random.default_rng(0).standard_normal((3, 64), np.float32)
    save(source, {"w": w, "bias": w[0], "narrow": w[:, :5].copy()})
    out = run_main(convert_weights, source, output, "--to", target)[1]
    found = rb.safetensors.load_file(output)
    q = rb.Quantized(target, found["w"], found.get("w_scale"), found.get("w_scale_2"))
    error = np.linalg.norm(rb.dequantize(q).numpy() - w) / np.linalg.norm(w)
    assert re.search(rf"^ {error:.2e} .* 'w'$", out, re.M)
    assert (0 < error < 0.2, found["bias"].dtype) == (True, rb.f32)
    assert rb.safetensors.load_metadata(output) == {"scaled_format": target}


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"w": np.float32([[1, np.nan]])}, "tensor 'w': .*row 0, column 1 of the source is nan"),
        ({"w": np.float32([[1]]), "w_scale": np.float32([1])}, "would replace the tensor 'w_scale'"),
    ],
)
def test_what_cannot_be_scaled_is_named(run_main, source, output, tensors, message):
    save(source, tensors)
    status, _, err = run_main(convert_weights, source, output, "--to", "fp8_row")
    assert (status, bool(re.search(message, err)), output.exists()) == (1, True, False)


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_the_input_is_never_overwritten_under_any_name(run_main, source, output, link):
    before = source.read_bytes()
    if link:
        link(source, output)
    assert "is the input" in run_main(convert_weights, source, output if link else source.parent)[2]
    assert source.read_bytes() == before


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_old_output_keeps_its_links_and_its_mode(figures, source, output, link):
    (other := output.with_name("other")).touch(0o600)
    link(other, output)
    figures(convert_weights, source, output)
    assert (output.samefile(other), other.stat().st_mode & 0o777, [*load(other)]) == (True, 0o600, ["w"])


def test_a_folder_or_a_pipe_gets_the_file_and_a_broken_link_is_refused(figures, run_main, source, output):
    output.mkdir()
    figures(convert_weights, source, output)
    os.mkfifo(pipe := output / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    figures(convert_weights, source, pipe)
    assert os.read(reader, 1 << 16) == (output / source.name).read_bytes()
    os.close(reader)
    (output / "link").symlink_to("elsewhere")
    for bad in output / "link", output / "missing" / "out":
        assert "leads nowhere" in run_main(convert_weights, source, bad)[2]


def fill_the_disk():
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        (fill_the_disk, 1),
        (lambda: signal.default_int_handler(signal.SIGINT, None), 130),
        (lambda: signal.raise_signal(signal.SIGTERM), 143),
    ],
)
def test_a_run_that_stops_midway_keeps_the_old_output_and_no_partial_file(
    run_main, monkeypatch, source, output, stop, expected
):
    output.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", lambda _: stop())
    assert run_main(convert_weights, source, output)[:2] == (expected, "")
    assert output.read_bytes() == b"old"
    assert sorted(output.parent.iterdir()) == [source, output]


def test_command_reports_overflows_and_reads_a_models_folder(run_main, source, output):
    source.rename(source.with_name("model.safetensors"))
    status, out, err = run_main(convert_weights, source.parent, output, "--to", "f8e4m3")
    assert status == 0
    assert "values that overflow: 535\nThey are now infinite or NaN" in out
    assert " 535  'w'\n" in out
    assert "pip install tqdm" in err
    assert "clamped" in run_main(convert_weights, source.parent, output, "--to", "f8e4m3", "--saturate")[1]
    assert load(output)["w"][-1] == 448


@pytest.mark.parametrize(
    ("name", "message"),
    [("gone", "does not exist"), ("a/b.safetensors", "does not exist"), ("owner/model", "pip install huggingface_hub")],
)
def test_command_explains_a_missing_source(run_main, output, name, message):
    status, out, err = run_main(convert_weights, name, output)
    assert (status, out) == (1, "")
    assert message in err
