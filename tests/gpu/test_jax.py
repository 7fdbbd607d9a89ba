"""Exchange with JAX, which works on streams of its own. Needs hardware."""

import pytest
from runtime.support import add, ints, stall, values

import rlxbuf as rb


@pytest.mark.parametrize("name", ["bool", "int32", "float16", "bfloat16", "float32"])
def test_jax_takes_our_values_after_our_stream(jax, name):
    x, ours = rb.zeros((2, 3), rb.dtype(name), "cuda"), rb.Stream()
    x.fill(1)  # compiles the kernel, which would outlast the delay
    x.fill(0)
    stall(ours)
    x.fill(1, stream=ours)
    array = jax.numpy.from_dlpack(x)
    assert (array.dtype.name, array.astype("float32").tolist()) == (name, [[1] * 3] * 2)


@pytest.mark.parametrize("borrow", [rb.wrap, rb.from_dlpack])
def test_our_work_waits_for_jax_and_shares_its_memory(jax, borrow):
    count = jax.jit(lambda x: jax.lax.fori_loop(0, 2000, lambda _, y: y[::-1] + 1, x))
    array = count(jax.numpy.zeros(1 << 20, "int32"))
    x = borrow(array, stream=rb.Stream())
    assert (values(x[:2]), x.device, x.ptr) == ([2000, 2000], "cuda:0", array.unsafe_buffer_pointer())


def test_a_dropped_array_outlives_our_queued_work(jax):
    total, ours, array = ints([0] * 256, "cuda"), rb.Stream(), jax.numpy.full(256, 3, "int32")
    stall(ours)
    add("cuda").run(total, array, stream=ours)
    del array
    jax.numpy.full(256, 9, "int32").block_until_ready()
    assert values(total) == [3] * 256
