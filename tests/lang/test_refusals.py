"""What a kernel cannot do is refused when it is decorated, by name, with the line, a caret and a fix."""

import cProfile
import linecache
import pstats
import random
import re

import numpy as np
import pytest
from lang.support import kernel, load, run

import rlxbuf as rb
from rlxbuf import lang as rl

PARAMS = "x: In[f32, n], y: Out[f32, n], r: InOut[f32, n, m], c: InOut[i32, n], w: In[u64, n]"
PARAMS += ", p: InOut[P, n], s: In[f32, n, 3]"
OUTSIDE = {"P": rb.struct("P", a="f32", b="i32"), "LIST": [1], "ARRAY": np.ones(2), "np": np, "DICT": {}}
OUTSIDE |= {"random": random, "anonymous": lambda: 1, "HUGE": tuple(range(70_000))}
BEFORE = """
def again(a): return again(a)
def pair(a, b=1): return a, b
def some(a):
    if a > 0: return 1
def many(*rest): return 1
"""
REFUSED = {
    "y[i] = [1][0]": "cannot use a list",
    "y[i] = sum(k for k in range(3))": "generator expression",
    "y[i] = {1: 2}[1]": "a dict",
    "f = lambda: 1": "a lambda",
    "def f(): pass": "nested def",
    "try: pass\nexcept ValueError: pass": "cannot use try",
    "raise ValueError": "write assert",
    "import os": "cannot use import",
    "global z": "cannot use global",
    "del y[i]": "cannot use del",
    "if False:\n    with x: pass": "cannot use with",
    "if (a := 1): pass": "walrus",
    "y[i] = r[i] @ r[i]": r"rl.sum\(a \* b\)",
    "y[i] = 1j": "complex literal",
    "y[i] = max(*r[i])": r"unpacking with \*",
    "y[i] = pair(**DICT)": r"unpacking with \*\*",
    "for k in range(2): pass\nelse: pass": "else after a loop",
    "for v in x[i]: pass": "a tuple or a row, but got a number",
    "for v in reversed(r[i]): pass": r"row\[::-1\]",
    "for k in range(): pass": "one to three",
    "for k in range(x[i]): pass": "must be an integer, but this is a float",
    "y[i] = many(1)": r"\*rest",
    "y[i] = nothing": "'nothing' is not defined",
    "y[i] = math.nothing": "no attribute 'nothing'",
    "y[i] = LIST[0]": "a list outside the kernel.*In parameter",
    "y[i] = ARRAY[0]": "an array outside the kernel",
    "y[i] = ARRAY.sum()": "an array outside the kernel",
    "y[i] = np.sin(x[i])": "use math's functions",
    "y[i] = random.random()": "rl.Random",
    "y[i] = DICT": "a dict, which a kernel cannot use",
    "y[i] = anonymous()": "a lambda",
    "y[i] = HUGE[i]": "more than 65536 values",
    "y[i] = again(1)": "recursion",
    "y[i] = pair(1, 2, 3)": "takes 2 arguments",
    "y[i] = pair()": "needs the argument 'a'",
    "y[i] = pair(1, a=2)": "got 'a' twice",
    "y[i] = pair(1)": "needs a number, but got a tuple",
    "y[i] = some(x[i])": "None on some paths",
    "a, b, d = pair(1)": "3 values are needed",
    "a, b = 1": "a tuple or a row of 2",
    "y[i] = sum(r[i])": r"write rl.sum\(row\)",
    "y[i] = max(r[i])": r"rl.max\(row\)",
    "y[i] = abs(1, 2)": "does not take these arguments",
    "y[i] = x(i)": "square brackets",
    "y[i] = r[i].sum()": r"write rl.sum\(row\)",
    "y[i] = a\na = 1": "'a' is read before it is set",
    "if x[i] > 0: a = 1\ny[i] = a": "'a' is not set on every path",
    "for k in range(c[i]): a = 1\ny[i] = a": "'a' is not set on every path",
    "a = 1\nif x[i] > 0: a = (1, 2)\ny[i] = a": "a tuple on one path and a number on another",
    "a = 1\nwhile x[i] > 0:\n    y[i] = a\n    a = (1, 2)": "a number on one path and a tuple on another",
    "a = r[i]\nif x[i] > 0: a = r[i, 1:]\ny[i] = a[0]": "one small, constant size",
    "a = w[i]\nif x[i] > 0: a = c[i]\ny[i] = a": "no integer type in common",
    "a = w[i]\nif x[i] > 0: a = -1\ny[i] = a": "no integer type holds both",
    "x[i] = 1": r"x is only to be read.*InOut",
    "y = x[i]": r"write nothing to the buffer.*y\[i\] = ",
    "y[i] == 1": "write = to assign",
    "return 1": "returns nothing",
    "a = (1, 2)\na[0] = 1": "only a parameter or a local array",
    "c[i] = x[i]": r"stores a float.*round\(x\)",
    "c[i] = c[i] / 2": "stores a float",
    "y[i] = x[i / 2]": "an index must be an integer, but this is a float.*//",
    "y[i] = x[i > 0]": "this is a bool",
    "y[i] = x[i, 0]": "x has 1 axis, but got 2 indices",
    "y[i] = x[c]": "an integer or a slice as its index",
    "y[i] = x[i][0]": "a buffer or a row, but got a number",
    "y[i] = r[i]": "a row cannot be stored in one element",
    "y[i] = x[i] & 1": "& needs integers",
    "y[i] = w[i] + c[i]": "u64 and i32 have no integer type in common",
    "c[i] += 2**40": "does not fit i32",
    "c[i] = 2**70": "more than 64 bits",
    "c[i] = rl.bitcast(w[i], i32)": "types of one width",
    "c[i] = rl.cast(x[i], i32, 'round')": "mode of a cast",
    "c[i] = rl.cast(x[i], 3)": "needs a dtype",
    "y[i] = P(1)": "cannot be made a P",
    "if r[i] > 0: pass": "neither true nor false.*rl.any",
    "if c[i] is 1: pass": "only with None",
    "if 1 in r[i]: pass": "a tuple after `in`",
    "r[i, 0] = rl.sum(s[i, :2] + s[i])": r"shapes \[2\] and \[3\] do not agree",
    "r[i] = r[i, ::-1]": "cannot be copied first",
    "r[i, ::c[i]] = 0": "step must be",
    "a = r[i] * 2\nr[i, 0] = 1\ny[i] = a[0]": "may have been written since",
    "a = r[i] * 2\na += 1": "stored nowhere",
    "a = s[i]\nif x[i] > 0: a = rl.zeros(3, f32)\na[0] = 1": "one array on one path and another array on another",
    "a = rl.zeros(m, f32)": "made of literal integers",
    "a = rl.zeros(20000, f32)": "16384 values",
    "a = s[i] > 0\na += s[i] > 1": "a row of bools",
    "a = 0\nif x[i] > 0: a = x[i] > 1\nc[i] = ~a": "a bool on some paths.*not x",
    "a = r[i].copy()": r"old\[:\] = x\[i\]",
    "g = rl.Random(0, i, 0)\nif x[i] > 0: g = rl.Random(0, i, 1)\ny[i] = g.normal()": "choose the counter",
    "a = s[i] * 1\nfor k in range(3):\n    b = a * 2\n    a = b\na[0] = 1\ny[i] = b[0]": "one array on one path",
    "assert x[i] > 0, f'{c[i]:c}'": "cannot be shown in this format",
    "y[i] = rl.sum(x[i])": "needs a row",
    "y[i] = len(x[i])": "a buffer, a row or a tuple",
    "y[i] = p[i].z": "no field 'z'.*a, b",
    "y[i] = p[i]": "holds records",
    "p[i] = 1": "no record of the same type",
    "y[i] = (1, 2)[:i][0]": "only by literals",
    "y[i] = ()[i]": "is empty",
    "y[i] = (1, (2, 3))[i]": "only numbers, or tuples of one length",
    "y[i] = q": "'q' is in no parameter's shape",
    "y[i] = rl.Random(1, i, 0).random()": "no method 'random'",
    "y[i] = rl.Random(x[i], i, 0).normal()": "must be an integer",
    "y[i] = rl.Random(1, i, 0).categorical(r)": "one axis",
    "assert x[i] > 0, f'{r[i]}'": "up to 16 numbers",
    "assert x[i] > 0, f'{x[i]:d}'": "cannot be shown in this format",
    "print(f'{x[i]:{i}}')": "must be literal text",
    "print(1, end=2)": "a literal string",
}


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("body", REFUSED)
def test_the_error_names_the_cause_and_shows_the_place(body):
    with pytest.raises(rb.ProgramError, match=re.compile(REFUSED[body], re.S)) as caught:
        kernel(PARAMS, body, before=BEFORE, **OUTSIDE)
    assert re.fullmatch(r"kernel\.py:\d+: .*\n    \S.*\n +\^+\n.*Fix: .+\.", str(caught.value), re.S)


def test_an_error_in_a_helper_shows_each_call():
    with pytest.raises(rb.ProgramError) as caught:
        kernel(
            "y: Out[f32, n]",
            "y[i] = 1 + outer(i)",
            before="def inner(a): return a + [1]\ndef outer(a): return inner(a)",
        )
    assert str(caught.value).splitlines() == [
        "kernel.py:1: a kernel cannot use a list",
        "    def inner(a): return a + [1]",
        "                             ^^^",
        "  called from kernel.py:2: inner(a)",
        "  called from kernel.py:5: outer(i)",
        "Fix: use a tuple, or a local array made with rl.zeros(shape, dtype).",
    ]


DECLARATIONS = {
    "@rl.program\ndef k(i): pass": "needs to know the lanes",
    "rl.program(over=n)(3)": "got a int",
    "rl.program(over=1)(lambda i: None)": "a lambda",
    "@rl.program(over=1)\nasync def k(i): pass": "async",
    "@rl.program(over=1.5)\ndef k(i): pass": "not a size",
    "@rl.program(over=n)\ndef k(i): pass": "in no parameter's shape",
    "@rl.program(over=(1, 2))\ndef k(i): pass": "needs a parameter for each",
    "@rl.program(over=n)\ndef k(x: In[f32, n]): pass": "must be an index of the lane",
    "@rl.program(over=1)\ndef k(i, x): pass": "x needs an annotation",
    "@rl.program(over=1)\ndef k(i, x: In[n]): pass": "does not begin with a dtype",
    "@rl.program(over=1)\ndef k(i, x: 'In[f32, z]'): pass": "cannot be worked out",
    "@rl.program(over=1)\ndef k(i, x: f32 = 1): pass": "no defaults",
    "@rl.program(over=1)\ndef k(i, stream: f32): pass": "reserves it",
    "@rl.program(over=1)\ndef k(i, x: In[f32, -1]): pass": "not a size",
    "@rl.program(over=1)\ndef k(i, x: In[f32, 1, 1, 1, 1, 1, 1, 1, 1, 1]): pass": "more than 8 axes",
    "@rl.program(over=1)\ndef k(i, x: Distinct[f32, 1]): pass": "holds integers",
    "@rl.program(over=1)\ndef k(i, n: In[f32, n]): pass": "both a parameter and a dimension",
    "@rl.program(over=n, where='x')\ndef k(i, x: In[f32, n, 2]): pass": "names no mask",
    f"@rl.program(over=1)\ndef k(i, {', '.join(f'a{k}: i8' for k in range(257))}): pass": "257 parameters",
    "Dim('a b')": "must be an identifier",
}


@pytest.mark.parametrize("source", DECLARATIONS, ids=DECLARATIONS.values())
def test_a_wrong_declaration_is_refused(source):
    with pytest.raises(rb.ProgramError, match=re.compile(f"{DECLARATIONS[source]}.*Fix: ", re.S)):
        load(source)


@pytest.mark.parametrize("other_text", [None, "def k(i): return 1\n"])
def test_a_function_without_source_is_refused(other_text, monkeypatch):
    if other_text:  # as `python -c` leaves its own in 3.13.0
        monkeypatch.setitem(linecache.cache, "<string>", (len(other_text), None, [other_text], "<string>"))
    names = {}
    exec("def k(i): pass", names)
    with pytest.raises(rb.ProgramError, match="source of k cannot be found.*Fix: define it in a file"):
        rl.program(over=1)(names["k"])


def test_a_function_whose_file_has_changed_is_refused(tmp_path, run_python):
    (tmp_path / "mine.py").write_text("def helper(x):\n    return x + 1\n")
    source = """
        import mine, pytest, rlxbuf as rb
        from lang.support import kernel
        open("mine.py", "w").write("def helper(x):\\n    return x + 22\\n")
        with pytest.raises(rb.ProgramError, match="changed since it was loaded"):
            kernel("y: Out[i64, n]", "y[i] = helper(i)", helper=mine.helper)
    """
    run_python(source)


def doubling(levels):
    helpers = "".join(f"def f{k + 1}(a): return f{k}(f{k}(a))\n" for k in range(levels))
    return {"body": f"y[i] = f{levels}(y[i])", "before": f"def f0(a): return a * a + 1\n{helpers}"}


def nested(word, depth):
    return {"body": "".join(f"{' ' * k}{word}:\n" for k in range(depth)) + " " * depth + "y[i] = 1"}


LIMITS = {
    "more than 20000 operations": doubling(18),
    "nested more than 80 deep": nested("if y[i] > 0", 90),
    "loops are nested more than 16": nested("for k in range(2)", 18),
    "more than 100 operations": {"body": "a = z[i] + 1\n" + "a = a * a\n" * 40 + "y[i] = a[0]"},
    "more than 64 places": {"body": "t[0] += y[i]\n" * 65},
}


@pytest.mark.parametrize("message", LIMITS)
def test_a_limit_is_refused_by_name(message):
    with pytest.raises(rb.ProgramError, match=message):
        kernel("y: InOut[f32, n], z: In[f32, n, m], t: InOut[f32, 1]", **LIMITS[message])


@pytest.mark.parametrize(
    "literal",
    [
        "9 ** 9 ** 10",
        "1 << 10**12",
        "2**2000",
        "-2**1050",
        "2**1000 * 2**1000",
        "BIG",
        "TABLE[i]",
        "0x" + "f" * 5000,
        "math.lcm(2**1000, 3**600)",
    ],
    ids=lambda text: text[:20],
)
def test_an_integer_that_no_type_holds_is_refused(literal):
    with pytest.raises(rb.ProgramError, match="too large for any type"):
        kernel("y: InOut[f64, n]", f"y[i] *= {literal}", BIG=10**400, TABLE=(1.0, 10**400))


@pytest.mark.parametrize("literal", ["2**1023", "0 << 2000", "(-1) ** 5001", "2**1000 // 2**999"])
def test_large_integers_that_an_f64_holds_are_worked_out_as_in_python(literal):
    assert run(kernel("y: InOut[f64, n]", f"y[i] *= {literal}"), y=np.ones(1))["y"][0] == eval(literal)


def test_a_short_stack_is_refused_by_name(run_python):
    source = """
        import sys, pytest, rlxbuf as rb
        from lang.support import kernel
        body = "y[i] = " + "-" * 50 + "y[i]"
        kernel("y: InOut[f32, n]", body)
        sys.setrecursionlimit(100)
        with pytest.raises(rb.ProgramError, match="too deeply for Python's stack"):
            kernel("y: InOut[f32, n]", body)
    """
    run_python(source)


@pytest.mark.parametrize(
    "line",
    [
        "if x[(i + {k}) % n] > a: a += 1",
        "y[i, {k} % 8] += x[c[i] + {k}]",
        "for k in range(c[i]): a = max(a, x[k] * {k})",
    ],
)
def test_the_compilers_work_grows_linearly(line):
    def calls(count):
        body = "a = x[i]\n" + "\n".join(line.format(k=k) for k in range(count)) + "\ny[i, 0] = a"
        with cProfile.Profile() as profile:
            kernel("x: In[f32, n], c: In[i32, n], y: InOut[f32, n, 8]", body).source()
        return pstats.Stats(profile).total_calls

    calls(2)
    assert calls(160) < 4.6 * calls(40)
