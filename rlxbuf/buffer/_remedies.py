"""What to tell the caller to do about an argument that has the wrong type, layout or device.

The code in a remedy runs as it stands, whichever library the argument came from. A copy is no remedy for an argument
that is written, or that a replay reads later, unless the advice also says where the values go.
"""

from __future__ import annotations

from typing import Any

from rlxbuf.buffer._buffer import Buffer
from rlxbuf.dtypes._dtype import DType
from rlxbuf.dtypes._spellings import is_a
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
        words = [name] if dtype is None or dtype.fields else [name, f"rb.{dtype}"]
        copy = f"rb.array({', '.join(words if self._device == 'cpu' else [*words, f'device={str(self._device)!r}'])})"
        if self._recorded:
            return f"replace it beforehand with `{name} = {copy}`, and use only the new {name} from then on"
        if not self._written:
            return f"pass `{copy}`"
        if back := self._copy_back():
            return f"it is written, so make `result = {copy}`, pass that, and then store it with `{back}`"
        return f"it is written, so replace it with `{name} = {copy}`, and read the results from the new {name}"

    def refusal(self, error: Exception, what: str) -> Exception:
        """The error for an argument that `wrap` refused with ``error``, whose message is to follow ``what``."""
        cause, _, fix = str(error).rpartition(". Fix: ")
        if "rb.array" not in fix:
            return type(error)(f"{what}{error}")
        in_place = "pass tensor.detach(), or " if "detach" in fix else ""
        return type(error)(f"{what}{cause}. Fix: {in_place}{self.remedy()}.")

    def _copy_back(self) -> str | None:
        name, dtype = self._name, self._dtype
        given: Any = self._given
        if isinstance(given, Buffer):
            if given.readonly:
                return None
            if dtype is None or given.dtype == dtype:
                return f"{name}.copy_from(result)"
            return f"{name}.cast_from(result{'' if given.device == self._device else f'.to_device({name}.device)'})"
        if dtype is not None and dtype.bits == 4:  # which other libraries do not pack as we do
            return None
        if is_a(given, "numpy", "ndarray") and given.flags.writeable:
            return f"{name}[...] = result.to_host().numpy()"
        if is_a(given, "torch", "Tensor") and 0 not in given.stride():
            return f"{name}.detach().copy_(torch.from_dlpack(result))"
        return None


def _is_real(dtype: DType) -> bool:
    return not dtype.fields and not dtype.name.startswith("complex")
