"""What to tell the caller to do about an argument that has the wrong type, layout or device.

The code in a remedy runs as it stands, whichever library the argument came from. A copy is no remedy for an argument
that is written, or that a replay reads later, unless the advice also says where the values go.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from typing import Any

from rlxbuf.buffer._buffer import Buffer, wrap
from rlxbuf.dtypes._dtype import DType
from rlxbuf.dtypes._spellings import is_a, parse
from rlxbuf.errors import DTypeError, Error
from rlxbuf.runtime._device import Device


class Use:
    """How a call uses the argument ``given``, which the remedy calls ``name``. ``dtype`` is None where any will do."""

    def __init__(
        self, name: str, given: object, dtype: DType | None, device: Device, *, written: bool, recorded: bool = False
    ) -> None:
        self._name, self._given, self._dtype, self._device = name, given, dtype, device
        self._written, self._recorded = written, recorded

    def remedy(self, found: DType | None = None) -> str:
        """The fix for an argument of type ``found``, where that is known."""
        name, dtype = self._name, self._dtype
        if dtype is not None and found is not None and found != dtype and not (_is_real(found) and _is_real(dtype)):
            if dtype.fields:
                return f"pass records laid out as {dtype!r}"
            return f"pass {dtype} values; records and complex numbers are not cast"
        given: Any = self._given
        words = [name] if dtype is None or dtype.fields else [name, f"rb.{dtype}"]
        if len(words) == 2 and found != dtype and _is_raw_bytes(given):  # a view, since a cast would read u8
            words = [f"rb.wrap({name}).view({words[1]})"]
            if self._device == "cpu" and not self._recorded and not (self._written and wrap(given).readonly):
                return f"pass `{words[0]}`"
        elif isinstance(given, Iterator):
            words[0] = f"list({name})"
        elif is_a(given, "torch", "Tensor") and "sparse" in str(given.layout):
            words[0] = f"{name}.to_dense()"
        copy = f"rb.array({', '.join(words if self._device == 'cpu' else [*words, f'device={str(self._device)!r}'])})"
        if self._recorded:
            return f"replace it beforehand with `{name} = {copy}`, and use only the new {name} from then on"
        if not self._written:
            return f"pass `{copy}`"
        if words[0] == name and (back := self._copy_back()):
            return f"it is written, so make `result = {copy}`, pass that, and then store it with `{back}`"
        return f"it is written, so replace it with `{name} = {copy}`, and read the results from the new {name}"

    def refusal(self, error: Exception) -> Exception:
        """The error for an argument that `wrap` refused with ``error``."""
        cause, _, fix = str(error).rpartition(". Fix: ")
        if "rb.array" not in fix:
            return error
        in_place = "pass tensor.detach(), or " if "detach" in fix else ""
        return type(error)(f"{cause}. Fix: {in_place}{self.remedy()}.")

    def _copy_back(self) -> str | None:
        """A statement that stores `result`. Only rlxbuf casts in it, since other libraries wrap around silently."""
        name, dtype = self._name, self._dtype
        given: Any = self._given
        try:
            shared = wrap(given)
        except (Error, BufferError, TypeError):
            return self._assignment()
        if shared.readonly:
            return None
        target = name if isinstance(given, Buffer) else f"rb.wrap({name})"
        if dtype is None or shared.dtype == dtype:
            return f"{target}.copy_from(result)"
        moved = "" if shared.device == self._device else f".to_device({str(shared.device)!r})"
        return f"{target}.cast_from(result{moved})"

    def _assignment(self) -> str | None:
        """The same for an array that rlxbuf cannot write to."""
        given: Any = self._given
        is_numpy = is_a(given, "numpy", "ndarray") and given.flags.writeable
        if not is_numpy and not (is_a(given, "torch", "Tensor") and 0 not in given.stride()):
            return None
        try:
            own: DType | None = parse(given.dtype.newbyteorder("=") if is_numpy else given.dtype)
        except DTypeError:  # such as objects, which hold any value
            own = self._dtype
        if own is not None and own.bits == 4:  # which other libraries do not pack as we do
            return None
        values = "result" if own is None or own == self._dtype or own.fields else f"result.astype(rb.{own})"
        if is_numpy:
            return f"{self._name}[...] = {values}.to_host().numpy()"
        return f"{self._name}.detach().copy_(torch.from_dlpack({values}))"


def _is_raw_bytes(given: object) -> bool:
    if isinstance(given, memoryview):
        return given.format == "B" and given.c_contiguous and _is_raw_bytes(given.obj)
    return isinstance(given, (bytes, bytearray, mmap.mmap))


def _is_real(dtype: DType) -> bool:
    return not dtype.fields and not dtype.name.startswith("complex")
