from libc.stdint cimport int64_t

from rlxbuf._csrc cimport (
    rlx_alloc_stats,
    rlx_cuda_devices,
    rlx_cuda_fused,
    rlx_cuda_replay,
    rlx_op,
    rlx_plan,
    rlx_replayed,
    rlx_schedule,
)


# The functions of csrc/ that have state or are too large to inline. Only this module links them.
ctypedef struct Core:
    void *(*alloc)(size_t nbytes, int zeroed) noexcept nogil
    void (*free)(void *block, size_t nbytes) noexcept nogil
    void (*pool_release)() noexcept nogil
    rlx_alloc_stats (*alloc_snapshot)() noexcept nogil
    int64_t (*op_run)(const rlx_op *op) noexcept
    size_t (*op_clone)(void *memory, const rlx_op *op) noexcept nogil
    int (*schedule_append)(rlx_schedule *schedule, const rlx_op *op) noexcept nogil
    void (*schedule_truncate)(rlx_schedule *schedule, int64_t count) noexcept nogil
    rlx_replayed (*schedule_replay)(rlx_schedule *schedule, int64_t times) noexcept
    int (*plan_groups)(rlx_plan *plan, rlx_op **ops, int64_t count, int is_cuda) noexcept nogil
    int (*cuda_uses_lane_kernel)(const rlx_op *op) noexcept nogil
    int64_t (*cuda_scratch_bytes)(const rlx_op *op) noexcept nogil
    int (*cuda_queue)(const rlx_op *op, void *stream) noexcept nogil
    int (*cuda_build_graph)(const rlx_cuda_replay *replay, void *context, void **built) noexcept nogil
    int (*cuda_queue_steps)(const rlx_cuda_replay *replay, int steps, void *stream) noexcept nogil
    int64_t (*cuda_write_tasks)(rlx_cuda_fused *, const rlx_schedule *, const char *kinds, char *to) noexcept nogil
    void (*cuda_list_devices)(rlx_cuda_devices *found) noexcept nogil
    int (*cuda_list_devices_apart)(rlx_cuda_devices *found) noexcept
    void *driver  # rlx_cu_driver


# What the host allocator does not count itself.
ctypedef struct Counters:
    int64_t allocations, live_blocks, live_bytes
    int64_t bytes_to_device, bytes_to_host, cuda_graphs_built


cdef Core core
cdef Counters counters
cdef int64_t pool_limit

# Incremented in a forked child. A busy object stores it, so that a child does not wait for a thread that it lacks.
cdef unsigned process_number


cdef extern from "Python.h":
    int PyTraceMalloc_Track(unsigned int domain, size_t ptr, size_t size)
    int PyTraceMalloc_Untrack(unsigned int domain, size_t ptr)

cdef enum:
    TRACE_DOMAIN = 0x726C78  # "rlx"


cdef int out_of_memory(int64_t nbytes, str where) except -1

# For a long loop that holds the GIL: checks for Ctrl-C, and now and then lets other threads run. Start with 0.
cdef int take_turn(int64_t *turn_began) except -1

cdef enum:
    VALUES_PER_TURN = 1024  # of a loop over Python numbers


cdef inline char *host_alloc(int64_t nbytes, bint zeroed) except NULL:
    cdef char *block = <char *>core.alloc(nbytes, zeroed)
    if block == NULL:
        out_of_memory(nbytes, "host")
    PyTraceMalloc_Track(TRACE_DOMAIN, <size_t>block, nbytes)
    return block


cdef inline void host_free(char *block, int64_t nbytes) noexcept:
    PyTraceMalloc_Untrack(TRACE_DOMAIN, <size_t>block)
    core.free(block, nbytes)
