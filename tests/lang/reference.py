"""Runs a kernel's own text with CPython and NumPy. It uses nothing of rlxbuf."""

import math
import types
import warnings

import ml_dtypes
import numpy as np

NUMPY = {"bool": np.bool_, "bf16": ml_dtypes.bfloat16, "f16": np.float16, "f32": np.float32, "f64": np.float64}
NUMPY |= {f"{sign}{8 * size}": np.dtype(f"{sign}{size}").type for sign in "iu" for size in (1, 2, 4, 8)}


class Fault(Exception):
    pass


def _widened(x):
    """Narrow types are storage."""
    x = np.array(x)
    return (x if x.dtype == bool or x.itemsize >= 4 else x.astype("i4" if x.dtype.kind in "iu" else "f4"))[()]


def _one_cast(value, target, mode):
    if target is np.bool_:
        return bool(value)
    if issubclass(target, np.integer):
        low, high = np.iinfo(target).min, np.iinfo(target).max
        if mode == "unchecked":
            return (int(value) - low) % (high - low + 1) + low
        if mode == "saturate":
            return 0 if value != value else int(min(max(value, low), high))
        if not low <= value <= high:
            raise Fault
        return int(value)
    largest = float(ml_dtypes.finfo(target).max)
    if mode == "saturate":
        value = min(max(value, -largest), largest)
    digits = ml_dtypes.finfo(target).nmant + 1
    if isinstance(value, int) and (spare := value.bit_length() - digits - 3) > 0:  # one rounding, not two
        value = (value >> spare | bool(value % (1 << spare))) << spare
    if isinstance(value, float) and math.isfinite(value) and value and digits < 24:
        step = 2.0 ** max(math.frexp(value)[1] - digits, ml_dtypes.finfo(target).minexp - digits + 1)
        value = math.copysign(round(value / step) * step, value)
    if math.isinf(result := float(target(float(value)))) and math.isfinite(value):
        raise Fault
    return result


def cast(x, kind, mode="checked"):
    target = getattr(kind, "target", kind)
    values = [_one_cast(value, target, mode) for value in np.array(x, object).ravel().tolist()]
    return _widened(np.array(values, target).reshape(np.shape(x)))


def _plain(x):
    return x.tolist() if isinstance(x, np.generic | np.ndarray) else x


def _type(target):
    def convert(x):
        return cast(_plain(x), target)

    convert.target = target
    return convert


class Array:
    """Refuses what NumPy would wrap or cut. `touch` hears of each element that is read or written."""

    def __init__(self, data, touch=lambda index, is_write: None):
        vars(self).update(data=data, touch=touch)

    def _checked(self, index):
        items = index if isinstance(index, tuple) else (index,)
        for item in items:
            start = item.start if isinstance(item, slice) else item
            if start is not None and start < 0:
                raise Fault
        return tuple(item if isinstance(item, slice) else int(item) for item in items)

    def __getitem__(self, index):
        found = self.data[(*self._checked(index), ...)]
        self.touch(self._checked(index), False)
        return Array(found) if found.dtype.names else _widened(found)

    def __setitem__(self, index, value):
        self.data[self._checked(index)]
        self.data[self._checked(index)] = cast(_plain(value), self.data.dtype.type)
        self.touch(self._checked(index), True)

    def __getattr__(self, name):
        return Array(self.data[name]) if self.data[name].shape else Array(self.data[name])[()]

    def __setattr__(self, name, value):
        Array(self.data[name])[()] = value


def _rows(function):
    return lambda *args: function(*(each[:] if isinstance(each, Array) else each for each in args))


def _sum(row):
    if row.dtype.kind != "f":
        return row.sum()
    slots = np.zeros(64, row.dtype)
    for k, term in enumerate(row):
        slots[k % 64] += term
    for half in 32, 16, 8, 4, 2, 1:
        slots[:half] += slots[half : 2 * half]
    return slots[0]


def _least(a, b):
    return np.where((b < a) | (b != b), b, a)[()]


def _greatest(a, b):
    return np.where((b > a) | (b != b), b, a)[()]


def _extreme(choose):
    """Of a row: NaN wins, and 0.0 is above -0.0."""
    return _rows(
        lambda row: np.max(row) if np.any(row != row) else choose(row.ravel(), key=lambda x: (x, not np.signbit(x)))
    )


class _Table(tuple):
    def __getitem__(self, index):
        if index < 0:
            raise Fault
        return tuple.__getitem__(self, index)


def run(source, lanes, mask, dims, arguments):
    """Returns None, or the lane that fails first and its line."""
    rl = types.SimpleNamespace(
        program=lambda **_: lambda function: function,
        cast=lambda x, kind, mode: cast(_plain(x), kind, mode),
        where=lambda test, a, b: np.where(test, a, b)[()],
        clip=lambda x, low, high: _least(_greatest(x, low), high),
        zeros=lambda size, kind: Array(np.zeros(size, kind.target)),
        **{"sum": _sum, "max": _extreme(max), "min": _extreme(min), "argmax": np.argmax, "any": np.any, "all": np.all},
    )
    names = {name: _type(target) for name, target in NUMPY.items() if name != "bool"}
    names |= {"rl": rl, "math": math, "min": _least, "max": _greatest}
    rest = source.partition("\n")[2]
    exec(
        compile(f"from __future__ import annotations\n{rest}".replace("over=", "over=0 and "), "kernel", "exec"), names
    )
    names |= {name: np.int64(size) for name, size in dims.items()}
    names |= {name: _Table(names[name]) for name in ("TABLE", "GRID") if name in names}
    given = {name: x if isinstance(x, Array) else _widened(x) for name, x in arguments.items()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "divide by zero encountered in (scalar )?(floor_divide|remainder)")
        for lane in lanes:
            try:
                if mask is None or given[mask][lane]:
                    names["k"](*map(np.int64, lane), **given)
            except (Fault, IndexError, AssertionError, RuntimeWarning, OverflowError, ValueError) as error:
                trace = error.__traceback__
                while trace:
                    line = trace.tb_lineno if trace.tb_frame.f_code.co_filename == "kernel" else locals().get("line")
                    trace = trace.tb_next
                return lane if lane[1:] else lane[0], line
    return None
