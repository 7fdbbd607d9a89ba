import ctypes
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rlxbuf.errors import ProgramError
from rlxbuf.toolchain import _cc, _gcc, _library

ANSWER = "int answer(void) { return 42; }"


def load(source=ANSWER):
    return _cc.load(source, what="program 'step'")


def call(library):
    return ctypes.CFUNCTYPE(ctypes.c_int)(library.address("answer", "program 'step'"))()


def answer(source=ANSWER):
    return call(load(source))


@pytest.fixture(autouse=True)
def nothing_loaded(monkeypatch):
    monkeypatch.setattr(_cc, "_libraries", weakref.WeakValueDictionary())


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return shlex.quote(str(path))


def test_code_runs(compiler):
    assert answer() == 42


def test_same_source_is_loaded_once_even_by_racing_threads():
    with ThreadPoolExecutor(4) as pool:
        assert len({*pool.map(load, [ANSWER] * 4), load()}) == 1


def test_cache_hit_starts_no_process(monkeypatch):
    load()
    monkeypatch.setattr(os, "posix_spawn", None)
    assert answer() == 42


def test_truncating_an_entry_harms_neither_loaded_code_nor_the_next_load(cache):
    library = load()
    (entry,) = cache.iterdir()
    os.truncate(entry, 1000)
    _cc._libraries.clear()
    assert (call(library), answer()) == (42, 42)
    assert entry.stat().st_size > 1000


def test_key_covers_guards_cpu_flags_and_compiler(cache, monkeypatch, tmp_path):
    monkeypatch.delenv("RLXBUF_SIMD", raising=False)
    wrapper = script(tmp_path / "my cc", 'exec cc "$@"')
    changes = [
        lambda: monkeypatch.setenv("CC", wrapper),
        lambda: script(tmp_path / "my cc", 'exec cc -O3 "$@"'),
        lambda: monkeypatch.setenv("CC", f"{wrapper} -g"),
        lambda: monkeypatch.setenv("RLXBUF_SIMD", "scalar"),
        lambda: monkeypatch.setattr(_cc, "_cpu", lambda: "another"),
        lambda: monkeypatch.setattr(_gcc, "GUARDS_VERSION", "edited"),
    ]
    for count, change in enumerate(changes, 1):
        change()
        assert answer() == 42
        assert len(os.listdir(cache)) == count


def test_sixteen_forked_processes_compile_one_source_at_once(cache):
    program = f"""if True:
        import ctypes, os
        from rlxbuf.toolchain import _cc
        gate, opener = os.pipe()
        for _ in range(16):
            if os.fork() == 0:
                os.close(opener)
                os.read(gate, 1)
                library = _cc.load({ANSWER!r}, what="it")
                os._exit(ctypes.CFUNCTYPE(ctypes.c_int)(library.address("answer", "it"))())
        os.close(opener)
        print([os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(16)])
    """
    result = subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == str([42] * 16), result.stderr
    assert len(os.listdir(cache)) == 1


def test_temporary_folder_may_hold_spaces_and_is_left_empty(monkeypatch, tmp_path):
    folder = tmp_path / "a $folder; 'of' mine"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    assert answer() == 42
    assert os.listdir(folder) == []


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs memfd_create")
def test_code_loads_where_no_folder_allows_execution(monkeypatch):
    real = ctypes.CDLL

    def noexec(path, *mode):
        if not path.startswith("/proc/"):
            raise OSError("failed to map segment from shared object")
        return real(path, *mode)

    monkeypatch.setattr(ctypes, "CDLL", noexec)
    open_files = len(os.listdir("/proc/self/fd"))
    assert [answer(), answer(ANSWER.replace("42", "43"))] == [42, 43]
    assert len(os.listdir("/proc/self/fd")) == open_files


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="this Python cannot load code from memory")
def test_code_that_the_loader_keeps_is_not_mistaken_for_later_code(monkeypatch):
    monkeypatch.setattr(_library, "_open_from_file", lambda code: os.stat("/nowhere"))
    monkeypatch.setenv("CC", "cc -Wl,-z,nodelete")
    assert [answer(), answer(ANSWER.replace("42", "43"))] == [42, 43]


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("#line 7\nint answer(void) { return 1 +; }", r":7:\d+: error"),
        ("int answer(void) { return undeclared(); }", "implicit.declaration|undeclared function"),
        ("int answer(float *x) { int *p = x; return *p; }", "incompatible"),
        ("int answer(int *x) { return x; }", "int-conversion"),
        ("int answer(int x) { if (x) return 1; }", "return-type"),
        ("void answer(const int *x) { *x = 1; }", "read-only"),
        ("void answer(const int *x) { int *p = x; *p = 1; }", "discards"),
        ("int nowhere(void); int answer(void) { return nowhere(); }", "(?i)undefined"),
    ],
)
def test_mistake_is_an_error_with_the_log(compiler, cache, source, complaint):
    with pytest.raises(ProgramError, match=r"(?s)^program 'step' does not compile:\n.*\nFix: correct") as error:
        load(source)
    assert re.search(complaint, str(error.value))
    assert not cache.exists()


def test_missing_symbol_is_named():
    with pytest.raises(ProgramError, match="program 'step' does not define 'answer'"):
        answer("int other;")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("", "needs a C compiler, but none of cc, gcc and clang is on PATH. Fix: .*rlxbuf.compiler.* CC .* native="),
        ("absent -O2", "CC names 'absent', which was not found"),
        ("'gcc", "is malformed"),
    ],
)
def test_missing_compiler_is_explained(monkeypatch, tmp_path, setting, message):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "ziglang", None)
    monkeypatch.setenv("CC", setting)
    with pytest.raises(ProgramError, match=message):
        load()
    assert re.search(f"^unavailable: .*{message}", _cc.describe())


def test_compiler_that_fails_silently_reports_its_status(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", script(tmp_path / "cc", "exit 3"))
    with pytest.raises(ProgramError, match="ended with status 3 and no message"):
        load()
    assert _cc.describe().endswith("--version` ended with status 3")


def test_compiler_that_writes_nothing_is_reported(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", script(tmp_path / "cc", "exit 0"))
    with pytest.raises(ProgramError, match=r"cannot run .*cc on program 'step' .*Fix: check that CC"):
        load()


@pytest.mark.parametrize("memfd", [True, False])
def test_output_that_cannot_be_loaded_is_reported(monkeypatch, tmp_path, memfd):
    if not memfd:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setenv(
        "CC", script(tmp_path / "cc", 'while [ $# -gt 1 ]; do [ "$1" = -o ] && echo nonsense > "$2"; shift; done')
    )
    with pytest.raises(ProgramError, match=r"was compiled but cannot be loaded .*Fix: check that CC builds for this"):
        load()


def test_compiler_that_cannot_tune_for_this_cpu_still_works(monkeypatch, tmp_path):
    text = 'case "$*" in *=native*) echo "bad value for -march"; exit 1;; esac; exec cc "$@"'
    monkeypatch.setenv("CC", script(tmp_path / "old-cc", text))
    assert answer() == 42


def test_describe_names_the_compiler(compiler):
    assert _cc.describe().startswith(shutil.which(compiler))


def test_users_function_is_not_replaced_by_libcs(compiler):
    source = "__attribute__((noinline)) int getpid(void) { return -7; } int answer(void) { return getpid(); }"
    assert answer(source) == -7


def test_system_headers_can_follow_the_prelude(compiler):
    source = '#include "prelude.h"\n#include <math.h>\n#include <stdlib.h>\n#include <stdio.h>\n'
    assert answer(source + "int answer(void) { return abs(-1.5f) * 2 + sizeof sqrt(1.0f) + (int)M_E; }") == 9


def test_signed_integers_wrap(compiler, run):
    x = np.array([2**31 - 1, 5], np.int32)
    run("x[i] = x[i] + 1 > x[i];", 2, x=x)
    assert x.tolist() == [0, 1]


@pytest.mark.parametrize("extra", ["", "-Ofast -ffast-math -ffp-contract=fast"])
def test_arithmetic_is_ieee_whatever_cc_holds(compiler, run, monkeypatch, extra):
    monkeypatch.setenv("CC", f"{compiler} {extra}")
    # A complex product, since vectorisers match its pattern to fused instructions.
    a, b = np.random.default_rng(1).standard_normal((2, 1000, 2), np.float32)
    y = np.empty_like(a)
    body = "i64 k = 2 * i; y[k] = a[k] * b[k] - a[k + 1] * b[k + 1]; y[k + 1] = a[k] * b[k + 1] + a[k + 1] * b[k];"
    run(body, 1000, y=y, a=a, b=b)
    np.testing.assert_array_equal(y[:, 0], a[:, 0] * b[:, 0] - a[:, 1] * b[:, 1])
    np.testing.assert_array_equal(y[:, 1], a[:, 0] * b[:, 1] + a[:, 1] * b[:, 0])
    assert (np.float32(2**-126) / np.float32(2)).view(np.uint32) == 1 << 22, "loading it turned on flush-to-zero"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
@pytest.mark.parametrize(("level", "forbidden"), [("scalar", "mulps|vmul"), ("avx2", "zmm")])
def test_simd_variable_caps_the_instruction_set(compiler, loop_source, monkeypatch, level, forbidden):
    monkeypatch.setenv("RLXBUF_SIMD", level)
    assembly = _cc.assembly(loop_source("x[i] *= 3;", x="f32"), what="it")
    assert "mul" in assembly
    assert not re.search(forbidden, assembly)
