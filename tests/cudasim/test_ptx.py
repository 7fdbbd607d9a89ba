"""Kernels compiled by NVRTC, against NumPy. On a real driver the same expectations check the simulator's reading."""

import numpy as np
import pytest

from cudasim.harness import Params, cu, ok, simulator_only

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]


def c_name(dtype):
    return f"{np.dtype(dtype).kind}{8 * np.dtype(dtype).itemsize}"


def samples(dtype, seed=0, count=2048):
    """Edge cases, random bit patterns and numbers of ordinary size, shuffled."""
    rng = np.random.default_rng(seed)
    values = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype).copy()
    if values.dtype.kind == "f":
        info = np.finfo(dtype)
        edges = [0.0, 0.5, 1.5, 2.5, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, 2.0**31, 2.0**63]
        edges = np.array(edges + [-edge for edge in edges], dtype)
        values[: count // 2] = rng.normal(0, 100, count // 2)
    else:
        edges = np.array([0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        values[: count // 2] = rng.integers(-70, 70, count // 2).astype(dtype)
    values[-256:] = np.resize(edges, 256)
    return rng.permutation(values)


def assert_same_bits(actual, expected, what=""):
    """Any NaN equals any other."""
    expected = np.asarray(expected).astype(actual.dtype)
    bits = f"u{actual.itemsize}"
    wrong = np.flatnonzero((actual.view(bits) != expected.view(bits)) & ((actual == actual) | (expected == expected)))
    assert wrong.size == 0, f"{what} at {wrong[0]}: {actual.flat[wrong[0]]!r} != {expected.flat[wrong[0]]!r}"


def evaluate(gpu, dtype, expressions, header="", **inputs):
    """Compute each C expression for every element of the named inputs, in blocks of 64 threads."""
    count = len(next(iter(inputs.values())))
    params = "".join(f", const {c_name(array.dtype)} *{name}_" for name, array in inputs.items())
    loads = "".join(f"auto {name} = {name}_[INDEX];" for name in inputs)
    stores = "".join(f"out[{row * count} + INDEX] = {text};\n" for row, text in enumerate(expressions))
    kernel = gpu.kernel(f"{header}\nKERNEL k({c_name(dtype)} *out{params}) {{ {loads} {stores} }}")
    out = gpu.alloc(len(expressions) * count * np.dtype(dtype).itemsize)
    assert gpu.launch(kernel, out, *map(gpu.upload, inputs.values()), grid=count // 64, block=64) == 0
    return gpu.download(out, (len(expressions), count), dtype)


def check(gpu, dtype, cases, header="", **inputs):
    for (text, expected), actual in zip(cases.items(), evaluate(gpu, dtype, cases, header, **inputs), strict=True):
        assert_same_bits(actual, expected, text)


def exactly(function, dtype, *arrays):
    """Apply a function to Python integers, and wrap its results to `dtype`."""
    results = [int(function(*items)) % 2**64 for items in zip(*(array.tolist() for array in arrays), strict=True)]
    return np.array(results, np.uint64).astype(dtype)


def instruction(name, text, result, *params):
    """Define a C function as one PTX instruction."""
    letters = {"u16": "h", "u32": "r", "i32": "r", "f32": "f", "f64": "d"}
    signature = ", ".join(f"{type_} a{index}" for index, type_ in enumerate(params))
    slots = ", ".join(f"%{index}" for index in range(len(params) + 1))
    inputs = ", ".join(f'"{letters[type_]}"(a{index})' for index, type_ in enumerate(params))
    body = f'{result} r; asm("{text} {slots};" : "={letters[result]}"(r) : {inputs}); return r;'
    return f"__device__ {result} {name}({signature}) {{ {body} }}\n"


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic(gpu, dtype):
    a, b, bits = samples(dtype, 1), samples(dtype, 2), 8 * np.dtype(dtype).itemsize
    d = np.where((b == 0) | (b == ~dtype(0)), dtype(3), b)

    def quotient(x, y):
        return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)

    cases = {
        "(u64)a + b": a + b,
        "(u64)a - b": a - b,
        "(u64)a * b + d": a * b + d,
        "a / d": exactly(quotient, dtype, a, d),
        "a % d": np.fmod(a, d),
        "a / 7": exactly(lambda x: quotient(x, 7), dtype, a),
        "(a & b) ^ (~a | d)": (a & b) ^ (~a | d),
        f"(u64)a << (b & {bits - 1})": a << (b & (bits - 1)),
        f"a >> (b & {bits - 1})": a >> (b & (bits - 1)),
        "a < b ? a : b": np.minimum(a, b),
        "a >= b": a >= b,
        "a < 0 ? -(u64)a : a": np.abs(a),
    }
    check(gpu, dtype, cases, a=a, b=b, d=d)


def test_bit_instructions(gpu):
    a, b, c = (samples(np.uint32, seed) for seed in range(3))
    w, v = samples(np.uint64, 3), samples(np.uint64, 4)
    header = instruction("bfe", "bfe.s32", "u32", "u32", "u32", "u32") + instruction("top", "bfind.u32", "u32", "u32")
    header += instruction("bfi", "bfi.b32", "u32", "u32", "u32", "u32", "u32")
    signed = w.view(np.int64), v.view(np.int64)

    def permute(x, y, selectors):
        return sum(((y << 32 | x) >> 8 * (selectors >> 4 * i & 7) & 255) << 8 * i for i in range(4))

    cases = {
        "__popcll(w)": exactly(int.bit_count, np.uint64, w),
        "__clz(a)": exactly(lambda x: 32 - x.bit_length(), np.uint64, a),
        "__ffsll(w)": exactly(lambda x: (x & -x).bit_length(), np.uint64, w),
        "top(a)": exactly(lambda x: x.bit_length() - 1, np.uint32, a),
        "__brev(a)": exactly(lambda x: int(f"{x:032b}"[::-1], 2), np.uint64, a),
        "__byte_perm(a, b, c)": exactly(permute, np.uint64, a, b, c),
        "__dp2a_hi(a, b, c)": exactly(
            lambda x, y, z: (x & 0xFFFF) * (y >> 16 & 255) + (x >> 16) * (y >> 24) + z, np.uint32, a, b, c
        ),
        "__funnelshift_l(a, b, c)": exactly(lambda x, y, n: (y << 32 | x) << n % 32 >> 32, np.uint32, a, b, c),
        "__funnelshift_rc(a, b, c)": exactly(lambda x, y, n: (y << 32 | x) >> min(n, 32), np.uint32, a, b, c),
        "bfe(a, 5, 9)": (a.view(np.int32) << 18 >> 23).view(np.uint32),
        "bfi(a, b, 28, 8)": (a << 28) | (b & 0x0FFFFFFF),
        "(u64)a * b": a.astype(np.uint64) * b,
        "__umul64hi(w, v)": exactly(lambda x, y: x * y >> 64, np.uint64, w, v),
        "__mul64hi(w, v)": exactly(lambda x, y: x * y >> 64, np.uint64, *signed),
        "__umul24(a, b)": (a & 0xFFFFFF) * (b & 0xFFFFFF),
    }
    check(gpu, np.uint64, cases, header, a=a, b=b, c=c, w=w, v=v)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_arithmetic_is_exact(gpu, dtype):
    a, b, c = (samples(dtype, seed) for seed in range(3))
    # NumPy's fmin does not ignore signalling NaNs.
    a[np.isnan(a)], b[np.isnan(b)] = np.nan, np.nan
    zeros = (a == 0) & (b == 0)
    cases = {
        "a + b": a + b,
        "a - b": a - b,
        "a * b + c": a * b + c,
        "a / b": a / b,
        "1 / a": 1 / a,
        "sqrt(a)": np.sqrt(a),
        "-fabs(a)": -np.abs(a),
        "copysign(a, b)": np.copysign(a, b),
        "fmin(a, b)": np.where(zeros, np.where(np.signbit(a), a, b), np.fmin(a, b)),
        "floor(a)": np.floor(a),
        "rint(a)": np.rint(a),
        "fmod(a, b)": np.fmod(a, b),
        "(a < b) + 2 * (a != b) + 4 * !(a >= b) + 8 * isnan(a)": (a < b) + 2 * (a != b) + 4 * ~(a >= b) + 8 * (a != a),
    }
    check(gpu, dtype, cases, a=a, b=b, c=c)


def round_to_f32(exact, direction):
    nearest = exact.astype(np.float32)
    overshot = nearest < exact if direction > 0 else nearest > exact
    return np.where(overshot, np.nextafter(nearest, np.float32(direction * np.inf)), nearest)


def test_directed_and_fused_rounding(gpu):
    a, b = (np.random.default_rng(seed).normal(0, 10, 1024).astype(np.float32) for seed in range(2))
    d, n = samples(np.float64, count=1024), samples(np.int32, count=1024)
    product = a.astype(np.float64) * b
    cases = {
        "__fmul_ru(a, b)": round_to_f32(product, 1),
        "__fmul_rd(a, b)": round_to_f32(product, -1),
        "fmaf(a, b, -(a * b))": product - a * b,
        "__double2float_ru(d)": round_to_f32(d, 1),
        "__double2float_rz(d)": np.copysign(round_to_f32(np.abs(d), -1), d),
        "__int2float_rd(n)": round_to_f32(n.astype(np.float64), -1),
        "__saturatef(a)": np.clip(a, 0, 1),
    }
    check(gpu, np.float32, cases, a=a, b=b, d=d, n=n)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_math_library_is_close(gpu, dtype):
    a = np.abs(np.random.default_rng(0).normal(0, 5, 256)).astype(dtype)
    huge = dtype(2.0**70)
    cases = {
        "sin(a)": np.sin(a),
        "cos(a * 0x1p70f)": np.cos(a * huge),
        "exp(a)": np.exp(a),
        "log(a)": np.log(a),
        "tanh(a)": np.tanh(a),
        "pow(a, a / 4)": a ** (a / 4),
        "atan2(a, 1 - a)": np.arctan2(a, 1 - a),
        "cbrt(a)": np.cbrt(a),
    }
    np.testing.assert_allclose(evaluate(gpu, dtype, cases, a=a), list(cases.values()), rtol=16 * np.finfo(dtype).eps)


@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_float_to_integer_saturates(gpu, source):
    a = samples(source)
    a[np.isnan(a)] = 0
    name = "float" if source is np.float32 else "double"
    cases = {}
    for target, suffix in [(np.int32, "int"), (np.uint32, "uint"), (np.int64, "ll"), (np.uint64, "ull")]:
        for mode, to_integral in [("rz", np.trunc), ("rn", np.rint), ("rd", np.floor)]:
            low, high = np.iinfo(target).min, np.iinfo(target).max
            clamped = [int(min(max(value, low), high)) for value in to_integral(a).tolist()]
            cases[f"__{name}2{suffix}_{mode}(a)"] = np.array(clamped, target)
    check(gpu, np.int64, cases, a=a)


@pytest.mark.parametrize("target", [np.float32, np.float64])
def test_conversion_to_float_rounds_once(gpu, target):
    inputs = {f"x{c_name(dtype)}": samples(dtype) for dtype in [*INTEGERS, np.float32, np.float64]}
    check(gpu, target, inputs, **inputs)


def test_half_precision(gpu):
    halves = np.arange(65536, dtype=np.uint16).view(np.float16)
    other = np.random.default_rng(0).permutation(halves)
    # Midpoints between neighbouring halves, nudged by less than a float can tell.
    d = (halves.astype(np.float64) + np.roll(halves, 1)) / 2 * np.resize([1, 1 + 2.0**-40, 1 - 2.0**-40], 65536)
    header = instruction("wide", "cvt.f32.f16", "f32", "u16") + instruction("narrow", "cvt.rn.f16.f64", "u16", "f64")
    header += instruction("pack", "cvt.rn.f16x2.f32", "u32", "f32", "f32")
    header += instruction("add", "add.f16", "u16", "u16", "u16") + instruction("mul", "mul.f16x2", "u32", "u32", "u32")
    cases = {
        "wide(h)": halves,
        "wide(narrow(d))": d.astype(np.float16),
        "wide(pack(d, 1) >> 16)": d.astype(np.float32).astype(np.float16),
        "wide(add(h, g))": halves + other,
        "wide(mul((u32)h << 16, (u32)g << 16) >> 16)": halves * other,
    }
    check(gpu, np.float32, cases, header, h=halves.view(np.uint16), g=other.view(np.uint16), d=d)


@pytest.mark.parametrize(
    ("name", "ptx"), [("bfloat16", "bf16"), ("float8_e4m3fn", "e4m3x2"), ("float8_e5m2", "e5m2x2")]
)
def test_small_floats_match_ml_dtypes(gpu, name, ptx):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    if gpu.capability < 90:
        pytest.skip("the device has no such conversion")
    dtype = getattr(ml_dtypes, name)
    a = (np.arange(1 << 17, dtype=np.uint32) << 15).view(np.float32)
    if ptx == "bf16":
        header = instruction("narrow", "cvt.rn.bf16.f32", "u16", "f32") + instruction(
            "wide", "cvt.f32.bf16", "f32", "u16"
        )
        cases = {"wide(narrow(a))": a.astype(dtype)}
    else:
        header = instruction("narrow", f"cvt.rn.satfinite.{ptx}.f32", "u16", "f32", "f32")
        header += instruction("halves", f"cvt.rn.f16x2.{ptx}", "u32", "u16")
        header += instruction("wide", "cvt.f32.f16", "f32", "u16")
        limit = float(ml_dtypes.finfo(dtype).max)
        expected = np.clip(a, -limit, limit).astype(dtype)
        cases = {"wide(halves(narrow(1, a)))": expected, "wide(halves(narrow(a, 1)) >> 16)": expected}
    check(gpu, np.float32, cases, header, a=a)


def test_tables_calls_and_jumps(gpu):
    header = """
    __device__ i32 table[4] = {5, -6, 7, 8}, *second = &table[1];
    __constant__ f64 scales[2] = {0.5, 3};
    struct Pair { i8 tag; i64 value; };
    __device__ __noinline__ Pair swap(Pair p, i16 bias) { return {(i8)p.value, p.tag + bias}; }
    __device__ __noinline__ i32 fibonacci(i32 n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
    __device__ __noinline__ i32 twice(i32 n) { return 2 * n; }
    __device__ i32 (*functions[2])(i32) = {fibonacci, twice};
    __device__ __noinline__ void squares(i32 *out, i32 n) { for (i32 j = 0; j < n; j++) out[j] = j * j; }
    __device__ i32 square(i32 n) { i32 all[8]; squares(all, n + 1); return all[n]; }
    __device__ i32 jump(u32 n) {
        i32 r;
        asm("{ ts: .branchtargets A, B; brx.idx %1, ts; A: mov.u32 %0, 10; bra END; B: mov.u32 %0, 20; END: }"
            : "=r"(r) : "r"(n));
        return r;
    }
    """
    a = np.arange(64, dtype=np.int32) % 8
    fibonacci = np.array([0, 1, 1, 2, 3, 5, 8, 13])[a]
    cases = {
        "table[a % 4] + *second": np.array([5, -6, 7, 8])[a % 4] - 6,
        "scales[a % 2] * 2": np.array([1, 6])[a % 2],
        "swap({(i8)-a, 3}, -300).value": -a - 300,
        "fibonacci(a)": fibonacci,
        "functions[a % 2](a)": np.where(a % 2, 2 * a, fibonacci),
        "square(a)": a * a,
        "jump(a % 2) + jump(a / 4)": 20 + 10 * (a % 2 + a // 4),
    }
    check(gpu, np.int64, cases, header, a=a)


@pytest.mark.parametrize("qualifier", ["", "const __grid_constant__"])
def test_large_parameter_is_indexed_at_run_time(gpu, qualifier):
    kernel = gpu.kernel(f"""
    struct Big {{ i64 items[400]; }};
    __device__ __noinline__ i64 pick(const i64 *items, i32 index) {{ return items[index]; }}
    KERNEL k(u8 bias, {qualifier} Big big, i64 *out) {{ out[INDEX] = big.items[INDEX] + pick(big.items, 399) + bias; }}
    """)
    items, out = np.arange(400) ** 2, gpu.alloc(3200)
    assert gpu.launch(kernel, np.uint8(200), items, out, grid=4, block=100) == 0
    assert_same_bits(gpu.download(out, 400, np.int64), items + items[-1] + 200)


def test_vector_accesses_and_cache_hints(gpu):
    kernel = gpu.kernel("""
    KERNEL k(const uint4 *__restrict__ in, uint4 *out) {
        uint4 v = __ldg(in + INDEX);
        char4 c = ((const char4 *)in)[4 * INDEX];
        __stcs(out + INDEX, make_uint4(v.w, v.z, v.y, c.y));
    }""")
    data = samples(np.uint32).reshape(-1, 4)
    out, expected = gpu.alloc(data.nbytes), data[:, ::-1].copy()
    expected[:, 3] = data.view(np.int8)[:, 1].astype(np.uint32)
    assert gpu.launch(kernel, gpu.upload(data), out, block=len(data)) == 0
    assert_same_bits(gpu.download(out, data.shape, np.uint32), expected)


def test_three_dimensional_launch_reaches_every_thread(gpu):
    kernel = gpu.kernel("""
    KERNEL k(i32 *out) {
        i32 block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        i32 index = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
        out[index] = index;
    }""")
    out = gpu.alloc(4 * 720)
    params = Params(out)
    ok(cu.cuLaunchKernel(kernel, 2, 3, 4, 5, 3, 2, 0, 0, params.address, 0))
    assert_same_bits(gpu.download(out, 720, np.int32), np.arange(720))


def test_barriers_order_static_and_dynamic_shared_memory(gpu):
    kernel = gpu.kernel("""
    __device__ __noinline__ i32 sum(i32 *partial) {
        for (u32 half = blockDim.x / 2; half; half /= 2) {
            __syncthreads();
            if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
        }
        __syncthreads();
        return partial[0];
    }
    KERNEL k(i32 *x) {
        __shared__ i32 mirror[128];
        extern __shared__ i32 partial[];
        partial[threadIdx.x] = mirror[127 - threadIdx.x] = x[INDEX];
        i32 total = sum(partial);
        x[INDEX] = total + 1000 * mirror[threadIdx.x];
    }""")
    data = np.random.default_rng(0).integers(-99, 99, (3, 128), np.int32)
    x = gpu.upload(data)
    assert gpu.launch(kernel, x, grid=3, block=128, shared=512) == 0
    assert_same_bits(gpu.download(x, data.shape, np.int32), data.sum(1, keepdims=True) + 1000 * data[:, ::-1])


def test_warp_and_block_collectives(gpu):
    a = np.random.default_rng(0).integers(0, 9, 256, np.uint32)
    index = np.arange(256)
    lane, warps = index % 32, a.reshape(-1, 32)
    weights = np.uint32(1) << np.arange(32, dtype=np.uint32)
    cases = {
        "__shfl_down_sync(~0u, a, 3)": a[np.where(lane < 29, index + 3, index)],
        "__shfl_up_sync(~0u, a, 2, 8)": a[np.where(lane % 8 >= 2, index - 2, index)],
        "__shfl_xor_sync(~0u, a, 5)": a[index ^ 5],
        "__shfl_sync(~0u, a, 19, 16)": a[index // 16 * 16 + 3],
        "threadIdx.x % 32 < 4 ? __shfl_xor_sync(15, a, 1) : 0": np.where(lane < 4, a[index ^ 1], 0),
        "__ballot_sync(~0u, a & 1)": ((warps & 1) @ weights).repeat(32),
        "__any_sync(~0u, a == 8) + 2 * __all_sync(~0u, a < 9)": (warps == 8).any(1).repeat(32) + 2,
        "__match_any_sync(~0u, a)": ((warps[:, :, None] == warps[:, None, :]) @ weights).ravel(),
        "__syncthreads_count(a > 4)": (a > 4).reshape(-1, 64).sum(1).repeat(64),
        "__syncthreads_or(INDEX == 70)": index // 64 == 1,
    }
    if gpu.capability >= 80:
        cases["__reduce_add_sync(~0u, a)"] = warps.sum(1).repeat(32)
    check(gpu, np.uint32, cases, a=a)


def test_atomics(gpu):
    kernel = gpu.kernel("""
    KERNEL k(const i32 *in, i64 *out) {
        __shared__ i32 odd;
        if (threadIdx.x == 0) odd = 0;
        __syncthreads();
        i64 a = in[INDEX];
        atomicAdd(&odd, a & 1);
        atomicAdd((u64 *)out, a);
        atomicMin(out + 1, a);
        atomicMax(out + 2, a);
        atomicOr((u64 *)out + 3, 1ull << (a & 63));
        atomicAdd((f64 *)out + 4, a);
        if (atomicCAS((i32 *)(out + 5), 0, 1) == 0) atomicExch((u64 *)out + 6, 9);
        __syncthreads();
        if (threadIdx.x == 0) atomicAdd((f32 *)(out + 7), odd);
    }""")
    a, out = np.random.default_rng(0).integers(-20, 20, 256, np.int32), gpu.upload(np.zeros(8, np.int64))
    assert gpu.launch(kernel, gpu.upload(a), out, grid=4, block=64) == 0
    result = gpu.download(out, 8, np.int64)
    assert result[:4].tolist() == [a.sum(), a.min(), a.max(), np.bitwise_or.reduce(np.int64(1) << (a & 63))]
    assert result[5:7].tolist() == [1, 9]
    assert (result.view(np.float64)[4], result.view(np.float32)[14]) == (a.sum(), (a & 1).sum())


def test_each_load_of_a_module_has_its_own_variables(gpu):
    source = "__device__ i32 count = 10; KERNEL k(i32 *out) { *out = ++count; }"
    first, second, out = gpu.kernel(source), gpu.kernel(source), gpu.alloc(12)
    for offset, kernel in enumerate([first, first, second]):
        assert gpu.launch(kernel, out + 4 * offset) == 0
    assert gpu.download(out, 3, np.int32).tolist() == [11, 12, 11]


@simulator_only
def test_device_printf(gpu, capfd):
    gpu.launch(gpu.kernel('KERNEL k(i32 n) { printf("%03d%% %.1f %s %lld\\n", n, n / 2.0, "x", -1ll); }'), np.int32(7))
    ok(cu.cuCtxSynchronize())
    assert capfd.readouterr().out == "007% 3.5 x -1\n"
