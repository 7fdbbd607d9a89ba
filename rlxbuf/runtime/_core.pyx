"""Links csrc/, hands its functions to the other modules, and holds the settings of the CPU paths."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.number cimport PyNumber_Index
from libc.stdint cimport int64_t
from libc.stdlib cimport getenv

from rlxbuf._csrc cimport (
    RLX_MAX_PARAMS,
    RLX_MAX_RANK,
    RLX_MAX_STATES,
    rlx_alloc_stats,
    rlx_cuda_devices,
    rlx_cuda_fused,
    rlx_cuda_replay,
    rlx_op,
    rlx_plan,
    rlx_replayed,
    rlx_schedule,
)

from posix import register_at_fork


cdef extern from "alloc.h" nogil:
    void rlx_alloc_init()
    void *rlx_alloc(size_t nbytes, int zeroed)
    void rlx_free(void *block, size_t nbytes)
    void rlx_pool_set_limit(size_t nbytes)
    void rlx_pool_release()
    rlx_alloc_stats rlx_alloc_snapshot()

cdef extern from "clock.h" nogil:
    int64_t rlx_coarse_ns()

cdef extern from "cpu.h" nogil:
    enum: RLX_SIMD_COUNT
    int rlx_simd_level()
    const char *rlx_simd_name(int level)
    bint rlx_simd_supported(int level)
    int rlx_simd_select(const char *name)
    ctypedef struct rlx_fp_state:
        pass
    rlx_fp_state rlx_fp_enter()
    void rlx_fp_leave(rlx_fp_state saved)

cdef extern from "threads.h" nogil:
    enum: RLX_MAX_THREADS
    int rlx_num_threads()
    void rlx_set_num_threads(int count)

cdef extern from *:
    """
    #include "watch.h"

    static void *rlx_unlock_python(void) { return PyEval_SaveThread(); }
    static void rlx_lock_python(void *state) { PyEval_RestoreThread(state); }

    static int rlx_on_main_thread(void *unused) {
        (void)unused;
        rlx_set_main_thread();
        return 0;
    }

    static void rlx_watch_python(void) {
        rlx_set_interpreter((rlx_interpreter){
            rlx_unlock_python, rlx_lock_python, PyErr_CheckSignals, PyOS_InterruptOccurred, PyErr_SetInterrupt,
        });
        Py_AddPendingCall(rlx_on_main_thread, NULL);
    }
    """
    void rlx_watch_python()

cdef extern from "cuda/devices.h" nogil:
    void rlx_cuda_list_devices(rlx_cuda_devices *found)
    int rlx_cuda_list_devices_apart(rlx_cuda_devices *found)

cdef extern from "cuda/replay.h" nogil:
    ctypedef struct rlx_cu_driver:
        pass
    rlx_cu_driver rlx_cu
    int64_t rlx_op_run(const rlx_op *op)
    size_t rlx_op_clone(void *memory, const rlx_op *op)
    int rlx_schedule_append(rlx_schedule *schedule, const rlx_op *op)
    void rlx_schedule_truncate(rlx_schedule *schedule, int64_t count)
    rlx_replayed rlx_schedule_replay(rlx_schedule *schedule, int64_t times)
    int rlx_plan_groups(rlx_plan *plan, rlx_op **ops, int64_t count, int is_cuda)
    int rlx_cuda_uses_lane_kernel(const rlx_op *op)
    int64_t rlx_cuda_scratch_bytes(const rlx_op *op)
    int rlx_cuda_queue(const rlx_op *op, void *stream)
    int rlx_cuda_build_graph(const rlx_cuda_replay *replay, void *context, void **executable)
    int rlx_cuda_queue_steps(const rlx_cuda_replay *replay, int steps, void *stream)
    int64_t rlx_cuda_write_tasks(rlx_cuda_fused *fused, const rlx_schedule *schedule, const char *kinds, char *to)

cdef enum:
    TURN_NS = 20_000_000  # longer than Python's switch interval, so that a waiting thread has asked for the lock

MAX_RANK, MAX_PARAMS, MAX_STATES = <int>RLX_MAX_RANK, <int>RLX_MAX_PARAMS, <int>RLX_MAX_STATES

core.alloc = rlx_alloc
core.free = rlx_free
core.pool_release = rlx_pool_release
core.alloc_snapshot = rlx_alloc_snapshot
core.op_run = rlx_op_run
core.op_clone = rlx_op_clone
core.schedule_append = rlx_schedule_append
core.schedule_truncate = rlx_schedule_truncate
core.schedule_replay = rlx_schedule_replay
core.plan_groups = rlx_plan_groups
core.cuda_uses_lane_kernel = rlx_cuda_uses_lane_kernel
core.cuda_scratch_bytes = rlx_cuda_scratch_bytes
core.cuda_queue = rlx_cuda_queue
core.cuda_build_graph = rlx_cuda_build_graph
core.cuda_queue_steps = rlx_cuda_queue_steps
core.cuda_write_tasks = rlx_cuda_write_tasks
core.cuda_list_devices = rlx_cuda_list_devices
core.cuda_list_devices_apart = rlx_cuda_list_devices_apart
core.driver = &rlx_cu


cdef int out_of_memory(int64_t nbytes, str where) except -1:
    raise MemoryError(f"cannot allocate {nbytes} bytes of {where} memory. Fix: use a smaller shape, or free some.")


cdef int take_turn(int64_t *turn_began) except -1:
    cdef int64_t now = rlx_coarse_ns()
    if not turn_began[0]:
        turn_began[0] = now
    elif now - turn_began[0] >= TURN_NS:
        with nogil:
            pass
        turn_began[0] = rlx_coarse_ns()
    return PyErr_CheckSignals()


@cython.final
cdef class DefaultRounding:
    """A block in which this thread has the floating-point state that kernels run in."""

    cdef rlx_fp_state saved

    def __enter__(self):
        self.saved = rlx_fp_enter()

    def __exit__(self, kind, error, traceback):
        rlx_fp_leave(self.saved)


def simd_level():
    """The instruction set that built-in CPU operations use: "scalar", "avx2", "avx512" or "neon"."""
    return rlx_simd_name(rlx_simd_level()).decode()


def simd_levels():
    """Every level that this CPU can run, the best last."""
    return [rlx_simd_name(level).decode() for level in range(RLX_SIMD_COUNT) if rlx_simd_supported(level)]


def get_num_threads():
    """How many threads share large CPU work."""
    return rlx_num_threads()


def set_num_threads(n):
    """Sets how many threads, the caller among them, share large CPU work. Results do not depend on it."""
    n = PyNumber_Index(n)
    if not 1 <= n <= RLX_MAX_THREADS:
        raise ValueError(f"the number of threads is out of range. Fix: pass 1 to {<int>RLX_MAX_THREADS}.")
    rlx_set_num_threads(n)


cdef object setting(bytes name):
    cdef const char *text = getenv(name)
    return text.decode("utf-8", "replace").strip() if text != NULL else ""


cdef int64_t whole_setting(bytes name, int64_t default, int64_t least, int64_t most) except -1:
    text = setting(name)
    if not text:
        return default
    if not (text.isascii() and text.isdigit() and len(text) < 20 and least <= int(text) <= most):
        raise ValueError(f"{name.decode()} is {text!r}. Fix: set a whole number from {least} to {most}, or unset it.")
    return int(text)


cdef int openmp_threads() except -1:
    # The variable is shared with other libraries, so a value that is not understood is left to them. 0 for none.
    outermost = setting(b"OMP_NUM_THREADS").partition(",")[0].strip()
    is_number = outermost.isascii() and outermost.isdigit() and len(outermost) < 20
    return min(int(outermost), <int>RLX_MAX_THREADS) if is_number else 0


cdef int select_simd() except -1:
    name = setting(b"RLXBUF_SIMD").lower()
    if not name:
        return rlx_simd_select(NULL)
    if rlx_simd_select(name.encode()) != 0:
        raise ValueError(f"RLXBUF_SIMD is {name!r}. Fix: on this CPU, set {' or '.join(simd_levels())}, or unset it.")
    return 0


def _after_fork():
    global process_number
    process_number += 1


process_number = 1
register_at_fork(after_in_child=_after_fork)
rlx_watch_python()
select_simd()
rlx_set_num_threads(whole_setting(b"RLXBUF_NUM_THREADS", openmp_threads(), 1, RLX_MAX_THREADS))
pool_limit = whole_setting(b"RLXBUF_POOL_BYTES", 256 << 20, 0, (<int64_t>1) << 60)
rlx_alloc_init()
rlx_pool_set_limit(pool_limit)
