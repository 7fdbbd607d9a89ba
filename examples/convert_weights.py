"""Converts the float tensors of a safetensors file to bf16, fp8 or a scaled format, and reports what each one lost.

python examples/convert_weights.py sentence-transformers/all-MiniLM-L6-v2 minilm.safetensors --to mxfp4

A scaled tensor `w` is stored as its codes in `w`, its scales in `w_scale`, and nvfp4's global scale in `w_scale_2`.
"""

import argparse
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import rlxbuf as rb
from rlxbuf.safetensors import load_file, load_metadata, save_file

PLAIN = ("bf16", "f8e4m3", "f8e5m2")
SCALED = ("fp8_tensor", "fp8_row", "fp8_block", "int8_row", "mxfp8", "mxfp4", "nvfp4", "q8_0", "q4_0")
WIDE = (rb.f64, rb.f32, rb.f16, rb.bf16)
CHUNK = 1 << 18  # values that are compared at a time


class Loss(NamedTuple):
    error: float  # the root mean square of the changes, over that of the values
    zeros: int  # values that became zero
    overflows: int


def is_scale(name: str, quantized_modules: set[str]) -> bool:
    """Whether it may belong to weights that are quantised already. Such numbers are often tiny, and must stay exact."""
    owners = {name.rpartition(".")[0], name.rpartition("_")[0]}
    return bool(re.search("scale|a(bs)?max", name, re.IGNORECASE) or owners & quantized_modules)


def cast(values: rb.Buffer, target: str, saturate: bool) -> tuple[rb.Buffer, rb.Buffer]:
    """The values as ``target``: the result, and the one without clamping, in which overflows show."""
    result = values.astype(target, "unchecked")
    if not saturate:
        return result, result
    clamped = values.astype(target, "saturate")
    if target != "f8e4m3":  # an infinity that the target can hold is no overflow
        rb.reset_lanes(clamped.reshape(-1), result.reshape(-1), np.isinf(as_numpy(values)).reshape(-1))
    return clamped, result


def as_numpy(values: rb.Buffer) -> NDArray[np.float64]:
    return values.astype(rb.f64).to_host().numpy()


def measure(values: rb.Buffer, result: rb.Buffer, unclamped: rb.Buffer) -> Loss:
    changes = sizes = 0.0
    zeros = overflows = 0
    for start in range(0, values.size, CHUNK):
        old, new, raw = (as_numpy(each.reshape(-1)[start : start + CHUNK]) for each in (values, result, unclamped))
        overflows += int((~np.isfinite(raw) & ~np.isnan(old) & (raw != old)).sum())
        zeros += int(((new == 0) & (old != 0)).sum())
        finite = np.isfinite(old) & np.isfinite(new)
        changes, sizes = changes + np.square(new[finite] - old[finite]).sum(), sizes + np.square(old[finite]).sum()
    return Loss(float(np.sqrt(changes / sizes)) if sizes else 0, zeros, overflows)


def convert(name: str, values: rb.Buffer, target: str, saturate: bool) -> tuple[dict[str, rb.Buffer], Loss] | None:
    """The tensors to store for this one; None if the format does not suit its shape."""
    if target in PLAIN:
        result, unclamped = cast(values, target, saturate)
        return {name: result}, measure(values, result, unclamped)
    if values.ndim < 2:
        return None
    try:
        q = rb.quantize(values.astype(rb.f32) if values.dtype == rb.f64 else values, target)
    except rb.ShapeError:
        return None
    except (rb.LaneError, rb.CastError) as error:
        raise ValueError(f"tensor {name!r}: {error}") from None
    codes, back = q.codes.view(rb.u8) if q.scales is None else q.codes, rb.dequantize(q)
    parts = {name: codes, f"{name}_scale": q.scales, f"{name}_scale_2": q.global_scale}
    return {key: part for key, part in parts.items() if part is not None}, measure(values, back, back)


def convert_all(
    tensors: dict[str, rb.Buffer], names: Iterable[str], target: str, saturate: bool
) -> tuple[dict[str, rb.Buffer], dict[str, Loss]]:
    narrow = [name for name, values in tensors.items() if values.dtype.bits <= 8 and values.dtype != rb.bool]
    modules = {*narrow, *(name.rpartition(".")[0] for name in narrow if name.endswith("weight"))} - {""}
    stored, losses = dict(tensors), {}
    for name in names:
        if tensors[name].dtype not in WIDE or is_scale(name, modules):
            continue
        if converted := convert(name, tensors[name], target, saturate):
            if taken := converted[0].keys() & tensors.keys() - {name}:
                raise ValueError(f"the scales of {name!r} would replace the tensor {min(taken)!r}. Fix: rename that.")
            stored |= converted[0]
            losses[name] = converted[1]
    return stored, losses


def save_as_cp_would(tensors: dict[str, rb.Buffer], output: Path, metadata: dict[str, str]) -> None:
    """A device, a pipe or a file with other hard links is written in place, once the result is whole."""
    if not output.exists() or (output.is_file() and output.stat().st_nlink == 1 and os.access(output.parent, os.W_OK)):
        return save_file(tensors, output, metadata or None)
    with tempfile.TemporaryDirectory() as folder:
        save_file(tensors, Path(folder, "whole"), metadata or None)
        with Path(folder, "whole").open("rb") as whole, output.open("wb") as file:
            return shutil.copyfileobj(whole, file)


def locate(source: str) -> Path:
    """The file that ``source`` names: itself, or the model.safetensors of a folder or of a Hugging Face model."""
    path = Path(source, "model.safetensors") if Path(source).is_dir() else Path(source)
    if path.exists():
        return path
    if path.suffix == ".safetensors" or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
        raise ValueError(f"{path} does not exist. Fix: pass a safetensors file, or a model's name as owner/model.")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise ValueError(f"{source} is no file. Fix: to download that model, pip install huggingface_hub.") from None
    try:
        return Path(hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # the hub's errors and its HTTP client's share no other base
        raise ValueError(
            f"{source} is no file, and its download failed: {error}\n"
            "Fix: check the name and the connection. Download a sharded model yourself, and convert each file."
        ) from error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", help="a safetensors file, a model's folder, or owner/model on Hugging Face")
    parser.add_argument("output", type=Path, help="the file to write or to overwrite, or a folder for it")
    parser.add_argument("--to", choices=PLAIN + SCALED, default="bf16")
    parser.add_argument("--saturate", action="store_true", help="clamp overflows, which else become infinity or NaN")
    options = parser.parse_args()
    try:
        with ExitStack() as stack:
            # As an exception, a request to terminate removes the partial file on its way out.
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: sys.exit(143)))
            source = locate(options.source)
            output = options.output / source.name if options.output.is_dir() else options.output
            if output.exists() and output.samefile(source):
                raise ValueError(f"{output} is the input. Fix: name another output.")
            if not output.parent.is_dir() or (output.is_symlink() and not output.exists()):
                raise ValueError(f"{output} leads nowhere. Fix: name a file in a folder that exists.")
            tensors, metadata = load_file(source), load_metadata(source)
            names: Iterable[str] = tensors
            try:
                from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]
            except ImportError:
                print("For a progress bar, pip install tqdm.", file=sys.stderr)
            else:
                names = stack.enter_context(tqdm(tensors, unit="tensor"))
            stored, losses = convert_all(tensors, names, options.to, options.saturate)
            if options.to in SCALED and losses:
                metadata["scaled_format"] = options.to
            save_as_cp_would(stored, output, metadata)
    except (OSError, ValueError, rb.Error) as error:
        parser.exit(1, f"{error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "Interrupted.\n")

    print("    error  became zero    overflow  tensor")
    for name, loss in losses.items():
        print(f"{loss.error:9.2e} {loss.zeros:12,} {loss.overflows:11,}  {name!r}")
    overflows = sum(loss.overflows for loss in losses.values())
    print(f"{output}: {sum(each.nbytes for each in stored.values()):,} bytes of data, from {source.stat().st_size:,}")
    print(f"tensors converted to {options.to}: {len(losses):,}")
    print(f"tensors kept as they were: {len(tensors) - len(losses):,}")
    print(f"values that became zero: {sum(loss.zeros for loss in losses.values()):,}")
    print(f"values that overflow: {overflows:,}")
    if overflows:
        print("They were clamped." if options.saturate else "They are now infinite or NaN. Fix: pass --saturate.")


if __name__ == "__main__":
    main()
