"""A row of the comparison, and what measuring it gives."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from bench.peers import Peers
from bench.timing import Contender, Effort, race, ratio


@dataclass(frozen=True)
class Row:
    group: str
    work: str
    target: float | None  # the least ratio that meets it; None for a row given only for context
    build: Callable[[Peers], Iterable[Contender]]  # ours first; none at all where a missing peer supplies the input


@dataclass(frozen=True)
class Entry:
    name: str
    statement: str
    seconds: float  # a call: the median of the rounds
    ratio: float  # its time over ours
    rounds: list[float]


@dataclass(frozen=True)
class Result:
    row: Row
    ours: Entry
    peers: list[Entry]  # fastest first
    floor: Entry | None = None

    @property
    def ceiling(self) -> float | None:
        """The ratio that we would reach by doing no more than the floor does."""
        return ratio(self.peers[0].rounds, self.floor.rounds) if self.floor and self.peers else None

    @property
    def met(self) -> bool | None:
        if self.row.target is None or not self.peers:
            return None
        return self.peers[0].ratio >= self.row.target


def summarize(row: Row, contenders: Sequence[Contender], times: Sequence[list[float]]) -> Result:
    ours, *others = (
        Entry(contender.name, contender.statement, statistics.median(rounds), ratio(rounds, times[0]), rounds)
        for contender, rounds in zip(contenders, times, strict=True)
    )
    floor = next((entry for entry, contender in zip(others, contenders[1:], strict=True) if contender.is_floor), None)
    peers = [entry for entry in others if entry is not floor]
    return Result(row, ours, sorted(peers, key=lambda peer: peer.ratio), floor)


def measure(row: Row, peers: Peers, effort: Effort) -> Result | None:
    """None for a row that cannot be built without a missing peer."""
    contenders = list(row.build(peers))
    return summarize(row, contenders, race(contenders, effort, drop_outclassed=True)) if contenders else None
