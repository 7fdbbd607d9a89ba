"""The scaled formats against torchao and gguf, byte for byte, and files against the safetensors package."""

import random
import runpy
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from scaled.reference import CASES, hard_values
from test_safetensors import some_buffers, spoiled

import rlxbuf as rb

peers = runpy.run_path(str(Path(__file__).parents[2] / "bench/scaled_peers.py"))
by_peer, bytes_of = peers["by_peer"], peers["bytes_of"]


def check(x, name, rule):
    q, (parts, values) = rb.quantize(x, name, rule=rule), by_peer(x, name, rule or "floor")
    ours = [bytes(part.host_bytes()) for part in (q.codes, q.scales, q.global_scale) if part is not None]
    for mine, theirs in zip(ours, map(bytes_of, parts), strict=True):
        np.testing.assert_array_equal(np.frombuffer(mine, np.uint8), np.frombuffer(theirs, np.uint8))
    np.testing.assert_array_equal(rb.dequantize(q).numpy(), values())
    theirs = rb.Quantized(name, *(rb.wrap(part) for part in parts))
    np.testing.assert_array_equal(rb.dequantize(theirs).numpy(), values())


@pytest.fixture(scope="module")
def distilgpt2():
    try:
        return huggingface_hub.hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        pytest.skip(f"the Hugging Face hub cannot be reached, or refuses distilgpt2: {type(error).__name__}")


@pytest.mark.parametrize(("name", "rule"), CASES)
def test_random_and_edge_values_give_the_peers_bytes(name, rule):
    """The peers go wrong on rows of zeros and on the least scales, so there are none."""
    for seed in range(12):
        x = hard_values(seed, (128, 256), (-60, 17 if name[0] == "q" else 100))
        x[~x.any(1)] = x[x.any(1)][0]
        check(x, name, rule)
    check(np.random.default_rng(0).standard_normal((256, 384), np.float32), name, rule)


@pytest.mark.parametrize(("name", "rule"), CASES)
def test_real_weights_give_the_peers_bytes(distilgpt2, name, rule):
    with safetensors.safe_open(distilgpt2, "np") as file:
        for key in "transformer.h.0.attn.c_attn.weight", "transformer.wpe.weight":
            check(file.get_tensor(key), name, rule)


def test_a_real_misaligned_file_loads_as_the_package_loads_it(distilgpt2):
    ours = rb.safetensors.load_file(distilgpt2)
    with safetensors.safe_open(distilgpt2, "np") as file:
        assert (sorted(ours), rb.safetensors.load_metadata(distilgpt2)) == (sorted(file.keys()), file.metadata())
        for name, buffer in ours.items():
            assert np.array_equal(buffer.numpy(), file.get_tensor(name)), name


def test_files_go_both_ways_with_every_type(tmp_path):
    buffers = {name: x for name, x in some_buffers(random.Random(2)).items() if x.size}
    rb.safetensors.save_file(buffers, tmp_path / "ours", {"note": "é"})
    tensors = safetensors.torch.load_file(tmp_path / "ours")
    for name, buffer in buffers.items():
        assert (rb.dtype(tensors[name].dtype), bytes_of(tensors[name])) == (buffer.dtype, bytes(buffer.host_bytes()))
    safetensors.torch.save_file(tensors, tmp_path / "theirs", {"note": "é"})
    assert rb.safetensors.load_metadata(tmp_path / "theirs") == {"note": "é"}
    back = rb.safetensors.load_file(tmp_path / "theirs")
    assert {name: (x.dtype, x.shape, bytes(x.host_bytes())) for name, x in back.items()} == {
        name: (x.dtype, x.shape, bytes(x.host_bytes())) for name, x in buffers.items()
    }


def test_a_spoiled_file_is_refused_exactly_when_the_package_refuses_it(tmp_path):
    def is_refused(read, kind):
        try:
            read()
        except kind:
            return True
        return False

    r, path = random.Random(3), tmp_path / "file"
    rb.safetensors.save_file(some_buffers(r), path, {"a": "b"})
    content = path.read_bytes()
    for _ in range(1500):
        path.write_bytes(changed := spoiled(r, content))
        ours = is_refused(lambda: rb.safetensors.load_metadata(path), rb.LayoutError)
        theirs = is_refused(lambda: safetensors.deserialize(path.read_bytes()), safetensors.SafetensorError)
        assert ours == theirs or (ours and is_stricter(path)), changed


def is_stricter(path):
    """The package keeps the last of two tensors with one name, and takes sizes from 2**63 up."""
    with pytest.raises(rb.LayoutError) as caught:
        rb.safetensors.load_metadata(path)
    return "repeats a name" in str(caught.value) or str(2**63).encode() in path.read_bytes()


def test_f8e8m0_is_shared_with_torch_and_rounds_as_it_does():
    x = torch.tensor([2.0**-126, 0.75, 1, 1.49, 1.5, 3, 2.0**127])
    theirs = x.to(torch.float8_e8m0fnu)
    ours = rb.wrap(x).astype(rb.f8e8m0)
    assert rb.wrap(theirs).tolist() == ours.tolist() == torch.from_dlpack(ours).float().tolist()
