"""Allocation, views, small copies and DLPack exchange."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import rlxbuf as rb
from bench.data import MI, aligned, floats
from bench.peers import Peers
from bench.results import Row
from bench.timing import Contender

PAGE = 4096


def small_block(function: str, peers: Peers) -> Iterator[Contender]:
    def is_right(made: Any) -> bool:
        data = (made.numpy() if hasattr(made, "numpy") else np.asarray(memoryview(made))).tobytes()
        return len(data) == 256 and (function == "empty" or not any(data))

    entry = partial(Contender, check=is_right)
    yield entry("rlxbuf", "make(64, f32)", {"make": getattr(rb, function), "f32": rb.f32})
    if peers.load("NumPy"):
        yield entry("NumPy", "make(64, f32)", {"make": getattr(np, function), "f32": np.dtype(np.float32)})
    if numkong := peers.load("NumKong"):
        yield entry("NumKong", "make(64)", {"make": getattr(numkong, function)})
    if ctypes := peers.load("ctypes"):
        yield entry("ctypes", "make()", {"make": ctypes.c_float * 64})
    if cffi := peers.load("cffi"):
        ffi = cffi.FFI()
        names = {"make": ffi.new, "floats": ffi.typeof("float[64]")}
        yield Contender("cffi", "make(floats)", names, lambda made: is_right(ffi.buffer(made)))
    if torch := peers.load("PyTorch"):
        yield entry("PyTorch", "make(64)", {"make": getattr(torch, function)})
    if function == "empty" and (pyarrow := peers.load("pyarrow")):
        yield entry("pyarrow", "make(256)", {"make": pyarrow.allocate_buffer})


def large_block(peers: Peers) -> Iterator[Contender]:
    size = 64 * MI
    ones = np.ones(size // PAGE, np.uint8)
    shared = {"size": size, "ones": ones, "store": np.positive, "frombuffer": np.frombuffer, "byte": ones.dtype}

    def entry(name: str, array: str, **names: Any) -> Contender:
        return Contender(name, f"store(ones, {array}[::{PAGE}])", shared | names, partial(np.array_equal, ones))

    yield entry("rlxbuf", "frombuffer(make(size, u8), byte)", make=rb.empty, u8=rb.u8)
    if peers.load("NumPy"):
        yield entry("NumPy", "make(size, byte)", make=np.empty)
    if pyarrow := peers.load("pyarrow"):
        yield entry("pyarrow", "frombuffer(make(size), byte)", make=pyarrow.allocate_buffer)
    if numkong := peers.load("NumKong"):
        yield entry("NumKong", "frombuffer(make(size, dtype='uint8'), byte)", make=numkong.empty)
    if torch := peers.load("PyTorch"):
        yield entry("PyTorch", "make(size, dtype=u8).numpy()", make=torch.empty, u8=torch.uint8)


def view(kind: str, peers: Peers) -> Iterator[Contender]:
    values = floats(64)
    raw = values.view(np.uint8)
    expected = {"view": values, "reshape": values.reshape(8, 8), "slice": values[8:24]}[kind]
    source = raw if kind == "view" else values

    def is_right(made: Any) -> bool:
        array = np.asarray(made)
        return np.array_equal(array, expected) and array.ctypes.data == expected.ctypes.data

    def entry(name: str, x: Any, f32: Any = None, **own: str) -> Contender:
        usual = {"view": "x.view(f32)", "reshape": "x.reshape((8, 8))", "slice": "x[8:24]"}
        return Contender(name, (usual | own)[kind], {"x": x, "f32": f32}, is_right)

    yield entry("rlxbuf", rb.wrap(source), rb.f32)
    if peers.load("memoryview"):
        x = (values if kind == "slice" else raw).data
        yield entry("memoryview", x, view="x.cast('f')", reshape="x.cast('f', (8, 8))")
    if peers.load("NumPy"):
        yield entry("NumPy", source, values.dtype, reshape="x.reshape(8, 8)")
    if torch := peers.load("PyTorch"):
        yield entry("PyTorch", torch.from_numpy(source), torch.float32, reshape="x.view(8, 8)")
    if kind != "view" and (numkong := peers.load("NumKong")):
        yield entry("NumKong", numkong.from_pointer(values.ctypes.data, 64, "f32", owner=values))


def copy(peers: Peers) -> Iterator[Contender]:
    src, dst = floats(64), aligned(64)
    entry = partial(Contender, check=lambda _: np.array_equal(dst, src), prepare=partial(dst.fill, np.nan))
    yield entry("rlxbuf", "dst.copy_from(src)", {"dst": rb.wrap(dst), "src": rb.wrap(src)})
    if peers.load("memoryview"):
        yield entry("memoryview", "dst[whole] = src", {"dst": dst.data, "src": src.data, "whole": slice(None)})
    if peers.load("NumPy"):
        yield entry("NumPy", "dst[...] = src", {"dst": dst, "src": src})
    if torch := peers.load("PyTorch"):
        yield entry("PyTorch", "dst.copy_(src)", {"dst": torch.from_numpy(dst), "src": torch.from_numpy(src)})


def decode(nbytes: int, peers: Peers, *, against_memcpy: bool = False) -> Iterator[Contender]:
    data, dst = floats(nbytes // 4).tobytes(), aligned(nbytes // 4)
    entry = partial(Contender, check=lambda _: dst.tobytes() == data, prepare=partial(dst.fill, np.nan))
    yield entry("rlxbuf", "dst.decode_from(data)", {"dst": rb.wrap(dst), "data": data})
    if against_memcpy or peers.load("memoryview"):
        names = {"dst": dst.view(np.uint8).data, "data": data, "whole": slice(None)}
        yield entry("memcpy" if against_memcpy else "memoryview", "dst[whole] = data", names)
    if against_memcpy:
        return
    if peers.load("NumPy"):
        names = {"dst": dst, "data": data, "frombuffer": np.frombuffer, "f32": dst.dtype}
        yield entry("NumPy", "dst[...] = frombuffer(data, f32)", names)
    if cffi := peers.load("cffi"):
        ffi = cffi.FFI()
        names = {"move": ffi.memmove, "dst": ffi.from_buffer(dst), "data": data, "size": nbytes}
        yield entry("cffi", "move(dst, data, size)", names)


def dlpack_import(peers: Peers) -> Iterator[Contender]:
    values = floats(64)

    def entry(name: str, module: Any) -> Contender:
        names = {"from_dlpack": module.from_dlpack, "x": values}
        return Contender(name, "from_dlpack(x)", names, lambda made: np.shares_memory(np.asarray(made), values))

    yield entry("rlxbuf", rb)
    for name in ("NumPy", "PyTorch"):
        if module := peers.load(name):
            yield entry(name, module)


class Exported:
    """Hands a ready capsule to a consumer."""

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **_: object) -> object:
        return self.capsule


def dlpack_export(peers: Peers) -> Iterator[Contender]:
    values = floats(64)

    def is_right(capsule: object) -> bool:
        producer: Any = Exported(capsule)
        return np.shares_memory(np.from_dlpack(producer), values)

    statement = "x.__dlpack__(max_version=(1, 0))"
    yield Contender("rlxbuf", statement, {"x": rb.wrap(values)}, is_right)
    if peers.load("NumPy"):
        yield Contender("NumPy", statement, {"x": values}, is_right)
    if torch := peers.load("PyTorch"):
        yield Contender("PyTorch", statement, {"x": torch.from_numpy(values)}, is_right)


row = partial(Row, "Memory")
ROWS = [
    row("`empty`, 256 B", partial(small_block, "empty")),
    row("`zeros`, 256 B", partial(small_block, "zeros")),
    row("`empty`, 64 MiB, each page touched", large_block),
    row("`view`", partial(view, "view")),
    row("`reshape`", partial(view, "reshape")),
    row("slice", partial(view, "slice")),
    row("`copy_from`, 256 B", copy),
    row("`decode_from`, 64 B", partial(decode, 64)),
    row("`decode_from`, 1 MiB, against `memcpy`", partial(decode, MI, against_memcpy=True)),
    row("`from_dlpack`", dlpack_import),
    row("`__dlpack__`", dlpack_export),
]
