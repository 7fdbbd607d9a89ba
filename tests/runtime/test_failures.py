"""Each driver call is failed in turn, through every kind of operation."""

import gc
import itertools

import pytest
from runtime.support import Lender, add, foreign, ints, pinned, values

import rlxbuf as rb

# A scenario puts what it makes in `keep`, so that no destructor runs inside it, and returns what it computed.


def allocation(keep):
    return values(keep(rb.full(2, 258, rb.i32, "cuda"))) == [258, 258]


def streams_and_events(keep):
    first, second = keep(rb.Stream()), keep(rb.Stream())
    start, x = keep(first.record()), keep(rb.zeros(2, rb.i32, "cuda", stream=first))
    add("cuda").run(x, keep(ints([1, 2], "cuda")), stream=keep(foreign(second.__cuda_stream__()[1])))
    end = keep(second.record())
    first.wait(end)
    first.synchronize()
    return end.elapsed(start) >= 0 and end.done() and bool(x.device.name) and values(x) == [1, 2]


def pinned_transfers(keep):
    host, x, stream = keep(pinned([1, 2])), keep(ints([3, 4], "cuda")), keep(rb.Stream())
    x[:1].copy_from(host[1:])
    host.copy_from(x, stream=stream)
    return host.tolist() == [2, 4]


def casts_and_scratch(keep):
    x = keep(ints([1, 2, 3], "cuda"))
    x[1:].copy_from(x[:2])
    return values(keep(x.astype(rb.u8))) == [1, 1, 2]


def replay(keep):
    x, host, stream = keep(ints([0, 0], "cuda")), keep(pinned([0, 0])), keep(rb.Stream())
    mask = keep(ints([0, 1], "cuda"))
    with keep(rb.capture("cuda")) as step:
        x.fill(0)
        rb.reset_lanes(x, 5, mask)
        host.copy_from(x)
    step.replay(2)
    step.replay(stream=stream)
    return host.tolist() == [0, 5]


def peer_copy(keep):
    return values(keep(keep(ints([1, 2], "cuda:0")).to_device("cuda:1"))) == [1, 2]


def exchange(keep):
    x = keep(ints([1, 2], "cuda"))
    stream = keep(rb.Stream())
    lent, imported = keep(rb.wrap(Lender(x), stream=stream)), keep(rb.from_dlpack(x, stream=stream))
    return values(lent) == values(imported) == [1, 2]


def clean_up(simulator):
    simulator.live_handles()  # waits for the destructors of user objects
    rb.release_pool()


def fail_each_call(simulator, cu, attempt):
    """Runs `attempt(nth)` until it makes fewer calls than that. Returns the names of the calls that were failed."""
    assert attempt(0) is None
    clean_up(simulator)
    handles, blocks, context = simulator.live_handles(), rb.stats().live_blocks, int(cu.cuCtxGetCurrent()[1])
    failed = set()
    for nth in itertools.count(1):
        try:
            name = attempt(nth)
        finally:
            simulator.fail_call(0)
        if name is None:
            return failed
        failed.add(name)
        clean_up(simulator)
        if simulator.live_handles() != handles:
            gc.collect()
            rb.release_pool()
        mode = cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode(0))[1]
        state = simulator.live_handles(), rb.stats().live_blocks, int(cu.cuCtxGetCurrent()[1]), int(mode)
        assert (*state, simulator.take_violations()) == (handles, blocks, context, 0, []), f"call {nth}, {name}"


def arm(simulator, nth):
    simulator.fail_call(nth or 1 << 40)


def must_raise_if_failed(simulator, work):
    try:
        assert work()
    except rb.DeviceError as error:
        assert "CUDA_ERROR_UNKNOWN (999)" in str(error)
        assert "Fix: " in str(error)
    else:
        assert simulator.failed_call() is None, "the failure was swallowed"


@pytest.mark.parametrize(
    ("scenario", "reaches"),
    [
        (allocation, "cuMemAllocFromPoolAsync cuLaunchKernel cuMemcpyAsync cuMemFreeAsync cuMemPoolTrimTo"),
        (streams_and_events, "cuStreamCreate cuStreamGetCtx cuStreamWaitEvent cuEventElapsedTime cuStreamDestroy"),
        (pinned_transfers, "cuMemHostAlloc cuEventSynchronize cuMemFreeHost cuEventDestroy"),
        (casts_and_scratch, "cuMemsetD8Async cuStreamSynchronize"),
        (replay, "cuGraphAddKernelNode cuGraphAddMemcpyNode cuGraphDestroy cuGraphExecDestroy"),
        (peer_copy, "cuMemcpyPeerAsync"),
        (exchange, "cuPointerGetAttribute cuEventQuery"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_failed_call_raises_or_is_retried_and_nothing_leaks(simulator, cu, scenario, reaches):
    def attempt(nth):
        kept = []
        arm(simulator, nth)
        must_raise_if_failed(simulator, lambda: scenario(lambda thing: kept.append(thing) or thing))
        kept.clear()
        if simulator.failed_call() is None:
            try:
                rb.release_pool()
            except rb.DeviceError as error:
                assert simulator.failed_call() in str(error)
        return simulator.failed_call()

    assert fail_each_call(simulator, cu, attempt) >= set(reaches.split())


def test_a_failed_call_in_anothers_capture_raises_and_nothing_leaks(simulator, cu):
    from cudasim.harness import Mode, ok

    def attempt(nth):
        stream, x, ones = rb.Stream(), ints([1, 2], "cuda"), ints([1, 1], "cuda")
        with rb.capture("cuda") as step:
            add("cuda").run(x, ones)
        handle, scratch = stream.__cuda_stream__()[1], []

        def work():
            step.replay(stream=stream)
            scratch.append(rb.empty(2, rb.i32, "cuda", stream=stream))
            scratch[0].copy_from(x, stream=stream)
            return True

        ok(cu.cuStreamBeginCapture(handle, Mode.CU_STREAM_CAPTURE_MODE_GLOBAL))
        arm(simulator, nth)
        try:
            must_raise_if_failed(simulator, work)
        finally:
            simulator.fail_call(0)
            ok(cu.cuGraphDestroy(ok(cu.cuStreamEndCapture(handle))))
        return simulator.failed_call()

    assert fail_each_call(simulator, cu, attempt) >= {"cuUserObjectCreate", "cuGraphRetainUserObject"}


def test_a_failed_call_during_first_use_raises_and_the_next_use_works(simulator, run_python):
    add("cuda")  # so that the children find the kernel in the caches
    printed = run_python("""
        import itertools, os, traceback, cudasim, rlxbuf as rb
        from cuda.bindings import driver
        from rlxbuf.toolchain import _nvrtc
        from runtime.support import add, values

        def use(kept):
            kept += [rb.zeros(1, rb.i32, "cuda")]
            kept += [rb.zeros(1, rb.i32, "cuda")]
            add("cuda").run(*kept[-2:])
            assert values(kept[-1]) == [0]

        def attempt(nth):
            kept = []
            cudasim.fail_call(nth)
            try:
                use(kept)
            except rb.DeviceError:
                print(cudasim.failed_call(), flush=True)
            else:
                assert cudasim.failed_call() is None, cudasim.failed_call()
                return 1
            use(kept)
            kept.clear()
            rb.release_pool()
            assert {kind: n for kind, n in cudasim.live_handles().items() if n} == {"modules": 1}
            assert cudasim.take_violations() == []
            return 0

        cudasim.activate(), _nvrtc.version()
        for nth in itertools.count(1):
            if os.fork() == 0:
                try:
                    os._exit(attempt(nth))
                finally:
                    traceback.print_exc()
                    os._exit(2)
            if status := os.waitstatus_to_exitcode(os.wait()[1]):
                break
        assert status == 1
    """)
    reached = "cuInit cuDriverGetVersion cuDeviceGet cuDevicePrimaryCtxRetain cuMemPoolCreate cuModuleLoadData"
    assert set(printed.split()) >= set(reached.split())
