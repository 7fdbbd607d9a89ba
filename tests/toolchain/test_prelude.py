"""The prelude as a whole: its types, that it means the same to every compiler, and that it vectorises."""

import platform
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import rlxbuf as rb
from rlxbuf.errors import ProgramError
from rlxbuf.toolchain import _cc, _sources

NARROW = ["f16", "bf16", "f8e4m3", "f8e5m2"]
PACKED = ["i4", "u4", "f4e2m1"]
SIZES = {"bool": 1, "i8": 1, "u16": 2, "i32": 4, "u64": 8, "c64": 8, "c128": 16, "f16": 2, "bf16": 2, "f8e4m3": 1}
SIZES |= {"f8e5m2": 1, "i4": 1, "u4": 1, "f4e2m1": 1}
SIZES |= {"sqrt(1.0f)": 4, "sqrt(1.0)": 8, "sqrt(1)": 8, "pow(1.0f, 2)": 4, "pow(1.0f, 2.0)": 8, "sqrtf(1.0)": 4}
SIZES |= {"min(1, 1.0f)": 4, "max((i64)1, 1)": 8, "max(1LL, 1)": 8, "min((u8)1, (u8)1)": 4, "abs(1.0)": 8, "NAN": 4}


def everything(qualifier):
    """Return a source that uses each name of the prelude, with arguments of each type."""
    macros = re.findall(r"^#define ([a-z]\w*)\((.*?)\)", _sources.read("prelude_libm.h"), re.MULTILINE)
    assert len(macros) > 50
    calls = [f"{name}({re.sub('[abc]', x, args)})" for name, args in macros for x in ("*x", "*d", "*n")]
    calls += [f"rlx_{name}(*x)" for name in ("sin", "cos", "exp", "log", "tanh")]
    calls += [f"{name}_to_f32(f32_to_{name}(*x))" for name in NARROW]
    calls += [f"({t}_store(({t} *)n, 1, 1), *({t} *)n = {t}_pack(1, 2), {t}_load(({t} *)n, *n))" for t in PACKED]
    calls += ["rlx_uniform(1, *n, 2)", "rlx_uniform4(1, *n, 2).v[3]", "sinf(*x)", "limits[*n]", "M_PI", "true"]
    return f"""
        #include "prelude.h"
        typedef struct {{ u8 alive; f64 x[2]; c64 z; }} Record;
        RLX_STATIC_ASSERT(RLX_OFFSETOF(Record, z) == 24 && RLX_ALIGNOF(Record) == 8 && RLX_ALIGNOF(c64) == 4, "layout");
        {"".join(f'RLX_STATIC_ASSERT(sizeof({text}) == {size}, "{text}");' for text, size in SIZES.items())}
        static const f32 limits[2] = {{-INFINITY, NAN}};
        {qualifier} void run(f64 *RLX_RESTRICT y, f32 *x, f64 *d, i32 *n) {{ {"".join(f"*y++ = {c};" for c in calls)} }}
    """


def test_every_name_compiles_without_a_warning(compiler):
    log = _cc.load(everything(""), what="the prelude").log
    assert [line for line in log.splitlines() if "warning" in line and "self-comparison" not in line] == []


def test_every_name_compiles_for_cuda(nvrtc):
    assert nvrtc.compile_cubin(everything('extern "C" __global__'), arch=90, what="the prelude")


def test_portable_functions_use_only_correctly_rounded_cuda_instructions(nvrtc):
    total = " + ".join(f"rlx_{name}(*x)" for name in ("sin", "cos", "exp", "log", "tanh"))
    source = f'#include "prelude.h"\nextern "C" __global__ void run(f32 *x) {{ *x = {total}; }}'
    cubin, _ = nvrtc.compile_cubin(source, arch=90, what="the prelude")
    assert b"fma.rn.f32" in cubin
    assert not re.search(rb"\.(approx|ftz|full)\.|\b(mul|add|sub)\.f32", cubin)


def arithmetic_on_opaque_types(qualifier):
    lines = (f"{qualifier} void add_{name}({name} *x) {{ x[0] = x[1] + x[2]; }}" for name in NARROW + PACKED)
    return '#include "prelude.h"\n' + "\n".join(lines)


def test_opaque_types_refuse_arithmetic(compiler):
    with pytest.raises(ProgramError) as error:
        _cc.load(arithmetic_on_opaque_types(""), what="it")
    assert str(error.value).count("error: invalid operands") == len(NARROW + PACKED)


def test_opaque_types_refuse_arithmetic_on_cuda(nvrtc):
    with pytest.raises(ProgramError) as error:
        nvrtc.compile_cubin(arithmetic_on_opaque_types("__global__"), arch=90, what="it")
    assert str(error.value).count('error: no operator "+"') == len(NARROW + PACKED)


VECTORISED = {name: (f"y[i] = rlx_{name}(x[i]);", "f32", "f32") for name in ("sin", "cos", "exp", "log", "tanh")}
VECTORISED |= {name: (f"y[i] = {name}(x[i]);", "f32", "f32") for name in ("abs", "sqrt", "floor")}
VECTORISED |= {name: (f"y[i] = {name}(x[i]) ? 1 : x[i];", "f32", "f32") for name in ("isnan", "isinf", "isfinite")}
VECTORISED |= {name: (f"y[i] = {name}(x[i], y[i]);", "f32", "f32") for name in ("min", "max", "fminf", "copysign")}
VECTORISED |= {f"from_{name}": (f"y[i] = {name}_to_f32(x[i]);", "f32", name) for name in NARROW}
VECTORISED |= {f"to_{name}": (f"y[i] = f32_to_{name}(x[i]);", name, "f32") for name in NARROW}
VECTORISED |= {
    "integers": ("y[i] = min(abs(x[i]), max(y[i], 3));", "i32", "i32"),
    "comparison": ("f32 a = x[i], b = a * a - a; y[i] = abs(a) > 2.4f || abs(b) > 0.2f;", "bool", "f32"),
    "sincos": ("y[i] = rlx_sin(x[i]) / rlx_cos(x[i]);", "f32", "f32"),
    "uniform": ("y[i] = rlx_uniform(x[0], i, x[1]);", "f32", "u64"),
    "uniform_per_lane": ("y[i] = rlx_uniform(7, i, x[i]);", "f32", "u32"),
    "uniform4": ("rlx_f32x4 u = rlx_uniform4(7, i, x[i]); y[i] = u.v[0] + u.v[1] * u.v[2] - u.v[3];", "f32", "u64"),
}


def scalar_loops(loop_source, vector_register):
    source = "".join(loop_source(body, f"loop_{name}", y=y, x=x) for name, (body, y, x) in VECTORISED.items())
    pieces = re.split(r"^_?loop_(\w+):", _cc.assembly(source, what="the prelude"), flags=re.MULTILINE)
    functions = dict(zip(pieces[1::2], pieces[2::2], strict=True))
    return [name for name in VECTORISED if not re.search(vector_register, functions[name])]


@pytest.mark.parametrize("level", ["", "avx2"])
def test_loops_over_prelude_functions_vectorise(compiler, loop_source, monkeypatch, level):
    if platform.system() != "Linux" or not {"avx2", "fma"} <= set(Path("/proc/cpuinfo").read_text().split()):
        pytest.skip("needs AVX2 and FMA")
    monkeypatch.setenv("RLXBUF_SIMD", level)
    assert scalar_loops(loop_source, "%[yz]mm") == []


@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-gcc"), reason="needs a compiler for aarch64")
def test_loops_over_prelude_functions_vectorise_for_neon(loop_source, monkeypatch):
    monkeypatch.setenv("CC", "aarch64-linux-gnu-gcc")
    monkeypatch.setattr(_cc, "_target_flags", tuple)
    assert scalar_loops(loop_source, r"\.4s") == []


def test_min_max_and_abs_on_nan_and_zeros(compiler, run):
    values = np.array([np.nan, -np.inf, -1.5, -0.0, 0.0, 2, np.inf], np.float32)
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    y = np.empty((5, a.size), np.float32)
    calls = ["min(a[i], b[i])", "max(a[i], b[i])", "fmin(a[i], b[i])", "fmaxf(a[i], b[i])", "abs(a[i])"]
    run("".join(f"y[{row * a.size} + i] = {call};" for row, call in enumerate(calls)), a.size, y=y, a=a, b=b)
    want = [np.where(a == b, a, function(a, b)) for function in (np.minimum, np.maximum, np.fmin, np.fmax)]
    assert str(y.tolist()) == str(np.array([*want, np.abs(a)]).tolist())  # text tells -0.0 from 0.0


def test_min_max_and_abs_keep_integers_exact_and_evaluate_arguments_once(compiler, run):
    y = np.array([2**62 + 1, -(2**63), -(2**31), 0, 0], np.int64)
    body = """
        y[0] = max(y[0], 1); y[1] = abs(y[1]); y[2] = abs((i32)y[2]); y[3] = min(3, 2.5f) * 2;
        i32 a = 0, b = 0, c = 0, d = 0;
        y[4] = min(a++, b++) + abs(c++) + sqrt(d++);
        y[4] += a + b + c + d;
    """
    run(body, 1, y=y)
    assert y.tolist() == [2**62 + 1, -(2**63), -(2**31), 5, 4]


def test_classification(compiler, run):
    x = np.array([np.nan, -np.inf, np.inf, -0.0, 0.0, 3e38, -1e-45], np.float32)
    y = np.empty(x.size, np.int32)
    run("y[i] = isnan(x[i]) + 2 * isinf(x[i]) + 4 * isfinite(x[i]) + 8 * signbit(x[i]);", x.size, y=y, x=x)
    assert y.tolist() == [1, 10, 2, 12, 4, 4, 12]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("f16", "float16"), ("bf16", "bfloat16"), ("f8e4m3", "float8_e4m3fn"), ("f8e5m2", "float8_e5m2")],
)
def test_narrow_floats_convert_as_ml_dtypes_does(run, name, dtype):
    pytest.importorskip("ml_dtypes")
    x = np.random.default_rng(2).integers(0, 2**32, 50_000, np.uint32).view(np.float32)
    narrow, wide = np.empty(x.size, dtype), np.empty_like(x)
    run(f"narrow[i] = f32_to_{name}(x[i]); wide[i] = {name}_to_f32(narrow[i]);", x.size, narrow=narrow, wide=wide, x=x)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(wide, x.astype(dtype).astype(np.float32))
        np.testing.assert_array_equal(wide, narrow.astype(np.float32))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("u4", range(16)),
        ("i4", [*range(8), *range(-8, 0)]),
        ("f4e2m1", [sign * value for sign in (1.0, -1.0) for value in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]),
    ],
)
def test_packed_values_lie_low_nibble_first(run, name, values):
    x, loaded = np.array(values, np.float32), np.empty(16, np.float32)
    packed, stored = np.empty(8, np.uint8), np.full(8, 0xA5, np.uint8)
    body = f"""
        (({name} *)packed)[i] = {name}_pack(x[2 * i], x[2 * i + 1]);
        for (i64 k = 2 * i; k < 2 * i + 2; k++) {{
            {name}_store(({name} *)stored, k ^ (i & 1), x[k ^ (i & 1)]);
            loaded[k] = {name}_load(({name} *)packed, k);
        }}
    """
    run(body, 8, x=x, loaded=loaded, packed=packed, stored=stored)
    assert packed.tobytes().hex() == stored.tobytes().hex() == "1032547698badcfe"
    assert loaded.tobytes() == x.tobytes()


def test_a_body_converts_f8e8m0_as_a_cast_does_and_may_use_that_name_itself(device):
    params = [rb.In("x", rb.f32, "n"), rb.Out("e", rb.f8e8m0, "n"), rb.Out("y", rb.f32, "n")]
    body = "e[i] = rlx_f32_to_f8e8m0(x[i]); y[i] = rlx_f8e8m0_to_f32(e[i]);"
    kernel = rb.Program("powers", params, header="typedef u8 f8e8m0;", body=body).compile(device)
    bits = (np.arange(1 << 11, dtype=np.uint32)[:, None] << 21) + np.uint32([0, 1, (1 << 21) - 1])
    x = rb.array(bits.reshape(-1).view(np.float32), device=device)
    e, y, wanted = rb.empty(x.size, rb.f8e8m0, device), x.copy(), x.to_host().astype(rb.f8e8m0, "unchecked")
    kernel.run(x, e, y)
    assert repr([e.to_host().tolist(), y.to_host().tolist()]) == repr([wanted.tolist()] * 2)
