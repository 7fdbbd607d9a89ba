"""Kernels from text, and running one in every way."""

import itertools
import linecache
import textwrap

import numpy as np
import pytest

import rlxbuf as rb

PRELUDE = (
    "import math; import rlxbuf as rb; from rlxbuf import lang as rl; from rlxbuf.lang import *; "
    "n, m, q = Dim('n'), Dim('m'), Dim('q')"
)
_numbers = itertools.count()


def load(source, **names):
    """Runs the text as a notebook would, and returns its names. Its first line is line 1 of kernel.py."""
    text, filename = textwrap.dedent(source).lstrip("\n"), f"/{next(_numbers)}/kernel.py"
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    exec(PRELUDE, names)
    exec(compile(text, filename, "exec"), names)
    return names


def kernel(params, body, over="n", before="", **names):
    """The program `k`, whose lane index is `i`. Its body begins on line 3, unless something comes `before`."""
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    start = f"{textwrap.dedent(before).strip()}\n" if before else ""
    return load(f"{start}@rl.program(over={over})\ndef k(i, {params}):\n{lines}\n", **names)["k"]


def bits(array):
    """The bytes, with one NaN for all."""
    array = np.array(array)
    if array.dtype.names:
        return [bits(array[name]) for name in array.dtype.names]
    if array.dtype.kind not in "iub":
        array[array != array] = np.nan
    return array.tobytes()


def run_on(way, program, arguments):
    """The arrays after a call on copies of them. `way` is "interpret" or a device."""
    device = "cpu" if way == "interpret" else way
    held = {name: rb.array(x, device=device) if isinstance(x, np.ndarray) else x for name, x in arguments.items()}
    (program.interpret if way == "interpret" else program)(**held)
    return {name: np.array(rb.array(x)) for name, x in held.items() if isinstance(x, rb.Buffer)}


def run(program, ways=("interpret", "cpu"), **arguments):
    """The arrays after a call, on which all the ways agree."""
    first, *others = (run_on(way, program, arguments) for way in ways)
    for other in others:
        assert {name: bits(x) for name, x in other.items()} == {name: bits(x) for name, x in first.items()}
    return first


def fault(program, ways=("interpret", "cpu"), **arguments):
    """The LaneError of a call, on which all the ways agree."""
    errors = []
    for way in ways:
        with pytest.raises(rb.LaneError) as caught:
            run_on(way, program, arguments)
        errors.append(caught.value.with_traceback(None))
    assert len({(str(error), error.lane, error.lineno) for error in errors}) == 1, errors
    return errors[0]
