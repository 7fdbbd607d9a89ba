"""Groups on CUDA. All of these have the same programs in the same order, so that one kernel is compiled."""

import numpy as np
import pytest
from replay import programs as p

import rlxbuf as rb

N = 768


class Batch:
    def __init__(self, device, fuse=True, repeats=1, odds=2**31 - 1, n=N):
        start = np.random.default_rng(0).integers(2, 1000, (n, 40), "i4")
        self.x, self.rows = rb.array(start[:, 0] * 3, device=device), rb.array(start, device=device)
        self.state, self.saved = rb.zeros((3, n), rb.i32, device), rb.zeros((repeats, 3, n), rb.i32, device)
        self.done, self.nibbles = rb.zeros(n, rb.bool, device), rb.zeros(n, rb.u4, device)
        self.bins, self.sums = rb.zeros(5, rb.i32, device), rb.zeros(2, rb.f32, device)
        with rb.capture(device, fuse=fuse) as self.step:
            for t in range(repeats):
                p.rows(self.rows, self.x)
                p.planes(self.x, self.state)
                p.columns(self.state, self.x)
                p.insist(self.x, odds)
                p.count(self.x, self.bins)
                p.total(self.x, self.sums)
                p.flag(self.x, self.done)
                self.nibbles.cast_from(self.x, mode="unchecked")
                self.saved[t].copy_from(self.state)
                rb.reset_lanes([self.state, self.rows, self.done], [4, 1, 0], self.done, axis=[1, 0, 0])

    def contents(self):
        return {name: each.to_host().tolist() for name, each in vars(self).items() if isinstance(each, rb.Buffer)}


def test_many_steps_are_a_few_launches_with_the_bits_of_the_cpu(simulator):
    host, card = Batch("cpu", fuse=False), Batch("cuda")
    assert "It is one generated launch.\n  It is the whole step" in card.step.explain()
    card.step.replay()
    before, launches = rb.stats(), simulator.calls("cuLaunchKernel")
    card.step.replay(20)
    assert simulator.calls("cuLaunchKernel") - launches == 2 * 3  # the lanes, their sums and the seal; 16 steps at most
    assert (rb.stats().allocations, rb.stats().cuda_graphs_built) == (before.allocations, before.cuda_graphs_built)
    host.step.replay(21)
    assert card.contents() == host.contents()


def test_a_long_rollout_is_several_short_launches(cuda):
    host, card = Batch("cpu", False, 110, n=6), Batch(cuda, True, 110, n=6)
    assert "It is 2 generated launches." in card.step.explain()
    host.step.replay(2), card.step.replay(2)
    assert card.contents() == host.contents()


@pytest.mark.parametrize(("repeats", "odds"), [(1, 40_009), (1, 101), (3, 9001)])
def test_a_fault_is_the_earliest_by_step_op_and_lane(cuda, repeats, odds):
    messages = []
    for device in "cpu", cuda:
        batch = Batch(device, device != "cpu", repeats, odds)
        with pytest.raises(rb.LaneError) as caught:
            batch.step.replay(200)
            rb.synchronize(device)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_transfers_and_groups_without_a_python_kernel_keep_their_own_commands(cuda):
    x, y, host = rb.zeros(N, rb.i32, cuda), rb.zeros(N, rb.i32, cuda), rb.zeros(N, rb.i32, pinned=True)
    with rb.capture(cuda) as step:
        x.fill(3)
        y.copy_from(x)
        host.copy_from(y)
    step.replay(2)
    assert host.tolist() == [3] * N
    assert "each op keeps its own launch" in step.explain()
    assert "Op 2, copy, runs alone: it is a transfer." in step.explain()
