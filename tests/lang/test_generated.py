"""A sample of the random kernels. `make exhaustive` runs thousands."""

import ast
import shutil

import pytest
from lang import compare, indices

from rlxbuf.compiler import _syntax
from rlxbuf.compiler._owners import Owners

COMPILERS = [name for name in ("gcc", "clang") if shutil.which(name)]


@pytest.mark.parametrize("seed", range(24))
def test_every_way_to_run_a_kernel_gives_the_same_bits_and_faults(seed, cuda):
    assert sum(compare.check(seed, COMPILERS, on_cuda=seed < 8)) == 3


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_an_accepted_kernel_has_no_race_and_stays_inside_its_buffers(first):
    assert 5 < sum(indices.check(seed) for seed in range(first, first + 30)) < 30


def test_the_race_check_sees_a_wrong_proof(monkeypatch):
    monkeypatch.setattr(Owners, "unknown_lanes", lambda *args: [])
    with pytest.raises(AssertionError, match="a race was accepted"):
        for seed in range(30):
            indices.check(seed, compiles=False)


def test_the_comparison_with_numpy_sees_a_wrong_front_end(monkeypatch):
    monkeypatch.setitem(_syntax.OPERATORS, ast.Sub, "add")
    with pytest.raises(AssertionError, match="against NumPy"):
        for seed in range(0, 40, 2):
            compare.check(seed, ())
