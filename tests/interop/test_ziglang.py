"""The compiler that `pip install "rlxbuf[compiler]"` brings, on a machine with no other."""

import numpy as np
import pytest
from lang import compare

import rlxbuf as rb
from rlxbuf.toolchain import _cc

pytest.importorskip("ziglang")


@pytest.fixture(autouse=True)
def no_compiler_on_path(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)


def test_the_report_names_it():
    assert "ziglang/zig cc" in _cc.describe()


@pytest.mark.parametrize("seed", [4, 12])
def test_python_kernels_give_the_same_bits_and_faults(seed):
    assert sum(compare.check(seed, [""])) == 3


def test_a_c_body_runs_and_its_errors_name_their_line():
    params = rb.In("x", "f32", ("n",)), rb.Out("y", "f32", ("n",))
    x, y = np.arange(40, dtype="f4"), np.zeros(40, "f4")
    rb.Program("roots", params, body="y[i] = sqrtf(x[i]) + fmodf(x[i], 3);")(x, y)
    assert np.array_equal(y, np.sqrt(x) + x % 3)
    with pytest.raises(rb.ProgramError, match=r":2:.*absent"):
        rb.Program("wrong", params, body="\ny[i] = absent;").compile()
