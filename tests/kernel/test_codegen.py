"""What a body sees, and that it gives one answer everywhere."""

import ctypes
import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import rlxbuf as rb
from rlxbuf.kernel import _codegen
from rlxbuf.kernel._text import Text
from rlxbuf.toolchain import _cc

MIX = rb.Program(
    "mix",
    [rb.In("x", rb.f32, "n"), rb.Out("y", rb.f32, ("n", 2)), rb.Scalar("seed", rb.u64)],
    over="n",
    body="""
        f32 v = x[i], u = rlx_uniform(seed, i, 0);
        y[2 * i] = rlx_sin(v) * rlx_exp(u) + rlx_tanh(v) / (2 + rlx_cos(u)) - rlx_log(sqrt(abs(v) + 1));
        y[2 * i + 1] = v * 1e-39f;
    """,
)


def mixed(device, count):
    y = rb.empty((count, 2), rb.f32, device)
    MIX.compile(device).run(rb.array(np.random.default_rng(0).normal(0, 3, count), rb.f32, device), y, 7)
    return y.to_host().numpy().view(np.uint32)


@pytest.mark.parametrize("count", [0, 1, 255, 256, 257, 1000])
def test_each_index_runs_once_and_no_other(device, count):
    memory = rb.full(count + 2, 1, rb.i64, device)
    run = rb.Program("visit", [rb.InOut("y", rb.i64, "n")], body="y[i] += i + 1;").compile(device).run
    run(memory[1:-1])
    assert memory.to_host().tolist() == [1, *range(2, count + 2), 1]


def test_each_index_runs_once_on_many_threads(threads):
    threads(5)
    y = rb.zeros(600_001, rb.i64)
    run = rb.Program("visit", [rb.InOut("y", rb.i64, "n")], body="y[i] += i + 1;").compile().run
    for _ in range(3):
        run(y)
    np.testing.assert_array_equal(y.numpy(), 3 * np.arange(1, 600_002))


def test_outputs_are_not_cleared_and_return_ends_one_index(device):
    y = rb.full(5, 9, rb.i32, device)
    body = "if (i == 1) return; y[i] = i; // the last line"
    rb.Program("some", [rb.Out("y", rb.i32, "n")], over=3, body=body).compile(device).run(y)
    assert y.to_host().tolist() == [0, 9, 2, 9, 9]


def test_sequential_work_is_a_loop_under_over_1(device):
    y = rb.array([1, 2, 3, 4], rb.i32, device)
    body = "for (i64 k = 1; k < n; k++) y[k] += y[k - 1];"
    rb.Program("scan", [rb.InOut("y", rb.i32, "n")], over=1, body=body).compile(device).run(y)
    assert y.to_host().tolist() == [1, 3, 6, 10]


def test_names_of_libraries_and_of_the_entry_point_are_free_for_users(device):
    params = [rb.In("exp", rb.f32, "begin"), rb.Scalar("min", rb.f32), rb.Out("args", rb.f32, "begin")]
    header = "#define dims 3\nstatic const f32 end[] = {10, 20};\nf32 step(f32 v) { return v + dims; }"
    program = rb.Program("main", params, header=header, body="args[i] = step(min(exp(exp[i]), min)) + end[i];")
    y = rb.zeros(2, rb.f32, device)
    program.compile(device).run(rb.array([0, 9], rb.f32, device), 2, y)
    assert y.to_host().tolist() == [14, 25]


def test_any_nonzero_byte_of_a_bool_input_is_true(device):
    params = [rb.In("flag", rb.bool, "n"), rb.Out("no", rb.bool, "n"), rb.Out("yes", rb.bool, "n")]
    flag = rb.array([0, 1, 2, 128], rb.u8, device).view(rb.bool)
    no, yes = rb.empty(4, rb.bool, device), rb.empty(4, rb.bool, device)
    rb.Program("flags", params, body="no[i] = !flag[i]; yes[i] = flag[i];").compile(device).run(flag, no, yes)
    assert [bytes(out.to_host()) for out in (no, yes)] == [b"\1\0\0\0", b"\0\1\1\1"]


def test_narrow_and_packed_buffers_convert_through_the_prelude(device):
    params = [rb.In("q", rb.i4, "n"), rb.Out("y", rb.bf16, "n")]
    y = rb.empty(3, rb.bf16, device)
    program = rb.Program("unpack", params, body="y[i] = f32_to_bf16(i4_load(q, i) * 0.5f);")
    program.compile(device).run(rb.array([1, 2, -3], rb.i4, device), y)
    assert y.to_host().tolist() == [0.5, 1, -1.5]


def test_a_product_and_a_sum_round_separately(device):
    y = rb.full(40, 1 + 2**-12, rb.f32, device)
    program = rb.Program(
        "unfused", [rb.InOut("y", rb.f32, "n"), rb.Scalar("c", rb.f32)], body="y[i] = y[i] * y[i] + c;"
    )
    program.compile(device).run(y, -(1 + 2**-11))
    assert y.to_host().tolist() == [0] * 40  # fused, it would be 2**-24


def test_signed_overflow_wraps_on_the_cpu():
    y = rb.array([2**31 - 1, 0], rb.i32)
    rb.Program("wraps", [rb.InOut("y", rb.i32, "n")], body="y[i] = y[i] + 1 > y[i];").compile().run(y)
    assert y.tolist() == [0, 1]


def test_a_body_gives_the_same_bits_on_both_devices(cuda):
    np.testing.assert_array_equal(mixed(cuda, 1001), mixed("cpu", 1001))


def test_a_body_gives_the_same_bits_at_any_thread_count(threads):
    threads(1)
    alone = mixed("cpu", 200_003)
    for count in 2, 3, 8:
        threads(count)
        np.testing.assert_array_equal(mixed("cpu", 200_003), alone)


@pytest.mark.parametrize("setting", ["RLXBUF_SIMD=scalar", "RLXBUF_SIMD=avx2", "CC=clang"])
def test_a_body_gives_the_same_bits_at_any_simd_level_and_under_clang(monkeypatch, setting):
    if setting == "CC=clang" and not shutil.which("clang"):
        pytest.skip("clang is not installed")
    x, y = rb.array(np.random.default_rng(0).normal(0, 3, 1001), rb.f32), rb.empty((1001, 2), rb.f32)
    expected = mixed("cpu", 1001)
    monkeypatch.setenv(*setting.split("="))
    rb.Program(MIX.name, MIX.params, over="n", body=MIX.body).compile().run(x, y, 7)
    np.testing.assert_array_equal(y.numpy().view(np.uint32), expected)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets the x86 control register")
def test_a_body_ignores_and_keeps_another_librarys_flush_to_zero(threads, tmp_path):
    source = (
        "unsigned swap(unsigned v) { unsigned old = __builtin_ia32_stmxcsr(); __builtin_ia32_ldmxcsr(v); return old; }"
    )
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", tmp_path / "csr.so"], input=source, text=True, check=True)
    swap = ctypes.CDLL(str(tmp_path / "csr.so")).swap
    flush_and_round_down, count = 0xBFC0, 200_003
    expected = mixed("cpu", count)
    assert 0 < expected[0, 1] < 1 << 23  # a subnormal
    x = rb.array(np.random.default_rng(0).normal(0, 3, count), rb.f32)
    eager, replayed = rb.zeros((2, count, 2), rb.f32)
    with rb.capture() as step:
        MIX.compile().run(x, replayed, 7)
    threads(rb.get_num_threads() + 1)
    usual = swap(flush_and_round_down)
    try:
        MIX.compile().run(x, eager, 7)
        step.replay()
    finally:
        left = swap(usual)
    assert left & 0xFFC0 == flush_and_round_down
    for y in eager, replayed:
        np.testing.assert_array_equal(y.numpy().view(np.uint32), expected)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_loop_around_a_body_is_vectorised(monkeypatch, compiler):
    if not shutil.which(compiler) or platform.system() != "Linux" or "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip(f"needs {compiler} and AVX2")
    monkeypatch.setenv("CC", compiler)
    monkeypatch.delenv("RLXBUF_SIMD", raising=False)
    params = [rb.InOut(name, rb.f32, "n") for name in "abcdefgh"]  # too many for a compiler's own overlap checks
    params += [rb.In("on", rb.bool, "n"), rb.Out("done", rb.bool, "n"), rb.Scalar("dt", rb.f32)]
    body = """
        a[i] += b[i] * dt; c[i] += d[i] * dt; e[i] += f[i] * dt; g[i] = rlx_sin(h[i]);
        f32 slower = b[i] / dt;
        b[i] = on[i] ? slower : 0; done[i] = a[i] > 1 || c[i] > 1;
    """
    source = _codegen.body_for_cpu(rb.Program("step", params, body=body), Text(body, ""))
    assert re.search(r"vdivps.*%[yz]mm", _cc.assembly(source, what="the step"))
