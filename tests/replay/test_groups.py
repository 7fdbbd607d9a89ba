"""What is grouped, what ends a group, and how `explain` and `profile` show it."""

import numpy as np
import pytest
from lang.support import kernel
from replay import programs as p

import rlxbuf as rb

N = 512


def ints(*shape):
    return rb.empty(shape, rb.i32)


def explained(*calls, device="cpu"):
    with rb.capture(device) as schedule:
        for function, *arguments in calls:
            function(*arguments)
    return schedule.explain()


def test_programs_resets_and_built_in_ops_on_any_axis_are_one_group():
    x, state, rows, done, small = ints(N), ints(3, N), ints(N, 5), rb.zeros(N, rb.bool), rb.zeros((3, N), rb.i8)
    with rb.capture() as step:
        state.fill(1)
        p.columns(state, x)
        p.planes(x, state)
        p.grid(x, rows)
        p.flat_columns(x, state.reshape(-1))
        p.flag(x, done)
        rb.reset_lanes([state, rows], 0, done, axis=[1, 0])
        p.mix(ints(3 * N), state.reshape(-1), 1)
        small.cast_from(state, mode="saturate")
    assert step.ops == ["fill", *["kernel"] * 5, "reset_lanes", "kernel", "cast"]
    assert step.explain().splitlines() == [
        "9 ops on cpu.",
        "Ops 0 to 8 are a group of 512 lanes: fill, columns, planes, grid, flat_columns, flag, reset_lanes, mix, cast.",
        "  It is the whole step, so lanes go through many steps without waiting for one another.",
    ]


def test_a_rollout_is_one_group_with_its_accumulations_and_a_pass_over_all_its_rows():
    state, obs, rewards, x = ints(3, N), ints(40, 3, N), ints(40, N), ints(N)
    bins, sums = ints(5), rb.zeros(2, rb.f32)
    with rb.capture() as rollout:
        for t in range(40):
            obs[t].copy_from(state)
            p.columns(state, rewards[t])
            p.count(rewards[t], bins)
            p.total(rewards[t], sums)
        p.columns(rewards, x)
    assert "group of 512 lanes: copy 40 times, columns 41 times, count 40 times, total 40 times." in rollout.explain()


def test_a_fill_follows_later_ops_on_its_rows_and_a_small_stranger_stays_out():
    obs, x = ints(8, N), ints(N)
    assert "whole step" in explained((obs.fill, 0), (p.mix, x, obs[0], 1), (obs[5].copy_from, x))
    assert "op 1, fill, has other lanes" in explained((p.mix, x, obs[0], 1), (ints(1).fill, 0))


def test_a_long_rollout_that_reads_all_its_rows_at_each_step_is_planned():
    """In time that is quadratic, this would take hours."""
    obs, x = ints(100_000, 64), ints(64)
    columns, mix = p.columns.compile(), p.mix.compile()
    with rb.capture() as rollout:
        for t in range(100_000):
            mix.run(x, obs[t], 0)
        for _ in range(100_000):
            columns.run(obs, x)
    assert "Ops 0 to 199999 are a group of 64 lanes" in rollout.explain()


X, Y, BINS = (np.zeros(size, "i4") for size in (N + 1, N, 5))
CLASH = "the same memory, but not lane for lane"


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (lambda x, y, bins: p.gather(x[:N], y), f"op 2, gather, reads table and op 0, mix, writes b: {CLASH}"),
        (lambda x, y, bins: p.mix(x[1:], y, 0), f"op 2, mix, reads a and op 0, mix, writes b: {CLASH}"),
        (lambda x, y, bins: ints(N).cast_from(x.view(rb.u8)[:N]), "cast, reads its source and op 0, mix, writes b"),
        (lambda x, y, bins: p.gather(bins, y), f"reads table and op 1, count, writes bins: {CLASH}"),
        (lambda x, y, bins: p.top(y, bins), f"op 2, top, writes bins and op 1, count, writes bins: {CLASH}"),
        (lambda x, y, bins: rb.reset_lanes([y[:5]], [bins], bins), "op 2, reset_lanes, reads mask and op 1, count"),
        (lambda x, y, bins: p.mix(ints(3 * N + 1), ints(3 * N + 1), 0), "op 2, mix, has other lanes"),
        (lambda x, y, bins: p.mirror(y, x[:N]), "Op 2, mirror, runs alone: it writes b, of which a lane's index does"),
        (lambda x, y, bins: p.scatter(y, x[:N]), "Op 2, scatter, runs alone: it scatters through slot."),
        (lambda x, y, bins: p.neighbours.compile().run(y, x[:N]), "runs alone: it is not written in Python"),
        (lambda x, y, bins: x[1:].copy_from(x[:N]), "runs alone: its source and its destination overlap."),
        (lambda x, y, bins: rb.empty(7, rb.u4).fill(1), "runs alone: its last packed value shares a byte."),
    ],
)
def test_explain_says_what_ended_a_group(second, words):
    x, y, bins = map(rb.wrap, (X, Y, BINS))
    with rb.capture() as step:
        p.mix(y, x[:N], 0)
        p.count(y, bins)
        second(x, y, bins)
    assert "Ops 0 to 1 are a group of 512 lanes: mix, count.\n  It ends because op 2" in step.explain()
    assert words in step.explain()


def test_work_that_tiles_would_slow_is_left_out():
    x, done = ints(N), rb.zeros(4, rb.bool)
    tables, cache = [rb.empty(100_000, rb.i32) for _ in range(2)], rb.empty((4, 1 << 20), rb.i32)
    assert "op 1, gather, adds more memory that all lanes share" in explained(*((p.gather, t, x) for t in tables))
    assert "whole step" in explained(*[(p.gather, tables[0], x)] * 2)
    assert "runs alone: its lanes are few and wide" in explained((rb.reset_lanes, cache, 0, done))
    assert "runs alone: it is too large" in explained((p.count, x, cache.reshape(-1)))


def test_float_sums_need_whole_blocks_in_each_sweep():
    body = "x[i, j] += w[0]\n    total[0] += x[i, j]\n    if i == 0:\n        y[j] = 1"
    program = kernel(
        "j, x: InOut[f32, m, n], w: In[f32, 1], y: Out[f32, n], total: InOut[f32, 1]",
        body.replace("\n    ", "\n"),
        over="(m, n)",
    )
    assert "whole step" in explained((program, *program.zeros(m=2, n=256).values()))
    assert "runs alone: it sums floats" in explained((program, *program.zeros(m=2, n=300).values()))


def test_a_graph_is_grouped():
    graph = rb.Graph("clear")
    state, limit = graph.input("state", (N, 6), rb.i32), graph.input("limit", N, rb.i32)
    done = graph.compare("lt", limit, graph.constant(3, rb.i32))
    capped = graph.compare("gt", graph.expand(graph.reshape(limit, (N, 1)), (N, 6)), state)
    graph.set_outputs([graph.reset_lanes_to(graph.where(capped, graph.constant(7, rb.i32), state), 0, done), done])
    assert "whole step" in graph.compile({"state": ints(N, 6), "limit": ints(N)}).explain()


def test_fuse_false_plans_nothing_and_the_outer_capture_decides():
    x, y = ints(N), ints(N)
    with rb.capture(fuse=False) as inner:
        p.mix(x, y, 1)
    with rb.capture() as outer:
        inner.replay(2)
    assert inner.explain() == "1 op on cpu.\nThey run one by one, because of fuse=False."
    del inner
    assert "Ops 0 to 1 are a group" in outer.explain()
    with rb.capture() as empty, pytest.raises(rb.CaptureError, match="has not ended"):
        empty.explain()
    assert (empty.explain(), empty.profile()) == ("0 ops on cpu.", [])


def test_built_in_ops_are_tiled_with_no_compiler(run_python):
    source = """
        import sys, rlxbuf as rb
        x, y, done = rb.zeros(1 << 20, rb.f32), rb.zeros(1 << 20, rb.f16), rb.full(1 << 20, True, rb.bool)
        with rb.capture() as step:
            rb.reset_lanes(x, 2.0, done)
            y.cast_from(x)
        step.replay(20)
        print(set(y.tolist()), "whole step" in step.explain(), "rlxbuf.compiler" in sys.modules)
    """
    assert run_python(source, CC="/nonexistent") == "{2.0} True False"


@pytest.mark.parametrize("tiles", [0, 4])
def test_profile_runs_the_steps_and_times_each_op(device, tiles):
    x, steps, turns = (rb.full(N, value, rb.i32, device) for value in (0, 0, 100))
    with rb.capture(device, fuse=device == "cpu") as step:
        p.spin(turns, steps, x)
        x.fill(0)
    step._force_tiles(tiles)
    times = step.profile(3)
    assert [name for name, _ in times] == ["spin", "fill"]
    assert all(0 <= seconds < 60 for _, seconds in times)
    assert times[0][1] > 0 or device != "cpu"
    assert steps.to_host().tolist() == [3] * N
    with pytest.raises(ValueError, match="no step to time"):
        step.profile(0)
    with rb.capture(device), pytest.raises(rb.CaptureError, match="profile"):
        step.profile()
