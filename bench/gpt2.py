"""distilgpt2's perplexity and tokens a second in each format, beside NumPy and PyTorch: python -m bench.gpt2"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer

import rlxbuf as rb
from bench.gpt2_peers import Reference

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
BATCHES, NEW = (1, 8), 32
STORY = """
The ferry left the harbour an hour late, because a truck had broken down on the ramp. Most of the passengers went inside
to get out of the wind, but a few stayed on deck and watched the town grow smaller behind them. A woman in a green coat
told her son that the crossing used to take twice as long, and that in winter the boat often did not sail at all. The boy
wanted to know what people did then. She said that they waited, and ate whatever they had in the house. By the time the
island came into view, the rain had stopped. There was one road, one shop and a school with eleven pupils. The teacher
met them at the pier with a list of things that she needed, and was pleased to hear that the books had finally arrived.
"""


def rates(generate: Callable[[list[list[int]], int], list[list[int]]], text: list[int], rounds: int) -> str:
    found = []
    for batch in BATCHES:
        each = []
        for _ in range(rounds + 1):
            start = time.perf_counter()
            answers = generate([[token] for token in text[:batch]], NEW)
            each.append(sum(map(len, answers)) / (time.perf_counter() - start))
        found.append(f"{statistics.median(each[1:]):.0f}")
    return " | ".join(found)


def main() -> None:
    import gpt2

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=gpt2.FORMATS)
    parser.add_argument("--text", type=Path, help="score the first 256 tokens of this file instead")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    folder = gpt2.fetch("distilbert/distilgpt2")
    words = " ".join((options.text.read_text() if options.text else STORY).split())
    text = Tokenizer.from_file(folder / "tokenizer.json").compile().encode(words).ids[:256]
    print(f"{len(text)} tokens scored, {rb.get_num_threads()} threads\n")
    print("| Weights | Cache | Perplexity | 1 sequence | 8 sequences |\n| --- | --- | --- | --- | --- |")
    for format in options.formats:
        model = gpt2.Model(folder, format)
        for cache in ("f32", "fp8")[format != "f32" :]:
            engines = {batch: gpt2.Engine(model, batch, 32, cache) for batch in BATCHES}
            for engine in engines.values():
                engine.end = None  # as for the peers
            speed = rates(partial(by_size, engines), text, options.rounds)
            print(f"| `{format}` | {cache} | {engines[1].perplexity([text]):.2f} | {speed} |", flush=True)
    for name, xp in ("NumPy", np), ("PyTorch", torch):
        peer = Reference(folder, rb.safetensors.load_file(folder / "model.safetensors"), xp)
        speed = rates(peer.generate, text, options.rounds)
        print(f"| f32 in {name} | f32 | {peer.perplexity(text):.2f} | {speed} |", flush=True)


def by_size(engines: dict, prompts: list[list[int]], new: int) -> list[list[int]]:
    return engines[len(prompts)].generate(prompts, new)


if __name__ == "__main__":
    main()
