"""The formats as torchao and gguf make them: the benchmark's peers, and what the tests hold rlxbuf against."""

from collections.abc import Callable
from typing import Any

# The arrays or tensors of the codes and the scales, and a function that gives their values in f32.
Made = tuple[list[Any], Callable[[], Any]]


def by_gguf(x: Any, name: str) -> Made:
    import gguf

    kind = gguf.GGMLQuantizationType[name.upper()]
    blocks = gguf.quantize(x, kind)
    return [blocks], lambda: gguf.dequantize(blocks, kind)


def by_torchao(x: Any, name: str, rule: str = "floor") -> Made:
    import torch
    from torchao.prototype.mx_formats import ScaleCalculationMode
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale
    from torchao.quantization import Float8Tensor, Int8Tensor, PerBlock, PerRow, PerTensor

    x = torch.from_numpy(x)
    if name == "nvfp4":
        q = NVFP4Tensor.to_nvfp4(x, per_tensor_scale=per_tensor_amax_to_scale(x.abs().max()))
        return [q.qdata, q.scale, q.per_tensor_scale], lambda: q.dequantize(torch.float32)
    if name.startswith("mx"):
        code = torch.float8_e4m3fn if name == "mxfp8" else torch.float4_e2m1fn_x2
        q = MXTensor.to_mx(x, code, 32, ScaleCalculationMode[rule.upper()])
    elif name == "int8_row":
        q = Int8Tensor.from_hp(x, PerRow())
    else:
        blocks = {"fp8_tensor": PerTensor(), "fp8_row": PerRow(), "fp8_block": PerBlock([128, 128])}
        q = Float8Tensor.from_hp(x, granularity=blocks[name])
    return [q.qdata, q.scale], lambda: q.dequantize(torch.float32)


def by_peer(x: Any, name: str, rule: str = "floor") -> Made:
    return by_gguf(x, name) if name[0] == "q" else by_torchao(x, name, rule)


def bytes_of(part: Any) -> bytes:
    if hasattr(part, "tobytes"):
        return bytes(part.tobytes())
    import torch

    return bytes(part.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes())
