"""A quick sample of what schedules.py runs in `make exhaustive`."""

import collections

import pytest
from replay import schedules


def test_grouping_changes_no_bit_and_no_fault_at_any_thread_count():
    seen = sum((schedules.check(seed, "cpu") for seed in range(1500)), collections.Counter())
    assert min(seen[kind] for kind in ("faulted", "groups of several ops", "whole steps", "clashes")) > 50, seen


@pytest.mark.parametrize("seed", [0, 1, 2, 4, 5, 6])
def test_grouping_changes_no_bit_and_no_fault_on_cuda(cuda, seed):
    assert schedules.check(seed, cuda)["generated launches"]
