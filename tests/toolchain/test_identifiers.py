import re
import subprocess

import pytest

from rlxbuf.toolchain import _cc, _sources
from rlxbuf.toolchain._identifiers import problem

ORDINARY = ["x", "y0", "y1", "j0", "gamma", "exp", "log", "sin", "step", "index", "time", "min", "max", "abs", "in"]
ORDINARY += ["out", "norm", "round", "floor", "signal", "I", "a", "b", "re", "im", "v", "bits", "size_t", "sqrtf"]
ORDINARY += ["fminf", "isnan", "assert", "cuda", "float2", "clock", "_x", "_", "x__y", "rlx", "N_MAX", "STD"]


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        (["", "1x", "a b", "a-b", "é", "x\n", "a$", "x\0", "../x"], "not a C identifier"),
        (["x" * 256], "longer than 255"),
        (["int", "restrict", "class", "new", "and", "bool", "true", "typeof"], "keyword"),
        (["__x", "_X", "__", "_Bool"], "reserved for the compiler"),
        (["rlx_x", "RLX_FN"], "reserved for rlxbuf"),
        (["f32", "bf16", "i4", "c64", "int32_t"], "type in the kernel prelude"),
        (["NAN", "INFINITY", "M_PI"], "macro in the kernel prelude"),
        (["threadIdx", "warpSize"], "built into CUDA"),
        (["cudaStreamDefault", "CUDART_VERSION"], "CUDA predefines"),
        (["linux", "NULL"], "compilers predefine"),
        (["INT32_MAX", "SIZE_MAX"], "<stdint.h>"),
    ],
)
def test_unusable_names_get_their_reason(names, reason):
    for name in names:
        assert reason in problem(name), name


def test_ordinary_names_are_accepted():
    assert [name for name in [*ORDINARY, "x" * 255] if problem(name)] == []


def using_ordinary_names(qualifier):
    return f"""
        #include "prelude.h"
        typedef struct {{ f32 {", ".join(ORDINARY)}; }} Record;
        {qualifier} void run(Record *record, {", ".join(f"f32 {name}" for name in ORDINARY)}) {{
            {"".join(f"record->{name} = {name};" for name in ORDINARY)}
            record->min = min(max(exp(exp), min), max) + rlx_sin(sin) + abs(abs);
        }}
    """


def test_ordinary_names_compile_as_parameters_and_fields(compiler):
    assert _cc.load(using_ordinary_names(""), what="names").address("run", "it")


def test_ordinary_names_compile_for_cuda(nvrtc):
    assert nvrtc.compile_cubin(using_ordinary_names('extern "C" __global__'), arch=90, what="names")


def test_every_object_macro_that_a_kernel_sees_is_refused(compiler):
    command = [compiler, "-std=gnu11", "-dM", "-E", "-xc", "prelude/prelude.h"]
    listing = subprocess.run(command, cwd=_sources.FOLDER, capture_output=True, text=True, check=True).stdout
    macros = re.findall(r"^#define (\w+) ", listing, re.MULTILINE)
    assert "INFINITY" in macros
    assert [name for name in macros if problem(name) is None] == []
