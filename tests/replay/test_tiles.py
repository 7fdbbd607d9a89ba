"""Faults, Ctrl-C and fork while threads take tiles through many steps."""

import os
import threading

import numpy as np
import pytest
from replay import programs as p
from trust.test_interrupts import ctrl_c, default_handler  # noqa: F401 - a fixture

import rlxbuf as rb

N = 4096


class Spinners:
    def __init__(self, turns=0):
        self.turns, self.steps, self.x, self.seen = (rb.full(N, value, rb.i32) for value in (turns, 0, 0, 0))
        self.bins = rb.zeros(1, rb.i32)
        with rb.capture() as self.step:
            p.spin(self.turns, self.steps, self.x)
            p.count(self.steps, self.bins)
            self.seen.copy_from(self.steps)

    def steps_of_all(self):
        (steps,) = {*self.steps.tolist(), *self.seen.tolist()}
        assert self.bins.item() == np.int64(steps * N).astype("i4")
        return steps


@pytest.mark.parametrize("count", [1, 4])
def test_a_fault_is_the_earliest_by_step_op_and_lane(threads, count):
    threads(count)
    one, x, y = rb.full(N, 1, rb.i32), rb.zeros(N, rb.i32), rb.zeros((2, N), rb.i32)
    with rb.capture() as step:
        p.spin(rb.wrap(np.zeros(N, "i4")), x, one)
        p.insist(y.reshape(-1), 1000)
        p.insist(x, 1000)
        y[0].copy_from(x)
        p.planes(one, rb.wrap(np.zeros((2, N), "i4")))
        p.columns(y, one)
    step._force_tiles(16)

    def first_fault(starts, second_row=()):
        x.fill(2), y.fill(0)
        for lane, steps_to_go in starts.items():
            x.numpy()[lane] = 1000 - steps_to_go
        y.numpy()[1, list(second_row)] = 1
        y.numpy()[0, [N - 1] * bool(second_row)] = 1
        with pytest.raises(rb.LaneError) as caught:
            step.replay(500)
        return caught.value.step, str(caught.value).partition("(op ")[2][0], caught.value.lane

    assert "whole step" in step.explain()
    assert first_fault({5: 90, 3000: 30, 4000: 30}) == (30, "2", 3000)
    assert first_fault({5: 0}, second_row=[7]) == (0, "1", N - 1)


@pytest.mark.parametrize(("count", "tiles"), [(1, 16), (3, 16), (3, 0)])
def test_ctrl_c_leaves_every_lane_at_the_same_step(threads, count, tiles):
    threads(count)
    lanes = Spinners(turns=5)
    lanes.step._force_tiles(tiles)
    with ctrl_c(lambda: lanes.steps.numpy().max() > 20):
        lanes.step.replay(10**15)
    steps = lanes.steps_of_all()
    lanes.step.replay(3)
    assert lanes.steps_of_all() == steps + 3 > 23


@pytest.mark.parametrize("slow", [slice(None), slice(-8, None)], ids=["all", "the last"])
def test_a_group_that_has_turned_slow_stops_after_a_few_steps(threads, slow):
    threads(2)
    lanes = Spinners()
    lanes.step.replay(3000)
    lanes.turns.numpy()[slow] = 10**8 // lanes.turns.numpy()[slow].size
    with ctrl_c(lambda: lanes.steps.numpy().max() > 3000):
        lanes.step.replay(10**9)
    assert 3000 < lanes.steps_of_all() < 3100


def test_a_second_ctrl_c_stops_a_lane_that_never_ends(threads):
    threads(3)
    lanes = Spinners()
    lanes.step._force_tiles(8)
    lanes.turns.numpy()[-1] = -1
    with ctrl_c(lanes.steps.numpy().any, presses=2) as caught:
        lanes.step.replay(5)
    assert caught.value.__notes__ == ["The replay stopped in step 0 or later, with its lanes at different places."]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_beside_a_tiled_replay_can_replay_on_threads(threads):
    threads(3)
    busy, own, is_over = Spinners(turns=3), Spinners(turns=3), threading.Event()
    busy.step._force_tiles(8), own.step._force_tiles(8)

    def keep_replaying():
        while not is_over.is_set():
            busy.step.replay(50)

    thread = threading.Thread(target=keep_replaying)
    thread.start()
    try:
        for _ in range(5):
            if not (child := os.fork()):
                try:
                    busy.step.replay(2), own.step.replay(20)
                    os._exit(own.steps_of_all())
                finally:
                    os._exit(1)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 20
    finally:
        is_over.set()
        thread.join()


def test_a_tiled_replay_allocates_nothing_and_idle_workers_sleep(run_python):
    source = """
        import os, time
        import rlxbuf as rb
        from replay import programs as p

        def thread_states():
            states = [open(f"/proc/self/task/{task}/stat").read().split()[2] for task in os.listdir("/proc/self/task")]
            return sorted(states)

        rb.set_num_threads(12)
        x, bins, sums = rb.zeros(1 << 18, rb.i32), rb.zeros(9, rb.i32), rb.zeros(2, rb.f32)
        with rb.capture() as step:
            p.count(x, bins), p.total(x, sums)
        step.replay()
        before = rb.stats().allocations
        step.replay(100)
        deadline = time.monotonic() + 60
        while thread_states().count("R") > 1 and time.monotonic() < deadline:
            time.sleep(0.01)
        print(rb.stats().allocations - before, bins.tolist()[0] >> 18, "".join(thread_states()))
    """
    assert run_python(source, OPENBLAS_NUM_THREADS="1").split() == ["0", "101", "R" + "S" * 11]
