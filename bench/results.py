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
    build: Callable[[Peers], Iterable[Contender]]  # ours first; none at all where a missing peer supplies the input
    cores: int = 1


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


def summarize(row: Row, contenders: Sequence[Contender], times: Sequence[list[float]]) -> Result:
    ours, *peers = (
        Entry(contender.name, contender.statement, statistics.median(rounds), ratio(rounds, times[0]), rounds)
        for contender, rounds in zip(contenders, times, strict=True)
    )
    return Result(row, ours, sorted(peers, key=lambda peer: peer.ratio))


def measure(row: Row, peers: Peers, effort: Effort) -> Result | None:
    """None for a row that cannot be built without a missing peer."""
    contenders = list(row.build(peers))
    return summarize(row, contenders, race(contenders, effort, drop_outclassed=True)) if contenders else None
