"""A dispatch that is repeated reuses its bindings. Whatever runs between two repeats must not disturb them."""

import random

import pytest

import rlxbuf as rb

PARAMS = [rb.In("a", rb.i32, "n"), rb.InOut("x", rb.i32, "n"), rb.Scalar("k", rb.u8), rb.Out("y", rb.i32, "n")]
MIRROR = rb.Program("mirror", PARAMS, body="y[i] += a[n - 1 - i] + k; x[i] += n;")
SCALE = rb.Program("scale", PARAMS, body="y[i] = a[i] * k; x[i] = -x[i];")


def expected(program, a, x, k):
    if program is MIRROR:
        return [[value + len(a) for value in x], [value + k for value in reversed(a)]]
    return [[-value for value in x], [value * k for value in a]]


def test_runs_of_repeats_between_other_calls_give_what_single_calls_would():
    pick, backend, all_outputs = random.Random(0), rb.backend(), [rb.Outputs(), rb.Outputs()]
    buffers = {n: [rb.array([pick.randrange(9) for _ in range(n)], rb.i32) for _ in range(2)] for n in (2, 5)}
    for _ in range(400):
        program, outputs, n = pick.choice([MIRROR] * 4 + [SCALE]), pick.choice(all_outputs), pick.choice([2, 2, 5])
        choices = buffers[n] + [slot for slot in outputs if slot.size == n and pick.random() < 0.3]
        a, x = pick.choice(choices), pick.choice(choices)
        for _ in range(pick.randrange(1, 4)):
            k = pick.randrange(2)
            wanted = expected(program, a.tolist(), x.tolist(), k)
            backend.dispatch_into(program, [a, x, k], outputs)
            assert [slot.tolist() for slot in outputs] == wanted
            if pick.random() < 0.3:
                backend.dispatch(MIRROR, [*buffers[7 - n], 0])


def test_a_repeat_checks_its_scalars_and_its_budget():
    backend, outputs, a = rb.backend(), rb.Outputs(), rb.array([1, 2], rb.i32)
    for _ in range(3):
        backend.dispatch_into(MIRROR, [a, a, 1], outputs)
    with pytest.raises(rb.CastError, match="argument 3 'k'"):
        backend.dispatch_into(MIRROR, [a, a, 256], outputs)
    with pytest.raises(rb.BudgetError):
        backend.dispatch_into(MIRROR, [a, a, 2], outputs, rb.DispatchConfig(max_output_bytes=15))
    assert [slot.tolist() for slot in outputs] == [[3, 4], [3, 2]]
