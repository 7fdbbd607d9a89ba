"""A Python kernel is a Program like any other."""

import copy
import ctypes
import gc
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from lang.support import kernel, load, run

import rlxbuf as rb
from rlxbuf import lang as rl
from rlxbuf.compiler._sites import Reporter
from rlxbuf.runtime._faults import CastReporter

HERE = Path(__file__).parent
n, k = rl.Dim("n"), rl.Dim("k")


def test_a_program_runs_on_its_arguments_device(device):
    for program in (
        kernel("x: In[f32, n], y: Out[f32, n], by: f32", "y[i] = x[i] * by"),
        rb.Program(
            "k", [rb.In("x", "f32", n), rb.Out("y", "f32", n), rb.Scalar("by", "f32")], body="y[i] = x[i] * by;"
        ),
    ):
        buffers = program.zeros(device, n=2)
        assert {name: (x.shape, x.dtype, x.device) for name, x in buffers.items()} == dict.fromkeys(
            "xy", ((2,), rb.f32, rb.Device(device))
        )
        buffers["x"].fill(2)
        program(by=3, **buffers)
        assert rb.array(buffers["y"]).tolist() == [6, 6]
        assert isinstance(program, rb.Program) and program.dims == ("n",)
        assert "__global__" in program.source("cuda") and "__global__" not in program.source().rpartition("#line")[2]
        with pytest.raises(rb.ProgramError, match="needs the size of the dimension 'n'"):
            program.zeros()
        with pytest.raises(rb.DeviceError, match="no device"):
            program.explain("gpu")


def test_a_foreign_array_tells_the_device(cuda):
    class Theirs:
        def __init__(self, buffer):
            self.buffer, self.__cuda_array_interface__ = buffer, buffer.__cuda_array_interface__

    y = rb.zeros(2, "i64", cuda)
    kernel("y: Out[i64, n]", "y[i] = i")(Theirs(y))
    assert rb.array(y).tolist() == [0, 1]


def test_a_c_program_says_what_it_lacks():
    program = rb.Program("k", [rb.Out("y", "f32", "n")], body="y[i] = 1;")
    assert "its indices are not" in program.explain()
    with pytest.raises(rb.ProgramError, match="not written in Python"):
        program.interpret(np.zeros(1, "f4"))
    native = rb.Program("k", program.params, native=ctypes.cast(ctypes.pythonapi.PyGILState_Check, ctypes.c_void_p))
    with pytest.raises(rb.ProgramError, match="is a native function"):
        native.source()
    with pytest.raises(rb.ProgramError, match="'int' cannot name"):
        rb.Program("k", pickle.loads(pickle.dumps(kernel("int: Out[f32, n]", "pass").params)), body="")


def differences():
    yield kernel("x: In[f32, n + 1], y: Out[f32, n], half: Out[f32, (n - 3) // 2 + 2]", "y[i] = x[i + 1] - x[i]")
    params = [rb.In("x", "f32", n + 1), rb.Out("y", "f32", n), rb.Out("half", "f32", (n - 3) // 2 + 2)]
    yield rb.Program("k", params, over=(2 * n - 5) // 2 + 3, body="y[i] = x[i + 1] - x[i];")


@pytest.mark.parametrize("program", [*differences()], ids=["Python", "C"])
def test_sizes_may_be_expressions_which_every_call_checks(program, device):
    x = rb.array([1, 4, 9], "f32", device)
    buffers = program.zeros(device, n=2) | {"x": x}
    for _ in range(3):
        pickle.loads(pickle.dumps(program))(**buffers)
    assert (rb.array(buffers["y"]).tolist(), buffers["half"].shape) == ([3, 5], (1,))
    with pytest.raises(
        rb.ShapeError, match=r"axis 0 of argument 1 'x' must have the size n \+ 1, which is 3 with n=2, but has 2"
    ):
        program(**buffers | {"x": x[:2]})
    assert [layout.full_size for layout in program.output_layouts(n=5)] == [20, 12]
    backend = rb.backend(device)
    assert backend.dispatch(program, [rb.array(x)])[0].tolist() == [3, 5]
    assert bytes(backend.dispatch_bytes(program, [bytes(rb.array(x))])[0]) == np.array([3, 5], "f4").tobytes()
    for shape in 3, k + 1:
        graph = rb.Graph("g")
        graph.set_outputs(graph.call(program, graph.input("x", shape, "f32"), dims={} if shape == 3 else {"n": k})[:1])
        (schedule := graph.compile({"x": x})).replay()
        assert rb.array(schedule.outputs[0]).tolist() == [3, 5]
    with pytest.raises(rb.ShapeError, match="needs n \\+ 1, which is 8"):
        graph.call(program, graph.input("z", 3, "f32"), dims={"n": 7})


def test_a_graph_refuses_a_negative_size():
    graph = rb.Graph("g")
    with pytest.raises(rb.ShapeError, match="the size n - 3 is -1"):
        graph.call(kernel("x: In[u8, n], y: Out[u8, n - 3]", "pass"), graph.input("x", 2, rb.u8))


def test_too_many_sizes_and_too_many_lanes_are_refused():
    params = [rb.Out(f"y{a}", rb.u8, [n + (8 * a + b) for b in range(8)]) for a in range(33)]
    with pytest.raises(rb.ProgramError, match="has 26. different sizes"):
        rb.Program("k", params, over="n", body="")
    with pytest.raises(rb.ShapeError, match="overflow 64 bits"):
        load("@rl.program(over=(2**32, 2**31))\ndef k(i, j): pass")


def test_more_lanes_than_a_grid_holds_are_refused(cuda):
    with pytest.raises(rb.ShapeError, match="on CUDA, run at most"):
        kernel("x: In[u8, 1]", "pass", over=2**47)(rb.zeros(1, rb.u8, cuda))


def test_a_kernel_is_refused_when_no_number_is_left_for_its_faults(cuda):
    y = rb.zeros(2, "i32", cuda)
    kernel("y: InOut[i32, n]", "assert y[i] == 0")(y)
    lists = (x for x in gc.get_objects() if type(x) is list and x and x[0] is None)
    (table,) = (x for x in lists if isinstance(x[-1], (Reporter, CastReporter)))
    taken = len(table)
    table += [None] * 2**23
    try:
        with pytest.raises(rb.Error, match="too many different kernels"):
            kernel("y: InOut[i32, n]", "assert y[i] == 0, 'a message that no other kernel has'")(y)
    finally:
        del table[taken:]


def test_a_size_that_cannot_be_is_refused():
    program = kernel("x: In[u8, n, m], y: In[u8, n // m - 1]", "pass")
    for dims, message in ({"n": 1, "m": 0}, "divides by zero"), ({"n": 1, "m": 2}, "which is -1"):
        with pytest.raises(rb.ShapeError, match=message):
            program.zeros(**dims)
    with pytest.raises(rb.ShapeError, match="keep it at 281474976710656 or less"):
        kernel("x: In[u8, n, m]", "pass")(rb.empty((0, 1 << 50), rb.u8))
    with pytest.raises(rb.ShapeError, match="overflows 64 bits"):
        kernel("x: In[u8, 0, n]", "pass", over="n * n")(rb.empty((0, 1 << 40), rb.u8))
    with pytest.raises(rb.ProgramError, match="no argument tells the size of the dimension 'n'"):
        kernel("x: In[u8, n // 2]", "pass")(rb.empty(1, rb.u8))
    with pytest.raises(rb.ProgramError, match="the dimension 'n', whose size is unknown"):
        kernel("x: Out[u8, n + 1]", "pass").output_layouts()
    with pytest.raises(rb.ShapeError, match="divides by zero"):
        n // 0
    with pytest.raises(TypeError, match="Fix: use those"):
        n / 2
    with pytest.raises(rb.ShapeError, match="more than 32 operations"):
        sum([n] * 40)
    with pytest.raises(AttributeError, match="cannot be changed"):
        n.name = "m"


def test_postponed_annotations_see_a_factorys_names():
    source = """
        from __future__ import annotations
        def make(width):
            rows, kind = Dim("rows"), f64
            @rl.program(over=2)
            def k(i: int, y: Out[kind, rows, width]) -> None:
                y[i] = i
            return k
    """
    assert run(load(source)["make"](3), y=np.zeros((2, 3)))["y"].tolist() == [[0] * 3, [1] * 3]


STORED = """
    GAIN, P = (0.5, 2.0), rb.struct("P", x=f32)
    def scaled(x, by=np.float32(3)):
        return math.sqrt(x) * by
    @rl.program(over=n, where="on")
    def step(i, on: In[rl.bool, n], p: In[P, n], y: InOut[f32, n + 1], t: int):
        y[i + 1] = rl.clip(scaled(p[i].x), 0, 100) * GAIN[t]
"""


@pytest.mark.parametrize("is_old", [False, True])
def test_a_pickled_program_needs_no_source_file(is_old):
    stored = (HERE / "v1-program.pickle").read_bytes() if is_old else pickle.dumps(load(STORED, np=np)["step"])
    program = pickle.loads(pickle.dumps(pickle.loads(stored)))
    arguments = {"on": np.array([True, False]), "p": np.array([(4,), (9,)], [("x", "f4")]), "y": np.zeros(3, "f4")}
    assert run(program, **arguments, t=1)["y"].tolist() == [0, 12, 0]
    with pytest.raises(rb.LaneError, match=r"kernel.py:6: lane 0: GAIN\[2\]"):
        program(**arguments, t=2)
    assert copy.deepcopy(program) is program
    function, (_, *rest) = program.__reduce__()
    with pytest.raises(rb.ProgramError, match="by a later rlxbuf"):
        function(2, *rest)


def test_explain_lists_what_is_checked_and_what_is_wide():
    body = "a = x[i] + x[i + 1]\nb = x[c[i]]\ny[i] = a + b + math.sin(i * 0.5)"
    text = kernel("x: In[f32, m], c: In[i32, n], y: Out[f32, n]", body).explain()
    assert "Checked at run time:\n  kernel.py:4: index in x[c[i]]\n" in text
    assert "only if that fails:\n  kernel.py:3: index in x[i]\n  kernel.py:3: index in x[i + 1]\n" in text
    assert "use f64:\n  kernel.py:5: y[i] = " in text
    assert "between the CPU and CUDA:\n  kernel.py:5: sin" in text


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = x[i] + x[n - 1 - i] + x[(i + 1) % n] + x[i // 2] + x[-1]",
        "if i > 0: y[i] = x[i - 1]",
        "if i + 1 >= n: return\ny[i] = x[i + 1]",
        "y[i] = x[max(i - 1, 0)] + x[min(i + 1, n - 1)] + x[rl.clip(c[i], 0, n - 1)]",
        "if 0 <= c[i] < n: y[i] = x[c[i]]",
        "for k in range(i): y[i] += x[k]",
        "for k in range(n - 1, i, -1): y[i] += x[k]",
        "y[i] = t[c[i] & 255] + t[b[i]] + t[c[i] % 256]",
        "b[i] = (c[i] >> 3) & 127",
    ],
)
def test_ordinary_indices_are_proved(body):
    text = kernel("x: In[f32, n], c: In[i32, n], y: InOut[f32, n], t: In[f32, 256], b: InOut[u8, n]", body).explain()
    assert "at run time: none" in text and "that fails: none" in text


def test_the_interpreter_prints_and_compiled_code_warns(capsys):
    program = kernel("x: In[f32, n, 2]", "a = x[i, 0] + 0.1\nprint(i, f'{a:.2f}', a, x[i], (i > 0, 'é'), sep='|')")
    program.interpret(np.array([[0, 1], [2, 3]], "f4"))
    assert capsys.readouterr().out == "0|0.10|0.1|[0.0, 1.0]|(False, 'é')\n1|2.10|2.1|[2.0, 3.0]|(True, 'é')\n"
    with pytest.warns(rb.ProgramWarning, match=r"print\(\) does nothing in compiled code"):
        program(np.zeros((1, 2), "f4"))
    assert capsys.readouterr().out == ""


def test_a_debugger_sees_the_users_lines_and_names(tmp_path):
    source = """import numpy as np
from rlxbuf import lang as rl
def twice(value):
    result = value * 2
    breakpoint()
    return result
@rl.program(over=1)
def step(i, x: rl.InOut[rl.f32, 1, 2]):
    speed = x[i, 1]
    x[i, 0] = twice(speed)
step.interpret(np.array([[1, 3]], "f4"))
"""
    (tmp_path / "mine.py").write_text(source)
    commands = "p value, result\nup\np speed, x[0, 1], i\ncontinue\n"
    done = subprocess.run([sys.executable, "mine.py"], input=commands, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for shown in ")twice()", "(3.0, 6.0)", "mine.py(10)step()", "-> x[i, 0] = twice(speed)", "(3.0, 3.0, 0)":
        assert shown in done.stdout


def test_the_interpreter_needs_no_compiler_and_checks_as_run_does(monkeypatch, cuda):
    monkeypatch.setenv("CC", "/nonexistent")
    program, y = kernel("y: Out[i64, n]", "y[i] = i"), np.zeros(2, "i8")
    program.interpret(y=y)
    assert y.tolist() == [0, 1]
    for wrong, error in (y.astype("f4"), rb.DTypeError), (rb.array(y, device=cuda), rb.DeviceError):
        with pytest.raises(error, match="argument 1 'y'"):
            program.interpret(wrong)
    with rb.capture(), pytest.raises(rb.CaptureError):
        program.interpret(y)


def test_importing_rlxbuf_loads_none_of_the_compiler(run_python):
    source = """
        import sys
        sys.modules.pop("ast", None)  # coverage starts first, and loads it
        import rlxbuf
        print([m for m in sys.modules if m.startswith(("rlxbuf.compiler", "rlxbuf.lang", "ast"))])
    """
    assert run_python(source) == "[]"


def test_a_dtype_can_be_called_outside_a_kernel():
    assert [(type(x), x) for x in (rl.f32(0.1), rl.u8(255), rl.f16(0.1), rl.bool(2))] == [
        (np.float32, np.float32(0.1)),
        (np.int32, 255),
        (np.float32, np.float16(0.1)),
        (np.bool_, True),
    ]
    with pytest.raises(rb.CastError):
        rl.u8(256)
    with pytest.raises(rb.DTypeError, match="cannot be called"):
        rl.c64(1)
    assert (rl.cast(300.5, rl.u8, "saturate"), rl.bitcast(np.float32(1), rl.u32), rl.fma(0.1, 10, -1)) == (
        255,
        0x3F800000,
        2**-54,
    )


def test_the_manuals_kernels_satisfy_a_type_checker(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (HERE.parents[1] / "docs/language.md").read_text(), re.S)
    (tmp_path / "mine.py").write_text(examples[0] + "reveal_type(spin)\n")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "mine.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "Program" in done.stdout) == (0, True), done.stdout
