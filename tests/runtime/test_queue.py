"""Ops on a stream, and inside another library's capture of it."""

import numpy as np
import pytest
from runtime.support import Lender, add, blocks_fall_to, foreign, ints, pinned, stall, values

import rlxbuf as rb

both_kinds_of_stream = pytest.mark.parametrize("blocking", [False, True], ids=["non-blocking", "blocking"])


def launch(cu, other, graph, handle, times=1):
    executable = other.instantiate(graph)
    for _ in range(times):
        assert cu.cuGraphLaunch(executable, handle) == (0,)
    assert cu.cuStreamSynchronize(handle) == (0,)


@pytest.mark.parametrize(("start", "count"), [(0, 1), (1, 2), (1, 70), (3, 40_000)])
def test_a_fill_writes_exactly_its_view_at_any_alignment(cuda, start, count):
    x, expected = rb.zeros(count + 8, rb.i16, cuda), np.zeros(count + 8, np.int16)
    x[start : start + count].fill(0x0102)
    expected[start : start + count] = 0x0102
    assert np.array_equal(x.to_host().numpy(), expected)


@pytest.mark.parametrize(
    ("dtype", "count", "value"),
    [(rb.f32, 5000, 0), (rb.u8, 3, 7), (rb.i4, 33, -1), (rb.u4, 1, 0), (rb.struct("Big", v=(rb.u8, 5000)), 2, 0)],
    ids=str,
)
def test_a_recorded_fill_with_one_byte_needs_no_memset_node(cuda, dtype, count, value):
    expected, x = rb.empty(count, dtype), rb.empty(count, dtype, cuda)
    value = ([value] * 5000,) if dtype.fields else value
    expected.fill(value)
    (x if dtype.bits == 4 else x.view(rb.u8)).fill(5)
    with rb.capture(cuda) as step:
        x.fill(value)
    step.replay()
    assert x.to_host().host_bytes() == expected.host_bytes()


def test_a_record_too_large_for_a_launch_is_refused(cuda):
    largest, larger = (rb.zeros(2, rb.struct("Big", v=(rb.i32, n)), cuda) for n in (960, 961))
    largest.fill((list(range(960)),))
    assert values(largest.view(rb.i32)) == 2 * list(range(960))
    with pytest.raises(rb.DTypeError, match="may take 3840 bytes, and this takes 3844"):
        larger.fill((list(range(961)),))


def test_a_recorded_copy_is_split_below_the_drivers_pitch_limit(simulator):
    x, y = (rb.empty((2 << 30) + 1, rb.u8, "cuda") for _ in range(2))
    with rb.capture("cuda") as step:
        x.copy_from(y)
    # The build is stopped at its end, since the simulator would copy every byte.
    for nth in range(1, 99):
        simulator.fail_call(nth)
        before = simulator.calls("cuGraphAddMemcpyNode")
        with pytest.raises(rb.DeviceError):
            step.replay()
        if simulator.failed_call() == "cuGraphInstantiateWithFlags":
            break
    assert simulator.calls("cuGraphAddMemcpyNode") - before == 3


@both_kinds_of_stream
def test_eager_calls_and_replays_join_anothers_graph(cuda, cu, other, blocking):
    handle, side = other.stream(blocking=blocking), rb.Stream()
    stream, total, ones, host = foreign(handle), ints([0, 0, 0], cuda), ints([0, 0, 0], cuda), pinned([0, 0, 0])
    mask = rb.array([0, 0, 1], rb.u8, cuda)
    with rb.capture(cuda) as step:
        add(cuda).run(total, ones)
    stall(side)
    ones.fill(1, stream=side)
    built = rb.stats().cuda_graphs_built
    with other.capture(handle) as graphs:
        step.replay(2, stream=stream)
        add(cuda).run(total, rb.full(3, 10, rb.i32, cuda, stream=stream), stream=stream)
        rb.reset_lanes(total, -1, mask, stream=stream)
        total[:2].copy_from(total[1:], stream=stream)
        host.copy_from(total.astype(rb.i32, "saturate", stream=stream), stream=stream)
    assert (values(total), rb.stats().cuda_graphs_built) == ([0, 0, 0], built)
    launch(cu, other, graphs[0], handle, times=2)
    assert host.tolist() == values(total) == [11, -1, -1]


@both_kinds_of_stream
def test_a_foreign_array_can_be_an_argument_in_anothers_capture(cuda, cu, other, blocking):
    handle, total, theirs = other.stream(blocking=blocking), ints([1], cuda), Lender(ints([2], cuda))
    with other.capture(handle) as graphs:
        add(cuda).run(total, theirs, stream=foreign(handle))
    del theirs
    launch(cu, other, graphs[0], handle)
    assert values(total) == [3]


@pytest.mark.parametrize("replayed", [False, True], ids=["eager", "replayed"])
def test_our_buffers_live_exactly_as_long_as_anothers_graph(cuda, cu, other, replayed):
    from cudasim.harness import Mode, ok

    handle, total = other.stream(), ints([0], cuda)
    before, x = rb.stats().live_blocks, ints([5], cuda)
    with rb.capture(cuda) as step:
        add(cuda).run(total, x)
    ok(cu.cuStreamBeginCapture(handle, Mode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    if replayed:
        step.replay(stream=foreign(handle))
    else:
        add(cuda).run(total, x, stream=foreign(handle))
    del x, step
    graph = ok(cu.cuStreamEndCapture(handle))
    executable = ok(cu.cuGraphInstantiate(graph, 0))
    ok(cu.cuGraphDestroy(graph))
    rb.release_pool()
    assert rb.stats().live_blocks == before + 1
    ok(cu.cuGraphLaunch(executable, handle))
    ok(cu.cuGraphExecDestroy(executable))
    ints([-9], cuda)
    assert blocks_fall_to(before)
    assert values(total) == [5]


@both_kinds_of_stream
def test_refusals_and_queries_leave_anothers_capture_valid(cuda, other, blocking):
    handle, side = other.stream(blocking=blocking), rb.Stream()
    stream, x, small = foreign(handle), ints([1], cuda), rb.zeros(1, rb.u8, cuda)
    earlier, event = rb.zeros(1, rb.i32, cuda, stream=stream), side.record()
    with rb.capture(cuda) as step:
        x.fill(0)
    with other.capture(handle) as graphs:
        for call in (lambda: small.cast_from(x, stream=stream), lambda: x.to_host(stream=stream)):
            with pytest.raises(rb.CaptureError, match="would have to wait for its result"):
                call()
        with pytest.raises(rb.CaptureError, match="last used on a stream that another library's capture now blocks"):
            earlier.fill(0, stream=side)
        with pytest.raises(rb.CaptureError, match="at most 1048576 ops go into"):
            step.replay(2**62, stream=stream)
        with pytest.raises(rb.CaptureError, match="profile waits for the stream"):
            step.profile(stream=stream)
        side.synchronize()
        assert event.done()
        assert event.elapsed(event) == 0
        rb.empty(1, rb.u8, cuda), rb.empty(1, rb.u8, pinned=True)
    assert len(graphs) == 1


@both_kinds_of_stream
def test_an_export_of_pending_work_leaves_anothers_capture_valid(cuda, other, blocking):
    handle, side, x = other.stream(blocking=blocking), rb.Stream(), ints([1], cuda)
    stall(side)
    x.fill(2, stream=side)
    with other.capture(handle) as graphs:
        capsule = x.__dlpack__()
        if blocking:
            with pytest.raises(rb.CaptureError, match="blocks the stream that would copy"):
                x.__dlpack__(copy=True)
    assert len(graphs) == 1
    assert other.download(x.ptr, 1, np.int32).tolist() == [2]
    del capsule


def test_waiting_for_our_own_stream_while_another_library_captures_it_is_refused(cuda, other):
    stream = rb.Stream()
    with other.capture(stream.__cuda_stream__()[1]), pytest.raises(rb.CaptureError, match="host cannot wait"):
        stream.synchronize()


def test_a_checked_cast_does_not_depend_on_the_stream_of_the_one_before(cuda, other):
    handle, side = other.stream(), rb.Stream()
    x, small = ints([1], cuda), rb.zeros(1, rb.u8, cuda)
    x.copy().astype(rb.u8, stream=foreign(handle))
    with other.capture(handle):
        small.cast_from(x, stream=side)
    assert values(small) == [1]


def test_a_peer_copy_is_refused_in_anothers_capture(two_devices, other):
    handle = other.stream()
    x, y = (ints([1], device) for device in two_devices)
    with other.capture(handle), pytest.raises(rb.CaptureError, match="copy between two devices"):
        x.copy_from(y, stream=foreign(handle))


def test_default_stream_work_during_a_blocking_capture_says_what_to_do(cuda, other):
    handle, x = other.stream(blocking=True), ints([1], cuda)
    with other.capture(handle, ends_with=901):
        with pytest.raises(rb.CaptureError, match="conflicts with another library's.*pass the capturing stream"):
            x.fill(0)
        with pytest.raises(rb.CaptureError, match="has been invalidated"):
            x.fill(0, stream=foreign(handle))
    assert values(x) == [1]
