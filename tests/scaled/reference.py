"""The formats' rules in NumPy, and data that is hard for them."""

import ml_dtypes
import numpy as np

F = np.float32
E4M3, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn
FORMATS = ["fp8_tensor", "fp8_row", "fp8_block", "int8_row", "mxfp8", "mxfp4", "nvfp4", "q8_0", "q4_0"]
CASES = [(name, None) for name in FORMATS] + [(f, r) for f in ("mxfp8", "mxfp4") for r in ("ceil", "even", "rceil")]


def coded(x, kind):
    top = F(ml_dtypes.finfo(kind).max)
    return np.clip(x, -top, top).astype(kind)


def stored(codes):
    raw = np.ascontiguousarray(codes).reshape(-1).view(np.uint8)
    return (raw[::2] | raw[1::2] << 4 if codes.dtype == E2M1 else raw).tobytes()


def or_one(scale):
    return np.where(scale == 0, F(1), scale)


def mx_exponent(top, kind, rule):
    largest, top = float(ml_dtypes.finfo(kind).max), np.maximum(top.astype(np.float64), 2.0**-200)
    fraction, exponent = np.frexp(top / largest if rule == "rceil" else top)  # the fraction is from 0.5 up
    if rule == "rceil":
        return np.maximum(127 + exponent - (fraction == 0.5), 0)
    steps = 2 ** (ml_dtypes.finfo(kind).nmant + 1)
    rises = {None: False, "ceil": fraction > 0.5, "even": np.floor(fraction * steps + 0.5) == steps}[rule]
    return np.maximum(126 + exponent + rises - int(np.log2(largest)), 0)


def gguf(x, name):
    first = np.take_along_axis(x, abs(x).argmax(-1)[..., None], -1)
    d = abs(first) / F(127) if name == "q8_0" else first / F(-8)
    inverse = np.where(np.isfinite(1 / d), 1 / d, 0)
    if name == "q8_0":
        raw = values = (np.floor(abs((x * inverse).astype(np.float64)) + 0.5) * np.sign(x)).astype(np.int8)
    else:
        codes = np.minimum((x * inverse + F(8.5)).astype(np.uint8), 15)
        raw, values = codes[..., :16] | codes[..., 16:] << 4, codes.astype(np.int8) - 8
    d = d.astype(np.float16)
    return [np.concatenate([d.view(np.uint8), raw.view(np.uint8)], -1)], values * d.astype(F)


def quantize(x, name, rule=None):
    """The bytes of each buffer, and the values that they stand for."""
    with np.errstate(all="ignore"):
        parts, values = _quantize(x.astype(F), name, rule)
    return [stored(np.asarray(part)) for part in parts], values.reshape(x.shape).astype(F)


def _quantize(x, name, rule):
    if name == "fp8_block":
        (*outer, rows, cols), edges = x.shape, [(0, -size % 128) for size in x.shape[-2:]]
        padded = np.pad(abs(x), [(0, 0)] * len(outer) + edges)
        scales = or_one(padded.reshape(*outer, -1, 128, padded.shape[-1] // 128, 128).max((-3, -1)) / F(448))
        each = scales.repeat(128, -2).repeat(128, -1)[..., :rows, :cols]
        return [codes := coded(x / each, E4M3), scales], codes.astype(F) * each
    sizes = {"fp8_tensor": x.size, "fp8_row": x.shape[-1], "int8_row": x.shape[-1], "nvfp4": 16}
    x = x.reshape(-1, sizes.get(name, 32))
    top = abs(x).max(-1, keepdims=True)
    if name.startswith("fp8"):
        scales = or_one(top / F(448))
        return [codes := coded(x / scales, E4M3), scales], codes.astype(F) * scales
    if name == "int8_row":
        scales = np.maximum(top / F(127.5), F(2**-23))
        return [codes := np.clip(np.rint(x * (1 / scales)), -128, 127).astype(np.int8), scales], codes * scales
    if name.startswith("mx"):
        kind = E4M3 if name == "mxfp8" else E2M1
        exponents = mx_exponent(top, kind, rule)
        codes = coded(np.ldexp(x, 127 - exponents), kind)
        return [codes, exponents.astype(np.uint8)], np.ldexp(codes.astype(F), exponents - 127)
    if name == "nvfp4":
        whole = or_one(top.max() / F(2688))
        scales = coded(np.maximum(top / F(6) / whole, F(2**-6)), E4M3)
        lift = F(2**40 if whole < 1e-20 else 1)
        codes = coded(x * lift * (1 / (whole * lift) / scales.astype(F)), E2M1)
        return [codes, scales, whole], codes.astype(F) * (scales.astype(F) * whole)
    return gguf(x, name)


def hard_values(seed, shape, powers=(-140, 125)):
    """Rows of any size, some with many ties, powers of two, zeros and equal opposites."""
    r = np.random.default_rng(seed)
    column = (*shape[:-1], 1)
    x = r.standard_normal(shape) * np.where(r.random(shape) < 0.02, 2.0 ** r.integers(-20, 0, shape), 1)
    coarse = np.round(x * (steps := r.choice([1, 2, 4, 16, 127 / 2], column))) / steps
    x = np.where(r.random(column) < 0.5, x, np.clip(coarse, -2, 2)) * (r.random(column) < 0.95)
    low = r.integers(*powers)
    return (x * 2.0 ** r.integers(low, min(low + r.choice([1, 8, 300]), powers[1]), column)).astype(F)
