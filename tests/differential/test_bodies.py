"""A body computes what C says. `make exhaustive` runs thousands of the random ones."""

import shutil

import numpy as np
import pytest
from differential.bodies import Array, Case, generate
from differential.compare import Trial, build_references, check_seeds, differences, program

import rlxbuf as rb
from rlxbuf.runtime._core import simd_levels
from rlxbuf.toolchain import _cc, _gcc

pytestmark = pytest.mark.filterwarnings("ignore::rlxbuf.ProgramWarning")
COMPILERS = [name for name in ("gcc", "clang") if shutil.which(name)]


def rows(name, role, width=2, kind="f32", layout="rows"):
    return Array(name, role, layout if width > 1 else "flat", width, [kind] * width)


MASK = rows("mask", "In", 1, "bool")
# Each of these has come out wrong.
KNOWN = {
    "an update by a run-time index": (
        [rows("pos", "InOut"), rows("reward", "Out", 1)],
        "f32 x = pos[2*i]; pos[2*i + axis] += 1; reward[i] = pos[2*i + 1] - x;",
    ),
    "a conditional load of a row": (
        [rows("pos", "In"), rows("vel", "In"), rows("y", "Out")],
        "bool done = pos[2*i] < 0; for (int k = 0; k < 2; k++) y[2*i+k] = done ? 0 : vel[2*i+k];",
    ),
    "a pair rounded to f32": (
        [rows("a", "In", kind="f64"), rows("y", "Out", kind="f64")],
        "y[2*i] = (f32)a[2*i]; y[2*i+1] = (f32)a[2*i+1];",
    ),
    "a negative fraction through an integer": ([rows("a", "In", 1), rows("y", "Out", 1)], "y[i] = (i32)a[i];"),
    "a constant through an integer": (
        [rows("y", "Out")],
        "f32 t[2] = {-0.5f, -0.25f}; for (int k = 0; k < 2; k++) y[2*i+k] = (i32)t[k];",
    ),
    "zero less an integer": ([rows("a", "In", 1, "i32"), rows("y", "Out", 1)], "y[i] = 0.0f - (a[i] & 1);"),
    "zero less a magnitude or a choice": (
        [rows("a", "In", 1), rows("y", "Out", 3)],
        "const f32 low = 0; y[3*i] = low - fabs(a[i] * 0);"
        "y[3*i + 1] = 0 - (a[i] > 0 ? 1.0f : 0.0f); y[3*i + 2] = -(f32)(a[i] > 0) + 0.0f;",
    ),
    "a copy and then an update": (
        [rows("y", "Out", 4, layout="columns"), rows("a", "In", 4, layout="columns")],
        "for (int k = 0; k < 4; k++) y[k*n + i] = a[n + i];"
        "y[n + i] += scale; y[i] += a[i]; y[3*n + i] -= a[2*n + i*7 % n]; y[2*n + i] = a[3*n + (i ? i - 1 : 0)];",
    ),
    "a local array under a mask": (
        [rows("a", "In", 1), rows("first", "In", 1, "i64"), rows("y", "Out", 1), MASK],
        "f32 t[2]; i64 k = first[i] & 1; t[k] = a[i]; t[1 - k] = 3; y[i] = t[first[i] >> 1 & 1];",
    ),
    "bools of any byte": (
        [rows("flag", "InOut", 1, "bool"), Array("p", "InOut", "records", 2, ["f32", "bool"]), rows("y", "Out", 1)],
        "y[i] = (flag[i] != 0) + 2 * !p[i].f1 + 4 * flag[i]; if (p[i].f0 > 0) flag[i] = 0.5f;",
    ),
}


def known(name):
    arrays, body = KNOWN[name]
    return Case(list(KNOWN).index(name), arrays, body, where="mask" if MASK in arrays else None)


def known_differences(name, compilers):
    case = known(name)
    return differences(case, *build_references([case]), compilers, simd_levels())


@pytest.mark.parametrize("name", KNOWN)
def test_a_body_that_compilers_have_got_wrong_is_right(name):
    assert known_differences(name, COMPILERS) == []


@pytest.mark.parametrize("first", range(0, 48, 12))
@pytest.mark.parametrize("compiler", COMPILERS)
def test_random_bodies_match_an_unoptimised_build(compiler, first):
    level = simd_levels()[-1 - first // 36 % len(simd_levels())]
    assert check_seeds(range(first, first + 12), [compiler], [level]) == []


def test_random_bodies_give_the_same_bits_on_cuda(cuda):
    def cannot_overflow(case):  # which on CUDA is undefined for signed integers
        return {kind for array in case.arrays for kind in array.types} <= {"f32", "f64", "bool", "u32", "u64"}

    cases = [known("bools of any byte"), *filter(cannot_overflow, map(generate, range(100, 120)))]
    for case, reference in zip(cases, build_references(cases), strict=True):
        assert Trial(case, reference, 203).difference(program(case).compile(cuda)) is None, case.seed


@pytest.mark.parametrize("name", list(KNOWN)[1:7])
def test_without_its_guards_gcc_12_fails_the_comparison(name, monkeypatch, tmp_path):
    if rb.simd_level() not in ("avx2", "avx512") or not _cc.describe().endswith(" 12.2.0)"):
        pytest.skip("needs gcc 12.2 and AVX2")
    monkeypatch.setenv("RLXBUF_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(_gcc, "guards", lambda *_: [])
    monkeypatch.setattr(_gcc, "GUARDS_VERSION", "none")
    assert known_differences(name, ["cc"]) != []


@pytest.mark.parametrize("value", ["0.0f - k[i]", "-(f32)k[i] + 0.0f", "0.0 - fabs((f32)k[i])", "0 - (f32)(k[i] > 0)"])
def test_zero_less_zero_is_positive(device, value):
    y, params = rb.full(1, 9, rb.f32, device), [rb.In("k", rb.i32, "n"), rb.Out("y", rb.f32, "n")]
    rb.Program("zero", params, body=f"y[i] = {value};").compile(device).run(rb.zeros(1, rb.i32, device), y)
    assert y.view(rb.u32).to_host().item() == 0


def test_the_guard_for_zeros_leaves_other_bodies_alone(monkeypatch, tmp_path):
    found, guards = [], _gcc.guards
    monkeypatch.setenv("RLXBUF_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(_gcc, "guards", lambda *dumps: found.extend(guards(*dumps)) or found)
    body = "f32 x = y[i]; y[i] = (0 - x) / 3 + max(-0.0f * x, -INFINITY) - rlx_sin(x) * rlx_tanh(rlx_log(rlx_exp(x)));"
    rb.Program("p", [rb.InOut("y", rb.f32, "n")], body=body).compile()
    assert found == []


def test_a_compiler_that_hides_its_dumps_gets_every_guard(tmp_path):
    wrapper = tmp_path / "quiet-cc"
    wrapper.write_text('#!/bin/sh\ncase "$*" in *--version*) exec cc "$@";; esac\nexec cc "$@" > /dev/null\n')
    wrapper.chmod(0o755)
    assert [known_differences(name, [str(wrapper)]) for name in list(KNOWN)[1:4]] == [[]] * 3


def test_bools_are_mended_in_nested_records_and_in_a_replay(device):
    cell = rb.struct("Cell", value=rb.i16, on=(rb.bool, 3))
    board = rb.struct("Board", tag=rb.u8, cells=(cell, 2))
    body = "y[i] = 0; for (int k = 0; k < 6; k++) y[i] += b[i].cells[k / 3].on[k % 3];"
    kernel = rb.Program("count", [rb.InOut("b", board, "n"), rb.Out("y", rb.i32, "n")], body=body).compile(device)
    raw, y = rb.zeros((300, board.itemsize), rb.u8, device), rb.zeros(300, rb.i32, device)
    with rb.capture(device) as step:
        raw.fill(200)
        kernel.run(raw.view(board).reshape(-1), y)
    step.replay(70)
    assert y.to_host().tolist() == [6] * 300
    np.testing.assert_array_equal(raw.to_host().numpy(), [[200] * 2 + [200, 200, 1, 1, 1, 200] * 2] * 300)
