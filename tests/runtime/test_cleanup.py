import gc
import weakref

import pytest
from buffer.foreign import CUDA, Flags, table_producer
from runtime.support import Lender, add, foreign, ints, on_another_thread, pinned, stall, values

import rlxbuf as rb


def one_of_everything(stream):
    """Objects whose destructors make every kind of release, all with work queued on the stream."""
    x, exported, host = ints([1, 2], "cuda"), ints([1, 2], "cuda"), pinned([3, 4])
    borrowed, ours = rb.wrap(Lender(ints([5, 6], "cuda"))), rb.Stream()
    with rb.capture("cuda") as step:
        x.copy_from(host)
        add("cuda").run(x, borrowed)
        add("cuda").run(x, exported)
    step.replay(stream=stream)
    return [step, exported.__dlpack__(), ours, ours.record()]


def test_a_buffer_dropped_while_another_stream_reads_it_keeps_its_values(cuda):
    x, seen, reader = ints([1, 2], cuda), ints([0, 0], cuda), rb.Stream()
    stall(reader)
    seen.copy_from(x, stream=reader)
    del x
    assert values(ints([9, 9], cuda)) == [9, 9]
    assert values(seen) == [1, 2]


def test_a_pinned_source_may_be_dropped_during_its_upload(cuda):
    x, stream = ints([0, 0], cuda), rb.Stream()
    stall(stream)
    x.copy_from(pinned([1, 2]), stream=stream)
    pinned([9, 9])
    assert values(x) == [1, 2]


@pytest.mark.parametrize("export", ["ptr", "dlpack", "interface"])
def test_exported_memory_outlives_its_consumers_queued_work(cuda, cu, other, export):
    x, seen, theirs = ints([1, 2], cuda), pinned([0, 0]), rb.Stream()
    address = {
        "ptr": lambda x: x.ptr,
        "dlpack": lambda x: rb.from_dlpack(x).ptr,
        "interface": lambda x: x.__cuda_array_interface__["data"][0],
    }[export](x)
    rb.synchronize()
    stall(theirs)
    assert cu.cuMemcpyAsync(seen.ptr, address, 8, theirs.__cuda_stream__()[1]) == (0,)
    del x
    assert values(ints([9, 9], cuda)) == [9, 9]
    theirs.synchronize()
    assert seen.tolist() == [1, 2]


def test_the_owner_of_borrowed_memory_is_kept_until_our_work_ends(simulator):
    lender, seen, stream = Lender(ints([1, 2], "cuda")), ints([0, 0], "cuda"), rb.Stream()
    alive = weakref.ref(lender)
    seen.copy_from(lender, stream=stream)
    del lender
    assert alive() is not None
    stream.synchronize()
    assert alive() is None
    assert values(seen) == [1, 2]


def test_borrowed_memory_that_we_never_used_is_returned_at_once(cuda):
    lender = Lender(ints([1, 2], cuda))
    alive = weakref.ref(lender)
    assert rb.wrap(lender).ptr == lender.buffer.ptr
    del lender
    assert alive() is None


def test_a_loop_over_borrowed_memory_holds_few_owners(simulator):
    x, total, alive = ints([1], "cuda"), ints([0], "cuda"), weakref.WeakSet()
    for _ in range(300):
        lender = Lender(x)
        alive.add(lender)
        add("cuda").run(total, lender)
    assert len(alive) < 20
    assert values(total) == [300]


@pytest.mark.parametrize(("calls", "length", "most"), [(1200, 1, 72), (40, 1 << 23, 9)], ids=["count", "bytes"])
def test_a_loop_far_ahead_of_the_device_holds_a_bounded_number_of_owners(simulator, calls, length, most):
    first = rb.Program("first", [rb.InOut("total", rb.i32, 1), rb.In("x", rb.i32, "n")], body="total[0] += x[0];")
    x, total, kernel = rb.zeros(length, rb.i32, "cuda"), ints([0], "cuda"), first.compile("cuda")
    x[:1].fill(1)
    alive, held = weakref.WeakSet(), []
    with simulator.lagging():
        for _ in range(calls):
            alive.add(lender := Lender(x))
            kernel.run(total, lender)
            held.append(len(alive))
    assert most // 2 < max(held) <= most
    assert values(total) == [calls]


@pytest.mark.parametrize("on_its_stream", [True, False])
def test_a_torch_argument_is_returned_at_once_only_from_torchs_current_stream(simulator, on_its_stream):
    x, total, theirs = ints([1], "cuda"), ints([0], "cuda"), rb.Stream()
    tensor = type("Tensor", (Flags, table_producer(stream=theirs.__cuda_stream__()[1])), {})
    argument, stream = tensor(x.ptr, (1,), (0, 32, 1), device=(CUDA, 0)), theirs if on_its_stream else rb.Stream()
    total.fill(0, stream=stream)
    rb.synchronize()
    with simulator.lagging():
        events = simulator.calls("cuEventRecord")
        add("cuda").run(total, argument, stream=stream)
        assert (argument.exported, argument.deleted) == (1, on_its_stream)
        assert (simulator.calls("cuEventRecord") == events) == on_its_stream
    stream.synchronize()
    assert (argument.deleted, values(total)) == (1, [1])


def test_everything_can_be_dropped_on_a_thread_without_a_context(cuda, cu):
    before, things = rb.stats().live_blocks, one_of_everything(rb.Stream())
    assert on_another_thread(lambda: (things.clear(), int(cu.cuCtxGetCurrent()[1]))[1]) == 0
    rb.release_pool()
    assert rb.stats().live_blocks == before


@pytest.mark.parametrize("blocking", [False, True], ids=["non-blocking", "blocking"])
@pytest.mark.parametrize("last_used_on", ["legacy", "ours", "capturing"])
@pytest.mark.parametrize("drop", [lambda clear: clear(), on_another_thread], ids=["same thread", "other thread"])
def test_everything_can_be_dropped_during_anothers_capture(cuda, other, blocking, last_used_on, drop):
    handle = other.stream(blocking=blocking)
    things = one_of_everything({"legacy": None, "ours": rb.Stream(), "capturing": foreign(handle)}[last_used_on])
    with other.capture(handle) as graphs:
        drop(things.clear)
        rb.stats()
    assert len(graphs) == 1


def test_frees_never_wait_for_the_device(simulator):
    things = one_of_everything(rb.Stream())
    waits = ("cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize", "cuMemFreeHost")
    before = list(map(simulator.calls, waits))
    things.clear()
    assert list(map(simulator.calls, waits)) == before


def test_a_schedule_in_a_cycle_is_collected(cuda):
    class Holder(rb.Schedule):
        pass

    before = rb.stats().live_blocks
    with Holder(cuda) as step:
        rb.empty(4, rb.i32, cuda).fill(0)
    step.replay(stream=rb.Stream())
    step.cycle = step
    del step
    gc.collect()
    assert rb.stats().live_blocks == before


@pytest.mark.parametrize("ending", ["", "atexit.register(things.clear)", "cudasim.fail_call(1, 4); things.clear()"])
def test_exit_is_silent_with_everything_alive_and_work_queued(cuda, run_python, ending):
    printed = run_python(f"""
        import atexit, os, cudasim, rlxbuf as rb
        from runtime.test_cleanup import one_of_everything
        os.dup2(1, 2)
        things = one_of_everything(rb.Stream())
        if cudasim.is_simulated() or "cudasim" not in {ending!r}:
            {ending or "pass"}
        print("end")
    """)
    assert printed == "end"
