"""Places where a small change of input could cost a lot of time. Each table compares neighbours."""

import dataclasses
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rlxbuf as rb
from bench.data import KI, MI
from bench.growth import workloads
from bench.report import markdown, ratio_text, time_text
from bench.timing import QUICK, Contender, Effort, race, ratio

# The first size, in f32 values or lanes, to take another path in csrc/. Keep these in step with the constants named.
THRESHOLDS: list[tuple[str, Callable[[int], Contender], int]] = [
    ("cast: a ragged end", workloads.cast, KI + 1),
    ("cast: `CHUNK_VALUES`", workloads.cast, 16 * KI + 1),
    ("cast: `LONG_CAST_VALUES`", workloads.cast, 512 * KI),
    ("cast: `RLX_PARALLEL_BYTES`", workloads.cast, 8 * MI // 6 + 1),
    ("cast: `RLX_STREAM_BYTES`", workloads.cast, 6 * MI),
    ("copy: `RLX_PARALLEL_BYTES`", workloads.copy, MI),
    ("copy: `RLX_STREAM_BYTES`", workloads.copy, 3 * MI),
    ("fill: `RLX_PARALLEL_BYTES`", workloads.fill, 4 * MI),
    ("fill: `RLX_STREAM_BYTES`", workloads.fill, 9 * MI),
    ("kernel: a ragged end", workloads.tanh, 257),
    ("reset: a ragged mask word", lambda lanes: workloads.reset((lanes, 8), 0.1), 65),
    ("reset: `RLX_CHUNK_LANES`", lambda lanes: workloads.reset((lanes, 8), 0.1), 16 * KI + 1),
    ("reset: `RLX_INLINE_ROW`", lambda width: workloads.reset((256, width), 0.1), 257),
    ("reset: `UNLISTED_LANES`", lambda lanes: workloads.reset((lanes, 8), 0.02), 257),
    ("reset: `CACHED_BYTES`", lambda lanes: workloads.reset((lanes, 64), 0.1), 2 * KI + 1),
    ("reset: the mask is sampled", lambda lanes: workloads.reset((lanes, 8), 0.01), 128 * KI),
    ("reset: `RLX_PARALLEL_BYTES`", lambda lanes: workloads.reset((lanes, 64), 1), 16 * KI),
]


def series(title: str, works: dict[str, Contender], effort: Effort) -> str:
    times = race(list(works.values()), effort)
    lines = [
        ["Time", *(time_text(statistics.median(rounds)) for rounds in times)],
        ["Over the first", *(ratio_text(ratio(rounds, times[0])) for rounds in times)],
    ]
    return markdown([title, *works], lines)


def widths(effort: Effort) -> str:
    works = {str(width): workloads.reset((4096, width), 0.1) for width in (1, 2, 3, 4, 5, 7, 8, 9, 17, 63, 64, 65)}
    return series("Reset 10% of 4096 lanes, of width", works, effort)


def shares(effort: Effort) -> str:
    works = {f"{share:.0%}": workloads.reset((65536, 4), share) for share in (1, 0.99, 0.9, 0.5, 0.1, 0.01)}
    return series("Reset 65536 x 4, selecting", works, effort)


def axes(effort: Effort) -> str:
    shapes = [(1, 4096, 64), (4, 4096, 16), (16, 4096, 4), (64, 4096, 1)]
    works = {" x ".join(map(str, shape)): workloads.reset(shape, 0.1, axis=1) for shape in shapes}
    return series("Reset 10% along axis 1 of", works, effort)


def where(effort: Effort) -> str:
    bodies = {"a random draw": "y[i] = 1 + rlx_uniform(1, i, 0);", "one store": "y[i] = 1;"}
    selecting, lines = (0.01, 0.05, 0.25, 1), []
    for name, body in bodies.items():
        pairs = ([workloads.selected(body, 4096, share, listed=way) for way in (False, True)] for share in selecting)
        lines.append([name, *(ratio_text(ratio(*race(pair, effort))) for pair in pairs)])
    return markdown(["Speed of `where=` over `if`, 4096 lanes", *(f"{share:.0%}" for share in selecting)], lines)


def spacing(effort: Effort) -> str:
    works = {f"{gap} B": workloads.add(KI, gap) for gap in (5440, 4096, 4100, 4128, 4160, 8192)}
    return series("Add 1 Ki floats, buffers apart by", works, effort)


def thresholds(effort: Effort) -> str:
    lines = []
    for name, build, first in THRESHOLDS:
        below, past = build(first - 1), build(first)
        jumps = []
        for count in (1, 2):
            rb.set_num_threads(count)
            before, after = race([below, past], effort)
            jumps.append(ratio_text(ratio(after, before)))
        lines.append([name, f"{first:,}", *jumps])
    rb.set_num_threads(1)
    return markdown(["Time over that of one size less", "Size", "One thread", "Two threads"], lines)


@contextmanager
def spinner() -> Iterator[threading.Event]:
    """A Python thread that competes for the GIL while the event is set."""
    busy, over = threading.Event(), threading.Event()

    def spin() -> None:
        while busy.wait() and not over.is_set():
            pass

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield busy
    finally:
        over.set()
        busy.set()
        thread.join()


def busy_thread(effort: Effort) -> str:
    """Sharing the GIL fairly doubles a time. A call that releases it waits a whole switch interval to get it back."""
    if effort != QUICK:
        effort = Effort(rounds=3, batch_seconds=8 * sys.getswitchinterval())
    works = {
        "add kernel, 16": workloads.add(16),
        "replay of ten": workloads.replay(10),
        "reset 4096 x 64, 1%": workloads.reset((4096, 64), 0.01),
        "cast, 64 Ki": workloads.cast(64 * KI),
        "cast, 1 Mi": workloads.cast(MI),
        "tanh kernel, 1 Mi": workloads.tanh(MI),
    }
    lines = []
    with spinner() as busy:
        for name, work in works.items():
            names = work.names | {"busy": busy, "sleep": time.sleep}
            setups = [f"busy.{switch}(); sleep(0.002)" for switch in ("clear", "set")]  # lets the thread take notice
            pair = [dataclasses.replace(work, names=names, setup=setup) for setup in setups]
            alone, beside = race(pair, effort)
            busy.clear()
            spans = [time_text(statistics.median(rounds)) for rounds in (alone, beside)]
            lines.append([name, *spans, ratio_text(ratio(beside, alone))])
    return markdown(["Work", "Alone", "Beside a busy Python thread", "Ratio"], lines)
