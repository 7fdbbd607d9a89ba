"""`rl.Random` outside a kernel. It calls the routines that kernels use, so its draws have the same bits."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import Any, SupportsFloat, SupportsIndex

from rlxbuf.compiler._numbers import as_f32, wrapped
from rlxbuf.compiler._python import routine_function
from rlxbuf.dtypes._records import as_int


def _call(name: str, *args: float) -> Any:
    return routine_function(name)(*args)[0]


class Random:
    """A stream of random numbers that follows from three integers alone, each taken modulo 2**64."""

    __module__ = "rlxbuf.lang"

    def __init__(self, seed: SupportsIndex, lane: SupportsIndex, counter: SupportsIndex) -> None:
        self._key = [wrapped(as_int(number, "an argument of Random"), "u64") for number in (seed, lane, counter)]
        self._blocks, self._words = 0, list[int]()

    def _word(self) -> int:
        if not self._words:
            self._words = list(routine_function("threefry")(self._key[0], self._blocks, *self._key[1:]))
            self._blocks += 1
        return self._words.pop(0)

    def uniform(self, low: SupportsFloat = 0, high: SupportsFloat = 1) -> float:
        """``low + (high - low) * u`` in f32, where u is a multiple of 2**-24 below 1."""
        return float(_call("uniform", self._word(), as_f32(float(low)), as_f32(float(high))))

    def normal(self) -> float:
        """An f32 from the standard normal distribution."""
        return float(_call("normal", self._word(), self._word()))

    def integers(self, low: SupportsIndex, high: SupportsIndex) -> int:
        """An integer from ``low`` up to, but not including, ``high``."""
        low, high = as_int(low, "low"), as_int(high, "high")
        if not -(1 << 63) <= low < high < 1 << 63:
            raise ValueError(f"integers({low}, {high}) has no number to draw. Fix: pass low < high, within 64 bits.")
        return int(_call("integers", self._word(), self._word(), low, high))

    def categorical(self, logits: Iterable[SupportsFloat]) -> int:
        """A position in ``logits``, with the probabilities of their softmax."""
        values = [as_f32(float(logit)) for logit in logits]
        if not values or not math.isfinite(top := max(values)) or any(map(math.isnan, values)):
            raise ValueError(
                "the logits give no distribution. Fix: keep out NaN and infinity, and have one above -inf."
            )
        passed = list(itertools.accumulate(_call("exp", as_f32(value - top)) for value in values))
        mark = passed[-1] * (self._word() * 2.0**-32)
        return next(position for position, total in enumerate(passed) if total > mark)
