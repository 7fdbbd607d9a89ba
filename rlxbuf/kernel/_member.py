"""What a schedule asks of a Python kernel, to run it in a group with other ops."""

from __future__ import annotations

import struct

from rlxbuf.compiler import _cuda, _parts
from rlxbuf.compiler._accumulate import SHARED_SUMS_BLOCK
from rlxbuf.compiler._ir import Code, Memory


class Member:
    def __init__(self, code: Code, proved: Code) -> None:
        self.names = [param.name for param in code.params]
        self._code, self._proved = code, proved
        self._ways: dict[Memory, int] | None = None
        self._last: tuple[tuple[int, ...], bytes] | None = None
        self._for_cuda: _cuda.MemberSource | None = None

    def parts(self, dims: tuple[int, ...]) -> bytes:
        """An rlx_part for each parameter of a call with these dimensions."""
        last = self._last
        if last is None or last[0] != dims:
            if self._ways is None:
                self._ways = _parts.accumulations(self._code)
            parts = _parts.parts(self._code, self._ways, dict(zip(self._code.dims, dims, strict=True)))
            self._last = last = dims, b"".join(struct.pack("4q", *part) for part in parts)
        return last[1]

    def for_cuda(self) -> _cuda.MemberSource:
        if self._for_cuda is None:
            self._for_cuda = _cuda.member_source(self._proved)
        return self._for_cuda


def member_of(code: Code, proved: Code, device: str) -> Member | str:
    """Or else why the program must run whole."""
    if code.distinct:
        return f"it scatters through {code.distinct[0][0].name}"
    if device == "cuda" and code.sum_block == SHARED_SUMS_BLOCK:
        return "its lanes add to many floats"
    return Member(code, proved)
