"""The kernels of one GPT-2 decoding step, for gpt2.py. A slot holds one sequence, and is idle while its place is -1."""

import functools
import math

import rlxbuf as rb
from rlxbuf import lang as rl
from rlxbuf.lang import Distinct, In, InOut, Out, f32, i32

PAGE, HEAD = 16, 64  # tokens in a page of the cache; values in a head
slots, width, rows, heads = map(rl.Dim, ("slots", "width", "rows", "heads"))
vocab, context, places, pages = map(rl.Dim, ("vocab", "context", "places", "pages"))


@rl.program(over=slots)
def embed(
    s: int,
    token: In[i32, slots],
    position: In[i32, slots],
    words: In[f32, vocab, width],
    positions: In[f32, context, width],
    x: Out[f32, slots, width],
) -> None:
    x[s] = words[token[s]] + positions[position[s]]


@rl.program(over=slots)
def normalise(
    s: int, x: In[f32, slots, width], gain: In[f32, width], bias: In[f32, width], y: Out[f32, slots, width], tiny: f32
) -> None:
    mean = rl.sum(x[s]) / width
    variance = rl.sum((x[s] - mean) ** 2) / width
    assert math.isfinite(variance), "an activation is NaN or infinite. Fix: check the model's weights"
    y[s] = (x[s] - mean) * (1 / math.sqrt(variance + tiny)) * gain + bias


# How a block of a weight's row is read.


def plain(block, codes, scale):
    block[:] = codes


def scaled(block, codes, scale):
    block[:] = codes * scale


def q8_0(block, codes, scale):
    block[:] = codes[0].qs * codes[0].d


def q4_0(block, codes, scale):
    block[:16] = ((codes[0].qs & 15) - 8) * codes[0].d
    block[16:] = ((codes[0].qs >> 4) - 8) * codes[0].d


@functools.cache
def linear(read, code_type: rb.DType, scale_type: rb.DType, cols: int, blocks: int, adds: bool) -> rb.Program:
    """A lane is one row of the weight. It is widened once, and then serves every slot from the nearest cache."""
    size, is_plain = cols // blocks, read is plain
    stored = 1 if code_type.fields else size

    @rl.program(over=rows)
    def linear(
        r: int,
        codes: In[code_type, rows, blocks, stored],
        scales: In[scale_type, rows, blocks],
        bias: In[f32, rows],
        factor: f32,
        wanted: In[i32, slots],
        x: In[f32, slots, cols],
        y: InOut[f32, slots, rows],
    ) -> None:
        if rl.max(wanted) < 0:
            return
        if is_plain and slots == 1:  # one slot needs no copy of the row
            y[0, r] = rl.sum(codes[r, 0] * x[0]) * factor + bias[r] + (y[0, r] if adds else 0)
            return
        row = rl.zeros(cols, f32)
        for b in range(blocks):
            read(row[b * size : (b + 1) * size], codes[r, b], scales[r, b])
        for s in range(slots):
            if wanted[s] >= 0:
                y[s, r] = rl.sum(row * x[s]) * factor + bias[r] + (y[s, r] if adds else 0)

    return linear


@rl.program(over=(slots, rows))
def gelu(s: int, r: int, x: InOut[f32, slots, rows]) -> None:
    v = x[s, r]
    x[s, r] = 0.5 * v * (1 + math.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v * v * v)))


@functools.cache
def attention(kind: rb.DType) -> tuple[rb.Program, rb.Program]:
    """The cache has a key and a value for each place and head, each with its own scale."""
    is_scaled = kind != f32

    @rl.program(over=slots)
    def remember(
        s: int,
        place: Distinct[i32, slots],
        qkv: In[f32, slots, 3, heads, HEAD],
        cache: InOut[kind, places, 2, heads, HEAD],
        scales: InOut[f32, places, 2, heads],
    ) -> None:
        if place[s] >= 0:
            for part in range(2):
                for h in range(heads):
                    top = rl.max(abs(qkv[s, part + 1, h]))
                    assert math.isfinite(top), "a key or a value is NaN or infinite. Fix: check the model's weights"
                    scale = max(top / 448, 1e-30) if is_scaled else 1
                    scales[place[s], part, h] = scale
                    cache[place[s], part, h] = rl.cast(qkv[s, part + 1, h] / scale, kind, "saturate")

    @rl.program(over=(slots, heads))
    def attend(
        s: int,
        h: int,
        place: In[i32, slots],
        position: In[i32, slots],
        table: In[i32, slots, pages],
        qkv: In[f32, slots, 3, heads, HEAD],
        cache: In[kind, places, 2, heads, HEAD],
        scales: In[f32, places, 2, heads],
        y: Out[f32, slots, heads, HEAD],
    ) -> None:
        if place[s] < 0:
            return
        mixed, top, total = rl.zeros(HEAD, f32), f32(-math.inf), f32(0)
        for t in range(position[s] + 1):
            at = table[s, t // PAGE] * PAGE + t % PAGE
            score = rl.sum(qkv[s, 0, h] * cache[at, 0, h]) * scales[at, 0, h] / math.sqrt(HEAD)
            if score > top:
                fade, top = math.exp(top - score), score
                mixed *= fade
                total *= fade
            weight = math.exp(score - top)
            mixed += cache[at, 1, h] * (weight * scales[at, 1, h])
            total += weight
        y[s, h] = mixed / total

    return remember, attend


@rl.program(over=slots)
def pick(
    s: int, target: In[i32, slots], logits: In[f32, slots, vocab], best: Out[i32, slots], surprise: Out[f32, slots]
) -> None:
    """The likeliest token, and minus the log of the target's chance. The logits never leave the device."""
    if target[s] >= 0:
        best[s] = rl.argmax(logits[s])
        top = logits[s, best[s]]
        assert math.isfinite(top), "a logit is NaN or infinite. Fix: check the model's weights"
        surprise[s] = math.log(rl.sum(math.exp(logits[s] - top))) + top - logits[s, target[s]]
