import gc
import itertools
import sys

import numpy as np
import pytest

import rlxbuf as rb

COUNT = rb.Program("count", [rb.InOut("x", rb.i32, "n"), rb.Scalar("by", rb.i32)], body="x[i] += by;")
PAIR = rb.struct("Pair", a=rb.u8, x=(rb.f64, 2))


def declare(g, buffers):
    return [g.input(name, buffer.shape, buffer.dtype) for name, buffer in buffers.items()]


def ints(device, **lists):
    return {name: rb.array(values, rb.i32, device) for name, values in lists.items()}


def values(buffers):
    return [buffer.to_host().tolist() for buffer in buffers]


def test_six_fields_are_reset_in_place_by_one_op_without_scratch(device):
    fields = {f"f{k}": rb.zeros((4, 256), rb.f32, device) for k in range(6)}
    mask, g = rb.zeros(4, rb.u8, device), rb.Graph("g")
    selector = g.input("mask", 4, rb.u8)
    g.set_outputs([g.reset_lanes_to(x, k, selector) for k, x in enumerate(declare(g, fields))])
    start = rb.stats()
    with rb.capture(device) as by_hand:
        rb.reset_lanes(list(fields.values()), list(range(6)), mask)
    middle = rb.stats()
    schedule = g.compile({**fields, "mask": mask}, list(fields.values()))
    assert schedule.ops == by_hand.ops == ["reset_lanes"]
    assert rb.stats().allocations - middle.allocations <= middle.allocations - start.allocations
    for lanes in 2 * list(itertools.product([0, 1], repeat=4)):
        mask.copy_from(np.uint8(lanes))
        for field in fields.values():
            field.fill(-1)
        before = rb.stats().allocations
        schedule.replay()
        assert rb.stats().allocations == before
        assert values(fields.values()) == [[[k if lane else -1] * 256 for lane in lanes] for k in range(6)]
    assert rb.stats().cuda_graphs_built - start.cuda_graphs_built == (device == "cuda")


def test_lane_builders_need_no_compiler_and_only_compile_loads_the_lowering(run_python):
    script = """
        import sys
        import rlxbuf as rb
        g = rb.Graph("g")
        x, row, mask = g.input("x", (2, 2), rb.f32), g.input("row", 2, rb.f32), g.input("mask", 2, rb.f16)
        selected, zeros = g.lane_mask_like(mask, x), g.zeros((2, 2), rb.f32)
        marked = g.reset_lanes_to(mask, 3, mask)
        g.set_outputs([g.reset_lanes(x, row, mask), g.where(selected, x, zeros), selected, marked])
        print("rlxbuf.graph._lower" in sys.modules)
        data = {"x": [[1, 2], [3, 4]], "row": [8, 9], "mask": [0, 1]}
        schedule = g.compile({name: rb.array(data[name], node.dtype) for name, node in zip(data, g.nodes)})
        schedule.replay()
        print(schedule.ops.count("reset_lanes"), *(out.tolist() for out in schedule.outputs), sep="\\n")
    """
    assert run_python(script, CC="/nonexistent", RLXBUF_CACHE_DIR="cache").splitlines() == [
        "False",
        "1",
        "[[1.0, 2.0], [8.0, 9.0]]",
        "[[0.0, 0.0], [3.0, 4.0]]",
        "[[False, False], [True, True]]",
        "[0.0, 3.0]",
    ]


@pytest.mark.parametrize(
    ("dtype", "old", "new"),
    [
        (rb.bool, False, True), (rb.i4, 1, -8), (rb.u4, 1, 15), (rb.f4e2m1, 1, -6), (rb.f8e4m3, 1, 448),
        (rb.f16, 1, -0.0), (rb.bf16, 1, 3.0), (rb.i32, 1, 16777217), (rb.u64, 1, 2**64 - 1), (rb.f64, 1, 0.1),
        (rb.c64, 1, 2 - 3j), (rb.c128, 1, 0.1j), (PAIR, (1, (2, 3)), (4, (5, 0.1))),
    ],
    ids=str,
)  # fmt: skip
def test_constants_keep_their_exact_value_in_every_dtype(dtype, old, new, device):
    buffers, g = {"x": rb.full((3, 2), old, dtype, device), "mask": rb.array([0, 1, 0], rb.u8, device)}, rb.Graph("g")
    x, mask = declare(g, buffers)
    g.set_outputs([g.reset_lanes_to(x, new, mask), g.full(3, new, dtype), g.zeros(3, dtype)])
    schedule = g.compile(buffers)
    schedule.replay()
    expected = rb.full((3, 2), old, dtype)
    expected[1].fill(new)
    for out, want in zip(schedule.outputs, [expected, rb.full(3, new, dtype), rb.zeros(3, dtype)], strict=True):
        assert bytes(out.to_host().host_bytes()) == bytes(want.host_bytes())


@pytest.mark.parametrize(
    ("mask", "lanes"),
    [
        (np.float32([0.5, -1, 0, 2, np.nan, -0.0, 1e-45]), [0, 1, 3, 4, 6]),
        (np.uint8([0, 2, 0, 128, 1, 0, 0]).view(bool), [1, 3, 4]),
    ],
)
def test_a_mask_selects_the_same_lanes_in_a_reset_and_in_a_kernel(mask, lanes, device):
    buffers, g = {"x": rb.zeros(7, rb.bool, device), "mask": rb.array(mask, device=device)}, rb.Graph("g")
    x, selector = declare(g, buffers)
    g.set_outputs([g.reset_lanes_to(x, True, selector), g.compare("ne", g.lane_mask_like(selector, x), x)])
    schedule = g.compile(buffers)
    schedule.replay()
    assert [np.flatnonzero(out).tolist() for out in values(schedule.outputs)] == [lanes, lanes]


def test_resets_become_one_op_for_each_mask_even_when_built_apart(device):
    buffers, g = ints(device, x=[1, 2], y=[3, 4], a=[1, 0], b=[0, 1]), rb.Graph("g")
    x, y, a, b = declare(g, buffers)
    x = g.reset_lanes_to(g.reset_lanes_to(x, 5, a), 6, a)
    (y,) = g.call(COUNT, g.reset_lanes_to(y, 7, b), 1)
    g.set_outputs([x, g.reset_lanes_to(y, 9, a)])
    schedule = g.compile(buffers, [buffers["x"], buffers["y"]])
    schedule.replay()
    assert schedule.ops == ["reset_lanes", "kernel", "reset_lanes"]
    assert values(schedule.outputs) == [[6, 2], [9, 8]]


def test_a_mask_that_is_also_a_state_is_cleared_in_place(device):
    buffers, g = ints(device, done=[0, 1], x=[1, 2]), rb.Graph("g")
    done, x = declare(g, buffers)
    g.set_outputs(g.reset_lanes_many([done, x], [0, 7], done))
    schedule = g.compile(buffers, list(buffers.values()))
    schedule.replay()
    assert schedule.ops == ["reset_lanes"] and values(schedule.outputs) == [[0, 0], [1, 7]]


def test_more_states_than_one_op_takes_all_see_the_old_mask(device, monkeypatch):
    monkeypatch.setattr("rlxbuf.graph._stages.MAX_STATES", 2)
    buffers, g = ints(device, done=[0, 1], x=[1, 2], y=[3, 4]), rb.Graph("g")
    states = declare(g, buffers)
    g.set_outputs(g.reset_lanes_many(states, [0, 7, 8], states[0]))
    schedule = g.compile(buffers, list(buffers.values()))
    schedule.replay()
    assert schedule.ops.count("reset_lanes") == 2 and values(schedule.outputs) == [[0, 0], [1, 7], [3, 8]]


def test_a_constant_output_is_one_fill_after_its_buffer_has_been_read(device):
    buffers, g = ints(device, done=[0, 1], x=[1, 2]), rb.Graph("g")
    done, x = declare(g, buffers)
    g.set_outputs([g.zeros(2, rb.i32), g.reset_lanes_to(x, 7, done)])
    schedule = g.compile(buffers, list(buffers.values()))
    schedule.replay()
    assert schedule.ops == ["reset_lanes", "fill"] and values(schedule.outputs) == [[0, 0], [1, 7]]


def test_outputs_can_swap_their_inputs(device):
    buffers, g = ints(device, a=[1, 2], b=[3, 4], mask=[0, 1]), rb.Graph("g")
    a, b, mask = declare(g, buffers)
    for outputs, expected in ([b, a], [[3, 4], [1, 2]]), (g.reset_lanes_many([a, b], [b, a], mask), [[3, 2], [1, 4]]):
        g.set_outputs(outputs)
        g.compile(buffers, [buffers["a"], buffers["b"]]).replay()
        assert values([buffers["a"], buffers["b"]]) == expected


@pytest.mark.parametrize("reads_first", [True, False])
def test_a_state_is_not_updated_in_place_while_the_same_op_reads_an_overlapping_input(reads_first, device):
    block, g = rb.array([1, 2, 3], rb.i32, device), rb.Graph("g")
    buffers = {"x": block[1:], "shifted": block[:2], **ints(device, mask=[1, 1])}
    x, shifted, mask = declare(g, buffers)
    pairs = [(g.zeros(2, rb.i32), shifted), (x, g.constant(9, rb.i32))]
    results = {state: g.reset_lanes(state, new, mask) for state, new in (pairs if reads_first else pairs[::-1])}
    g.set_outputs([results[x], results[pairs[0][0]]])
    schedule = g.compile(buffers, [buffers["x"], None])
    schedule.replay()
    assert values([block, schedule.outputs[1]]) == [[1, 9, 9], [1, 2]]


def test_a_rank_0_input_can_be_the_reset_value(device):
    buffers, g = ints(device, x=[[1, 2], [3, 4]], value=9, mask=[1, 0]), rb.Graph("g")
    g.set_outputs([g.reset_lanes(*declare(g, buffers))])
    schedule = g.compile(buffers)
    schedule.replay()
    assert values(schedule.outputs) == [[[9, 9], [3, 4]]]


def test_a_call_zeroes_its_outputs_and_freezes_its_scalars(device):
    params = [rb.In("none", rb.f32, "k"), rb.Scalar("by", PAIR), rb.Out("y", rb.f64, "n"), rb.Out("empty", rb.i4, "k")]
    program, g, parts = rb.Program("add", params, body="y[i] += by.x[i];", over="n"), rb.Graph("g"), [1, 2]
    g.set_outputs(g.call(program, g.input("none", 0, rb.f32), (0, parts), dims={"n": 2}))
    parts[0] = 100
    schedule = g.compile({"none": rb.zeros(0, rb.f32, device)})
    schedule.replay(3)
    assert values(schedule.outputs) == [[1, 2], []]


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_shapes_compile_to_nothing(shape, device):
    buffers, g = {"x": rb.zeros(shape, rb.f32, device), "mask": rb.zeros(shape[0], rb.u8, device)}, rb.Graph("g")
    x, mask = declare(g, buffers)
    g.set_outputs([g.where(g.compare("lt", x, x), x, g.reset_lanes_to(x, 1, mask))])
    schedule = g.compile(buffers)
    schedule.replay()
    assert schedule.ops == [] and schedule.outputs[0].shape == shape


def test_dead_nodes_are_dropped():
    buffers, g = ints("cpu", x=[1]), rb.Graph("g")
    (x,) = declare(g, buffers)
    g.call(rb.Program("broken", [rb.InOut("x", rb.i32, "n")], body="not C"), x)
    g.zeros("unknown", rb.f32)
    g.set_outputs([g.reshape(x, 1)])
    assert g.compile(buffers, [buffers["x"]]).ops == []


def test_scratch_is_reused_along_a_chain():
    program = rb.Program("next", [rb.In("x", rb.i32, "n"), rb.Out("y", rb.i32, "n")], body="y[i] = x[i] + 1;")
    buffers, g = ints("cpu", x=[0, 1]), rb.Graph("g")
    (x,) = declare(g, buffers)
    for _ in range(50):
        (x,) = g.call(program, x)
    g.set_outputs([x])
    before = rb.stats().allocations
    schedule = g.compile(buffers, [buffers["x"]])
    schedule.replay(2)
    assert rb.stats().allocations - before == 2 and buffers["x"].tolist() == [100, 101]


def test_a_compiled_graph_outlives_its_inputs_and_joins_a_capture(device):
    g = rb.Graph("g")
    g.set_outputs(g.call(COUNT, g.input("x", 2, rb.i32), 1))
    buffers = ints(device, x=[1, 2])
    with rb.capture(device), pytest.raises(rb.CaptureError, match="cannot nest"):
        g.compile(buffers)
    schedule = g.compile(buffers)
    del g, buffers
    gc.collect()
    with rb.capture(device) as outer:
        schedule.replay()
    outer.replay()
    assert values(schedule.outputs) == [[2, 3]]


def chain(nodes):
    g, buffers = rb.Graph("g"), ints("cpu", x=[0, 0], mask=[0, 1])
    x, mask = declare(g, buffers)
    for _ in range(nodes // 7):
        x = g.reset_lanes_to(g.call(COUNT, x, 1)[0], 0, mask)
    g.set_outputs([x])
    return g.compile(buffers, [buffers["x"]]), [nodes // 7, 0]


def fused_chain(nodes):
    g, buffers = rb.Graph("g"), {"x": rb.array([True, False])}
    (x,) = declare(g, buffers)
    for _ in range(-(-nodes // 24) * 24):
        x = g.where(x, x, x)
    g.set_outputs([x])
    return g.compile(buffers), [True, False]


def fan(nodes):
    g, block = rb.Graph("g"), rb.zeros((nodes // 3, 2), rb.i32)
    buffers = {f"x{k}": block[k] for k in range(len(block))}
    g.set_outputs(g.reset_lanes_many(declare(g, buffers), [5] * len(block), g.input("mask", 2, rb.i32)))
    schedule = g.compile({**buffers, **ints("cpu", mask=[0, 1])}, list(buffers.values()))
    assert schedule.ops == ["reset_lanes"]
    return schedule, [0, 5]


@pytest.mark.parametrize("build", [chain, fused_chain, fan])
def test_ten_thousand_nodes_take_linear_work_and_no_recursion(build):
    def lines_run(nodes):
        counter = itertools.count()

        def trace(frame, event, argument):
            next(counter)
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            build(nodes)
        finally:
            sys.settrace(previous)
        return next(counter)

    schedule, expected = build(10_010)
    schedule.replay()
    assert schedule.outputs[-1].tolist() == expected
    assert lines_run(1680) < 4.2 * lines_run(420)
