"""What it costs to call a kernel that adds 16 floats."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import rlxbuf as rb
from bench.data import Array, aligned, floats
from bench.peers import Peers
from bench.results import Row
from bench.rows import adders
from bench.timing import Contender

COUNT, CHAIN = 16, 10


class Addition:
    """Three arrays that every contender works on, each through its own kind of view."""

    def __init__(self) -> None:
        self.a, self.b, self.out = floats(COUNT, 1), floats(COUNT, 2), aligned(COUNT)

    def entry(self, name: str, statement: str, view: Callable[[Array], Any], **names: Any) -> Contender:
        views = {"a": view(self.a), "b": view(self.b), "out": view(self.out)}
        return Contender(name, statement, views | names, lambda _: self.is_sum(self.out), lambda: self.out.fill(np.nan))

    def is_sum(self, values: Any) -> bool:
        return np.array_equal(np.asarray(values), self.a + self.b)

    def ours(self, view: Callable[[Array], Any]) -> Contender:
        return self.entry("rlxbuf", "kernel.run(a, b, out)", view, kernel=adders.PROGRAM.compile())


def own_arrays(peers: Peers, *, is_direct: bool = False) -> Iterator[Contender]:
    work = Addition()
    yield work.entry("rlxbuf", "add(a, b, out)", rb.wrap, add=adders.PROGRAM) if is_direct else work.ours(rb.wrap)
    if numba := peers.load("numba"):
        yield work.entry("numba", "add(a, b, out)", np.asarray, add=adders.for_numba(numba))
    if tvm_ffi := peers.load("tvm-ffi"):
        yield work.entry("tvm-ffi", "add(a, b, out)", tvm_ffi.from_dlpack, add=adders.for_tvm_ffi(tvm_ffi))
    if peers.load("NumPy"):
        yield work.entry("NumPy", "add(a, b, out)", np.asarray, add=np.add)
    if torch := peers.load("PyTorch"):
        yield work.entry("PyTorch", "add(a, b, out=out)", torch.from_numpy, add=torch.add)
    if wp := peers.load("Warp"):
        arrays = [wp.array(array, copy=False, device="cpu") for array in (work.a, work.b, work.out)]
        recorded = wp.launch(adders.for_warp(wp), COUNT, arrays, device="cpu", record_cmd=True)
        yield work.entry("Warp", "recorded.launch()", np.asarray, recorded=recorded, arrays=arrays)
    if jax := peers.load("JAX"):
        names = {"add": jax.jit(jax.lax.add), "a": jax.device_put(work.a), "b": jax.device_put(work.b)}
        yield Contender("JAX", "add(a, b).block_until_ready()", names, work.is_sum)


def new_buffers(peers: Peers) -> Iterator[Contender]:
    """The kernel meets 1,024 sets of buffers in turn, which is more than rlxbuf remembers."""
    work = Addition()

    def entry(name: str, callee: str, view: Callable[[Array], Any], **names: Any) -> Contender:
        contender = work.entry(name, f"{callee}(item, b, out)", view, **names)
        contender.feed = [view(work.a) for _ in range(1024)]
        return contender

    yield entry("rlxbuf", "kernel.run", rb.wrap, kernel=adders.PROGRAM.compile())
    if tvm_ffi := peers.load("tvm-ffi"):
        yield entry("tvm-ffi", "add", tvm_ffi.from_dlpack, add=adders.for_tvm_ffi(tvm_ffi))


def raw_pointers(peers: Peers) -> Iterator[Contender]:
    work, statement = Addition(), f"add(a, b, out, {COUNT})"
    yield work.ours(rb.wrap)
    if cffi := peers.load("cffi"):
        module = adders.for_cffi(cffi)
        yield work.entry("cffi", statement, lambda x: module.ffi.cast("float *", x.ctypes.data), add=module.lib.add)
    if ctypes := peers.load("ctypes"):
        # Without argtypes, ready-made parameters pass unconverted.
        names = {"add": adders.for_ctypes(ctypes), "n": ctypes.c_int64.from_param(COUNT)}
        yield work.entry("ctypes", "add(a, b, out, n)", lambda x: ctypes.c_void_p.from_param(x.ctypes.data), **names)


def numpy_arrays(peers: Peers) -> Iterator[Contender]:
    work = Addition()
    yield work.ours(np.asarray)
    if numba := peers.load("numba"):
        yield work.entry("numba", "add(a, b, out)", np.asarray, add=adders.for_numba(numba))
    if tvm_ffi := peers.load("tvm-ffi"):
        yield work.entry("tvm-ffi", "add(a, b, out)", np.asarray, add=adders.for_tvm_ffi(tvm_ffi))
    if peers.load("NumPy"):
        yield work.entry("NumPy", "add(a, b, out)", np.asarray, add=np.add)


def torch_tensors(peers: Peers) -> Iterator[Contender]:
    if not (torch := peers.load("PyTorch")):
        return
    work = Addition()
    yield work.ours(torch.from_numpy)
    yield work.entry("PyTorch", "add(a, b, out=out)", torch.from_numpy, add=torch.add)
    if tvm_ffi := peers.load("tvm-ffi"):
        yield work.entry("tvm-ffi", "add(a, b, out)", torch.from_numpy, add=adders.for_tvm_ffi(tvm_ffi))


def dispatch(peers: Peers, *, view: Callable[[Array], Any]) -> Iterator[Contender]:
    work, outputs = Addition(), rb.Outputs()
    inputs = [view(work.a), view(work.b)]
    names = {"backend": rb.backend(), "program": adders.PROGRAM, "inputs": inputs, "outputs": outputs}
    statement = "backend.dispatch_f32_into(program, inputs, outputs)"
    yield Contender("rlxbuf", statement, names, lambda _: work.is_sum(outputs[0]))
    if peers.load("NumPy"):
        yield work.entry("NumPy", "add(a, b, out)", np.asarray, add=np.add)


def replay(peers: Peers, *, fused: bool) -> Iterator[Contender]:
    """Each kernel adds `b` to the result of the one before."""
    sums, b = floats((CHAIN + 1, COUNT), 1), floats(COUNT, 2)
    expected = np.cumsum([sums[0], *[b] * CHAIN], axis=0)
    entry = partial(Contender, check=lambda _: np.array_equal(sums, expected), prepare=partial(sums[1:].fill, np.nan))
    kernel = adders.PROGRAM.compile()
    with rb.capture() as schedule:
        for k in range(CHAIN):
            kernel.run(rb.wrap(sums[k]), rb.wrap(b), rb.wrap(sums[k + 1]))
    yield entry("rlxbuf", "schedule.replay()", {"schedule": schedule})
    if not fused and (wp := peers.load("Warp")):
        step, *rows = (wp.array(array, copy=False, device="cpu") for array in (b, *sums))
        with wp.ScopedCapture(device="cpu") as capture:
            for k in range(CHAIN):
                wp.launch(adders.for_warp(wp), COUNT, [rows[k], step, rows[k + 1]], device="cpu")
        yield entry(
            "Warp", "launch(graph)", {"launch": wp.capture_launch, "graph": capture.graph, "kept": (step, rows)}
        )
    if fused and (numba := peers.load("numba")):

        def add_all(sums: Array, b: Array) -> None:
            for k in range(CHAIN):
                for i in range(b.size):
                    sums[k + 1, i] = sums[k, i] + b[i]

        yield entry("numba", "add_all(sums, b)", {"add_all": numba.njit(add_all), "sums": sums, "b": b})


row = partial(Row, "Kernel calls")
ROWS = [
    row("`kernel.run`, three 16-float buffers", own_arrays),
    row("calling the program itself on them", partial(own_arrays, is_direct=True)),
    row("`kernel.run` on other buffers at each call", new_buffers),
    row("`kernel.run` against unchecked pointers", raw_pointers),
    row("`kernel.run` on NumPy arrays", numpy_arrays),
    row("`kernel.run` on PyTorch tensors", torch_tensors),
    row("`dispatch_f32_into`, three 16-float buffers", partial(dispatch, view=rb.wrap)),
    row("`dispatch_f32_into` on NumPy arrays", partial(dispatch, view=np.asarray)),
    row("`replay` of ten kernels", partial(replay, fused=False)),
    row("`replay` of ten against one fused function", partial(replay, fused=True)),
]
