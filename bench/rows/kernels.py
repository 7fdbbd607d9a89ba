"""Kernels written in Python the obvious way, with every check on."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

import rlxbuf as rb
from bench.data import MI, Array, aligned, floats
from bench.kernels import by_hand, in_numba, obvious
from bench.peers import Peers
from bench.results import Row
from bench.rows import cartpole, cartpole_numba
from bench.timing import Contender

LANES, ACTION_SETS = 4096, 16
Arrays = dict[str, Array]


@dataclass
class Work:
    """One call. Where a kernel takes actions, each call has the next of several sets."""

    name: str
    inputs: Arrays
    is_right: Callable[[Arrays], object]
    dims: dict[str, int]
    actions: list[Array] = field(default_factory=list)
    scalars: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        self.program = getattr(obvious, self.name)
        self.arrays = {name: buffer.numpy() for name, buffer in self.program.zeros(**self.dims).items()}
        self.arrays.pop("action", None)

    def restart(self) -> None:
        for name, array in self.arrays.items():
            array[...] = self.inputs.get(name, 0)

    def entry(self, name: str, statement: str, view: Callable[[Array], Any] = np.asarray, **names: Any) -> Contender:
        """`{}` in the statement stands for the arguments."""
        listed = ", ".join(["item"] * bool(self.actions) + [*self.arrays, *map(str, self.scalars)])
        names |= {key: view(array) for key, array in self.arrays.items()}
        feed = [*map(view, self.actions)] or [None]
        return Contender(
            name, statement.replace("{}", listed), names, lambda _: self.is_right(self.arrays), self.restart, feed
        )

    def contenders(self, peers: Peers) -> Iterator[Contender]:
        yield self.entry("rlxbuf", "kernel.run({})", rb.wrap, kernel=self.program.compile())
        if hasattr(by_hand, self.name):
            kernels = {f"kernel{k}": kernel for k, kernel in enumerate(getattr(by_hand, self.name)())}
            yield self.entry(
                "C body, unchecked", "\n".join(f"{name}.run({{}})" for name in kernels), rb.wrap, **kernels
            )
        if hasattr(in_numba, self.name) and (numba := peers.load("numba")):
            for form, flags in ("numba", {}), ("numba, fastmath", {"fastmath": True, "error_model": "numpy"}):
                yield self.entry(form, "function({})", function=numba.njit(**flags)(getattr(in_numba, self.name)))
        wp = peers.load("Warp")
        if kernel := wp and getattr(importlib.import_module("bench.kernels.in_warp"), self.name, None):
            arrays = [wp.array(array, copy=False, device="cpu") for array in self.arrays.values()]
            over = self.program.over if isinstance(self.program.over, tuple) else (self.program.over,)
            recorded = wp.launch(kernel, [self.dims[dim] for dim in over], arrays, device="cpu", record_cmd=True)
            yield self.entry("Warp", "recorded.launch()", recorded=recorded, kept=arrays)


def close_to(tolerance: float = 1e-4, **wanted: Array) -> Callable[[Arrays], bool]:
    return lambda got: all(np.allclose(got[name], array, tolerance, tolerance) for name, array in wanted.items())


def integers(high: int, shape: Any, dtype: Any = np.int32) -> Array:
    values = aligned(shape, dtype)
    values[...] = np.random.default_rng(4).integers(0, high, shape)
    return values


def after_steps(name: str, inputs: Arrays, choices: int, steps: int) -> Work:
    """A game some way in. Its next state comes from the C bodies, so those and ours check each other."""
    work = Work(name, inputs, bool, {"n": LANES}, list(integers(choices, (ACTION_SETS, LANES))))
    kernels = getattr(by_hand, name)()
    work.restart()
    for step in range(steps, -1, -1):
        work.inputs = {key: array.copy() for key, array in work.arrays.items()}
        for kernel in kernels:
            kernel.run(work.actions[step % ACTION_SETS], *work.arrays.values())
    work.is_right = close_to(1e-3, **{key: array.copy() for key, array in work.arrays.items()})
    return work


def acrobot(peers: Peers) -> Iterator[Contender]:
    start = {"state": floats((4, LANES)), "age": integers(obvious.MAX_STEPS, LANES)}
    return after_steps("acrobot", start, 3, 20).contenders(peers)


def snake(peers: Peers) -> Iterator[Contender]:
    board, body = np.zeros((10, 10)), np.zeros(128)
    board[5, 5], board[2, 7], body[0] = 1, 2, 55
    return after_steps("snake", {"board": board, "body": body, "length": np.ones(1)}, 4, 200).contenders(peers)


def cart_poles(peers: Peers) -> Iterator[Contender]:
    before, actions = cartpole.midway(LANES), list(integers(2, (cartpole.ACTION_SETS, LANES)))
    is_right = close_to(1e-5, **cartpole.reference_step(before, actions[0]))
    yield from Work("cartpole", before, is_right, {"n": LANES}, actions).contenders(peers)
    if numba := peers.load("numba"):
        pack, fields = cartpole_numba.packed_fields(LANES)
        names = {"step": cartpole_numba.compile_step(numba, LANES, obvious.MAX_STEPS), "pack": pack}

        def restart() -> None:
            for key, array in fields.items():
                array[...] = before[key]

        yield Contender("numba, tuned", "step(pack, item)", names, lambda _: is_right(fields), restart, actions)


def gae(peers: Peers) -> Iterator[Contender]:
    reward, value, done = floats((128, LANES)), floats((129, LANES), 1), integers(50, (128, LANES)) == 0
    wanted = np.zeros((129, LANES))
    for t in reversed(range(128)):
        wanted[t] = reward[t] - value[t] + 0.99 * ~done[t] * (value[t + 1] + 0.95 * wanted[t + 1])
    inputs = {"reward": reward, "value": value, "done": done}
    return Work("gae", inputs, close_to(advantage=wanted[:-1]), {"T": 128, "n": LANES}).contenders(peers)


def matvec(peers: Peers) -> Iterator[Contender]:
    w, x = floats((256, 768)), floats(768, 1)
    work = Work("matvec", {"w": w, "x": x}, close_to(y=w.astype(float) @ x), {"n": 256, "m": 768})
    yield from work.contenders(peers)
    yield work.entry("NumPy", "dot(w, x, y)", dot=np.dot)


def argmax(peers: Peers) -> Iterator[Contender]:
    logits = floats((1, 50_257))
    work = Work("argmax", {"logits": logits}, close_to(0, best=logits.argmax(1)), {"n": 1, "m": logits.size})
    yield from work.contenders(peers)
    yield work.entry("NumPy", "logits.argmax(1, best)")


def gather(peers: Peers) -> Iterator[Contender]:
    inputs = {"table": floats(LANES), "index": integers(LANES, 16 * LANES), "x": floats(16 * LANES, 1)}
    wanted = inputs["table"][inputs["index"]] ** 2 + 0.5 * inputs["x"] - 1
    return Work("gather", inputs, close_to(y=wanted), {"m": LANES, "n": 16 * LANES}).contenders(peers)


def histogram(peers: Peers) -> Iterator[Contender]:
    x = integers(256, 4 * MI, np.uint8)
    work = Work("histogram", {"x": x}, close_to(0, counts=np.bincount(x)), {"n": x.size})
    yield from work.contenders(peers)
    yield work.entry("NumPy", "counts += bincount(x)", bincount=np.bincount)


def add(peers: Peers) -> Iterator[Contender]:
    a, b = floats(16), floats(16, 1)
    return Work("add", {"a": a, "b": b}, close_to(out=a + b), {"n": 16}).contenders(peers)


def heat(peers: Peers) -> Iterator[Contender]:
    u = floats((256, 256))
    wanted = u.copy()
    wanted[1:-1, 1:-1] += 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
    return Work("heat", {"u": u}, close_to(out=wanted), {"n": 256, "m": 256}).contenders(peers)


def nbody(peers: Peers) -> Iterator[Contender]:
    position, mass = floats((512, 3)), abs(floats(512, 1))
    gaps = position.astype(float) - position[:, None]
    wanted = (gaps * (mass / ((gaps**2).sum(2) + 0.01) ** 1.5)[..., None]).sum(1)
    return Work("nbody", {"position": position, "mass": mass}, close_to(1e-3, force=wanted), {"n": 512}).contenders(
        peers
    )


def layer_norm(peers: Peers) -> Iterator[Contender]:
    x, gain, bias = floats((64, 768)), floats(768, 1), floats(768, 2)
    wanted = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * gain + bias
    inputs = {"x": x, "gain": gain, "bias": bias}
    return Work("layer_norm", inputs, close_to(y=wanted), {"n": 64, "m": 768}).contenders(peers)


def connect_four(peers: Peers) -> Iterator[Contender]:
    lanes = 4 * LANES
    heights, column, won = integers(7, (lanes, 1, 7)), integers(7, lanes), np.zeros(lanes, bool)
    board = (1 + integers(2, (lanes, 6, 7))) * (np.arange(6)[:, None] < heights)
    in_numba.connect_four(board, column, won)  # as plain Python
    return Work("connect_four", {"board": board, "column": column}, close_to(0, won=won), {"n": lanes}).contenders(
        peers
    )


def gamma(peers: Peers) -> Iterator[Contender]:
    def has_moments(got: Arrays) -> bool:
        return bool(np.allclose([got["sample"].mean(), got["sample"].var()], 2.5, atol=0.15))

    return Work("gamma", {}, has_moments, {"n": 16 * LANES}, scalars=(7,)).contenders(peers)


row = partial(Row, "Python kernels")
ROWS = [
    row("Acrobot with its reset and statistics, 4,096 lanes", acrobot),
    row("CartPole with its reset, 4,096 lanes", cart_poles),
    row("advantages over 128 steps of 4,096 lanes", gae),
    row("a 256 x 768 matrix times a vector", matvec),
    row("`rl.argmax` of 50,257 logits", argmax),
    row("Snake on 10 x 10 boards, 4,096 lanes", snake),
    row("a gather and some arithmetic, 64 Ki lanes", gather),
    row("a histogram of 4 Mi bytes", histogram),
    row("`kernel.run` on 16 values", add),
    row("a heat stencil, 256 x 256", heat),
    row("forces between 512 bodies", nbody),
    row("a layer norm, 64 x 768", layer_norm),
    row("Connect Four's winning moves, 16 Ki boards", connect_four),
    row("gamma draws by rejection, 64 Ki", gamma),
]
