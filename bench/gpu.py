"""rlxbuf on a GPU, beside torch, CuPy and the bare driver: python bench/gpu.py [--smoke]

Contenders work on the same memory, and each one's result is checked before it is timed. They take turns in rounds,
and a ratio is the median over the rounds of the peer's time divided by ours. A missed target is reported; a wrong
result or an error fails the run. --smoke checks all but torch and CuPy at tiny sizes, and prints no times.
"""

import argparse
import ctypes
import itertools
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import ml_dtypes
import numpy as np

import rlxbuf as rb
from rlxbuf import lang as rl

ROUNDS = 15
N = rl.Dim("n")
ADD = rb.Program(
    "add", [rb.Out("c", rb.f32, "n"), rb.In("a", rb.f32, "n"), rb.In("b", rb.f32, "n")], body="c[i] = a[i] + b[i];"
)
ADD_SOURCE = """extern "C" __global__ void add(float *c, const float *a, const float *b, long long n) {
    long long i = blockIdx.x * 256ll + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}"""
LAUNCH_LOOP = """
typedef int launch_fn(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **,
                      void **);
int repeat(launch_fn *launch, void *function, long long *values, int times) {
    void *params[] = {values, values + 1, values + 2, values + 3};
    int result = 0;
    while (times-- && !result) result = launch(function, 1, 1, 1, 256, 1, 1, 0, (void *)1, params, 0);
    return result;
}"""

Batch = Callable[[int], object]  # does the work so many times


@dataclass
class Peer:
    name: str
    run: Batch
    target: float | None = None
    scale: float = 1  # our bytes over its bytes, where bandwidths are compared
    verify: Callable[[], bool] | None = None  # where its result is not the row's


@dataclass
class Row:
    ours: Batch
    prepare: Callable[[], object]
    verify: Callable[[], bool]  # after `prepare` and one run
    times: int
    host_only: bool = False
    peers: list[Peer] = field(default_factory=list)


def repeated(function, *args, **keywords) -> Batch:
    call = partial(function, *args, **keywords)

    def batch(times):
        for _ in range(times):
            call()

    return batch


def holds(buffer, expected) -> bool:
    return np.array_equal(buffer.to_host().numpy(), expected)


def succeeded(reply):
    if reply[0] != 0:
        raise RuntimeError(reply[0].name)
    return reply[1] if len(reply) > 1 else None


def bare_launches(buffers) -> Batch:
    from cuda.bindings import driver, nvrtc

    succeeded(driver.cuCtxSetCurrent(succeeded(driver.cuDevicePrimaryCtxRetain(0))))
    major, minor = (succeeded(driver.cuDeviceGetAttribute(driver.CUdevice_attribute(k), 0)) for k in (75, 76))
    program = succeeded(nvrtc.nvrtcCreateProgram(ADD_SOURCE.encode(), b"add.cu", 0, [], []))
    succeeded(nvrtc.nvrtcCompileProgram(program, 2, [f"-arch=sm_{major}{minor}".encode(), b"-lineinfo"]))
    cubin = bytearray(succeeded(nvrtc.nvrtcGetCUBINSize(program)))
    succeeded(nvrtc.nvrtcGetCUBIN(program, cubin))
    function = succeeded(driver.cuModuleGetFunction(succeeded(driver.cuModuleLoadData(bytes(cubin))), b"add"))
    launch = succeeded(driver.cuGetProcAddress(b"cuLaunchKernel", 12000, 1))
    with tempfile.TemporaryDirectory() as folder:
        command = [*shlex.split(os.environ.get("CC") or "cc"), "-O2", "-shared", "-fPIC", "-xc", "-"]
        subprocess.run([*command, "-o", f"{folder}/loop.so"], input=LAUNCH_LOOP, text=True, check=True)
        repeat = ctypes.CDLL(f"{folder}/loop.so").repeat
    values = (ctypes.c_longlong * 4)(*(buffer.ptr for buffer in buffers), buffers[0].size)
    addresses = ctypes.c_void_p(int(launch)), ctypes.c_void_p(int(function))
    return lambda times: succeeded([driver.CUresult(repeat(*addresses, values, times))])


def kernel_call(rng, torch, cupy):
    a, b = rng.random((2, 16), np.float32)
    buffers = [rb.array(data, device="cuda") for data in (a, a, b)]
    kernel = ADD.compile("cuda")
    # Few enough launches that the driver's queue never fills, which would time the device instead.
    row = Row(repeated(kernel.run, *buffers), partial(buffers[0].fill, 0), lambda: holds(buffers[0], a + b), 500, True)
    row.peers.append(Peer("cuLaunchKernel from C", bare_launches(buffers), 1 / 1.15))
    if cupy:
        arguments = (*map(cupy.from_dlpack, buffers), np.int64(16))
        row.peers.append(
            Peer("CuPy RawKernel", repeated(cupy.RawKernel(ADD_SOURCE, "add"), (1,), (256,), arguments), 1.5)
        )
    return row


@rl.program(over=N)
def advance(i: int, x: rl.InOut[rl.f32, N], v: rl.In[rl.f32, N], done: rl.Out[rl.bool, N]) -> None:
    x[i] += 0.25 * v[i]
    done[i] = x[i] > 1


def step_and_reset(lanes, steps, target, rng, torch, cupy):
    lanes = lanes if torch else 8
    start, speed = rng.random((2, lanes), np.float32) * np.float32([[1], [0.08]])
    start[0] = 1
    x, v = rb.array(start, device="cuda"), rb.array(speed, device="cuda")
    done, fields = rb.zeros(lanes, rb.bool, "cuda"), [rb.empty((lanes, 8), rb.f32, "cuda") for _ in range(5)]

    def replays(fuse):
        with rb.capture("cuda", fuse=fuse) as step:
            advance(x, v, done)
            rb.reset_lanes([x, *fields], 0, done)
        return repeated(step.replay, steps)

    def prepare():
        x.copy_from(start)
        for each in fields:
            each.fill(1)

    def verify():
        moved, kept = start, np.ones(lanes, bool)
        for _ in range(steps):
            moved = moved + np.float32(0.25) * speed
            moved, kept = moved * (moved <= 1), kept & (moved <= 1)
        return holds(x, moved) and all(holds(each, np.ones((1, 8)) * kept[:, None]) for each in fields)

    row = Row(replays(True), prepare, verify, 1000 // steps, peers=[Peer("fuse=False", replays(False), 0.95)])
    if torch:
        tx, tv, tdone, *tensors = map(torch.from_dlpack, [x, v, done, *fields])

        def torch_step():
            torch.gt(tx.add_(tv, alpha=0.25), 1, out=tdone)
            tx.masked_fill_(tdone, 0)
            for tensor in tensors:
                tensor.masked_fill_(tdone[:, None], 0)

        torch_step()  # a kernel's first use cannot be captured
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(steps):
                torch_step()
        row.peers.append(Peer("torch.cuda.graph", repeated(graph.replay), target))
    return row


def sparse_reset(rng, torch, cupy):
    lanes, width = (4096, 65536) if torch else (100, 16)
    cache, masks = rb.empty((lanes, width), rb.f32, "cuda"), np.zeros((8, lanes), bool)
    for mask in masks:
        mask[rng.choice(lanes, round(lanes / 100), replace=False)] = True
    on_device = [rb.array(mask, device="cuda") for mask in masks]

    def over(masks, reset):
        return lambda times: [reset(mask) for mask in itertools.islice(itertools.cycle(masks), times)]

    def verify():
        return bool((cache.to_host().numpy() == ~masks[0][:, None]).all())

    row = Row(over(on_device, partial(rb.reset_lanes, cache, 0)), partial(cache.fill, 1), verify, 32)
    if torch:
        tensor, zero = torch.from_dlpack(cache), torch.zeros((), device="cuda")
        columns = [torch.from_dlpack(mask)[:, None] for mask in on_device]
        row.peers += [
            Peer("torch.where", over(columns, lambda mask: torch.where(mask, zero, tensor, out=tensor)), 10),
            Peer("masked_fill_", over(columns, lambda mask: tensor.masked_fill_(mask, 0)), 10),
        ]
    return row


def device_copy(source, moved_bytes):
    copy = rb.empty(source.shape, source.dtype, "cuda")
    return Peer(
        "device copy, by bandwidth",
        repeated(copy.copy_from, source),
        0.85,
        scale=moved_bytes / (2 * source.nbytes),
        verify=lambda: holds(copy, source.to_host().numpy()),
    )


def cast(numpy_type, rng, torch, cupy):
    data = rng.standard_normal(1 << 26 if torch else 64, np.float32)
    source, expected = rb.array(data, device="cuda"), data.astype(numpy_type).view(np.uint8)
    target = rb.empty(data.size, rb.dtype(np.dtype(numpy_type)), "cuda")
    ours = repeated(target.cast_from, source, "saturate")
    row = Row(ours, partial(target.fill, 0), lambda: holds(target.view(rb.u8), expected), 20)
    row.peers.append(device_copy(source, source.nbytes + target.nbytes))
    if torch:
        row.peers.append(Peer("torch", repeated(torch.from_dlpack(target).copy_, torch.from_dlpack(source))))
    if cupy and numpy_type is np.float16:
        row.peers.append(Peer("CuPy", repeated(cupy.copyto, cupy.from_dlpack(target), cupy.from_dlpack(source))))
    return row


def dense_reset(shape, rng, torch, cupy):
    lanes, width = shape if torch else (2048 if shape[1] <= 16 else 4, min(shape[1], 64))
    data = np.frombuffer(rng.bytes(lanes * width), np.uint8).reshape(lanes, width)
    fresh, state = rb.array(data, device="cuda"), rb.empty(data.shape, rb.u8, "cuda")
    ours = repeated(rb.reset_lanes, state, fresh, rb.full(lanes, True, rb.bool, "cuda"))
    copy = device_copy(fresh, 2 * data.nbytes + lanes)  # the mask is read too
    return Row(ours, partial(state.fill, 0), lambda: holds(state, data), 20, peers=[copy])


def light_kernel(rng, torch, cupy):
    a, b = rng.random((2, 1 << 26 if torch else 300), np.float32)
    buffers = [rb.array(data, device="cuda") for data in (a, a, b)]
    ours = repeated(ADD.compile("cuda").run, *buffers)
    row = Row(ours, partial(buffers[0].fill, 0), lambda: holds(buffers[0], a + b), 20)
    row.peers.append(device_copy(buffers[1], 3 * a.nbytes))
    if torch:
        out, *inputs = map(torch.from_dlpack, buffers)
        row.peers.append(Peer("torch", repeated(torch.add, *inputs, out=out)))
    return row


def pinned_transfer(uploads, rng, torch, cupy):
    data = rng.random(1 << 24 if torch else 64, np.float32)
    host, device = rb.empty(data.size, rb.f32, pinned=True), rb.empty(data.size, rb.f32, "cuda")
    source, target = (host, device) if uploads else (device, host)
    source.copy_from(data)
    ours = repeated(target.copy_from, source, stream=rb.Stream())
    row = Row(ours, partial(target.fill, 0), lambda: holds(target, data), 5)
    if torch:
        copy = repeated(torch.from_dlpack(target).copy_, torch.from_dlpack(source), non_blocking=True)
        row.peers.append(Peer("torch", copy, 1))
    return row


ROWS = {
    "kernel.run, host time": kernel_call,
    "step and six-field reset, 4096 lanes, replayed": partial(step_and_reset, 4096, 1, 2),
    "the same, 128 steps at once": partial(step_and_reset, 4096, 128, 10),
    "the same, one step of 4 Mi lanes": partial(step_and_reset, 1 << 22, 1, None),
    "reset at 1% of 1 GiB": sparse_reset,
    "f32 to f16, 64 Mi": partial(cast, np.float16),
    "f32 to bf16, 64 Mi": partial(cast, ml_dtypes.bfloat16),
    "f32 to f8e4m3, 64 Mi": partial(cast, ml_dtypes.float8_e4m3fn),
    "c[i] = a[i] + b[i], 64 Mi": light_kernel,
    "dense reset, 256 Mi lanes of 1 byte": partial(dense_reset, (1 << 28, 1)),
    "dense reset, 64 Mi lanes of 4 bytes": partial(dense_reset, (1 << 26, 4)),
    "dense reset, 16 Mi lanes of 16 bytes": partial(dense_reset, (1 << 24, 16)),
    "dense reset, 65536 lanes of 4 KiB": partial(dense_reset, (65536, 4096)),
    "dense reset, 4 lanes of 256 MiB": partial(dense_reset, (4, 1 << 28)),
    "pinned upload, 64 MiB": partial(pinned_transfer, True),
    "pinned download, 64 MiB": partial(pinned_transfer, False),
}


def check(row):
    for contender in [Peer("rlxbuf", row.ours), *row.peers]:
        row.prepare()
        rb.synchronize()
        contender.run(1)
        rb.synchronize()
        if not (contender.verify or row.verify)():
            raise RuntimeError(f"{contender.name} gave a wrong result")


def seconds(row, run):
    rb.synchronize()
    start = time.perf_counter()
    run(row.times)
    if not row.host_only:
        rb.synchronize()
    return (time.perf_counter() - start) / row.times


def measure(name, row):
    runs = [row.ours, *(peer.run for peer in row.peers)]
    samples = [[] for _ in runs]
    for turn in range(ROUNDS):
        for k in np.roll(range(len(runs)), turn):
            samples[k].append(seconds(row, runs[k]))
    print(f"{name}: {statistics.median(samples[0]) * 1e6:.2f} us")
    for peer, times in zip(row.peers, samples[1:], strict=True):
        ratio = statistics.median(theirs * peer.scale / ours for theirs, ours in zip(times, samples[0], strict=True))
        verdict = f", target {peer.target:.2f}: {'met' if ratio >= peer.target else 'MISSED'}" if peer.target else ""
        print(f"    {peer.name}: {statistics.median(times) * 1e6:.2f} us, ratio {ratio:.2f}{verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="check the results at tiny sizes, and time nothing")
    smoke = parser.parse_args().smoke
    try:
        card = rb.Device("cuda").name
    except rb.DeviceError as error:
        return str(error)
    torch = cupy = None
    if not smoke:
        if card.startswith("Simulated"):
            return "times on the simulator mean nothing. Fix: pass --smoke, or use a GPU."
        import cupy
        import torch

        print(f"{card}; rlxbuf {rb.__version__}, torch {torch.__version__}, CuPy {cupy.__version__}")
    status = 0
    for name, build in ROWS.items():
        try:
            row = build(np.random.default_rng(0), torch, cupy)
            check(row)
            if smoke:
                print(f"{name}: right")
            else:
                measure(name, row)
        except Exception:  # the other rows are worth having
            print(f"{name}: FAILED\n{traceback.format_exc()}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
