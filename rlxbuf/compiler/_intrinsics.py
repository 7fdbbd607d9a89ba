"""The functions of `rlxbuf.lang`. The compiler knows them by name; these bodies serve calls from outside a kernel."""

from __future__ import annotations

import builtins
from typing import Any

from rlxbuf.compiler._ir import SUM_SLOTS, loaded
from rlxbuf.dtypes._dtype import dtype as as_dtype


def _numpy() -> Any:
    import numpy

    return numpy


def _numpy_dtype(dtype: Any) -> Any:
    from rlxbuf.dtypes._numpy import to_numpy

    return to_numpy(as_dtype(dtype))


def clip(x: Any, low: Any, high: Any) -> Any:
    """``min(max(x, low), high)``, so NaN stays NaN. A bound may be None."""
    return _numpy().clip(x, low, high)


def where(condition: Any, x: Any, y: Any) -> Any:
    """``x`` where the condition holds, and ``y`` elsewhere. Both are worked out."""
    return _numpy().where(condition, x, y)[()]


def fma(x: Any, y: Any, z: Any) -> Any:
    """``x * y + z``, rounded once."""
    from rlxbuf.compiler._numbers import libm

    np = _numpy()
    kind = np.result_type(x, y, z, 0.0)
    return np.vectorize(libm("fmaf", 3, "f32") if kind == np.float32 else libm("fma", 3, "f64"), [kind])(x, y, z)[()]


def round_down(x: Any) -> Any:
    """The floor of a float, as a float. Only the compiler's own library uses it."""
    return _numpy().floor(x)


def in_every_lane(test: Any) -> Any:
    """For the library's short cuts: whether it holds in all of a vector. Code without vectors takes the long way."""
    return False


def bitcast(x: Any, dtype: Any) -> Any:
    """The bits of ``x`` as a value of ``dtype``, which has the same width."""
    return _numpy().asarray(x).view(_numpy_dtype(dtype))[()]


def cast(x: Any, dtype: Any, mode: Any = "checked") -> Any:
    """``x`` as a value of ``dtype``, converted as ``Buffer.astype`` does in this mode."""
    from rlxbuf.buffer._create import array

    target = as_dtype(dtype)
    is_literal = isinstance(x, int | float) and mode == "checked"
    converted = array([x], target) if is_literal else array(_numpy().asarray(x)[None]).astype(target, mode=mode)
    return _numpy().asarray(converted.astype(as_dtype(loaded(str(target)))))[0]


def zeros(shape: int | tuple[int, ...], dtype: Any) -> Any:
    """A local array of constant size, which only this lane sees."""
    return _numpy().zeros(shape, _numpy_dtype(dtype))


def sum(row: Any) -> Any:
    """The sum of a row. Floats are added in the one order that every device uses."""
    np = _numpy()
    terms = np.ravel(row)
    if terms.dtype.kind != "f":
        return terms.sum()
    slots = np.zeros(SUM_SLOTS, np.promote_types(terms.dtype, np.float32))
    for start in range(0, len(terms), SUM_SLOTS):
        slots[: builtins.min(SUM_SLOTS, len(terms) - start)] += terms[start : start + SUM_SLOTS]
    while len(slots) > 1:
        slots = slots[: len(slots) // 2] + slots[len(slots) // 2 :]
    return slots[0]


def max(row: Any) -> Any:
    """The greatest element of a row, or NaN if it has one."""
    return _numpy().max(row)


def min(row: Any) -> Any:
    """The least element of a row, or NaN if it has one."""
    return _numpy().min(row)


def argmax(row: Any) -> Any:
    """The position of the first greatest element of a row, or of its first NaN."""
    return _numpy().argmax(row)


def any(row: Any) -> Any:
    """Whether some element of a row is nonzero."""
    return _numpy().any(row)


def all(row: Any) -> Any:
    """Whether every element of a row is nonzero."""
    return _numpy().all(row)
