"""Results as Markdown and JSON."""

import dataclasses
import os
import platform
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import rlxbuf as rb
from bench.peers import Peers
from bench.results import Result
from bench.timing import QUICK, Effort

QUICK_WARNING = "A quick run only checks that everything works: its times mean nothing."


def time_text(seconds: float) -> str:
    for unit, name in ((1e-9, "ns"), (1e-6, "µs"), (1e-3, "ms")):
        if seconds < 999.5 * unit:
            return f"{seconds / unit:.3g} {name}"
    return f"{seconds:.2f} s"


def ratio_text(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio < 10 else f"{ratio:.1f}"


def markdown(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *lines])


def machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": models[0] if models else platform.machine(),
        "cores": os.cpu_count(),
        "simd": rb.simd_level(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "rlxbuf": rb.__version__,
    }


def machine_text() -> str:
    return "{cpu} ({cores} cores, {simd}), {system}, Python {python}, rlxbuf {rlxbuf}".format(**machine())


def cells(result: Result) -> list[str]:
    peer = ["no peer", "", ""]
    if result.peers:
        fastest = result.peers[0]
        peer = [fastest.name, time_text(fastest.seconds), ratio_text(fastest.ratio)]
    return [result.row.work, time_text(result.ours.seconds), *peer]


def table(results: Sequence[Result], peers: Peers, effort: Effort) -> str:
    notes = [
        "Ratio: the peer's time divided by ours, on one thread unless a row says otherwise.",
        ", ".join([machine_text(), *(f"{name} {version}" for name, version in peers.versions().items())]) + ".",
    ]
    if peers.missing:
        notes.append("Missing peers: " + "; ".join(f"{name} ({why})" for name, why in peers.missing.items()) + ".")
    if effort == QUICK:
        notes.append(QUICK_WARNING)
    header = ["Work", "rlxbuf", "Fastest peer", "Its time", "Ratio"]
    return "\n\n".join([markdown(header, map(cells, results)), *notes]) + "\n"


def record(results: Sequence[Result], peers: Peers, effort: Effort) -> dict[str, Any]:
    """Everything measured, for JSON."""
    return {
        "machine": machine(),
        "versions": peers.versions(),
        "missing": peers.missing,
        "effort": dataclasses.asdict(effort),
        "rows": [
            {
                "group": result.row.group,
                "work": result.row.work,
                "ours": dataclasses.asdict(result.ours),
                "peers": [dataclasses.asdict(peer) for peer in result.peers],
            }
            for result in results
        ],
    }
