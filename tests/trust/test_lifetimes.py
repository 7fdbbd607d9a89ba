"""Nothing is kept for the life of the process without need."""

import gc
import pickle
import sys
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import pytest

import rlxbuf as rb


def growth(work, rounds):
    """The bytes that Python holds more after ``rounds`` calls than after as many before them."""
    tracemalloc.start()
    try:
        sizes = []
        for first in 0, rounds:
            for k in range(first, first + rounds):
                work(k)
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    return sizes[1] - sizes[0]


ROUND_TRIPS = {
    "numpy": lambda x: rb.wrap(x.numpy()),
    "a slice": lambda x: rb.wrap(x.numpy()[1:].reshape(-1)),
    "asarray": lambda x: rb.wrap(np.asarray(x)),
    "memoryview": lambda x: rb.wrap(x.as_f32()),
    "from_dlpack": lambda x: rb.from_dlpack(x.numpy()),
    "DLPack both ways": lambda x: rb.from_dlpack(np.from_dlpack(x)),
}


@pytest.mark.parametrize("trip", ROUND_TRIPS)
@pytest.mark.parametrize("owner", ["rlxbuf", "NumPy"])
def test_wrapping_our_own_memory_again_and_again_keeps_only_its_owner(trip, owner):
    if (trip, owner) == ("DLPack both ways", "NumPy"):
        pytest.skip("a DLPack consumer does not show what it holds")
    held = [rb.full(5000, 7, rb.f32) if owner == "rlxbuf" else rb.wrap(np.full(5000, 7, "f4"))]
    assert growth(lambda _: held.append(ROUND_TRIPS[trip](held.pop())), 2000) < 20_000
    rb.full(5000, 0, rb.f32), np.zeros(5000, "f4")  # these would take the memory if it had been freed
    assert set(held[0].tolist()) == {7}


def test_an_array_that_is_not_ours_is_kept_even_at_an_address_that_was():
    np.from_dlpack(rb.zeros(4, rb.f32))
    array = np.zeros(4, "f4")
    alive, buffer = weakref.ref(array), rb.wrap(array)
    del array
    assert alive().ctypes.data == buffer.ptr


@pytest.mark.parametrize(
    "make",
    [
        lambda k: rb.struct("Outer", inner=rb.struct("Inner", **{f"f{k}": rb.f32})),
        lambda k: rb.wrap(np.zeros(1, [(f"f{k}", "f4")])).numpy(),
        lambda k: rb.sparse_bsr(rb.f32, k + 1, 2),
        lambda k: pickle.loads(pickle.dumps(rb.struct("Row", v=(rb.u8, k + 1)))),
    ],
)
def test_dropped_types_are_freed(make):
    assert growth(make, 512) < 40_000


def test_equal_records_stay_equal_while_either_lives():
    first = rb.struct("Point", x=rb.f32)
    second = rb.struct("Point", x=rb.f32)
    del first
    assert second == rb.struct("Point", x=rb.f32) != rb.struct("Point", y=rb.f32)


def constant(value):
    return rb.Program("constant", [rb.Out("y", rb.i32, 1)], body=f"y[i] = {value};")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_code_is_unloaded_with_its_last_kernel_or_schedule():
    def loaded():
        return {line.split()[5] for line in Path("/proc/self/maps").read_text().splitlines() if "/kernel-" in line}

    gc.collect()
    before, y = loaded(), rb.zeros(1, rb.i32)
    with rb.capture() as step:
        constant(41).compile().run(y)
    twin = constant(41).compile()
    assert len(loaded() - before) == 1
    del twin
    step.replay()
    del step
    assert (y[0], loaded() - before) == (41, set())


def test_device_code_is_unloaded_after_its_queued_work(simulator):
    y = rb.zeros(1, rb.i32, "cuda")
    gc.collect()
    rb.synchronize()
    before = simulator.live_handles()["modules"]
    with rb.capture("cuda") as step:
        constant(42).compile("cuda").run(y)
    rb.synchronize()
    step.replay()
    del step
    assert simulator.live_handles()["modules"] == before + 1
    rb.synchronize()
    assert (y.to_host()[0], simulator.live_handles()["modules"]) == (42, before)
