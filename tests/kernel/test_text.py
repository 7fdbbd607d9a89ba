"""Compile time follows the length of the text, and the runtime knows which bodies can take long."""

import pytest

import rlxbuf as rb
from rlxbuf.kernel import _codegen
from rlxbuf.kernel._text import Text
from rlxbuf.toolchain import _cc

Y = rb.InOut("y", rb.f32, "n")


def result(device, **code):
    y = rb.full(1, 1, rb.f32, device)
    rb.Program("p", [Y], **code).compile(device).run(y)
    return y.to_host().item()


def nested(call, depth):
    text = "y[i]"
    for _ in range(depth):
        text = call.format(text)
    return f"y[i] = {text};"


@pytest.mark.parametrize(
    ("call", "expected"), [("fma({}, 1, 1)", 61), ("max(2, {} + 1)", 61), ("abs(-{})", 1), ("ldexp({}, 1)", 2**60)]
)
def test_calls_nest_deeply(device, call, expected):
    assert result(device, body=nested(call, 60)) == expected


def test_each_level_of_nesting_adds_as_much_text_as_the_last():
    def length(depth):
        program = rb.Program("p", [Y], body=nested("fma(sqrt({}), 1, min(1, 2))", depth))
        return len(_cc._Build(_codegen.body_for_cpu(program, Text("", "")), "it").run("preprocessed")[0])

    assert length(9) - length(6) == length(6) - length(3)


def doubling_helpers(depth):
    lines = [f"RLX_FN f32 g{k + 1}(f32 x) {{ return x > 1e6f ? g{k}(g{k}(x)) : x + 1; }}" for k in range(depth)]
    return "\n".join(["RLX_FN f32 g0(f32 x) { return x; }", *lines])


def test_helpers_that_would_multiply_the_text_are_called_instead(device):
    assert Text("y[i] = g5(y[i]);", doubling_helpers(5)).can_inline()
    assert result(device, body="y[i] = g40(y[i]);", header=doubling_helpers(40)) == 2


def test_the_preludes_names_work_outside_a_function(device):
    assert result(device, header="enum { SIZE = sizeof(sqrt(min(1, 2.0f))) };", body="y[i] = max(SIZE, 1);") == 4


@pytest.mark.parametrize(
    ("body", "header"),
    [
        ("y[i] = rlx_sin(sqrtf(min(y[i], 1))) + f16_to_f32(h[i]) + i4_load(q, i); // while", ""),
        ("for (int k = 0; k < 4; k++) for (i64 j = 1; j <= 3; ++j) if (k) y[i] += (f32)(j);", ""),
        (
            "for (int k = 0; k < K; k += 2) y[i] = f(SQUARE(k));",
            "#define K 8\n#define SQUARE(x) x*x\nRLX_FN int f(int);",
        ),
    ],
)
def test_a_body_without_open_loops_is_bounded(body, header):
    assert not Text(body, header).may_take_long()


@pytest.mark.parametrize(
    ("body", "header"),
    [
        ("while (y[i] > 1) y[i] /= 2;", ""),
        ("again: if (--y[i]) goto again;", ""),
        ("for (i64 k = 0; k < count[i]; k++) y[i]++;", ""),
        ("for (i64 k = 0; k < m; k++) y[i]++;", ""),
        ("for (int k = 0; k < 1000000; k++) y[i]++;", ""),
        ("for (int k = 0; k < 16; k++)" * 4 + " y[i]++;", ""),
        ("usleep(y[i]);", "int usleep(unsigned);"),
        ("y[i] = fib(y[i]);", "static int fib(int k) { return k < 2 ? k : fib(k - 1) + fib(k - 2); }"),
        ("y[i] = FOREVER;", '#include "mine.h"'),
    ],
)
def test_any_other_may_take_long(body, header):
    assert Text(body, header).may_take_long()


@pytest.mark.parametrize("where", [None, "mask"])
def test_a_body_that_may_take_long_runs_each_index_once(threads, where):
    params = [rb.InOut("y", rb.i32, "n"), rb.In("mask", rb.u8, "n")]
    kernel = rb.Program("p", params, where=where, body="do y[i]++; while (y[i] % 3);").compile()
    threads(3)
    for count in (1, 63, 64, 65, 129, 16385, 200_001):
        y, mask = rb.zeros(count, rb.i32), rb.array([k % 5 != 1 for k in range(count)], rb.u8)
        for _ in range(3):
            kernel.run(y, mask)
        assert y.tolist() == [9 if selected or not where else 0 for selected in mask.tolist()]
