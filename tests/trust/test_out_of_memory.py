import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("_testcapi")
pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the allocator is replaced the glibc way")

# Early releases of CPython 3.12 and 3.13 crash on this, without rlxbuf.
PLAIN_PYTHON = """
import _testcapi
def use():
    return tuple(k for k in (1, 2))
for n in range(40):
    _testcapi.set_nomemory(n, n + 1)
    try:
        use()
    except MemoryError:
        pass
    finally:
        _testcapi.remove_mem_hooks()
"""


def sweep(run_python, failure, **environment):
    source = f"import runpy, sys; sys.argv[1:] = [{failure!r}]; runpy.run_module('trust.sweep', run_name='__main__')"
    return int(run_python(source, RLXBUF_POOL_BYTES="0", PYTHONHASHSEED="0", **environment))


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="AddressSanitizer replaces the allocator itself")
def test_each_failed_c_allocation_is_a_memory_error_that_changes_nothing(run_python, tmp_path):
    shim = tmp_path / "fail_alloc.so"
    subprocess.run(["cc", "-shared", "-fPIC", Path(__file__).with_name("fail_alloc.c"), "-o", shim], check=True)
    assert sweep(run_python, "with_malloc_failure", LD_PRELOAD=str(shim)) >= 15


def test_each_failed_python_allocation_is_a_memory_error_that_changes_nothing(run_python):
    if subprocess.run([sys.executable, "-S", "-c", PLAIN_PYTHON], capture_output=True).returncode:
        pytest.skip("this interpreter does not itself survive a failed allocation")
    assert sweep(run_python, "with_python_failure") > 200


def test_an_export_that_cannot_allocate_its_strides_holds_nothing(run_python):
    source = """
        import _testcapi, sys
        import rlxbuf as rb
        buffer, refusals = rb.zeros((2, 3), rb.f32), 0
        references = sys.getrefcount(buffer)
        for n in range(8):
            _testcapi.set_nomemory(n, n + 1)
            try:
                memoryview(buffer)
            except MemoryError:
                refusals += 1
            finally:
                _testcapi.remove_mem_hooks()
        print(refusals, sys.getrefcount(buffer) - references)
    """
    refusals, held = map(int, run_python(source).split())
    assert refusals >= 3  # Python's managed buffer, our strides and the memoryview
    assert held == 0


def test_an_import_with_no_thread_keys_left_raises(run_python):
    source = """
        import ctypes, pytest
        create, key = ctypes.CDLL(None).pthread_key_create, ctypes.c_uint()
        while create(ctypes.byref(key), None) == 0:
            pass
        with pytest.raises(MemoryError):
            import rlxbuf
    """
    run_python(source)
