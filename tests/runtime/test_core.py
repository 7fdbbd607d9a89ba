import os
import sys

import pytest

import rlxbuf as rb
from rlxbuf.runtime._core import simd_levels

IMPORT = """
try:
    import rlxbuf as rb
    print(rb.simd_level(), rb.get_num_threads())
except ValueError as error:
    print(error)
"""


def test_the_environment_chooses_simd_and_threads(run_python):
    assert run_python(IMPORT, RLXBUF_SIMD=" Scalar ", RLXBUF_NUM_THREADS="3") == "scalar 3"


def test_empty_settings_mean_the_defaults(run_python):
    level, threads = run_python(IMPORT, RLXBUF_SIMD="", RLXBUF_NUM_THREADS="", RLXBUF_POOL_BYTES="").split()
    assert level == simd_levels()[-1]
    assert int(threads) >= 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("RLXBUF_SIMD", "mmx"),
        ("RLXBUF_NUM_THREADS", "0"),
        ("RLXBUF_NUM_THREADS", "100000"),
        ("RLXBUF_POOL_BYTES", "-1"),
        ("RLXBUF_POOL_BYTES", "1G"),
        ("RLXBUF_POOL_BYTES", "9" * 30),
    ],
)
def test_a_bad_setting_fails_the_import_by_name(run_python, name, value):
    assert run_python(IMPORT, **{name: value}).startswith(f"{name} is {value!r}. Fix: ")


@pytest.mark.parametrize("count", [0, -1, 2**70])
def test_a_thread_count_out_of_range_changes_nothing(threads, count):
    threads(2)
    with pytest.raises(ValueError, match="out of range. Fix: pass 1 to"):
        threads(count)
    assert rb.get_num_threads() == 2


@pytest.mark.parametrize(("openmp", "ours", "count"), [("1", "", 1), (" 5,2", "", 5), ("1", "3", 3), ("9999", "", 256)])
def test_the_thread_count_follows_openmps_unless_ours_is_set(run_python, openmp, ours, count):
    assert run_python(IMPORT, OMP_NUM_THREADS=openmp, RLXBUF_NUM_THREADS=ours).split()[1] == str(count)


@pytest.mark.parametrize("value", ["0", "-1", "many"])
def test_a_bad_openmp_setting_is_left_to_others(run_python, value):
    assert run_python(IMPORT, OMP_NUM_THREADS=value) == run_python(IMPORT, OMP_NUM_THREADS="")


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs on Linux")
def test_workers_follow_the_callers_affinity(run_python):
    printed = run_python("""
        import os, rlxbuf as rb
        wide, x = os.sched_getaffinity(0), rb.empty(1 << 25, rb.u8)
        rb.set_num_threads(2)
        for cpus in {min(wide)}, wide, {max(wide)}:
            os.sched_setaffinity(0, cpus)
            x.fill(1)
            print([os.sched_getaffinity(int(thread)) == cpus for thread in os.listdir("/proc/self/task")])
    """)
    assert printed.splitlines() == ["[True, True]"] * 3
