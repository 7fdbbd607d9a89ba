import pickle
import types
import weakref

import pytest
from runtime.support import add, foreign, ints, on_another_thread, pinned, stall, values

import rlxbuf as rb

PER_THREAD = foreign(2)


def test_events_mark_and_time_a_streams_work(device):
    stream = rb.Stream(device)
    start = stream.record()
    x = rb.full(4, 3, rb.i32, device, stream=stream)
    end = stream.record()
    rb.Stream(device).wait(end)
    assert end.elapsed(start) >= 0
    end.synchronize()
    stream.synchronize()
    assert (start.done(), end.done(), values(x)) == (True, True, [3] * 4)
    assert (repr(stream), repr(end)) == (f"<Stream on {stream.device}>", f"<Event on {rb.Device(device)}>")


def test_an_event_is_not_done_while_work_is_queued(simulator):
    stream = rb.Stream()
    rb.zeros(4, rb.i32, "cuda", stream=stream)
    assert not stream.record().done()


@pytest.mark.parametrize("waiter", ["cpu", "cuda"])
def test_wait_orders_a_stream_after_an_event(cuda, waiter):
    host, first, second = pinned([0, 0]), rb.Stream(), rb.Stream(waiter)
    view = host.numpy()
    stall(first)
    host.copy_from(rb.full(2, 7, rb.i32, cuda, stream=first), stream=first)
    second.wait(first.record())
    second.synchronize()
    assert view.tolist() == [7, 7]


def test_streams_and_events_refuse_misuse(cuda):
    stream = rb.Stream()
    with pytest.raises(rb.DeviceError, match="events are on cpu and cuda:0"):
        stream.record().elapsed(rb.Stream("cpu").record())
    with pytest.raises(rb.DeviceError, match="CPU stream has no CUDA handle"):
        rb.Stream("cpu").__cuda_stream__()
    with pytest.raises(TypeError, match="cannot be created directly"):
        rb.Event()
    for call in (stream.wait, stream.record().elapsed):
        with pytest.raises(TypeError, match="Event"):
            call(None)
    for thing in (stream, stream.record(), rb.capture()):
        with pytest.raises(TypeError, match="pickle"):
            pickle.dumps(thing)


def described(reply):
    return types.SimpleNamespace(__cuda_stream__=lambda: reply)


@pytest.mark.parametrize(
    ("stream", "error", "message"),
    [
        (1, TypeError, "must be a Stream or have __cuda_stream__, got int"),
        (described(5), TypeError, "must be a Stream"),
        (described((1, 1)), TypeError, "must be a Stream"),
        *[(described((0, bad)), ValueError, "no CUDA stream handle") for bad in (-1, 3, 2**64, 1.0, True, None)],
    ],
)
def test_a_bad_stream_changes_nothing(cuda, stream, error, message):
    x = ints([1], cuda)
    with pytest.raises(error, match=message):
        x.fill(2, stream=stream)
    assert values(x) == [1]


@pytest.mark.parametrize("attribute", ["cuda_stream", "ptr"], ids=["older torch", "older CuPy"])
def test_a_stream_from_before_the_protocol_carries_our_work(cuda, other, attribute):
    handle, x = other.stream(), ints([1], cuda)
    with other.capture(handle) as graphs:
        x.fill(2, stream=type("ExternalStream", (), {attribute: int(handle)})())
    assert (len(graphs), values(x)) == (1, [1])


def test_other_objects_with_a_ptr_are_no_streams(cuda):
    x = ints([1], cuda)
    for wrong in (x, type("Event", (), {"ptr": x.ptr})()):
        with pytest.raises(TypeError, match="must be a Stream"):
            x.fill(2, stream=wrong)


def test_cuda_streams_are_refused_for_cpu_work(cuda):
    with pytest.raises(rb.DeviceError, match="stream is on cuda:0, but the work is on cpu"):
        ints([1], "cpu").fill(2, stream=rb.Stream())
    with pytest.raises(rb.DeviceError, match="CUDA stream was given for work on the cpu"):
        ints([1], "cpu").fill(2, stream=foreign(1))


def test_a_foreign_stream_of_another_device_is_refused(two_devices):
    far = rb.Stream(two_devices[1])
    with pytest.raises(rb.DeviceError, match="does not belong to the primary context of cuda:0"):
        rb.zeros(1, rb.i32, two_devices[0], stream=foreign(far.__cuda_stream__()[1]))


def test_work_is_ordered_between_every_two_kinds_of_stream(cuda, other):
    kinds = [None, rb.Stream(), PER_THREAD, foreign(0), foreign(other.stream()), foreign(other.stream(blocking=True))]
    total, ones = ints([0, 0], cuda), ints([1, 1], cuda)
    for writer in kinds:
        for reader in kinds:
            stall(kinds[1])
            total.fill(5, stream=writer)
            add(cuda).run(total, ones, stream=reader)
            seen = total.copy(stream=writer)
            total[0:1].fill(0, stream=reader)
            assert (values(seen), values(total)) == ([6, 6], [0, 6])


def test_each_threads_own_stream_follows_the_others(cuda):
    x, ones = ints([0], cuda), ints([1], cuda)
    add(cuda).run(x, ones, stream=PER_THREAD)
    on_another_thread(lambda: add(cuda).run(x, ones, stream=PER_THREAD))
    host = pinned([0])
    host.copy_from(x, stream=PER_THREAD)
    assert on_another_thread(host.tolist) == [2]


def test_work_on_one_stream_adds_no_waits(simulator):
    stream = rb.Stream()
    x, ones = (rb.full(2, 1, rb.i32, "cuda", stream=stream) for _ in range(2))
    waits = ("cuStreamWaitEvent", "cuStreamSynchronize", "cuCtxSynchronize")
    before = list(map(simulator.calls, waits))
    for each in (stream, foreign(stream.__cuda_stream__()[1])):
        add("cuda").run(x, ones, stream=each)
    assert list(map(simulator.calls, waits)) == before
    del x, ones, each  # before the stream, which the stand-in does not keep alive


def test_a_buffer_keeps_the_foreign_stream_that_last_used_it(cuda):
    class Theirs:
        def __init__(self):
            self.__cuda_stream__ = rb.Stream().__cuda_stream__

    stream = Theirs()
    x, alive = rb.full(2, 4, rb.i32, cuda, stream=stream), weakref.ref(stream)
    del stream
    assert alive() is not None
    assert values(x) == [4, 4]
    assert alive() is None


def test_only_an_event_can_be_waited_for_or_measured_from(device):
    stream = rb.Stream(device)
    for call in (stream.wait, stream.record().elapsed):
        with pytest.raises(TypeError, match="an Event was expected, got NoneType. Fix:"):
            call(None)
