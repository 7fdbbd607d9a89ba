"""The time to import and to compile, each in a fresh interpreter whose own start is not counted."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

from bench.kernels import obvious
from bench.peers import MODULES, Peers
from bench.results import Row
from bench.timing import Contender


def seconds_in_new_process(setup: str, statement: str, **variables: str) -> float:
    source = (
        f"import sys, time; sys.path[:] = {sys.path!r}\n{setup}\n"  # finds the same modules as the other rows
        f"start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    )
    # The checked call leaves the bytecode cached for the timed ones.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return float(subprocess.check_output([sys.executable, "-c", source], env=environment | variables))


def import_seconds(module: str) -> float:
    return seconds_in_new_process("", f"import {module}")


def contenders(peer: str, peers: Peers) -> Iterator[Contender]:
    entry = partial(Contender, names={"seconds": import_seconds}, check=lambda seconds: seconds > 0, self_timed=True)
    yield entry("rlxbuf", "seconds('rlxbuf')")
    if peers.load(peer):
        yield entry(peer, f"seconds({MODULES[peer]!r})")


def compilers(is_cached: bool, peers: Peers) -> Iterator[Contender]:
    """From CartPole's source to the end of its first call. A pickled program is its source."""
    arrays = {name: buffer.numpy() for name, buffer in obvious.cartpole.zeros(n=64).items()}
    loading = f"import pickle; arrays = pickle.loads({pickle.dumps([*arrays.values()])!r})"
    kept = tempfile.TemporaryDirectory()

    def seconds(setup: str, statement: str) -> float:
        with tempfile.TemporaryDirectory() as empty:
            cache = kept.name if is_cached else empty
            variables = dict.fromkeys(["RLXBUF_CACHE_DIR", "NUMBA_CACHE_DIR"], cache)
            return seconds_in_new_process(f"{loading}; {setup}", statement, **variables)

    def entry(name: str, setup: str, statement: str) -> Contender:
        names = {"seconds": partial(seconds, setup, statement)}
        return Contender(name, "seconds()", names, lambda taken: taken > 0, self_timed=True)

    yield entry("rlxbuf", "import rlxbuf.lang", f"pickle.loads({pickle.dumps(obvious.cartpole)!r})(*arrays)")
    if peers.load("numba"):
        setup = "import numba; from bench.kernels.in_numba import plain_cartpole"
        yield entry("numba", setup, "numba.njit(cache=True)(plain_cartpole)(*arrays)")


ROWS = [
    Row("Python kernels", "CartPole, first compilation", partial(compilers, False)),
    Row("Python kernels", "CartPole, from the cache in a new process", partial(compilers, True)),
    Row("Whole programs", "`import`", partial(contenders, "NumPy")),
    Row("Whole programs", "`import` against cffi", partial(contenders, "cffi")),
]
