"""A body under `where=` runs for the selected indices, once each, and for no other."""

import pickle
import platform

import numpy as np
import pytest

import rlxbuf as rb
from rlxbuf.kernel import _codegen
from rlxbuf.kernel._text import Text
from rlxbuf.toolchain import _cc


def visit(dtype=rb.bool):
    params = [rb.InOut("y", rb.i64, "n"), rb.In("mask", dtype, "n")]
    return rb.Program("visit", params, where="mask", body="y[i] += i + 1;")


def visited(mask, device="cpu", times=1):
    memory = rb.zeros(mask.size + 2, rb.i64, device)
    kernel, selector = visit(mask.dtype).compile(device), rb.array(mask, device=device)
    for _ in range(times):
        kernel.run(memory[1:-1], selector)
    return memory.to_host().tolist()


def expected(selected, times=1):
    return [0, *(times * np.arange(1, selected.size + 1) * selected).tolist(), 0]


@pytest.mark.parametrize("share", [0, 0.03, 0.5, 0.99, 1])
def test_each_selected_index_runs_once(device, share):
    for count in (0, 1, 63, 64, 65, 1023, 1024, 1025, 1089, 3000):
        mask = np.random.default_rng(count).random(count) < share
        assert visited(mask, device) == expected(mask)


def test_the_longest_list_fits():
    mask = np.ones(4096, bool)
    mask[5] = False  # the list is one short of full when a whole group is added
    assert visited(mask) == expected(mask)


def test_threads_share_out_the_mask(threads):
    threads(5)
    mask = np.random.default_rng(0).random(2_000_003) < 0.3
    assert visited(mask, times=3) == expected(mask, times=3)


def test_nothing_past_the_mask_selects():
    y, mask = rb.zeros(200, rb.i64), rb.full(200, True, rb.bool)
    visit().compile().run(y[3:70], mask[3:70])
    assert y.tolist() == [0] * 3 + list(range(1, 68)) + [0] * 130


@pytest.mark.parametrize(
    ("dtype", "values", "selected"),
    [
        ("int8", [0, -128, 2], [0, 1, 1]),
        ("uint16", [256, 0, 1], [1, 0, 1]),
        ("int64", [0, 1 << 40, -(1 << 63)], [0, 1, 1]),
        ("float32", [np.nan, -0.0, 1e-45], [1, 0, 1]),
        ("float64", [-0.0, 5e-324, 0.5], [0, 1, 1]),
    ],
)
def test_any_nonzero_value_selects_as_in_a_reset(device, dtype, values, selected):
    assert visited(np.array(values * 30, dtype), device) == expected(np.array(selected * 30))


def test_a_body_may_clear_its_own_entry_and_any_nonzero_byte_is_true(device):
    params = [rb.InOut("due", rb.bool, "n"), rb.InOut("y", rb.i32, ("n", 2))]
    kernel = rb.Program("once", params, where="due", body="due[i] = false; y[2 * i + 1]++;").compile(device)
    due, y = rb.array([0, 2, 128] * 30, rb.u8, device).view(rb.bool), rb.zeros((90, 2), rb.i32, device)
    with rb.capture(device) as tick:
        kernel.run(due, y)
    tick.replay(2)
    assert y.to_host().tolist() == [[0, 0], [0, 1], [0, 1]] * 30


def test_a_replay_follows_the_mask(device):
    y, mask = rb.zeros(3, rb.i64, device), rb.zeros(3, rb.bool, device)
    with rb.capture(device) as tick:
        visit().compile(device).run(y, mask)
    for selected in ([True, False, False], [True, False, True]):
        mask.copy_from(rb.array(selected))
        tick.replay()
    assert y.to_host().tolist() == [2, 0, 3]


def test_a_dispatch_and_a_graph_give_zeros_elsewhere(device):
    program = rb.Program("mark", [rb.In("mask", rb.u8, 3), rb.Out("y", rb.i32, 3)], where="mask", body="y[i] = 7;")
    mask = rb.array([1, 0, 9], rb.u8)
    assert rb.backend(device).dispatch(program, [mask])[0].tolist() == [7, 0, 7]
    graph = rb.Graph("mark")
    graph.set_outputs(graph.call(program, graph.input("mask", 3, rb.u8)))
    schedule = graph.compile({"mask": mask.to_device(device)})
    schedule.replay()
    assert schedule.outputs[0].to_host().tolist() == [7, 0, 7]


def test_the_users_names_and_macros_do_not_reach_the_scan():
    params = [rb.InOut("list", rb.i32, "end"), rb.In("flags", rb.bool, "end"), rb.Scalar("next", rb.i32)]
    header = "#define count 5\n#define noinline __attribute__((noinline))"
    program = rb.Program("p", params, where="flags", header=header, body="list[i] = next + count;")
    y = rb.zeros(2, rb.i32)
    program.compile().run(y, rb.array([False, True]), 1)
    assert y.tolist() == [0, 6]


def test_the_portable_scan_selects_the_same(monkeypatch):
    source = _codegen.body_for_cpu
    monkeypatch.setattr(_codegen, "body_for_cpu", lambda *parts: "#undef __SSE2__\n" + source(*parts))
    mask = np.random.default_rng(1).random(3000) < 0.5
    assert visited(mask) == expected(mask)


def test_gcc_vectorises_the_selected_indices_where_it_can_scatter():
    if platform.machine() != "x86_64" or rb.simd_level() != "avx512" or "clang" in _cc.describe():
        pytest.skip("needs gcc and AVX-512")
    params = [rb.Out("y", rb.f32, "n"), rb.InOut("draws", rb.i64, "n"), rb.In("mask", rb.bool, "n")]
    program = rb.Program("draw", params, where="mask", body="y[i] = rlx_uniform(1, i, ++draws[i]);")
    source = _codegen.body_for_cpu(program, Text(program.body, ""))
    assert "vpro" in _cc.assembly(source, what="a test")  # the generator's rotations


def test_a_pickle_keeps_the_mask_and_one_without_it_loads():
    loaded = pickle.loads(pickle.dumps(visit()))
    assert (loaded.where, loaded.over) == ("mask", "n")
    state = {key: value for key, value in visit().__getstate__().items() if key != "where"}
    plain = rb.Program.__new__(rb.Program)
    plain.__setstate__(state)
    assert plain.where is None


@pytest.mark.parametrize(
    ("mask", "options", "error", "message"),
    [
        (rb.In("m", rb.bool, "n"), {"where": 0}, TypeError, "where must be a str, got int"),
        (rb.In("m", rb.bool, "n"), {"where": "m); x("}, rb.ProgramError, "no In or InOut parameter"),
        (rb.In("m", rb.bool, "n"), {"where": "n"}, rb.ProgramError, "no In or InOut parameter"),
        (rb.Out("m", rb.bool, "n"), {}, rb.ProgramError, "no In or InOut parameter"),
        (rb.Scalar("m", rb.bool), {}, rb.ProgramError, "no In or InOut parameter"),
        (rb.In("m", rb.f16, "n"), {}, rb.ProgramError, "a mask of f16. Fix: declare it as one of bool, i8"),
        (rb.In("m", rb.struct("Flag", on=rb.u8), "n"), {}, rb.ProgramError, "a mask of Flag"),
        (rb.In("m", rb.bool, ("n", 1)), {}, rb.ProgramError, "a mask of rank 2"),
        (rb.In("m", rb.bool, "k"), {"over": "n"}, rb.ProgramError, "length 'k', but runs over 'n'"),
        (rb.In("m", rb.bool, 4), {"over": 5}, rb.ProgramError, "length 4, but runs over 5"),
        (rb.In("m", rb.bool, "k"), {}, rb.ProgramError, "length 'k', but runs over 'n'"),
        (rb.In("m", rb.bool, "n"), {"body": None}, rb.ProgramError, "applies to a body alone"),
        (rb.In("m", rb.bool, "n"), {"native": 1}, rb.ProgramError, "applies to a body alone"),
        (rb.In("m", rb.bool, "n"), {"cuda": rb.CudaSource("")}, rb.ProgramError, "applies to a body alone"),
    ],
)
def test_a_mask_that_cannot_select_indices_is_refused(mask, options, error, message):
    with pytest.raises(error, match=message):
        rb.Program("p", [mask, rb.Out("y", rb.f32, "n")], **{"where": "m", "body": "y[i] = 1;", **options})
