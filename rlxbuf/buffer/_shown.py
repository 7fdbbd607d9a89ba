"""A host buffer's values as text, shortened as NumPy's print options say."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rlxbuf.buffer._buffer import Buffer

_MOST_BITS = 1 << 23  # NumPy shortens neither many short axes nor a huge record


def shown(buffer: Buffer, value_at: Callable[[Buffer, tuple[int, ...]], Any]) -> str:
    options, count, shape, dtype = np.get_printoptions(), buffer.size, buffer.shape, buffer.dtype
    if not count:
        return "[]"
    edge, is_long = options["edgeitems"], count > options["threshold"]
    # A long axis keeps one more value than its edges, for NumPy to leave out.
    axes = [[*range(edge + 1), *range(n - edge, n)] if is_long and n > 2 * edge else range(n) for n in shape]
    if math.prod(map(len, axes)) * max(dtype.bits, 64) > _MOST_BITS:
        return "..."
    values = (value_at(buffer, key) for key in itertools.product(*axes))
    if dtype.fields:
        kind: Any = object
    else:
        kind = {"bool": bool, "u64": "u8", "f64": "f8", "c64": "c8", "c128": "c16"}.get(str(dtype))
        kind = kind or ("i8" if str(dtype)[0] in "iu" else "f4")
    array = np.fromiter(values, kind).reshape([*map(len, axes)])
    return np.array2string(array, separator=", ", threshold=0 if is_long else count)
