"""Import time, each in a fresh interpreter whose own start is not counted."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from bench.peers import MODULES, Peers
from bench.results import Row
from bench.timing import Contender


def import_seconds(module: str) -> float:
    source = (
        f"import sys, time; sys.path[:] = {sys.path!r}\n"  # finds the same modules as the other rows
        f"start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    )
    # The checked call leaves the bytecode cached for the timed ones.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return float(subprocess.check_output([sys.executable, "-c", source], env=environment))


def contenders(peer: str, peers: Peers) -> Iterator[Contender]:
    entry = partial(Contender, names={"seconds": import_seconds}, check=lambda seconds: seconds > 0, self_timed=True)
    yield entry("rlxbuf", "seconds('rlxbuf')")
    if peers.load(peer):
        yield entry(peer, f"seconds({MODULES[peer]!r})")


ROWS = [
    Row("Whole programs", "`import`", partial(contenders, "NumPy")),
    Row("Whole programs", "`import` against cffi", partial(contenders, "cffi")),
]
