"""Exchange with torch on side streams, and inside torch.cuda.graph. Needs hardware."""

import pytest
from runtime.support import add, blocks_fall_to, ints, pinned, stall, values

import rlxbuf as rb

CYCLES = 100_000_000  # long enough for a missing wait to show


@pytest.mark.parametrize("name", ["bool", "int64", "float16", "bfloat16", "float32", "float8_e4m3fn"])
def test_memory_and_dtype_are_shared_both_ways(torch, name):
    x = rb.full((2, 3), 1, rb.dtype(name), "cuda")
    tensor = torch.from_dlpack(x)
    assert (tensor.data_ptr(), tensor.dtype, tensor.float().tolist()) == (x.ptr, getattr(torch, name), [[1] * 3] * 2)
    back = rb.wrap(tensor)
    assert (back.ptr, back.dtype, back.shape, back.device) == (x.ptr, x.dtype, x.shape, x.device)


def test_torchs_side_stream_waits_for_ours(torch):
    x, ours = ints([0, 0], "cuda"), rb.Stream()
    stall(ours)
    x.fill(7, stream=ours)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert torch.from_dlpack(x).tolist() == [7, 7]


@pytest.mark.parametrize("borrow", [rb.wrap, rb.from_dlpack])
@pytest.mark.parametrize("on_stream", [False, True])
def test_our_work_waits_for_torchs_side_stream(torch, borrow, on_stream):
    stream = rb.Stream() if on_stream else None
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros(2, dtype=torch.int32, device="cuda")
        torch.cuda._sleep(CYCLES)
        tensor.fill_(7)
        x = borrow(tensor, stream=stream)
    assert x.to_host(stream=stream).tolist() == [7, 7]


def test_a_torch_stream_can_carry_our_work(torch):
    side, ones, kernel = torch.cuda.Stream(), ints([1, 1], "cuda"), add("cuda")
    with torch.cuda.stream(side):
        tensor = torch.zeros(2, dtype=torch.int32, device="cuda")
        torch.cuda._sleep(CYCLES)
        tensor.fill_(5)
        kernel.run(tensor, ones, stream=side)
        assert (tensor * 2).tolist() == [12, 12]


def test_a_dropped_tensor_outlives_our_queued_work(torch):
    seen, ours = ints([0] * 256, "cuda"), rb.Stream()
    tensor = torch.full((256,), 3, dtype=torch.int32, device="cuda")
    stall(ours)
    seen.copy_from(tensor, stream=ours)
    del tensor
    torch.full((256,), 9, dtype=torch.int32, device="cuda")
    assert values(seen) == [3] * 256


def test_a_dropped_buffer_outlives_torchs_queued_work(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.from_dlpack(ints([3] * 256, "cuda"))
        torch.cuda._sleep(CYCLES)
        seen = tensor.clone()
        del tensor
        rb.full(256, 9, rb.i32, "cuda")
        assert seen.tolist() == [3] * 256


def test_pinned_memory_is_exported_as_cpu_memory(torch):
    torch.cuda.init()  # until then it calls nothing pinned
    tensor = torch.from_dlpack(pinned([1, 2]))
    assert (tensor.device.type, tensor.is_pinned(), tensor.tolist()) == ("cpu", True, [1, 2])


def test_replays_and_eager_calls_join_a_torch_graph_which_keeps_our_buffers(torch):
    before, kernel = rb.stats().live_blocks, add("cuda")
    tensor = torch.zeros(2, dtype=torch.int32, device="cuda")
    ones, mask = ints([1, 1], "cuda"), ints([0, 1], "cuda")
    with rb.capture("cuda") as step:
        kernel.run(rb.wrap(tensor), ones)
        rb.reset_lanes(rb.wrap(tensor), 0, mask)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        stream = torch.cuda.current_stream()
        step.replay(2, stream=stream)
        tensor.mul_(10)
        kernel.run(tensor, ones, stream=stream)
    del step, ones, mask
    rb.release_pool()
    assert (tensor.tolist(), rb.stats().live_blocks) == ([0, 0], before + 2)
    graph.replay()
    graph.replay()
    assert tensor.tolist() == [231, 1]
    del graph
    assert blocks_fall_to(before)


def test_frees_and_allocations_leave_a_torch_graph_valid(torch):
    tensor, x, host, side = torch.zeros(1, device="cuda"), ints([1], "cuda"), pinned([1]), rb.Stream()
    with rb.capture("cuda") as step:
        x.copy_from(host)
    step.replay(stream=side)
    borrowed = rb.wrap(torch.ones(1, device="cuda"))
    things = [step, x, host, side, side.record(), torch.from_dlpack(ints([1], "cuda")), borrowed, borrowed.copy()]
    del step, x, host, side, borrowed
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        things.clear()
        rb.stats()
        rb.empty(4, rb.u8, "cuda", stream=torch.cuda.current_stream())
        tensor.add_(1)
    graph.replay()
    assert tensor.item() == 1


@pytest.mark.parametrize("on_torchs_stream", [True, False])
def test_a_loop_that_runs_ahead_of_the_card_holds_few_tensors(torch, on_torchs_stream):
    total, stream = rb.zeros(1 << 22, rb.i32, "cuda"), None if on_torchs_stream else rb.Stream()
    kernel = add("cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.cuda._sleep(10 * CYCLES)
    for k in range(300):
        kernel.run(total, torch.full((1 << 22,), k, dtype=torch.int32, device="cuda"), stream=stream)
    assert torch.cuda.max_memory_allocated() - before <= (2 if on_torchs_stream else 20) * total.nbytes
    assert values(total[-1:]) == [sum(range(300))]
