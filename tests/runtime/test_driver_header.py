"""csrc/cuda/driver.h, and the result codes that the runtime knows, against NVIDIA's headers."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from cudasim.build import find_cuda_header

import rlxbuf as rb

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CUDA needs Linux")

OURS = (Path(__file__).parents[2] / "csrc/cuda/driver.h").read_text()
STRUCTS = {
    "rlx_cu_pool_props": "CUmemPoolProps",
    "rlx_cu_kernel_node": "CUDA_KERNEL_NODE_PARAMS_v2",
    "rlx_cu_memcpy_node": "CUDA_MEMCPY3D_v2",
}

# Abi<T> is T with the distinctions that driver.h gives up: handles and device addresses, enumerations, constness.
ABI = """
#include <type_traits>
template <class T, class = void> struct Opaque : std::true_type {};
template <class T> struct Opaque<T, decltype(void(sizeof(T)))> : std::false_type {};
template <class T> struct Of { using type = std::conditional_t<std::is_enum_v<T>, int, T>; };
template <class T> using Abi = typename Of<std::remove_cv_t<T>>::type;
template <class T> struct Of<T *> { using type = std::conditional_t<Opaque<T>::value, unsigned long, Abi<T> *>; };
template <> struct Of<unsigned long long> { using type = unsigned long; };
template <class R, class... A> struct Of<R (*)(A...)> { using type = Abi<R> (*)(Abi<A>...); };
"""


def fields(struct):
    body = re.search(rf"typedef struct \{{((?:(?!typedef).)*)\}} {struct};", OURS, re.S)[1]
    body = body.replace("int type, id;", "").replace("} location;", "location.type, location.id;")
    return re.findall(r"([\w.]+)(?:\[\d+\])?[,;]", body)


def assertions():
    typedefs = (find_cuda_header().parent / "cudaTypedefs.h").read_text()
    for ours, theirs in STRUCTS.items():
        yield f"sizeof({ours}) == sizeof({theirs})"
        for field in fields(ours):
            if field != "reserved":  # later releases name parts of it, for which zero means the default
                yield f"offsetof({ours}, {field}) == offsetof({theirs}, {field})"
                yield f"sizeof({ours}{{}}.{field}) == sizeof({theirs}{{}}.{field})"
    for name in re.findall(r"RLX_(CU\w+) =", OURS):
        yield f"(int)RLX_{name} == (int){name}"
    for name in re.findall(r"X\((cu\w+),", OURS):
        version = max(v for v in map(int, re.findall(rf"PFN_{name}_v(\d+)\)", typedefs)) if v <= 12000)
        yield f"std::is_same_v<Abi<decltype(rlx_cu_driver::{name})>, Abi<PFN_{name}_v{version}>>"


def compile_against_nvidia(header):
    source = "\n".join(
        [
            "#include <cudaTypedefs.h>",
            header,
            ABI,
            *(f"template <> struct Of<{theirs}> {{ using type = {ours}; }};" for ours, theirs in STRUCTS.items()),
            *(f'static_assert({claim}, "{claim}");' for claim in assertions()),
        ]
    )
    command = ["g++", "-std=c++17", "-fsyntax-only", "-w", f"-I{find_cuda_header().parent}", "-xc++", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=False).stderr


def test_prototypes_structs_and_constants_are_nvidias_as_of_12000():
    assert "#define RLX_CU_API_VERSION 12000" in OURS
    assert compile_against_nvidia(OURS) == ""


def test_a_wrong_prototype_field_or_constant_is_noticed():
    wrong = OURS.replace("(void *, unsigned char, size_t, void *)", "(void *, unsigned char, unsigned, void *)")
    wrong = wrong.replace("WidthInBytes, Height", "Height, WidthInBytes").replace("NOT_READY = 600", "NOT_READY = 601")
    failed = "\n".join(line for line in compile_against_nvidia(wrong).splitlines() if "assertion failed" in line)
    assert all(name in failed for name in ("cuMemsetD8Async", "WidthInBytes", "NOT_READY"))


def test_default_stream_handles_are_nvidias(cu):
    handles = dict(re.findall(r"#define RLX_(CU_STREAM_\w+) \(\(void \*\)(\d)\)", OURS))
    assert handles == {name: str(int(getattr(cu, name))) for name in ("CU_STREAM_LEGACY", "CU_STREAM_PER_THREAD")}


def test_every_result_that_nvidia_calls_fatal_asks_for_a_restart(simulator):
    results = re.findall(r"/\*\*((?:(?!\*/).)*)\*/\s*CUDA_ERROR_\w+\s*= (\d+)", find_cuda_header().read_text(), re.S)
    fatal = [int(code) for text, code in results if "relaunched" in text]
    assert 700 in fatal
    stream = rb.Stream()
    for code in fatal:
        simulator.fail_call(1, code)
        with pytest.raises(rb.DeviceError, match=rf"\({code}\).*Fix: restart the process"):
            stream.synchronize()
