import asyncio
import contextvars
import ctypes
import gc
import itertools
import os
import sys
import threading
import weakref

import numpy as np
import pytest
from runtime.support import add, ints, on_another_thread, pinned, stall, values

import rlxbuf as rb

NATIVE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def native_kernel(function):
    return rb.Program("callback", [rb.InOut("x", rb.i32, "n")], native=NATIVE(lambda *_: function())).compile()


def counter(device):
    total, ones = ints([0], device), ints([1], device)
    with rb.capture(device) as step:
        add(device).run(total, ones)
    return step, total


def test_ops_are_recorded_not_run_and_replay_in_order(device):
    x, y, wide = ints([1, 1, 1], device), ints([0, 0, 0], device), rb.zeros(3, rb.i64, device)
    mask = rb.array([False, True, False], device=device)
    with rb.capture(device) as step:
        y.fill(2)
        add(device).run(x, y)
        rb.reset_lanes(x, 9, mask)
        y[1:].copy_from(x[:2])
        wide.cast_from(y)
    assert step.ops == ["fill", "kernel", "reset_lanes", "copy", "cast"]
    assert (step.device, repr(step)) == (x.device, f"<Schedule of 5 ops on {x.device}>")
    step.replay(0)
    assert (values(x), values(wide)) == ([1, 1, 1], [0, 0, 0])
    step.replay(np.int64(2))
    assert (values(x), values(wide)) == ([5, 9, 5], [2, 5, 9])


def test_an_overlapping_copy_replays_as_memmove(device):
    x = ints([1, 2, 3, 4], device)
    with rb.capture(device) as step:
        x[1:].copy_from(x[:3])
    step.replay(2)
    assert values(x) == [1, 1, 1, 2]


def test_scalars_are_frozen_and_contents_are_not(device):
    record = rb.struct("Row", v=(rb.i32, 5))
    x, y, rows, value = ints([1], device), ints([0], device), rb.zeros(1, record, device), [1, 2, 3, 4, 5]
    with rb.capture(device) as step:
        y.copy_from(x)
        rows.fill((value,))
    value[0] = 0
    x.fill(2)
    step.replay()
    assert (values(y), values(rows.view(rb.i32))) == ([2], [1, 2, 3, 4, 5])


AT_ONCE = {
    "zeros": lambda x, host: rb.zeros(2, rb.i32, x.device),
    "full": lambda x, host: rb.full(2, 1, rb.i32, x.device),
    "array": lambda x, host: rb.array([1], device=x.device),
    "decode": lambda x, host: rb.decode(b"abcd", rb.i32),
    "copy": lambda x, host: x.copy(),
    "astype": lambda x, host: x.astype(rb.i64),
    "to_host": lambda x, host: x.to_host(copy=True),
    "tolist": lambda x, host: host.tolist(),
    "item": lambda x, host: host[:1].item(),
    "getitem": lambda x, host: host[0],
    "setitem": lambda x, host: host.__setitem__(0, 5),
    "decode_from": lambda x, host: host.decode_from(bytes(8)),
    "foreign argument": lambda x, host: x.copy_from(np.zeros(2, np.int32)),
    "stream": lambda x, host: x.fill(0, stream=rb.Stream(x.device)),
    "nested capture": lambda x, host: rb.capture(x.device).__enter__(),
}


@pytest.mark.parametrize("call", AT_ONCE.values(), ids=AT_ONCE)
def test_what_cannot_be_recorded_is_refused_and_the_capture_goes_on(device, call):
    x, host = ints([1, 2], device), ints([1, 2], "cpu")
    with rb.capture(device) as step:
        with pytest.raises(rb.CaptureError, match=r"(record|captur).* Fix: "):
            call(x, host)
        x[1:].fill(0)
    step.replay()
    assert (step.ops, values(x), host.tolist()) == (["fill"], [1, 0], [1, 2])


def test_views_wrap_and_empty_are_allowed_in_a_capture(device):
    host, array = ints([1, 2], "cpu"), np.zeros(2, np.int32)
    with rb.capture(device) as step:
        fresh = rb.empty(4, rb.i32, device)
        fresh.reshape((2, 2))[1].view(rb.u32).fill(3)
        assert (len(host.numpy()), len(host.as_i32()), rb.wrap(array).size) == (2, 2, 2)
    step.replay()
    assert values(fresh[2:]) == [3, 3]


def test_a_capture_refuses_memory_that_its_device_cannot_replay(cuda):
    x, host = ints([1], cuda), ints([1], "cpu")
    with rb.capture(cuda) as step:
        with pytest.raises(rb.CaptureError, match="host memory that is not pinned"):
            x.copy_from(host)
        with pytest.raises(rb.CaptureError, match="work on cpu cannot be recorded in a capture on cuda:0"):
            host.fill(0)
    with rb.capture(), pytest.raises(rb.DeviceError, match="work on cuda:0 cannot be recorded in a capture on cpu"):
        step.replay()
    assert step.ops == []


def test_a_peer_copy_cannot_be_recorded(two_devices):
    x, y = (ints([1], device) for device in two_devices)
    with rb.capture(x.device), pytest.raises(rb.CaptureError, match="copy between two devices"):
        x.copy_from(y)


def test_a_schedule_replays_only_after_one_complete_block(device):
    step = rb.capture(device)
    with pytest.raises(rb.CaptureError, match="has not ended"):
        step.replay()
    with step, pytest.raises(rb.CaptureError, match="has not ended"):
        step.replay()
    with pytest.raises(rb.CaptureError, match="recorded only once"), step:
        pass
    with pytest.raises(KeyError), rb.capture(device) as broken:
        raise KeyError
    with pytest.raises(rb.CaptureError, match="its block raised"):
        broken.replay()
    assert values(rb.zeros(1, rb.u8, device)) == [0]


@pytest.mark.parametrize(
    ("times", "error", "message"),
    [(-1, ValueError, "negative"), (2**63, ValueError, "too large"), (1.0, TypeError, "integer")],
)
def test_a_bad_count_runs_nothing(device, times, error, message):
    step, total = counter(device)
    with pytest.raises(error, match=message):
        step.replay(times)
    assert values(total) == [0]


def test_an_empty_schedule_returns_at_once(device):
    with rb.capture(device) as nothing:
        pass
    nothing.replay(2**63 - 1)
    with rb.capture(device) as outer:
        nothing.replay(2**63 - 1)
    assert outer.ops == []


def test_a_replay_inside_a_capture_is_recorded_and_outlives_its_schedule(device):
    inner, total = counter(device)
    with rb.capture(device) as outer:
        inner.replay(3)
        with pytest.raises(rb.CaptureError, match="at most 1048576 ops"):
            inner.replay(2**62)
    del inner
    assert (outer.ops, values(total)) == (["kernel"] * 3, [0])
    outer.replay(2)
    assert values(total) == [6]


@pytest.mark.skipif(sys.platform != "linux" or "LD_PRELOAD" in os.environ, reason="needs malloc to heed RLIMIT_AS")
def test_a_nested_replay_that_runs_out_of_memory_records_nothing(run_python):
    printed = run_python("""
        import resource, rlxbuf as rb
        rows = rb.zeros(1, rb.struct("Row", v=(rb.i64, 4096)))
        with rb.capture() as inner:
            rows.fill((list(range(4096)),))
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (16 << 20), resource.getrlimit(resource.RLIMIT_AS)[1]))
        with rb.capture() as outer:
            inner.replay()
            try:
                inner.replay(10_000)
            except MemoryError as error:
                print(error)
        outer.replay()
        print(outer.ops, rows.view(rb.i64)[4095])
    """)
    assert printed.splitlines() == ["cannot record another op. Fix: free some memory.", "['fill'] 4095"]


def test_a_schedule_keeps_its_buffers_and_kernels_alive_and_no_longer(device):
    program = rb.Program("twice", [rb.Out("y", rb.i32, "n"), rb.In("x", rb.i32, "n")], body="y[i] = 2 * x[i];")
    y = ints([0], device)
    before, x = rb.stats().live_blocks, ints([21], device)
    with rb.capture(device) as step:
        program.compile(device).run(y, x)
    alive = weakref.ref(step)
    del x, program
    gc.collect()
    ints([-1], device)
    step.replay()
    del step
    assert (values(y), alive(), rb.stats().live_blocks) == ([42], None, before)


def test_a_capture_belongs_to_its_thread(device):
    x = ints([0], device)

    def beside():
        x.fill(5)
        step, total = counter(device)
        step.replay(2)
        return values(x), values(total)

    with rb.capture(device) as step:
        assert on_another_thread(beside) == ([5], [2])
    assert step.ops == []


def test_a_running_schedule_refuses_a_second_replay():
    started, finish = threading.Event(), threading.Event()
    with rb.capture() as step:
        native_kernel(lambda: started.set() or not finish.wait(60)).run(rb.empty(1, rb.i32))
    runner = threading.Thread(target=step.replay)
    runner.start()
    started.wait(60)
    try:
        with pytest.raises(rb.CaptureError, match="already running"):
            step.replay()
    finally:
        finish.set()
        runner.join()
    step.replay()


def test_a_failing_kernel_stops_the_replay_there_and_the_schedule_stays_usable():
    statuses, (inner, total) = iter([0, 0, -7, 0]), counter("cpu")
    with rb.capture() as step:
        native_kernel(lambda: next(statuses)).run(total)
        inner.replay()
    with pytest.raises(rb.KernelError, match="'callback' returned status -7") as caught:
        step.replay(10)
    assert (caught.value.status, values(total)) == (-7, [2])
    step.replay()
    assert values(total) == [3]


def test_ctrl_c_from_another_thread_stops_a_long_replay_between_steps(device, run_python):
    printed = run_python(f"""
        import _thread, signal, threading, time, rlxbuf as rb
        from runtime.support import add, ints, values
        signal.signal(signal.SIGINT, signal.default_int_handler)
        a, b, ones = (ints([value], {device!r}) for value in (0, 0, 1))
        with rb.capture({device!r}) as step:
            add({device!r}).run(a, ones)
            add({device!r}).run(b, ones)

        def interrupt():
            while True:
                time.sleep(0.001)
                try:
                    step.replay(0)
                except rb.CaptureError:
                    return _thread.interrupt_main()

        threading.Thread(target=interrupt).start()
        try:
            while True:
                try:
                    step.replay(2**62)
                except rb.CaptureError:  # the other thread's probe was running
                    pass
        except KeyboardInterrupt:
            step.replay()
            print(values(a) == values(b) != [1])
    """)
    assert printed == "True"


def test_one_graph_serves_all_sixteen_masks(device):
    state, mask, before = ints([[0, 0]] * 4, device), rb.zeros(4, rb.u8, device), rb.stats().cuda_graphs_built
    with rb.capture(device) as step:
        state.fill(1)
        rb.reset_lanes(state, 7, mask)
    for bits in 2 * list(itertools.product([0, 1], repeat=4)):
        mask.copy_from(rb.array(bits, rb.u8))
        step.replay()
        assert values(state) == [[7, 7] if bit else [1, 1] for bit in bits]
    assert rb.stats().cuda_graphs_built - before == (device == "cuda")


def test_the_steady_state_allocates_and_transfers_nothing(device):
    x, small = ints([1, 2, 3], device), rb.zeros(3, rb.u8, device)

    def recordable():
        x[1:].copy_from(x[:2])
        rb.reset_lanes(x, 1, x)

    with rb.capture(device) as step:
        recordable()
    for _ in range(2):
        before = rb.stats()
        for _ in range(5):
            step.replay()
            recordable()
            small.cast_from(x)
    assert rb.stats() == before


def test_a_cuda_replay_is_one_launch_a_step(simulator):
    step, total = counter("cuda")
    step.replay()
    before = simulator.calls("cuGraphLaunch"), simulator.calls()
    step.replay(100)
    assert simulator.calls("cuGraphLaunch") - before[0] == 100
    assert simulator.calls() - before[1] <= 103
    assert values(total) == [101]


def test_replays_are_ordered_with_work_on_other_streams(cuda):
    step, total = counter(cuda)
    first, second = rb.Stream(), rb.Stream()
    stall(first)
    total.fill(10, stream=first)
    step.replay(2, stream=second)
    step.replay(stream=first)
    del step
    assert values(total) == [13]


@pytest.mark.parametrize("on_stream", [False, True])
def test_recorded_transfers_are_counted_and_waited_for(cuda, on_stream):
    up, down, x, total = pinned([1, 2]), pinned([0]), ints([0, 0], cuda), ints([0, 0], cuda)
    with rb.capture(cuda) as inner:
        x.copy_from(up)
        add(cuda).run(total, x)
        down.copy_from(total[1:])
    with rb.capture(cuda) as step:
        inner.replay(2)
    view, before = down.numpy(), rb.stats()
    step.replay(3, stream=rb.Stream() if on_stream else None)
    assert (down if on_stream else view).tolist() == [12]
    assert rb.stats().bytes_to_device - before.bytes_to_device == 48
    assert rb.stats().bytes_to_host - before.bytes_to_host == 24


def test_times_must_be_an_integer():
    with rb.capture() as schedule:
        pass
    with pytest.raises(TypeError, match="times needs an integer, got float. Fix:"):
        schedule.replay(1.5)


@pytest.mark.parametrize("starts_inside", [False, True])
def test_a_capture_belongs_to_its_asyncio_task(starts_inside):
    mine, theirs = ints([0], "cpu"), ints([0], "cpu")

    async def beside():
        theirs.fill(5)
        with rb.capture() as own:
            await asyncio.sleep(0)
            theirs.fill(6)
        await asyncio.to_thread(theirs.copy_from, theirs)
        return values(theirs), own.ops

    async def main():
        other = None if starts_inside else asyncio.create_task(beside())
        with rb.capture() as step:
            result = await (other or asyncio.create_task(beside()))
            contextvars.copy_context().run(mine.fill, 1)
        return result, step.ops

    assert asyncio.run(main()) == (([5], ["fill"]), ["fill"])
    assert values(mine) == [0]


def test_a_capture_around_an_event_loop_records_its_tasks():
    async def fill():
        x.fill(1)

    x = ints([0], "cpu")
    with rb.capture() as step:
        asyncio.run(fill())
    assert (step.ops, values(x)) == (["fill"], [0])


def test_each_op_knows_its_lanes_and_what_it_does_to_each_operand(device):
    state, save, row = (rb.zeros(shape, rb.f32, device) for shape in [(2, 5, 3), (2, 5, 3), (2, 3)])
    mask, packed = rb.zeros(5, rb.u8, device), rb.zeros(5, rb.u4, device)
    params = [rb.Out("y", rb.u8, "n"), rb.Scalar("k", rb.u8), rb.In("x", rb.f32, (2, 3))]
    with rb.capture(device) as schedule:
        packed.fill(1)
        save.copy_from(state)
        mask.cast_from(packed)
        rb.reset_lanes(state, row, mask, axis=1, save=save)
        rb.Program("set", params, body="y[i] = k;").compile(device).run(mask, 1, row)

    def uses(access, buffer, lane_bits):
        return access, buffer.ptr, buffer.nbytes, lane_bits

    assert [schedule._operands(k) for k in range(5)] == [
        (5, [uses("writes", packed, 4)]),
        (120, [uses("writes", save, 8), uses("reads", state, 8)]),
        (5, [uses("writes", mask, 8), uses("reads", packed, 4)]),
        (5, [uses("reads", mask, 8), uses("updates", state, 96), uses("reads", row, 0), uses("updates", save, 96)]),
        (5, [uses("writes", mask, 0), uses("reads", row, 0)]),
    ]
