"""GPT-2 in f32 with a plain cache, for NumPy or PyTorch. It shares no code with the example."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np


class Reference:
    def __init__(self, folder: Path, tensors: dict[str, Any], xp: Any = np) -> None:
        self.config, self.xp = json.loads((folder / "config.json").read_text()), xp
        self.w = {name.removeprefix("transformer."): xp.asarray(np.array(x)) for name, x in tensors.items()}

    def _norm(self, x: Any, name: str) -> Any:
        x = x - x.mean(-1, keepdims=True)
        x = x / self.xp.sqrt((x * x).mean(-1, keepdims=True) + self.config["layer_norm_epsilon"])
        return x * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def _linear(self, x: Any, name: str) -> Any:
        return x @ self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def start(self, batch: int, length: int) -> None:
        shape = self.config["n_layer"], 2, batch, self.config["n_head"], length, 64
        self.cache, self.at = self.xp.zeros(shape, dtype=self.xp.float32), 0

    def step(self, tokens: list[int]) -> Any:
        """The logits after one more token of each sequence."""
        xp, batch, at = self.xp, len(tokens), self.at
        x = self.w["wte.weight"][tokens] + self.w["wpe.weight"][at]
        for k, (keys, values) in enumerate(self.cache):
            qkv = self._linear(self._norm(x, f"h.{k}.ln_1"), f"h.{k}.attn.c_attn").reshape(batch, 3, -1, 64)
            keys[:, :, at], values[:, :, at] = qkv[:, 1], qkv[:, 2]
            scores = (keys[:, :, : at + 1] @ qkv[:, 0, :, :, None])[..., 0] / 8
            weights = xp.exp(scores - xp.amax(scores, -1, keepdims=True))
            mixed = (weights / weights.sum(-1, keepdims=True))[:, :, None] @ values[:, :, : at + 1]
            x = x + self._linear(mixed.reshape(batch, -1), f"h.{k}.attn.c_proj")
            h = self._linear(self._norm(x, f"h.{k}.ln_2"), f"h.{k}.mlp.c_fc")
            h = 0.5 * h * (1 + xp.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h * h * h)))
            x = x + self._linear(h, f"h.{k}.mlp.c_proj")
        self.at += 1
        return self._norm(x, "ln_f") @ self.w["wte.weight"].T

    def generate(self, prompts: list[list[int]], new: int) -> list[list[int]]:
        """The prompts have one length. The end token ends nothing."""
        self.start(len(prompts), len(prompts[0]) + new)
        columns = [list(column) for column in zip(*prompts, strict=True)]
        for at in range(len(columns) + new - 1):
            logits = self.step(columns[at])
            if at + 1 == len(columns):
                columns.append(logits.argmax(-1).tolist())
        return [list(row) for row in zip(*columns[-new:], strict=True)]

    def perplexity(self, text: list[int]) -> float:
        self.start(1, len(text))
        logits = np.array([np.asarray(self.step([token])[0]) for token in text[:-1]], np.float64)
        return math.exp(np.mean(np.logaddexp.reduce(logits, 1) - logits[range(len(logits)), text[1:]]))
