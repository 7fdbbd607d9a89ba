"""A sample of the random kernels. `make exhaustive` runs thousands."""

import ast
import os
import shutil
from unittest import mock

import pytest
from lang import compare, indices, neon

from rlxbuf.compiler import _front, _syntax
from rlxbuf.compiler._owners import Owners
from rlxbuf.runtime._core import simd_levels

COMPILERS = [name for name in ("gcc", "clang") if shutil.which(name)]


@pytest.mark.parametrize("seed", range(24))
def test_every_way_to_run_a_kernel_gives_the_same_bits_and_faults(seed, cuda):
    level = simd_levels()[seed % len(simd_levels())]
    assert sum(compare.check(seed, COMPILERS, on_cuda=seed < 8, levels=[level])) == 3


@pytest.mark.skipif(not all(map(shutil.which, ["aarch64-linux-gnu-gcc", "qemu-aarch64"])), reason="needs an emulator")
@pytest.mark.parametrize("seed", [4, 7, 12, 13])
def test_neon_gives_the_same_bits_and_faults(seed):
    assert sum(neon.check(seed, COMPILERS[seed % len(COMPILERS)])) == 3


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the flag is for x86")
def test_a_processor_with_no_known_vectors_gives_the_same_bits_and_faults():
    assert sum(compare.check(12, [f"{COMPILERS[0]} -mno-avx"])) == 3


def test_a_generated_name_is_never_that_of_a_type():
    assert sum(compare.check(447, COMPILERS[:1])) == 3


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_an_accepted_kernel_has_no_race_and_stays_inside_its_buffers(first):
    assert 5 < sum(indices.check(seed) for seed in range(first, first + 30)) < 30


def test_the_race_check_sees_a_wrong_proof(monkeypatch):
    monkeypatch.setattr(Owners, "unknown_lanes", lambda *args: [])
    with pytest.raises(AssertionError, match="a race was accepted"):
        for seed in range(30):
            indices.check(seed, compiles=False)


def test_the_comparison_with_numpy_sees_a_wrong_front_end(monkeypatch):
    # Only programs are misread: the library's routines are kept for the process, and later tests need them right.
    subtraction_adds = mock.patch.dict(_syntax.OPERATORS, {ast.Sub: "add"})
    monkeypatch.setattr(_front, "read_program", subtraction_adds(_front.read_program))
    with pytest.raises(AssertionError, match="against NumPy"):
        for seed in range(0, 40, 2):
            compare.check(seed, ())
