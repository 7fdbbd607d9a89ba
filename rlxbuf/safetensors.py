"""Reads and writes safetensors files: 8 bytes with the length of a JSON header, the header, and the tensors' bytes."""

from __future__ import annotations

import contextlib
import errno
import json
import math
import os
import stat
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, TypeAlias

from rlxbuf.buffer._buffer import Buffer, HostBuffer, wrap
from rlxbuf.buffer._create import decode
from rlxbuf.buffer._files import map_file
from rlxbuf.dtypes._dtype import BUILT_IN
from rlxbuf.dtypes._spellings import SAFETENSORS
from rlxbuf.errors import CaptureError, DTypeError, Error, LayoutError, _about
from rlxbuf.runtime._device import Device
from rlxbuf.runtime._schedule import is_capturing

__all__ = ["load_file", "load_metadata", "save_file"]

_Path: TypeAlias = str | bytes | os.PathLike[str]
_Entry: TypeAlias = tuple[int, int, str, str, list[int]]  # start and stop in the file, name, type and shape

_MAX_HEADER_BYTES = 100_000_000  # the safetensors package's limit
_NAMES = {dtype: name for name, dtype in SAFETENSORS.items()}
_BITS = {name: dtype.bits for name, dtype in SAFETENSORS.items()}
_BITS |= {"F8_E4M3FNUZ": 8, "F8_E5M2FNUZ": 8, "F6_E2M3": 6, "F6_E3M2": 6}  # valid, but no buffer holds them


def load_file(path: _Path, device: Device | str = "cpu") -> dict[str, Buffer]:
    """The file's tensors by name, in the order of their data.

    On the CPU a tensor is mapped if its data is aligned, and else copied. Writing to one never changes the file.
    """
    device, file = Device(device), map_file(path, BUILT_IN["u8"], mode="c")
    buffers = {}
    for start, stop, name, kind, shape in _read_header(file, path)[0]:
        what = f"tensor {name[:200]!r} in {os.fsdecode(path)}"
        if kind not in SAFETENSORS:
            raise DTypeError(f"{what} is {kind}, which no buffer holds", fix="read it with the safetensors package")
        try:
            if start % SAFETENSORS[kind].alignment:
                buffer = decode(file[start:stop], SAFETENSORS[kind], shape)
            else:
                buffer = file[start:stop].view(SAFETENSORS[kind], shape)
        except Error as error:
            raise _about(what, error) from None
        buffers[name] = buffer.to_device(device)
    return buffers


def load_metadata(path: _Path) -> dict[str, str]:
    """The text that the file has beside its tensors."""
    return _read_header(map_file(path, BUILT_IN["u8"]), path)[1]


def _read_header(file: HostBuffer, path: _Path) -> tuple[list[_Entry], dict[str, str]]:
    """The tensors cover the rest of the file exactly."""
    data = file.host_bytes()
    try:
        base = 8 + int.from_bytes(data[:8], "little")
        if base > min(len(data), 8 + _MAX_HEADER_BYTES):
            raise ValueError(f"its header's length is impossible in a file of {len(data)} bytes, or over 100 MB")
        header = json.loads(str(data[8:base], "utf-8"), object_pairs_hook=_without_repeats)
        if not isinstance(header, dict):
            raise ValueError("its header is no JSON object")
        metadata = header.pop("__metadata__", None)
        if not _is_all_text(metadata := {} if metadata is None else metadata):
            raise ValueError("its metadata is not all text")
        entries = sorted(_entry(name, given, base) for name, given in header.items())
        end = base
        for start, stop, name, *_ in entries:
            if start != end:
                raise ValueError(f"tensor {name[:200]!r} {'overlaps another' if start < end else 'comes after a gap'}")
            end = stop
        if end != len(data):
            raise ValueError(f"its tensors end at byte {end}, but the file has {len(data)}")
    except (ValueError, RecursionError) as error:
        message = f"{os.fsdecode(path)} is no valid safetensors file: {error}"
        raise LayoutError(message, fix="download or export it again") from None
    return entries, metadata


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entries := dict(pairs)) < len(pairs):
        raise ValueError("its header repeats a name")
    return entries


def _is_all_text(metadata: object) -> bool:
    return isinstance(metadata, Mapping) and all(isinstance(text, str) for pair in metadata.items() for text in pair)


def _entry(name: str, given: Any, base: int) -> _Entry:
    match given:
        case {"dtype": str(kind), "shape": list(shape), "data_offsets": [start, stop]} if len(shape) <= 64 and all(
            type(number) is int and 0 <= number < 2**63 for number in (*shape, start, stop)
        ):
            if kind not in _BITS:
                raise ValueError(f"tensor {name[:200]!r} has the unknown dtype {kind[:40]!r}")
            if math.prod(shape) * _BITS[kind] != 8 * (stop - start):
                raise ValueError(f"tensor {name[:200]!r} is {kind}{shape}, but has {stop - start} bytes")
            return base + start, base + stop, name, kind, shape
    raise ValueError(f"tensor {name[:200]!r} lacks a valid dtype, shape or data_offsets")


def save_file(buffers: Mapping[str, object], path: _Path, metadata: Mapping[str, str] | None = None) -> None:
    """Writes buffers from any device, or what ``rb.wrap`` takes, with each tensor's data aligned.

    The file is written whole or not at all. An old one is replaced, through any symbolic link, and its mode is kept.
    """
    if is_capturing():
        raise CaptureError(
            "save_file reads values at once, so it cannot be recorded", fix="call it outside the capture"
        )
    if not isinstance(buffers, Mapping) or not all(isinstance(name, str) for name in buffers):
        raise TypeError("save_file: buffers must map names to buffers. Fix: pass a dict with strings for keys.")
    if metadata is not None and not _is_all_text(metadata):
        raise TypeError("save_file: metadata must map strings to strings. Fix: convert its values with str or json.")
    if "__metadata__" in buffers:
        raise ValueError('save_file: no tensor can be called "__metadata__". Fix: rename it.')
    checked = [(name, _to_save(name, given)) for name, given in buffers.items()]
    checked.sort(key=lambda pair: -pair[1].dtype.bits)  # the widest first, which aligns them all
    header: dict[str, object] = {} if metadata is None else {"__metadata__": dict(metadata)}
    stop = 0
    for name, buffer in checked:
        start, stop = stop, stop + buffer.nbytes
        header[name] = {"dtype": _NAMES[buffer.dtype], "shape": buffer.shape, "data_offsets": [start, stop]}
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 64)
    if len(text) > _MAX_HEADER_BYTES:
        raise ValueError("save_file: the header is over 100 MB. Fix: shorten the metadata, or write several files.")
    with _replacing(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _, buffer in checked:
            file.write(buffer.to_host().host_bytes())


def _to_save(name: str, given: object) -> Buffer:
    what = f"save_file: {name[:200]!r}"
    try:
        buffer = wrap(given)
    except (Error, TypeError, BufferError) as error:
        raise _about(what, error) from None
    if buffer.dtype not in _NAMES:
        raise DTypeError(f"{what} is {buffer.dtype}, which the format lacks", fix="save its bytes, as .view(rb.u8)")
    if buffer.size * buffer.dtype.bits % 8:
        raise LayoutError(f"{what} has an odd number of packed values", fix="pad it to an even number")
    return buffer


@contextlib.contextmanager
def _replacing(path: _Path) -> Iterator[BinaryIO]:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"save_file: path must be a path, got {type(path).__name__}. Fix: pass the file's name.")
    target = os.path.realpath(os.fsdecode(path))
    old = os.stat(target) if os.path.lexists(target) else None
    if old and not stat.S_ISREG(old.st_mode):
        raise OSError(f"{target} is no regular file. Fix: name a file.")
    if old and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), target)
    if not os.path.isdir(folder := os.path.dirname(target)):
        raise FileNotFoundError(f"there is no folder {folder}. Fix: make it first.")
    partial = os.path.join(folder, f".{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            if old:
                with contextlib.suppress(PermissionError):  # only root can give a file away
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)
