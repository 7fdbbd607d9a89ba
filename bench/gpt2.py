"""distilgpt2's perplexity and tokens a second in each format, beside NumPy and PyTorch: python -m bench.gpt2"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer

import rlxbuf as rb
from bench.gpt2_peers import Reference

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
Generate = Callable[[list[list[int]], int], list[list[int]]]
BATCHES, NEW = (1, 8), 32
STORY = """
The ferry left the harbour an hour late, because a truck had broken down on the ramp. Most of the passengers went
inside to get out of the wind, but a few stayed on deck and watched the town grow smaller behind them. A woman in a
green coat told her son that the crossing used to take twice as long, and that in winter the boat often did not sail
at all. The boy wanted to know what people did then. She said that they waited, and ate whatever they had in the
house. By the time the island came into view, the rain had stopped. There was one road, one shop and a school with
eleven pupils. The teacher met them at the pier with a list of things that she needed, and was pleased to hear that
the books had finally arrived.
"""


def rate(generate: Generate, text: list[int], batch: int) -> float:
    time.sleep(0.2)  # the last contender's threads may still spin
    start = time.perf_counter()
    answers = generate([[token] for token in text[:batch]], NEW)
    return sum(map(len, answers)) / (time.perf_counter() - start)


def main() -> None:
    import gpt2

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=gpt2.FORMATS)
    parser.add_argument("--text", type=Path, help="score the first 256 tokens of this file instead")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    folder = gpt2.fetch("distilbert/distilgpt2")
    words = " ".join((options.text.read_text() if options.text else STORY).split())
    text = Tokenizer.from_file(folder / "tokenizer.json").compile().encode(words).ids[:256]
    rows: dict[str, tuple[float, list[Generate]]] = {}
    for format in options.formats:
        model = gpt2.Model(folder, format)
        for cache in ("f32", "fp8")[format != "f32" :]:
            engines = [gpt2.Engine(model, batch, 32, cache) for batch in BATCHES]
            for engine in engines:
                engine.end = None  # as for the peers
            rows[f"`{format}` | {cache}"] = engines[0].perplexity([text]), [engine.generate for engine in engines]
    for name, xp in ("NumPy", np), ("PyTorch", torch):
        peer = Reference(folder, rb.safetensors.load_file(folder / "model.safetensors"), xp)
        rows[f"f32 in {name} | f32"] = peer.perplexity(text), [peer.generate] * len(BATCHES)

    rates: dict[str, list[list[float]]] = {name: [] for name in rows}
    for _ in range(options.rounds):
        for name, (_, contenders) in rows.items():
            rates[name].append([rate(each, text, batch) for each, batch in zip(contenders, BATCHES, strict=True)])
    print(f"{len(text)} tokens scored, {rb.get_num_threads()} threads\n")
    print("| Weights | Cache | Perplexity | 1 sequence | 8 sequences |\n| --- | --- | --- | --- | --- |")
    for name, (perplexity, _) in rows.items():
        print(f"| {name} | {perplexity:.2f} | {' | '.join(f'{each:.0f}' for each in np.median(rates[name], 0))} |")


if __name__ == "__main__":
    main()
