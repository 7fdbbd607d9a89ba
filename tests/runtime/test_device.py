import copy
import pickle

import numpy as np
import pytest
from runtime.support import add, ints, on_another_thread, pinned, stall, values

import rlxbuf as rb


def test_a_device_is_a_singleton_that_equals_its_str(device):
    found, label = rb.Device(device), "cpu" if device == "cpu" else "cuda:0"
    assert (str(found), repr(found), found.kind) == (label, f"Device({label!r})", device)
    assert found.index == (None if device == "cpu" else 0)
    assert found.name
    assert found == label
    assert found != 0
    assert {found: 1}[label] == 1
    assert found is rb.Device(label) is rb.Device(found) is pickle.loads(pickle.dumps(found)) is copy.deepcopy(found)


@pytest.mark.parametrize(
    "name", ["gpu", "CPU", "cpu:0", "cuda:", "cuda:-1", "cuda:\u0661", "cuda:" + "9" * 99, 0, None]
)
def test_other_spellings_are_no_device(name):
    with pytest.raises(rb.DeviceError, match='is no device. Fix: pass "cpu"'):
        rb.Device(name)


def test_device_takes_one_positional_argument():
    for call in (rb.Device, lambda: rb.Device("cuda", 0), lambda: rb.Device.__new__(rb.Device)):
        with pytest.raises(TypeError, match="one positional argument"):
            call()


def test_devices_lists_the_cpu_and_every_card(cuda):
    count = len(rb.devices()) - 1
    assert rb.cuda_available()
    assert rb.devices() == ["cpu", *(f"cuda:{k}" for k in range(count))]
    with pytest.raises(rb.DeviceError, match=f"no device cuda:{count}: the driver sees {count}"):
        rb.zeros(1, rb.u8, f"cuda:{count}")


def test_a_thread_without_a_context_works_and_is_left_without_one(cuda, cu):
    def work():
        x = ints([1, 2], cuda)
        add(cuda).run(x, ints([10, 20], cuda), stream=rb.Stream())
        result = values(x)
        del x
        return result, int(cu.cuCtxGetCurrent()[1])

    assert on_another_thread(work) == ([11, 22], 0)


def test_work_on_one_device_leaves_anothers_context_current(two_devices, other, cu):
    x = ints([1, 2], two_devices[1])
    add(two_devices[1]).run(x, x.copy())
    assert values(x) == [2, 4]
    assert int(cu.cuCtxGetCurrent()[1]) == int(other.context)


def test_a_peer_copy_follows_work_on_both_devices_and_is_no_host_transfer(two_devices):
    first, second = two_devices
    here, there = rb.Stream(first), rb.Stream(second)
    x, before = rb.zeros(4, rb.i32, first), rb.stats()
    stall(here)
    x.fill(5, stream=here)
    y = x.to_device(second, stream=there)
    x.fill(6, stream=here)
    assert (rb.stats().bytes_to_device, rb.stats().bytes_to_host) == (before.bytes_to_device, before.bytes_to_host)
    assert (y.device, values(y), values(x)) == (second, [5] * 4, [6] * 4)


@pytest.mark.parametrize("own_stream", [False, True])
def test_the_source_of_a_peer_copy_outlives_it(two_devices, own_stream):
    first, second = two_devices
    y = rb.full(4, 5, rb.i32, first).to_device(second, stream=rb.Stream(second) if own_stream else None)
    assert values(rb.full(4, 9, rb.i32, first)) == [9] * 4
    assert values(y) == [5] * 4


def test_one_pinned_buffer_serves_two_devices(two_devices):
    host = pinned([1, 2])
    x, y = (rb.zeros(2, rb.i32, device) for device in two_devices)
    x.copy_from(host, stream=rb.Stream(x.device))
    y.fill(7)
    host.copy_from(y, stream=rb.Stream(y.device))
    assert (host.tolist(), values(x)) == ([7, 7], [1, 2])


def test_a_stream_of_another_device_is_refused(two_devices):
    x = rb.zeros(1, rb.i32, two_devices[0])
    with pytest.raises(rb.DeviceError, match="stream is on cuda:1, but the work is on cuda:0"):
        x.fill(1, stream=rb.Stream(two_devices[1]))
    assert values(x) == [0]


def test_a_card_without_memory_pools_is_refused(cuda, run_python):
    printed = run_python("""
        import ctypes, rlxbuf as rb
        from rlxbuf.runtime import _bindings
        silent, find = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0), _bindings.addresses
        fake = {"cuDeviceGetAttribute": ctypes.cast(silent, ctypes.c_void_p).value}
        _bindings.addresses = lambda names, version: list(map(fake.get, names, find(names, version)))
        try:
            rb.empty(1, rb.u8, "cuda")
        except rb.DeviceError as error:
            print(error)
    """)
    assert printed.startswith("cuda:0 has no stream-ordered memory pools. Fix: ")


def test_a_source_without_the_kernel_is_refused(cuda):
    source = rb.CudaSource("namespace { __global__ void hidden(int *x, int64_t n) {} }")
    with pytest.raises(rb.ProgramError, match="defines no kernel called 'hidden'"):
        rb.Program("hidden", [rb.Out("x", rb.i32, "n")], cuda=source).compile(cuda)


def test_an_empty_shape_goes_through_every_operation(cuda):
    x = rb.array(np.zeros((0, 3), np.int32), device=cuda)
    x.fill(3)
    add(cuda).run(x.reshape(0), x.copy().reshape(0))
    rb.reset_lanes(x, 1, rb.zeros(0, rb.bool, cuda))
    rb.reset_lanes(x, 1, rb.full(3, True, rb.bool, cuda), axis=1)
    with rb.capture(cuda) as step:
        x.fill(3)
    step.replay()
    assert x.astype(rb.u8).to_host().shape == rb.from_dlpack(x).shape == x.__cuda_array_interface__["shape"] == (0, 3)


@pytest.mark.parametrize("read", [bytes, memoryview, np.asarray, pickle.dumps])
def test_device_memory_is_never_read_implicitly(cuda, read):
    x = rb.zeros(2, rb.i32, cuda)
    with pytest.raises(rb.DeviceError, match=r"\.to_host\(\)"):
        read(x)
    assert "cuda:0" in repr(x)


def test_a_faulting_kernel_makes_every_later_call_ask_for_a_restart(cuda, run_python):
    printed = run_python("""
        import rlxbuf as rb
        x, stream, host = rb.zeros(1, rb.i32, "cuda"), rb.Stream(), rb.zeros(1, rb.i32, pinned=True)
        rb.Program("wild", [rb.Out("x", rb.i32, "n")], body="x[i + (1ll << 42)] = 1;").compile("cuda").run(x)
        for call in (rb.synchronize, x.to_host, stream.synchronize, rb.release_pool):
            try:
                call()
            except rb.DeviceError as error:
                print("Fix: restart the process" in str(error))
        del x, stream, host
        print(rb.stats().live_blocks, rb.full(1, 3, rb.i32).item())
        import cudasim
        assert not cudasim.is_simulated() or len(cudasim.take_violations()) == 1
    """)
    assert printed.split() == ["True"] * 4 + ["0", "3"]


def test_a_child_forked_after_host_only_use_can_use_cuda(cuda, run_python):
    printed = run_python("""
        import os, rlxbuf as rb
        rb.zeros(1 << 20, rb.i32).fill(1), rb.stats(), rb.synchronize(), rb.release_pool()
        if os.fork() == 0:
            print(rb.zeros(2, rb.i32, "cuda").to_host().tolist(), flush=True)
            os._exit(0)
        print(os.wait()[1])
    """)
    assert printed == "[0, 0]\n0"


def test_a_child_forked_after_cuda_use_gets_errors_and_frees_nothing(cuda, run_python):
    printed = run_python("""
        import os, sys, cudasim, rlxbuf as rb
        calls = cudasim.calls if cudasim.is_simulated() else int
        x, stream, host = rb.zeros(2, rb.i32, "cuda"), rb.Stream(), rb.zeros(2, rb.i32, pinned=True)
        event = stream.record()
        with rb.capture("cuda") as step:
            x.fill(0)
        step.replay()
        sys.unraisablehook = print
        if os.fork() == 0:
            before = calls()
            for call in (x.to_host, x.copy, step.replay, event.done, rb.Stream, lambda: rb.Device("cuda")):
                try:
                    call()
                except rb.DeviceError as error:
                    print("does not survive fork" in str(error) and "spawn" in str(error))
            del x, stream, host, event, step, call
            rb.release_pool(), rb.stats()
            print(rb.cuda_available(), calls() - before, rb.full(1, 3, rb.i32).item())
            sys.exit(0)
        print(os.wait()[1], x.to_host().tolist())
    """)
    assert printed.splitlines() == ["True"] * 6 + ["False 0 3", "0 [0, 0]"]


def test_a_buffers_device_equals_the_name_it_was_made_with(device):
    assert rb.empty(1, rb.u8, device).device == device
    assert all(other != "cuda" for other in rb.devices()[2:]) and rb.Device("cpu") != "cuda"


def test_an_array_on_the_second_card_makes_no_context_on_the_first(two_devices, run_python):
    printed = run_python("""
        import types, rlxbuf as rb
        from cuda.bindings import driver as cu
        cu.cuInit(0)
        cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(1)[1])
        interface = {"shape": (4,), "typestr": "<i4", "data": (int(cu.cuMemAlloc(16)[1]), False), "version": 3}
        x, host = rb.wrap(types.SimpleNamespace(__cuda_array_interface__=interface)), rb.empty(1, rb.u8, pinned=True)
        print(x.device, cu.cuDevicePrimaryCtxGetState(0)[2])
    """)
    assert printed == "cuda:1 0"
