"""The two examples that need PyTorch or a real model."""

import sys

import gpt2
import numpy as np
import ppo
import pytest
from tokenizers import Tokenizer

import rlxbuf as rb
from bench.gpt2_peers import Reference


@pytest.fixture(scope="module")
def folder():
    try:
        return gpt2.fetch("distilbert/distilgpt2")
    except ValueError:
        pytest.skip("the Hugging Face hub cannot be reached, or refuses distilgpt2")


def run(example, monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", [example.__file__, *map(str, arguments)])
    example.main()
    return capsys.readouterr().out


def test_distilgpt2_in_f32_gives_the_references_tokens(folder, monkeypatch, capsys):
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
    reference = Reference(folder, rb.safetensors.load_file(folder / "model.safetensors"))
    prompts = ["The old lighthouse", "Water boils when"]
    options = "--model", folder, "--weights", "f32", "--cache", "f32", "--max-new", 18
    out = run(gpt2, monkeypatch, capsys, *options, *(f"--prompt={prompt}" for prompt in prompts))
    for ids in (tokenizer.encode(prompt).ids for prompt in prompts):
        assert tokenizer.decode(ids + reference.generate([ids], 18)[0]).rstrip() in out


def test_ppo_learns_and_saves_its_pictures(monkeypatch, capsys, tmp_path):
    paths = tmp_path / "curve.png", tmp_path / "episode.png"
    out = run(ppo, monkeypatch, capsys, "--envs", 128, "--updates", 20, "--curve", paths[0], "--picture", paths[1])
    first, last = (float(line.split()[-1]) for line in out.splitlines()[1:])
    assert first < 0.5 and last > 3
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in paths)


def test_a_rollouts_chances_and_advantages_are_the_textbooks():
    trainer = ppo.Trainer(32, 12)
    trainer.roll_out()
    kept = {name: buffer.numpy() for name, buffer in trainer.buffers.items()}
    counts, values, logits = kept["counts"], kept["heads"][..., 3], kept["heads"][:-1, :, :3]
    assert kept["ends"].any() and (counts[1:] == ~kept["ends"][:-1]).all()
    logs = logits - np.logaddexp.reduce(logits, 2, keepdims=True)
    np.testing.assert_allclose(kept["log_chance"], np.take_along_axis(logs, kept["taken"][..., None], 2)[..., 0], 1e-5)
    errors = kept["rewards"] + ppo.GAMMA * values[1:] * ~kept["ends"] - values[:-1]
    wanted = [(errors[t:] * counts[t:].cumprod(0)).T @ (ppo.GAMMA * ppo.LAMBDA) ** np.arange(12 - t) for t in range(12)]
    wanted = np.array(wanted)[counts]
    np.testing.assert_allclose(kept["returns"][counts], wanted + values[:-1][counts], atol=1e-5)
    np.testing.assert_allclose(kept["advantages"][counts], (wanted - wanted.mean()) / wanted.std(), atol=1e-4)
