"""Decodes with GPT-2: continuous batching over a paged, scaled fp8 cache, as one replayed schedule of Python kernels.

python examples/gpt2.py --prompt "The old lighthouse" [--prompt ...] [--weights bf16] [--device cuda]
"""

import argparse
import json
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gpt2_kernels as kernels
import numpy as np
from gpt2_kernels import HEAD, PAGE

import rlxbuf as rb

FORMATS = ("f32", "bf16", "fp8_row", "int8_row", "mxfp8", "mxfp4", "nvfp4", "q8_0", "q4_0")
CACHES = {"fp8": rb.f8e4m3, "f32": rb.f32}
FILES = ("config.json", "model.safetensors", "tokenizer.json")


def read(path: Path, load: Callable[[Path], Any]) -> Any:
    try:
        return load(path)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read {path}: {error}\nFix: pass a folder with whole {', '.join(FILES)}.") from error


class Linear:
    """A weight, with a row for each output, in one of FORMATS."""

    def __init__(self, weight: np.ndarray, bias: np.ndarray, format: str, device: str, adds: bool = False) -> None:
        (rows, cols), source = weight.shape, rb.array(weight, rb.f32)
        scales, self.factor = rb.zeros((rows, 1), rb.u8), 1.0
        if format in ("f32", "bf16"):
            widen, codes = kernels.plain, source.astype(rb.dtype(format))
        elif (held := rb.quantize(source, format)).scales is None:
            widen, codes, scales = getattr(kernels, format), held.codes, rb.zeros(held.codes.shape, rb.u8)
        else:
            widen, codes, scales = kernels.scaled, held.codes, held.scales
            self.factor = 1.0 if held.global_scale is None else held.global_scale.item()
        blocks = scales.shape[1]
        self.program = kernels.linear(widen, codes.dtype, scales.dtype, cols, blocks, adds)
        parts = codes.reshape((rows, blocks, -1)), scales, rb.array(bias, rb.f32)
        self.parts = [part.to_device(device) for part in parts]

    def __call__(self, wanted: rb.Buffer, x: rb.Buffer, y: rb.Buffer) -> None:
        self.program(*self.parts, self.factor, wanted, x, y)


class Model:
    """The weights of a GPT-2 folder, on a device."""

    def __init__(self, folder: Path, format: str = "bf16", device: str = "cpu") -> None:
        self.config, self.device = read(folder / "config.json", lambda path: json.loads(path.read_bytes())), device
        config, loaded = self.config, read(folder / "model.safetensors", rb.safetensors.load_file)
        usual = {"model_type": "gpt2", "activation_function": "gelu_new", "scale_attn_by_inverse_layer_idx": False}
        usual |= {"scale_attn_weights": True, "tie_word_embeddings": True}
        is_whole = isinstance(config, dict) and config.keys() >= {"n_embd", "n_head", "n_layer", "layer_norm_epsilon"}
        if not is_whole or any(config.get(key, value) != value for key, value in usual.items()):
            raise ValueError(f"{folder} is not a plain GPT-2. Fix: pass one, such as distilbert/distilgpt2.")
        if config["n_embd"] != config["n_head"] * HEAD:
            raise ValueError(f"the heads of {folder} do not have {HEAD} values. Fix: pass a model whose heads do.")

        def tensor(name: str) -> np.ndarray:
            if not (found := [loaded[key] for key in (name, f"transformer.{name}") if key in loaded]):
                raise ValueError(f"{folder} has no tensor {name}. Fix: pass a whole GPT-2 checkpoint.")
            return found[0].astype(rb.f32).numpy()

        def norm(name: str) -> list[rb.Buffer]:
            return [rb.array(tensor(f"{name}.{part}"), device=device) for part in ("weight", "bias")]

        def linear(name: str) -> Linear:
            return Linear(tensor(f"{name}.weight").T, tensor(f"{name}.bias"), format, device, name.endswith("c_proj"))

        words = tensor("wte.weight")
        self.tables = rb.wrap(words).to_device(device), rb.array(tensor("wpe.weight"), device=device)
        # The mean row adds the same large amount to every logit. Without it, a narrow format loses far less.
        self.head, self.last_norm = Linear(words - words.mean(0), np.zeros(len(words)), format, device), norm("ln_f")
        self.layers: list[dict[str, Any]] = [
            {name: norm(f"h.{k}.{name}") for name in ("ln_1", "ln_2")}
            | {name: linear(f"h.{k}.{name}") for name in ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")}
            for k in range(config["n_layer"])
        ]


@dataclass
class Request:
    tokens: list[int]
    new: int  # tokens to add. With 0, the given ones are scored instead
    given: int = 0
    fed: int = 0
    pages: list[int] = field(default_factory=list)
    surprises: list[float] = field(default_factory=list)

    def pages_needed(self) -> int:
        return -(-(self.given + self.new - 1) // PAGE)


class Engine:
    """Runs up to ``slots`` sequences at a time. They share a cache of ``pages`` pages."""

    def __init__(self, model: Model, slots: int, pages: int, cache: str = "fp8") -> None:
        config, device = model.config, model.device
        width, heads, tiny = config["n_embd"], config["n_head"], config["layer_norm_epsilon"]
        self.slots, self.pages, self.steps, self.end = slots, pages, 0, config.get("eos_token_id")
        self.vocab, self.context = (len(table) for table in model.tables)
        self.cache = rb.zeros((len(model.layers), pages * PAGE, 2, heads, HEAD), CACHES[cache], device)
        scales = rb.zeros(self.cache.shape[:-1], rb.f32, device)
        sizes = width, width, 3 * width, config.get("n_inner") or 4 * width, self.vocab
        x, y, qkv, hidden, logits = (rb.zeros((slots, size), rb.f32, device) for size in sizes)
        split, mixed = qkv.reshape((slots, 3, heads, HEAD)), y.reshape((slots, heads, HEAD))

        # All that a step needs travels in one copy each way. A CUDA graph can copy only pinned host memory.
        pinned, longest = x.device.kind == "cuda", -(-self.context // PAGE)
        staged, read_back = (rb.zeros(size * slots, rb.i32, pinned=pinned) for size in (4 + longest, 2))
        sent, results = (rb.zeros(each.shape, rb.i32, device) for each in (staged, read_back))
        self._staged = staged.numpy()[: 4 * slots].reshape(4, slots)
        self._table = staged.numpy()[4 * slots :].reshape(slots, longest)
        self._best, self._surprise = read_back.numpy()[:slots], read_back.numpy()[slots:].view(np.float32)
        token, position, place, target = sent[: 4 * slots].reshape((4, slots))
        table = sent[4 * slots :].reshape((slots, longest))
        remember, attend = kernels.attention(CACHES[cache])

        with rb.capture(device) as self.tick:
            sent.copy_from(staged)
            kernels.embed(token, position, *model.tables, x)
            for k, layer in enumerate(model.layers):
                kernels.normalise(x, *layer["ln_1"], y, tiny)
                layer["attn.c_attn"](place, y, qkv)
                remember(place, split, self.cache[k], scales[k])
                attend(place, position, table, split, self.cache[k], scales[k], mixed)
                layer["attn.c_proj"](place, y, x)
                kernels.normalise(x, *layer["ln_2"], y, tiny)
                layer["mlp.c_fc"](place, y, hidden)
                kernels.gelu(hidden)
                layer["mlp.c_proj"](place, hidden, x)
            kernels.normalise(x, *model.last_norm, y, tiny)
            model.head(target, y, logits)
            kernels.pick(target, logits, results[:slots], results[slots:].view(rb.f32))
            read_back.copy_from(results)

    def generate(self, prompts: Sequence[Sequence[int]], max_new: int) -> list[list[int]]:
        """Each prompt's greedy continuation, up to the end token, ``max_new`` tokens or the end of the context."""
        requests = [Request(list(prompt), max(min(max_new, self.context - len(prompt)), 1)) for prompt in prompts]
        return [request.tokens[request.given :] for request in self._serve(requests)]

    def perplexity(self, texts: Sequence[Sequence[int]]) -> float:
        requests = self._serve([Request(list(text), 0) for text in texts])
        return math.exp(np.mean([each for request in requests for each in request.surprises]))

    def _serve(self, requests: list[Request]) -> list[Request]:
        for number, request in enumerate(requests):
            request.given = len(request.tokens)
            if not request.given or not 2 <= request.given + request.new <= self.context:
                raise ValueError(f"text {number} has {request.given} tokens. Fix: pass 1 to {self.context - 1}.")
            if request.pages_needed() > self.pages:
                raise ValueError(f"text {number} does not fit the cache. Fix: pass --pages {request.pages_needed()}.")
        waiting, free = deque(requests), list(range(self.pages))
        running: list[Request | None] = [None] * self.slots
        while waiting or any(running):
            for slot, request in enumerate(running):
                if not request and waiting and waiting[0].pages_needed() <= len(free):
                    running[slot] = request = waiting.popleft()
                    request.pages = [free.pop() for _ in range(request.pages_needed())]
                    self._table[slot, : len(request.pages)] = request.pages
                self._staged[:, slot] = self._inputs(request) if request else (0, 0, -1, -1)
            self.tick.replay()  # done with both host buffers when it returns
            self.steps += 1
            for slot, request in enumerate(running):
                if request and self._has_ended(request, slot):
                    free, running[slot] = free + request.pages, None
        return requests

    def _inputs(self, request: Request) -> tuple[int, int, int, int]:
        """The token, its position, its place in the cache, and the target: -1 if the logits are not needed."""
        at = request.fed
        target = request.tokens[at + 1] if not request.new else -1 if at + 1 < request.given else 0
        return request.tokens[at], at, request.pages[at // PAGE] * PAGE + at % PAGE, target

    def _has_ended(self, request: Request, slot: int) -> bool:
        request.fed += 1
        if not request.new:
            request.surprises.append(float(self._surprise[slot]))
        elif request.fed >= request.given:
            request.tokens.append(int(self._best[slot]))
            if request.tokens[-1] == self.end:
                return True
        return request.fed == request.given + request.new - 1


def fetch(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import hf_hub_download

    try:
        return [Path(hf_hub_download(model, name)) for name in FILES][-1].parent
    except Exception as error:  # the hub's errors and its HTTP client's share no other base
        raise ValueError(f"{model} is no folder, and its download failed: {error}\nFix: check the name.") from error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--prompt", action="append", required=True, help="give it once for each request")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--weights", choices=FORMATS, default="bf16")
    parser.add_argument("--cache", choices=CACHES, default="fp8")
    parser.add_argument("--max-new", type=int, default=40, help="most tokens generated for a request")
    parser.add_argument("--slots", type=int, default=8, help="sequences decoded at a time")
    parser.add_argument("--pages", type=int, default=128, help=f"of {PAGE} tokens, shared by all slots")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    options = parser.parse_args()
    if min(options.max_new, options.slots, options.pages) < 1:
        parser.error("--max-new, --slots and --pages must be at least 1")
    try:
        from tokenizers import Tokenizer

        folder = fetch(options.model)
        tokenizer = read(folder / "tokenizer.json", Tokenizer.from_file).compile()
        model = Model(folder, options.weights, options.device)
        engine = Engine(model, min(options.slots, len(options.prompt)), options.pages, options.cache)
        prompts, start = [tokenizer.encode(prompt).ids for prompt in options.prompt], time.perf_counter()
        answers = engine.generate(prompts, options.max_new)
    except ImportError as error:
        parser.exit(1, f"{error}\nFix: pip install 'tokenizers>=1' huggingface_hub.\n")
    except (rb.Error, ValueError, OSError, MemoryError) as error:
        parser.exit(1, f"{error}\n")
    seconds, count = time.perf_counter() - start, sum(map(len, answers))
    for prompt, answer in zip(prompts, answers, strict=True):
        print(tokenizer.decode(prompt + answer).rstrip(), end="\n\n")
    print(f"{count} tokens in {engine.steps} steps on {engine.cache.device}: {count / seconds:.0f} a second")


if __name__ == "__main__":
    main()
