"""Generates the pass that makes the bools of InOut buffers 0 or 1.

Foreign data may hold any nonzero byte for true, and C's bool has no meaning for those. An In of bool reaches the body
as bytes instead, but a buffer that is written must stay bool, so that what is assigned to it is converted.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from rlxbuf.dtypes._dtype import BUILT_IN, DType
from rlxbuf.dtypes._records import fields_of
from rlxbuf.kernel._c_types import size_in_c
from rlxbuf.kernel._params import InOut, Param


def _for_each_bool(dtype: DType, address: str, action: str, depth: int = 0) -> str:
    """Statements that apply the macro ``action`` to each bool in the value at ``address``."""
    if dtype == BUILT_IN["bool"]:
        return f"{action}(*({address}));"
    text, k = "", f"rlx_k{depth}"
    for field in fields_of(dtype):
        at = f"{address} + {field.offset} + {k} * {field.dtype.itemsize}"
        if inner := _for_each_bool(field.dtype, at, action, depth + 1):
            text += f"for (i64 {k} = 0; {k} < {prod(field.shape)}; {k}++) {{ {inner} }}\n"
    return text


def mending(params: Sequence[Param], first: str, step: str) -> str:
    """Statements for one thread, which takes the values from ``first`` on at intervals of ``step``; empty for none."""
    text = ""
    for param in params:
        address = f"(u8 *)({param.name} + rlx_k)"
        if isinstance(param, InOut) and (look := _for_each_bool(param.dtype, address, "RLX_LOOK")):
            count = " * ".join(["(i64)1", *map(size_in_c, param.shape)])
            loop = f"for (i64 rlx_k = {first}; rlx_k < {count}; rlx_k += {step})"
            mend = _for_each_bool(param.dtype, address, "RLX_MEND")
            text += f"{{ u8 rlx_seen = 0;\n{loop} {{ {look} }}\nif (rlx_seen > 1) {loop} {{ {mend} }} }}\n"
    macros = "#define RLX_LOOK(byte) rlx_seen |= byte\n#define RLX_MEND(byte) if (byte > 1) byte = 1\n"
    return text and f"\n{macros}{text}"
