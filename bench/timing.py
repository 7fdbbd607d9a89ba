"""Checks contenders, then times them in interleaved rounds."""

import ast
import gc
import itertools
import random
import statistics
import textwrap
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

# A statement is pasted into the loop and its names are locals, so nothing but the loop itself is added to its time.
# The generator keeps those locals, and the place in the feed, from one batch to the next.
LOOP = """
def batches(_clock, _islice, _feed, {names}):
    _calls = yield
    while True:
        {setup}
        _items = _islice(_feed, _calls)
        _start = _clock()
        for item in _items:
{statement}
        _calls = yield _clock() - _start
"""

TRIAL_ROUNDS = 3
OUTCLASSED = 3.0  # times the fastest peer's time: more than a change of the machine's speed can explain


class WrongResult(Exception):
    """A contender did not do the work."""


@dataclass
class Contender:
    """One way to do some work."""

    name: str
    statement: str
    names: dict[str, Any]
    check: Callable[[Any], object]  # true for a right result: the value of an expression, else the names afterwards
    prepare: Callable[[], object] = lambda: None  # before the checked call: spoils what an earlier contender wrote
    feed: Sequence[Any] = (None,)  # made beforehand; each call sees the next as `item`, and the checked call the first
    setup: str = "pass"  # runs before each batch, untimed
    self_timed: bool = False  # the statement is an expression whose value is its own time in seconds


@dataclass(frozen=True)
class Effort:
    """How long to measure. A batch of no duration is a single call."""

    rounds: int
    batch_seconds: float


FULL = Effort(rounds=21, batch_seconds=0.008)
QUICK = Effort(rounds=1, batch_seconds=0)

Timer = Callable[[int], float]


def check(contender: Contender) -> dict[str, Any]:
    """Runs the statement once, raises WrongResult unless it did its work, and returns the names as it left them."""
    scope = {**contender.names, "item": contender.feed[0]}
    contender.prepare()
    exec(contender.setup, {}, scope)
    first, *rest = ast.parse(contender.statement).body
    if isinstance(first, ast.Expr) and not rest:
        result = eval(contender.statement, {}, scope)
    else:
        exec(contender.statement, {}, scope)
        result = scope
    if not contender.check(result):
        raise WrongResult(f"{contender.name} gave a wrong result for `{contender.statement}`")
    return {name: scope[name] for name in contender.names}


def checked_timer(contender: Contender) -> Timer:
    """Checks the contender, and returns a function from a number of calls to the seconds that they took."""
    names = check(contender)
    if contender.self_timed:
        return lambda calls: sum(eval(contender.statement, {}, names) for _ in range(calls))
    statement = textwrap.indent(contender.statement, " " * 12)
    module: dict[str, Any] = {}
    exec(LOOP.format(names=", ".join(names), setup=contender.setup, statement=statement), module)
    batches = module["batches"](time.perf_counter, itertools.islice, itertools.cycle(contender.feed), **names)
    next(batches)
    timer: Timer = batches.send
    return timer


def calls_per_batch(timer: Timer, seconds: float) -> int:
    calls = 1
    while (took := min(timer(calls), timer(calls))) < seconds / 4:
        calls *= 4
    return max(1, round(calls * seconds / took))


def race(contenders: Sequence[Contender], effort: Effort, *, drop_outclassed: bool = False) -> list[list[float]]:
    """Each contender's seconds a call, round by round. Nothing is timed until all have been checked.

    With `drop_outclassed` the first contender is ours, and hopeless ones among the rest get only the first few rounds.
    """
    timers = [checked_timer(contender) for contender in contenders]
    times: list[list[float]] = [[] for _ in timers]
    peers = range(1, len(timers))
    running, order, collecting = list(range(len(timers))), random.Random(0), gc.isenabled()
    gc.disable()
    try:
        calls = [1] * len(timers)
        if effort.batch_seconds:
            for timer, contender in zip(timers, contenders, strict=True):
                timer(len(contender.feed))  # first use of each item may cost more
            calls = [calls_per_batch(timer, effort.batch_seconds) for timer in timers]
        for done in range(effort.rounds):
            if drop_outclassed and done == TRIAL_ROUNDS and peers:
                limit = OUTCLASSED * min(statistics.median(times[k]) for k in peers)
                running = [k for k in running if k not in peers or min(times[k]) <= limit]
            order.shuffle(running)
            for k in running:
                if effort.batch_seconds and not contenders[k].self_timed:
                    timers[k](1)  # the caches hold the previous contender's data
                times[k].append(timers[k](calls[k]) / calls[k])
    finally:
        if collecting:
            gc.enable()
    return times


def ratio(theirs: Sequence[float], ours: Sequence[float]) -> float:
    """The median of the per-round ratios, over the rounds that both ran: a change of speed between rounds cancels."""
    return statistics.median(a / b for a, b in zip(theirs, ours, strict=False))
