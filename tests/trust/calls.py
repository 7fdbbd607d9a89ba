"""A valid call of every public callable, for the tests that then spoil each argument or allocation in turn."""

import contextlib
import pickle
from pathlib import Path

import numpy as np

import rlxbuf as rb
from rlxbuf import lang as rl

POINT = rb.struct("Point", tag=rb.u8, x=rb.f64, v=(rb.f32, 3))
PARAMS = [rb.In("a", rb.f32, "n"), rb.In("b", rb.f32, "n"), rb.Out("c", rb.f32, "n")]
ADD = rb.Program("add", PARAMS, body="c[i] = a[i] + b[i];")
COPY = rb.Program("same", [rb.In("a", rb.u32, "n"), rb.Out("c", rb.u32, "n")], body="c[i] = a[i];")
SCALE = rb.Program("scale", [rb.InOut("x", rb.f32, "n"), rb.Scalar("k", rb.f32)], body="x[i] *= k;")
TYPED = ["bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "f32", "f64"]
n = rl.Dim("n")


@rl.program(over=n)
def SHIFT(i, x: rl.InOut[rb.f32, n], count: rl.InOut[rb.i32, 1], by: rb.f32):
    x[i] += by
    count[0] += 1


def record(device, *calls):
    with rb.capture(device) as schedule:
        for call in calls:
            call()
    return schedule


def valid_calls(device):
    """Maps each name to (function, positional arguments, keyword arguments). Also returns the buffers in use."""
    a, b, c = (rb.array([1, 2, 3, 4], rb.f32, device) for _ in range(3))
    host, words, one = rb.array([1, 2, 3, 4], rb.f32), rb.array([1, 2], rb.u32), rb.array([5], rb.i32)
    mask, wide = rb.array([1, 0, 0, 1], rb.u8, device), rb.zeros((4, 1, 1, 1, 2), rb.f32, device)
    many = [rb.zeros(4, POINT, device) for _ in range(20)]
    stream, backend, scale = rb.Stream(device), rb.backend(device), SCALE.compile(device)
    event, on = stream.record(), {"stream": None}
    schedule = record(device, lambda: c.fill(1.0))
    config = rb.DispatchConfig(1 << 20, {"n": 4})
    Path("data.bin").write_bytes(bytes(32))

    q = rb.quantize(a, "fp8_row")
    rb.safetensors.save_file({"a": host}, "a.safetensors")

    graph = rb.Graph("g")
    x, m = graph.input("x", (4,), rb.f32), graph.input("m", (4,), rb.u8)
    test = graph.compare("lt", x, x)
    graph.set_outputs([graph.reset_lanes_to(x, 0.0, m)])

    calls = {
        "empty": (rb.empty, [(2, 3, 1, 1, 1), rb.f32, device], {"pinned": False, **on}),
        "zeros": (rb.zeros, [(2, 3), "float32", device], {"pinned": False, **on}),
        "full": (rb.full, [3, (1, 2.0, (1, 2, 3)), POINT, device], on),
        "array": (rb.array, [[[1, 2], [3, 4]], rb.i4, device], on),
        "array strided": (rb.array, [np.arange(6.0)[::-2], rb.f32, device], on),
        "wrap": (rb.wrap, [bytearray(8)], on),
        "from_dlpack": (rb.from_dlpack, [np.arange(4)], on),
        "decode": (rb.decode, [bytes(8), rb.f32, (2,)], {}),
        "map_file": (rb.map_file, ["data.bin", rb.f32, 2], {"offset": 4, "mode": "c"}),
        "dtype": (rb.dtype, [np.dtype("f4")], {}),
        "struct": (rb.struct, ["P"], {"x": rb.f32, "v": (rb.u8, 3)}),
        "sparse_bsr": (rb.sparse_bsr, [rb.f32, 2, 2], {}),
        "is_lossless": (rb.is_lossless, [rb.u8, rb.f32], {}),
        "DType.nbytes": (rb.i4.nbytes, [3], {}),
        "reset_lanes": (rb.reset_lanes, [a, b, mask], {"axis": 0, "save": c, **on}),
        "reset_lanes list": (rb.reset_lanes, [[a, wide], [0, 1], mask], {"axis": [0, 0], "save": [c, None]}),
        "reset_lanes long list": (rb.reset_lanes, [many, (1, 2.0, (1, 2, 3)), mask], {}),
        "capture": (rb.capture, [device], {"fuse": True}),
        "capture block": (record, [device, lambda: scale.run(a, 2.0), schedule.replay], {}),
        "Schedule": (rb.Schedule, [device], {}),
        "Schedule.replay": (schedule.replay, [2], {"stream": stream}),
        "Schedule.profile": (schedule.profile, [2], {"stream": stream}),
        "Schedule.explain": (schedule.explain, [], {}),
        "quantize": (rb.quantize, [b, "fp8_row"], {"rule": None, "out": q, **on}),
        "dequantize": (rb.dequantize, [q, rb.f32], {"out": c, **on}),
        "Quantized": (rb.Quantized, ["fp8_row", q.codes, q.scales, None], {}),
        "Quantized.to_device": (q.to_device, [device], on),
        "load_file": (rb.safetensors.load_file, ["a.safetensors", device], {}),
        "Device": (rb.Device, [device], {}),
        "Stream": (rb.Stream, [device], {}),
        "Stream.wait": (stream.wait, [event], {}),
        "Stream.record": (stream.record, [], {}),
        "Stream.synchronize": (stream.synchronize, [], {}),
        "Event.elapsed": (event.elapsed, [event], {}),
        "Event.done": (event.done, [], {}),
        "Event.synchronize": (event.synchronize, [], {}),
        "synchronize": (rb.synchronize, [device], {}),
        "set_num_threads": (rb.set_num_threads, [rb.get_num_threads()], {}),
        "In": (rb.In, ["a", rb.f32, ("n", 2)], {}),
        "Out": (rb.Out, ["a", rb.f32, "n", (0, 4)], {}),
        "InOut": (rb.InOut, ["a", rb.f32, 3, (0, 4)], {}),
        "Scalar": (rb.Scalar, ["a", POINT], {}),
        "CudaSource": (rb.CudaSource, [""], {"block": (8, 8), "grid": 1, "shared_bytes": 0}),
        "Program": (
            rb.Program,
            ["p", PARAMS],
            {"body": "", "header": "", "over": "n", "where": None, "native": None, "cuda": None},
        ),
        "Program.compile": (ADD.compile, [device], {}),
        "Program.output_layouts": (ADD.output_layouts, [], {"n": 3}),
        "Program.zeros": (SHIFT.zeros, [device], {"n": 4}),
        "Program.source": (SHIFT.source, [device], {}),
        "Program.explain": (SHIFT.explain, [device], {}),
        "Program.interpret": (SHIFT.interpret, [rb.zeros(4, rb.f32), rb.zeros(1, rb.i32), 1.0], {}),
        "Program call": (SHIFT, [a, rb.zeros(1, rb.i32, device), 1.0], on),
        "DType call": (rb.f16, [0.5], {}),
        "Program.c_header": (ADD.c_header, [], {}),
        "Kernel.run": (scale.run, [a, 2.0], on),
        "Kernel.run by name": (scale.run, [], {"k": 2.0, "x": a}),
        "Buffer.__getitem__": (wide.__getitem__, [slice(1, 3)], {}),
        "Buffer.__setitem__": (host.__setitem__, [1, 2.0], {}),
        "Buffer.__dlpack__": (a.__dlpack__, [], {"max_version": (1, 0), "dl_device": None, "copy": True, **on}),
        "Buffer.reshape": (a.reshape, [(2, -1)], {}),
        "Buffer.view": (a.view, [rb.u8, (2, 3)], {}),
        "Buffer.typed_ptr": (a.typed_ptr, [rb.f32], {}),
        "Buffer.fill": (a.fill, [1.5], on),
        "Buffer.copy": (a.copy, [], on),
        "Buffer.copy_from": (a.copy_from, [host], on),
        "Buffer.astype": (a.astype, [rb.f64, "exact"], on),
        "Buffer.cast_from": (a.cast_from, [mask, "saturate"], on),
        "Buffer.to_device": (host.to_device, [device], {"copy": True, **on}),
        "Buffer.to_host": (a.to_host, [], {"copy": True, **on}),
        "HostBuffer.decode_from": (host.decode_from, [bytearray(16)], {}),
        "HostBuffer.__array__": (host.__array__, [None, None], {}),
        "HostBuffer.__reduce_ex__": (host.__reduce_ex__, [5], {}),
        "HostBuffer.item": (one.item, [], {}),
        "unpickle": (pickle.loads, [pickle.dumps(rb.zeros(2, POINT))], {}),
        "backend": (rb.backend, [device], {}),
        "Backend": (rb.Backend, [], {}),
        "Outputs": (rb.Outputs, [], {}),
        "DispatchConfig": (rb.DispatchConfig, [64, {"n": 2}], {}),
        "Graph": (rb.Graph, ["g"], {}),
        "Graph.input": (lambda *args: rb.Graph("g").input(*args), ["y", ("n", 2), rb.f32], {}),
        "Graph.constant": (graph.constant, [1, rb.f32], {}),
        "Graph.full": (graph.full, [(4,), 1, rb.f32], {}),
        "Graph.zeros": (graph.zeros, [(4,), rb.f32], {}),
        "Graph.reshape": (graph.reshape, [x, (2, 2)], {}),
        "Graph.expand": (graph.expand, [graph.constant(1, rb.f32), (3, 4)], {}),
        "Graph.compare": (graph.compare, ["eq", x, x], {}),
        "Graph.where": (graph.where, [test, x, x], {}),
        "Graph.call": (graph.call, [ADD, x, x], {}),
        "Graph.lane_mask_like": (graph.lane_mask_like, [m, x], {}),
        "Graph.reset_lanes": (graph.reset_lanes, [x, x, m], {}),
        "Graph.reset_lanes_to": (graph.reset_lanes_to, [x, 1, m], {}),
        "Graph.reset_lanes_many": (graph.reset_lanes_many, [[x], [x], m], {}),
        "Graph.compile": (graph.compile, [{"x": a, "m": mask}, [a]], {}),
        "Graph.set_outputs": (graph.set_outputs, [[graph.reset_lanes_to(x, 0.0, m)]], {}),
    }
    for name in ["cuda_available", "devices", "stats", "release_pool", "simd_level", "get_num_threads", "get_include"]:
        calls[name] = getattr(rb, name), [], {}
    for name in ["numpy", "tolist", "host_bytes", "wait"]:
        calls[f"HostBuffer.{name}"] = getattr(host, name), [], {}
    for name in TYPED:
        calls[f"HostBuffer.as_{name}"] = getattr(rb.zeros((2, 2), getattr(rb, name)), f"as_{name}"), [], {}
    for name, program, inputs, extra, chosen in [
        ("dispatch", ADD, [host, host], [], config),
        ("dispatch_pod", ADD, [host, host], [rb.f32], config),
        ("dispatch_f32", ADD, [host, host], [], config),
        ("dispatch_u32", COPY, [words], [], None),
    ]:
        calls[f"Backend.{name}"] = getattr(backend, name), [program, inputs, *extra, chosen], on
        into = getattr(backend, f"{name}_into")
        calls[f"Backend.{name}_into"] = into, [program, inputs, *extra, rb.Outputs(), chosen], on
    outputs = rb.Outputs()
    backend.dispatch_into(ADD, [host, host], outputs)
    calls["Outputs.count"], calls["Outputs.index"] = (outputs.count, [host], {}), (outputs.index, [outputs[0]], {})
    calls["Backend.dispatch_bytes"] = backend.dispatch_bytes, [ADD, [bytes(16), bytes(16)], config], {}
    return calls, [a, b, c, host, wide, *many]


def snapshot(buffers):
    return [bytes(buffer.to_host().host_bytes()) for buffer in buffers]


def public_classes():
    return [value for name in rb.__all__ if isinstance(value := getattr(rb, name), type)]


def half_built():
    """An instance of each class, and of a subclass, on which no constructor has run."""
    for cls in public_classes():
        with contextlib.suppress(TypeError, rb.Error):
            yield cls.__new__(cls)
        with contextlib.suppress(TypeError, rb.Error):
            subclass = type("Sub", (cls,), {})
            yield subclass.__new__(subclass)
