"""The ratios as bars on a log axis."""

import io
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from PIL import Image

from bench.report import ratio_text
from bench.results import Result

FASTER, SLOWER = "#3b7fc4", "#e8892b"
TICKS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
ONE_COLUMN_LINES = 40

Line = Result | str  # a bar, or the heading of a group


def columns_of(results: Sequence[Result]) -> list[list[Line]]:
    """One column, or two of about the same length that part between groups."""
    lines: list[Line] = []
    for group, members in itertools.groupby(results, lambda result: result.row.group):
        lines += [group, *members]
    if len(lines) <= ONE_COLUMN_LINES:
        return [lines]
    headings = [k for k, line in enumerate(lines) if isinstance(line, str)]
    cut = min(headings, key=lambda k: abs(k - len(lines) / 2))
    return [lines[:cut], lines[cut:]]


def draw_column(axes: Any, lines: Sequence[Line], length: int, limits: tuple[float, float]) -> None:
    for y, line in enumerate(lines):
        if isinstance(line, str):
            continue
        peer = line.peers[0]
        axes.barh(y, peer.ratio - 1, left=1, height=0.66, color=FASTER if peer.ratio >= 1 else SLOWER)
        label = f"{ratio_text(peer.ratio)}  {peer.name.partition(',')[0]}"
        axes.text(1.1 * max(peer.ratio, 1), y, label, va="center", fontsize=8)
    labels = [line if isinstance(line, str) else line.row.work.replace("`", "") for line in lines]
    axes.set_yticks(range(len(lines)), labels, fontsize=8.5)
    for label, line in zip(axes.get_yticklabels(), lines, strict=True):
        label.set_fontweight("bold" if isinstance(line, str) else "normal")
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}" for tick in TICKS], fontsize=8.5)
    axes.set(xlim=limits, ylim=(length - 0.4, -0.6), axisbelow=True)
    axes.minorticks_off()
    axes.tick_params(length=0, labeltop=True)
    axes.grid(axis="x", color="#e6e6e6")
    axes.axvline(1, color="#555555", linewidth=0.8)
    axes.spines[:].set_visible(False)


def draw(results: Sequence[Result], caption: str, path: Path) -> None:
    """Writes a PNG of results that each have a peer."""
    columns = columns_of(results)
    length = max(map(len, columns))
    marks = [mark for result in results for mark in (1, result.peers[0].ratio)]
    figure = Figure(figsize=(max(8, 7 * len(columns)), 1.5 + 0.2 * length), dpi=100, layout="constrained")
    for axes, lines in zip(figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True):
        draw_column(axes, lines, length, (min(marks) / 1.2, max(marks) * 4))
    figure.suptitle(f"The fastest peer's time divided by rlxbuf's: above 1, rlxbuf is faster\n{caption}", fontsize=10)
    full_colour = io.BytesIO()
    figure.savefig(full_colour, format="png")
    # A palette makes the file small enough to keep in the repository.
    Image.open(full_colour).convert("RGB").quantize(32, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
