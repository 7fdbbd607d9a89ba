"""The engine on a small random model. tests/interop has the real one."""

import json

import gpt2
import numpy as np
import pytest

import rlxbuf as rb
from bench.gpt2_peers import Reference

WIDTH, VOCAB, CONTEXT = 128, 50, 40
PROMPTS = [[1, 2, 3], [4], list(range(5, 25)), [9, 9], list(range(37))]


def save_model(folder, change=lambda tensors: None):
    random = np.random.default_rng(0)
    shapes = {"wte.weight": (VOCAB, WIDTH), "wpe.weight": (CONTEXT, WIDTH)}
    sizes = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 1), "mlp.c_proj": (1, 1)}
    for k in range(2):
        for name, (cols, rows) in sizes.items():
            shapes |= {f"h.{k}.{name}.weight": (cols * WIDTH, rows * WIDTH), f"h.{k}.{name}.bias": (rows * WIDTH,)}
    tensors = {name: random.standard_normal(shape, np.float32) / 8 for name, shape in shapes.items()}
    for name in "ln_f", "h.0.ln_1", "h.0.ln_2", "h.1.ln_1", "h.1.ln_2":
        tensors[f"{name}.weight"], tensors[f"{name}.bias"] = random.uniform(-1, 1, (2, WIDTH)).astype("f4")
    change(tensors)
    config = {"n_embd": WIDTH, "n_inner": WIDTH, "n_head": 2, "n_layer": 2, "layer_norm_epsilon": 1e-5}
    (folder / "config.json").write_text(json.dumps(config))
    rb.safetensors.save_file(tensors, folder / "model.safetensors")
    return Reference(folder, tensors)


def test_requests_that_share_slots_and_pages_get_the_references_tokens(tmp_path):
    reference = save_model(tmp_path)
    engine = gpt2.Engine(gpt2.Model(tmp_path, "f32"), 3, 4, "f32")
    wanted = [reference.generate([prompt], min(6, CONTEXT - len(prompt)))[0] for prompt in PROMPTS]
    assert engine.generate(PROMPTS, 6) == wanted
    assert engine.steps < sum(len(prompt) + len(answer) - 1 for prompt, answer in zip(PROMPTS, wanted, strict=True))
    assert engine.perplexity(PROMPTS[-1:]) == pytest.approx(reference.perplexity(PROMPTS[-1]), rel=1e-4)
    engine.end = wanted[0][2]
    assert engine.generate(PROMPTS[:1], 6) == [wanted[0][: wanted[0].index(engine.end) + 1]]


@pytest.mark.parametrize("format", gpt2.FORMATS)
def test_each_format_is_read_as_the_library_reads_it(format):
    weight, x, bias = (np.random.default_rng(0).standard_normal(shape, "f4") for shape in ((5, 128), (3, 128), 5))
    if format in ("f32", "bf16"):
        held = rb.array(weight).astype(rb.dtype(format)).astype(rb.f32)
    else:
        held = rb.dequantize(rb.quantize(weight, format))
    y = rb.zeros((3, 5), rb.f32)
    gpt2.Linear(weight, bias, format, "cpu")(rb.array([0, -1, 0], rb.i32), x, y)
    np.testing.assert_allclose(y, (x @ held.numpy().T + bias) * [[1], [0], [1]], atol=1e-4)
    alone = rb.zeros((1, 5), rb.f32)
    gpt2.Linear(weight, bias, format, "cpu")(rb.array([0], rb.i32), x[:1], alone)
    assert alone[0].tolist() == y[0].tolist()


def test_both_devices_give_the_same_bits(tmp_path, cuda):
    save_model(tmp_path)
    engines = [gpt2.Engine(gpt2.Model(tmp_path, "bf16", device), 2, 2) for device in ("cpu", cuda)]
    assert len({engine.perplexity([[1, 2, 3], [4, 5]]) for engine in engines}) == 1


def test_a_huge_key_channel_fits_the_fp8_cache(tmp_path):
    def change(tensors):
        tensors["h.0.attn.c_attn.weight"][:, WIDTH] *= 2000
        tensors["h.0.attn.c_attn.weight"][:, 0] /= 2000
        tensors["h.0.attn.c_attn.bias"][0] /= 2000

    reference = save_model(tmp_path, change)
    engine = gpt2.Engine(gpt2.Model(tmp_path, "f32"), 1, 3)
    assert engine.perplexity(PROMPTS[-1:]) == pytest.approx(reference.perplexity(PROMPTS[-1]), rel=0.02)


def test_nan_and_bad_requests_are_errors_and_the_engine_goes_on(tmp_path):
    reference = save_model(tmp_path, lambda tensors: tensors["wpe.weight"][9].fill(np.nan))
    engine = gpt2.Engine(gpt2.Model(tmp_path, "f32"), 2, 2, "f32")
    for prompt, message in [
        ([1] * 12, "NaN or infinite"),
        ([VOCAB], r"words\[50"),
        ([-1], r"words\[-1"),
        ([], "has 0 tokens"),
        ([1] * CONTEXT, "has 40 tokens"),
        ([1] * 35, "--pages 3"),
    ]:
        with pytest.raises((rb.LaneError, ValueError), match=message):
            engine.generate([[1], prompt], 2)
        assert engine.generate([[1, 2]], 3) == reference.generate([[1, 2]], 3)


@pytest.mark.parametrize(("text", "message"), [("[", "cannot read .*config.json"), ("[]", "plain"), ("{}", "plain")])
def test_a_damaged_config_is_named(tmp_path, text, message):
    save_model(tmp_path)
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        gpt2.Model(tmp_path)
