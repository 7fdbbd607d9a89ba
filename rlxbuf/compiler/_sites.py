"""The places where a program can fail, and the error for each. All three ways of running a program end here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rlxbuf.compiler._ir import Fault, Memory
from rlxbuf.compiler._numbers import as_f32, bitcast, wrapped
from rlxbuf.compiler._rows import escaped
from rlxbuf.compiler._source import Position
from rlxbuf.errors import LaneError


class Single(float):
    """An f32, which shows no more digits than it has."""

    def __repr__(self) -> str:
        return next((repr(x) for n in range(9) if as_f32(x := float(f"{self:.{n}e}")) == self), repr(float(self)))

    __str__ = __repr__


@dataclass(frozen=True)
class Site:
    """A fault's values are the sizes of all the lane's axes but the first, then those of ``types``."""

    fault: Fault
    place: str
    filename: str
    line: int
    callers: str
    axes: int
    types: tuple[str, ...]

    @staticmethod
    def of(fault: Fault, at: Position, axes: int, types: Sequence[str]) -> Site:
        callers = "".join(f", called from {caller}" for caller in at.callers())
        return Site(fault, str(at), at.function.filename, at.line, callers, axes, tuple(types))

    def error(self, lane: int, values: Sequence[Any], step: int | None = None, op: int = 0) -> LaneError:
        inner, indices = max(self.axes - 1, 0), []
        for size in reversed(values[:inner]):
            lane, index = divmod(lane, size)
            indices.append(index)
        named: Any = (lane, *reversed(indices)) if inner else lane
        shown = [Single(x) if kind == "f32" else x for x, kind in zip(values[inner:], self.types, strict=False)]
        when = "" if step is None else f", in step {step} of the replay (op {op})"
        return LaneError(
            f"{self.place}: lane {named}: {self.fault.text.format(*shown)}{self.callers}{when}",
            fix=self.fault.fix, lane=named, lineno=self.line, filename=self.filename, step=step,
        )  # fmt: skip


def repeat_site(entries: Memory, at: Position) -> Site:
    """Its lane is the position of the later entry, and its values are that entry and the earlier position."""
    text = f"{escaped(entries.name)} has the entry {{0}} here and at position {{1}}, but it is declared Distinct"
    fault = Fault("repeat", text, "give each lane its own entry, or a negative one that the kernel skips")
    return Site.of(fault, at, len(entries.shape), ["u64", "i64"])


@dataclass(frozen=True)
class Reporter:
    """Turns a fault of compiled code, whose values are bits, into its error."""

    sites: tuple[Site, ...]

    def __call__(self, lane: int, number: int, words: Sequence[int], step: int | None, op: int) -> LaneError:
        site = self.sites[number]
        kinds = ["i64"] * (site.axes - 1) + list(site.types)
        return site.error(lane, [*map(_decoded, words, kinds)], step, op)


def _decoded(word: int, kind: str) -> Any:
    if kind[0] == "f":
        return bitcast(wrapped(word, f"u{kind[1:]}"), f"u{kind[1:]}", kind)
    return bool(word) if kind == "bool" else wrapped(word, kind)
