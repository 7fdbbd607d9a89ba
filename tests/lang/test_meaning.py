"""The language means what Python and NumPy mean."""

import enum
import math

import numpy as np
import pytest
from lang.support import bits, kernel, load, run

import rlxbuf as rb


def value_of(expression, result, ways=("interpret", "cpu"), **scalars):
    params = "".join(f", {name}: {str(rb.dtype(x.dtype)).replace('bool', 'rl.bool')}" for name, x in scalars.items())
    program = kernel(f"out: Out[{result}, n]{params}", f"out[i] = {expression}")
    return run(program, ways, out=np.zeros(1, np.array(rb.zeros(1, result)).dtype), **scalars)["out"][0]


I32, I64, U32, U64, F32, F64 = np.int32, np.int64, np.uint32, np.uint64, np.float32, np.float64
VALUES = [
    ("a / b", "f64", {"a": I32(1), "b": I32(2)}, 0.5),
    ("a // b", "i32", {"a": I32(-7), "b": I32(2)}, -4),
    ("a % b", "i32", {"a": I32(-7), "b": I32(2)}, 1),
    ("a % b", "i32", {"a": I32(7), "b": I32(-2)}, -1),
    ("a // b", "i32", {"a": I32(-(2**31)), "b": I32(-1)}, -(2**31)),
    ("a % b", "i64", {"a": I64(-(2**63)), "b": I64(-1)}, 0),
    ("a % b", "f64", {"a": F64(-7.5), "b": F64(2)}, 0.5),
    ("round(a)", "i32", {"a": F32(2.5)}, 2),
    ("round(a)", "i32", {"a": F64(-3.5)}, -4),
    ("int(a)", "i32", {"a": F32(-2.9)}, -2),
    ("a + 1", "i32", {"a": I32(2**31 - 1)}, -(2**31)),
    ("a + 1", "i32", {"a": np.uint8(255)}, 256),
    ("a << b", "i32", {"a": I32(1), "b": I32(32)}, 0),
    ("a >> b", "i64", {"a": I64(-5), "b": I64(200)}, -1),
    ("a * 0.1", "f64", {"a": F32(3)}, float(F32(3) * F32(0.1))),
    ("a * 0.1", "f64", {"a": F64(3)}, 3 * 0.1),
    ("a * b", "f64", {"a": I64(3), "b": F32(0.1)}, float(F32(3) * F32(0.1))),
    ("a * 0.1", "f64", {"a": I32(3)}, 3 * 0.1),
    ("a * 0.1 * b", "f64", {"a": I32(3), "b": F32(7)}, float(F32(3 * 0.1) * F32(7))),
    ("a * b + c", "f64", {"a": F64(0.1), "b": F64(10), "c": F64(-1)}, 0.0),
    ("rl.fma(a, b, c)", "f64", {"a": F64(0.1), "b": F64(10), "c": F64(-1)}, 2.0**-54),
    ("0.0 - a", "f32", {"a": I32(0)}, 0.0),
    ("f32(0) - abs(a)", "f32", {"a": F32(0)}, 0.0),
    ("f32(i32(int(a)))", "f32", {"a": F32(-0.5)}, 0.0),
    ("min(a, b)", "f32", {"a": F32(1), "b": F32("nan")}, math.nan),
    ("max(a, b)", "f32", {"a": F32("nan"), "b": F32(1)}, math.nan),
    ("a < b", "i32", {"a": I64(-1), "b": U64(0)}, 1),
    ("a == b", "i32", {"a": I32(2**24 + 1), "b": F32(2**24)}, 0),
    ("a + b", "i64", {"a": U32(2**32 - 1), "b": I32(1)}, 2**32),
    ("a ** 3", "i32", {"a": I32(-3)}, -27),
    ("a ** b", "i64", {"a": I64(3), "b": I64(20)}, 3**20),
    ("a or b", "i32", {"a": I32(0), "b": I32(5)}, 5),
    ("a and 1 // a", "i32", {"a": I32(0)}, 0),
    ("a in (1, 4)", "i32", {"a": I32(4)}, 1),
    ("0 < a < 3", "i32", {"a": I32(3)}, 0),
    ("(10, 20, 30)[a]", "i32", {"a": I32(2)}, 30),
    ("(10, a, 30)[a]", "i32", {"a": I32(1)}, 1),
    ("rl.bitcast(a, u32)", "u32", {"a": F32(1)}, 0x3F800000),
    ("rl.bitcast(a, f16)", "f32", {"a": np.uint16(0x3C00)}, 1.0),
    ("rl.cast(a, u8, 'saturate')", "i32", {"a": F32(300.7)}, 255),
    ("math.gcd(a, 12) + math.isqrt(a) + math.comb(a, 2)", "i64", {"a": I64(18)}, 6 + 4 + 153),
    ("math.ldexp(a, 3) + math.frexp(a)[1] + math.modf(a)[0]", "f64", {"a": F64(2.5)}, 22.5),
    ("math.isclose(a, 1.0) + 2 * math.isinf(a) + 4 * math.isfinite(a)", "i32", {"a": F64(1)}, 5),
    ("math.hypot(a, 4) + math.log(a + 5, 2)", "f32", {"a": F32(3)}, 8.0),
]


@pytest.mark.parametrize(("expression", "result", "scalars", "wanted"), VALUES, ids=[row[0] for row in VALUES])
def test_an_expression_has_pythons_value(expression, result, scalars, wanted):
    got = value_of(expression, result, **scalars)
    assert bits(got) == bits(np.array(wanted, got.dtype))


def test_a_variable_that_only_holds_literals_acts_as_one():
    body = "scale = 0.1\nif x[i] > 1:\n    scale = 0.3\nwide[i] = x[i] * scale\nwider[i] = f64(x[i]) * scale"
    program = kernel("x: In[f32, n], wide: Out[f64, n], wider: Out[f64, n]", body)
    x = np.array([1, 7], "f4")
    got = run(program, x=x, wide=np.zeros(2), wider=np.zeros(2))
    assert got["wide"].tolist() == (x * np.array([0.1, 0.3], "f4")).tolist()
    assert got["wider"].tolist() == [0.1, 7 * 0.3]


def test_a_variable_holds_every_value_assigned_to_it():
    body = "total = 0\nfor k in range(3):\n    total += x[i]\n    total *= 0.5\ny[i] = total"
    assert run(kernel("x: In[i32, n], y: Out[f64, n]", body), x=np.array([3], "i4"), y=np.zeros(1))["y"] == [2.625]


def test_any_nonzero_bool_byte_is_true(ways):
    program = kernel("x: In[rl.bool, n], y: InOut[rl.bool, n], z: Out[i32, n]", "z[i] = x[i] + 2 * (x[i] == y[i])")
    x, y = (np.array(each, "u1").view(bool) for each in ([0, 2, 255], [0, 1, 0]))
    assert run(program, ways, x=x, y=y, z=np.zeros(3, "i4"))["z"].tolist() == [2, 3, 1]


def test_functions_take_defaults_and_keywords_and_give_tuples():
    before = """
        def split(x, by=10, *, shift=0):
            if x < 0:
                return 0, 0
            return x // by + shift, x % by

        def put(row, k, value):
            row[k] = value
    """
    body = "a, b = split(x[i], shift=1)\nput(y[i], 0, a)\nput(y[i], -2 + 3, b)\ny[i, -1] = split(by=4, x=x[i])[1]"
    got = run(
        kernel("x: In[i32, n], y: Out[i32, n, 3]", body, before=before), x=I32([57, -1]), y=np.zeros((2, 3), "i4")
    )
    assert got["y"].tolist() == [[6, 7, 1], [0, 0, 0]]


def test_outside_names_are_read_once():
    class Move(enum.IntEnum):
        LEFT = 3

    names = load(
        """
        STEP, MOVES = 2, ((0, 1), (-1, 0))
        @rl.program(over=n)
        def k(i, y: Out[f64, n]):
            dx, dy = MOVES[i % 2]
            y[i] = STEP * Move.LEFT + dx + 10 * dy + SMALL * 3
        """,
        Move=Move,
        SMALL=F32(0.1),
    )
    names["STEP"] = 100
    assert run(names["k"], y=np.zeros(2))["y"].tolist() == [F32(16) + F32(0.1) * 3, F32(5) + F32(0.1) * 3]


def test_records_are_read_and_written_by_field(ways):
    packed = np.dtype([("tag", "u1"), ("x", "f4"), ("inner", [("v", "i2", 2)])])
    body = "p[i].x += p[i].tag\np[i].inner.v[1] = -i\nold[i] = p[i]\nold[i].tag = 9\nz[i].imag = z[i].real + s.x"
    program = kernel("p: InOut[P, n], old: Out[P, n], z: InOut[c64, n], s: P", body, P=rb.dtype(packed))
    p = np.array([(1, 0.5, ([3, 4],)), (2, 1.5, ([5, 6],))], packed)
    got = run(program, ways, p=p, old=np.zeros(2, packed), z=np.array([1, 2], "c8"), s=(0, 10.0, ([0, 0],)))
    assert got["p"]["x"].tolist() == [1.5, 3.5] and got["p"]["inner"]["v"].tolist() == [[3, 0], [5, -1]]
    assert got["old"]["tag"].tolist() == [9, 9] and got["old"]["x"].tolist() == [1.5, 3.5]
    assert got["z"].tolist() == [1 + 11j, 2 + 12j]


ROWS = [
    "y[i] = 0",
    "y[i] = x[i] > 20",
    "y[i, 1:] = y[i, :-1]",
    "y[i, :-2] += y[i, 2:]",
    "y[i, 1:-1] = y[i, :-2] + y[i, 2:]",
    "y[i, a:] = y[i, : m - a]",
    "y[i, : m - a] = y[i, a:]",
    "y[i, ::2] = x[i, ::-2] * 2",
    "y[i, 2:100] = 7",
    "row = y[i]\nrow[1] = 5\nrow += 1",
    "y[i] -= rl.max(y[i])",
    "y[i] = rl.where(x[i] % 3 == 0, x[i], -y[i])",
    "y[i, 0], y[i, 1] = y[i, 1], y[i, 0]",
    "y[i, :3] = (1, x[i, 0], 3)",
    "first, second = y[i, :2]\ny[i, 0] = second - first",
    "y[i, 0] = rl.sum(x[i] * x[0]) + rl.argmax(-abs(x[i] - 9)) + rl.any(x[i] == 3) + len(x[i, 1:]) + x.shape[0]",
    "t = rl.zeros((2, 3), i64)\nt[1] = x[i, :3]\nt[:, 0] += 1\ny[i, :2] = t[:, 0]",
]


@pytest.mark.parametrize("body", ROWS)
def test_rows_behave_as_numpys(body):
    x, y = np.arange(28).reshape(4, 7), np.arange(28).reshape(4, 7) ** 2
    got = run(kernel("x: In[i64, n, m], y: InOut[i64, n, m], a: int", body), x=x, y=y, a=2)["y"]
    names = load("")
    for i in range(4):
        exec(body, names | {"x": x, "y": y, "i": i, "a": 2, "m": 7})
    assert got.tolist() == y.tolist()


def test_a_row_is_summed_in_the_documented_order(ways):
    x = np.random.default_rng(0).normal(size=(3, 200)).astype("f4")
    got = run(kernel("x: In[f32, n, m], y: Out[f32, n]", "y[i] = rl.sum(x[i])"), ways, x=x, y=np.zeros(3, "f4"))["y"]
    slots = sum(np.pad(x, ((0, 0), (0, 56))).reshape(3, 4, 64).transpose(1, 0, 2))
    while slots.shape[1] > 1:
        slots = np.add(*np.split(slots, 2, axis=1))
    assert got.tolist() == slots[:, 0].tolist() == [load("")["rl"].sum(row) for row in x]


def test_lanes_may_have_several_indices_and_a_mask(ways):
    source = """
        @rl.program(over=(n, m + 1, 2), where="on")
        def k(a, b, c, on: In[u8, n, m + 1, 2], y: Out[i64, n, m + 1, 2]):
            y[a, b, c] = 100 * a + 10 * b + c + 1000 * m
    """
    on = (np.arange(24).reshape(3, 4, 2) % 3).astype("u1")
    a, b, c = np.indices(on.shape)
    got = run(load(source)["k"], ways, on=on, y=np.zeros(on.shape, "i8"))["y"]
    assert got.tolist() == np.where(on, 100 * a + 10 * b + c + 3000, 0).tolist()


@pytest.mark.parametrize("kind", ["i4", "u4", "f4e2m1"])
def test_a_lane_may_own_whole_bytes_of_packed_values(kind, device):
    program = kernel(f"x: In[{kind}, 2 * n], y: Out[{kind}, 2 * n]", "y[2 * i], y[2 * i + 1] = x[2 * i + 1], x[2 * i]")
    for call, place in (program, device), (program.interpret, "cpu"):
        y = rb.zeros(4, getattr(rb, kind), place)
        call(rb.array([1, 2, 3, 6], y.dtype, place), y)
        assert rb.array(y).tolist() == [2, 1, 6, 3]


def test_no_name_or_string_becomes_code(ways):
    source = """
        @rl.program(over=Dim("int"))
        def main(while_, float: In[f32, "int"], größe: Out[f32, "int"], goto: i32):  # */ #error
            '''"); abort(); /* {0} \\\\'''
            r = values = lane = float[while_]
            assert r < 9, '"); abort(); {0} %s \\n */'
            größe[while_] = r + values + lane + goto
    """
    program = load(source)["main"]
    assert run(program, ways, float=F32([1]), größe=F32([0]), goto=1)["größe"] == [4]
    assert "abort" not in program.source() + program.source("cuda")


def test_the_floating_point_state_of_the_caller_changes_nothing(run_python):
    source = """
        import ctypes, platform, numpy as np
        from lang.support import kernel, run
        program = kernel("x: InOut[f64, n]", "x[i] = x[i] / 3 + 0.1 * 3")
        x = np.arange(50.0)
        wanted = (x / 3 + 0.1 * 3).tolist()
        ctypes.CDLL("libm.so.6").fesetround(0x800 if platform.machine() == "x86_64" else 0x400000)
        print(run(program, x=x)["x"].tolist() == wanted)
    """
    assert run_python(source) == "True"


def test_a_skipped_operand_leaves_no_stray_bits_in_a_bool():
    body = "y[i] = not x[i] or not (0.0 <= f[i] >= 1e-3)\nif f[i] > 9: z[i] = f[i] * 3"
    program = kernel("x: In[rl.bool, n], f: In[f32, n], y: Out[rl.bool, n], z: Out[f32, n]", body)
    assert (
        run(program, x=np.zeros(7, bool), f=F32([1] * 7), y=np.zeros(7, bool), z=F32([0] * 7))["y"].tobytes()
        == b"\1" * 7
    )


def test_a_named_complex_number_is_a_value():
    body = "t = z[i]\nz[i].real = t.real * t.real - t.imag * t.imag\nz[i].imag = 2 * t.real * t.imag"
    assert run(kernel("z: InOut[c64, n]", body), z=np.array([2 + 1j], "c8"))["z"] == [3 + 4j]
    with pytest.raises(rb.ProgramError, match="t is only to be read"):
        kernel("z: InOut[c64, n]", "t = z[i]\nt.real = 1")


def test_a_whole_number_keeps_its_digits_where_it_meets_an_f32():
    program = kernel("t: In[i64, n], x: In[f32, n], y: Out[f64, n]", "c = int(t[i])\nif x[i] > 5: c = x[i]\ny[i] = c")
    assert run(program, t=np.array([2**24 + 1]), x=F32([0]), y=np.zeros(1))["y"] == [2**24 + 1]


NAMED = [
    "row = x[i] * 1\nfor k in range(5):\n    new = row * 2 + y[i]\n"
    "    if new[1] > 60: break\n    row = new\ny[i] = row",
    "best = x[i] * 0\nfor k in range(4):\n    c = x[k] % 5\n    if c[i % 3] > best[i % 3]: best = c\ny[i] = best",
    "row = x[i] + 0\nfor k in range(3):\n    new = rl.zeros(3, i64)\n"
    "    new[k] = row[k - 1 + 3 * (k == 0)] + 1\n    row = new\ny[i] = row",
    "row: i64 = y[i]\nrow[0] = 77",
    "for value in x[i]: y[i, 0] += value\nfor a, b in (1, 2), (3, i): y[i, 1] += a * b",
]


@pytest.mark.parametrize("body", NAMED)
def test_a_named_row_goes_round_a_loop_as_in_numpy(body):
    x, y = np.arange(12).reshape(4, 3), np.arange(12).reshape(4, 3) ** 2
    got = run(kernel("x: In[i64, n, 3], y: InOut[i64, n, 3]", body), x=x, y=y)["y"]
    for i in range(4):
        exec(body, load("") | {"x": x, "y": y, "i": i})
    assert got.tolist() == y.tolist()
