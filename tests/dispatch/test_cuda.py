import pytest

import rlxbuf as rb

STEP = rb.Program(
    "step",
    [rb.In("a", rb.u8, "n"), rb.InOut("x", rb.u8, "n", (5, 10)), rb.Out("y", rb.u8, "n", (3, 3))],
    body="x[i] += a[i];",
)
QUIET = rb.Program("quiet", [rb.Out("y", rb.u8, 4, (0, 0))], body="y[i] = 1;")
WAITS = ("cuStreamSynchronize", "cuEventSynchronize", "cuCtxSynchronize")


def run(backend, outputs, size=16, **options):
    backend.dispatch_into(STEP, [bytes(range(size)), bytes([1] * size)], outputs, **options)
    return [slot.tolist() for slot in outputs]


def test_only_the_inputs_and_the_planned_window_cross_the_bus(cuda):
    before = rb.stats()
    assert run(rb.backend(cuda), rb.Outputs(), 100) == [[6, 7, 8, 9, 10], []]
    assert rb.stats().bytes_to_device - before.bytes_to_device == 200
    assert rb.stats().bytes_to_host - before.bytes_to_host == 8


@pytest.mark.parametrize("call", [run, lambda backend, outputs: backend.dispatch_into(QUIET, [], outputs)])
def test_a_dispatch_waits_once(simulator, call):
    backend, outputs = rb.backend("cuda"), rb.Outputs()
    call(backend, outputs)
    before = sum(map(simulator.calls, WAITS))
    call(backend, outputs)
    assert sum(map(simulator.calls, WAITS)) - before == 1


def test_scratch_and_staging_serve_smaller_calls_and_grow_for_larger_ones(cuda):
    backend, outputs = rb.backend(cuda), rb.Outputs()
    run(backend, outputs, 100)
    before = rb.stats().allocations
    assert run(backend, outputs, 10)[0] == [6, 7, 8, 9, 10]
    assert rb.stats().allocations == before
    assert run(backend, outputs, 250)[0] == [6, 7, 8, 9, 10]
    assert rb.stats().allocations == before + 2


def test_one_backend_may_change_streams(cuda):
    class Foreign:
        stream = rb.Stream(cuda)
        __cuda_stream__ = stream.__cuda_stream__

    backend, outputs = rb.backend(cuda), rb.Outputs()
    for stream in (rb.Stream(cuda), None, Foreign(), rb.Stream(cuda)):
        assert run(backend, outputs, stream=stream)[0] == [6, 7, 8, 9, 10]


def test_a_pinned_input_is_read_after_the_transfer_that_fills_it(cuda, device):
    backend, outputs, pinned = rb.backend(device), rb.Outputs(), rb.zeros(16, rb.u8, pinned=True)
    program = rb.Program("same", [rb.InOut("x", rb.u8, "n")], body="")
    for value in (3, 4):
        pinned.copy_from(rb.full(16, value, rb.u8, cuda), stream=rb.Stream(cuda))
        backend.dispatch_into(program, [pinned], outputs)
        assert outputs[0].tolist() == [value] * 16


def test_device_inputs_are_refused(cuda, device):
    inputs = [bytes(16), rb.zeros(16, rb.u8, cuda)]
    for call in (rb.backend(device).dispatch, rb.backend(device).dispatch_bytes):
        with pytest.raises(rb.DeviceError, match=r"argument 2 'x'.*is on cuda:0.*rb.array"):
            call(STEP, inputs)


def test_a_stream_must_be_on_the_backends_device(cuda):
    with pytest.raises(rb.DeviceError, match="stream is on cuda:0, but the work is on cpu"):
        run(rb.backend(), rb.Outputs(), stream=rb.Stream(cuda))


def test_a_second_init_moves_the_backend(cuda):
    backend, outputs = rb.backend(), rb.Outputs()
    run(backend, outputs)
    backend.__init__(cuda)
    before = rb.stats().bytes_to_host
    assert run(backend, outputs)[0] == [6, 7, 8, 9, 10]
    assert rb.stats().bytes_to_host == before + 8


def test_a_stream_that_another_library_captures_is_refused(cuda):
    from cuda.bindings import driver

    backend, outputs, stream = rb.backend(cuda), rb.Outputs(), rb.Stream(cuda)
    run(backend, outputs)
    handle = stream.__cuda_stream__()[1]
    assert driver.cuCtxPushCurrent(driver.cuStreamGetCtx(handle)[1]) == (0,)
    assert driver.cuStreamBeginCapture(handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL) == (0,)
    try:
        with pytest.raises(rb.CaptureError, match="another library is capturing this stream, and a dispatch waits"):
            run(backend, outputs, stream=stream)
    finally:
        status, graph = driver.cuStreamEndCapture(handle)
        driver.cuGraphDestroy(graph)
        driver.cuCtxPopCurrent()
    assert status == 0


def test_a_driver_failure_at_any_point_leaves_the_backend_usable(simulator):
    backend, outputs = rb.backend("cuda"), rb.Outputs()
    run(backend, outputs)
    before = simulator.calls()
    run(backend, outputs)
    failures = 0
    for point in range(1, simulator.calls() - before + 1):
        simulator.fail_call(point)
        try:
            backend.dispatch_into(STEP, [bytes(16), bytes(16)], outputs)
        except rb.DeviceError:
            failures += 1
        finally:
            simulator.fail_call(0)
        assert run(backend, outputs)[0] == [6, 7, 8, 9, 10]
    assert failures > 5
