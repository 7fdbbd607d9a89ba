# The types of csrc/ and its stateless inline functions. Whatever has state is reached through runtime/_core.pxd.

from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint64_t


cdef extern from "sizes.h" nogil:
    enum: RLX_MAX_RANK
    int64_t rlx_shape_count(const int64_t *shape, int rank)
    int64_t rlx_packed_bytes(int64_t count, int64_t bits)
    int64_t rlx_shape_bytes(const int64_t *shape, int rank, int64_t bits)
    int64_t rlx_divide_up(int64_t a, int64_t b)


cdef extern from "layout.h" nogil:
    ctypedef struct rlx_output_layout:
        uint64_t full_size, word_count, read_size, copy_offset, copy_size, trim_start
    ctypedef enum rlx_layout_verdict:
        RLX_LAYOUT_OK, RLX_LAYOUT_TOO_LARGE, RLX_LAYOUT_REVERSED, RLX_LAYOUT_PAST_END
    rlx_layout_verdict rlx_output_size(uint64_t count, uint64_t bits, uint64_t *full_size)
    rlx_layout_verdict rlx_plan_output(rlx_output_layout *layout, uint64_t full_size, uint64_t start, uint64_t stop)


cdef extern from "portable/numeric/scalar.h" nogil:
    ctypedef enum rlx_type:
        RLX_BOOL, RLX_I8, RLX_I16, RLX_I32, RLX_I64, RLX_U8, RLX_U16, RLX_U32, RLX_U64, RLX_F16, RLX_BF16, RLX_F32
        RLX_F64, RLX_F8E4M3, RLX_F8E5M2, RLX_I4, RLX_U4, RLX_F4E2M1, RLX_F8E8M0
    ctypedef enum rlx_mode:
        RLX_CHECKED, RLX_EXACT, RLX_SATURATE, RLX_UNCHECKED
    ctypedef enum rlx_class:
        RLX_FINITE, RLX_INFINITE, RLX_NAN
    ctypedef enum rlx_verdict:
        RLX_FITS, RLX_FRACTION, RLX_OVERFLOW, RLX_NO_INFINITY, RLX_NO_NAN, RLX_INEXACT
    ctypedef struct rlx_number:
        rlx_class kind
        bint negative
        uint64_t mantissa
        int exponent
    int rlx_type_bits(rlx_type type)
    bint rlx_type_is_float(rlx_type type)
    uint64_t rlx_type_mask(rlx_type type)
    uint64_t rlx_load_bits(const void *base, rlx_type type, int64_t index)
    rlx_number rlx_decode(rlx_type type, uint64_t bits)
    rlx_verdict rlx_encode(rlx_type type, rlx_number number, rlx_mode mode, uint64_t *bits)
    bint rlx_cast_can_fail(rlx_type source, rlx_type target, rlx_mode mode)
    bint rlx_is_lossless(rlx_type source, rlx_type target)


cdef extern from "portable/cuda/lane_launch.h":
    enum: RLX_LANE_VALUE_BYTES


cdef extern from "alloc.h" nogil:
    ctypedef struct rlx_alloc_stats:
        int64_t allocations, live_blocks, live_bytes, pooled_bytes


cdef extern from "operand.h" nogil:
    ctypedef enum rlx_access:
        RLX_READS, RLX_WRITES, RLX_UPDATES
    ctypedef struct rlx_operand:
        char *data
        int64_t nbytes "bytes"
        int64_t lane_bits
        rlx_access access
        int argument
        PyObject *owner
        PyObject *allocation  # None for plain host memory
    const rlx_operand *rlx_clash_with(const rlx_operand *operand, const rlx_operand *others, int count)
    bint rlx_find_clash(rlx_operand *operands, int count, int *arguments)


cdef extern from "portable/lang/run.h" nogil:
    enum: RLX_FAULT_VALUES, RLX_FAULT_LANE, RLX_TICKET_REPORTER, RLX_TICKET_SEAL
    ctypedef struct rlx_fault:
        int64_t lane, site
        uint64_t values[1]
    ctypedef struct rlx_run:
        rlx_fault fault
        char *copies
        bint may_stream
    ctypedef struct rlx_fault_record:
        unsigned long long ticket, step, op, site
        unsigned long long *host_flag
        unsigned long long values[1][3]
    ctypedef struct rlx_launch:
        pass


cdef extern from "op.h" nogil:
    enum: RLX_PATTERN_BYTES, RLX_MAX_PARAMS, RLX_MAX_DIMS, RLX_MAX_SIZES, RLX_MAX_PARAM_BYTES, RLX_MAX_STATES
    enum: RLX_BEFORE, RLX_AFTER, RLX_HOOKS
    const int64_t RLX_OP_STOPPED, RLX_OP_NO_MEMORY

    ctypedef struct rlx_pattern:
        const unsigned char *record
        int64_t record_bytes
    void rlx_pattern_init(rlx_pattern *pattern, const void *value, int64_t nbytes)

    ctypedef struct rlx_mask:
        const char *data
        int bits
        uint64_t significant
    ctypedef enum rlx_lane_source:
        RLX_FROM_VALUE, RLX_FROM_ROW, RLX_FROM_STATE
    ctypedef struct rlx_lane_state:
        char *data
        char *save
        const char *source
        int64_t outer, run
        rlx_lane_source origin "from"
        rlx_pattern value
    ctypedef struct rlx_lanes:
        rlx_mask mask
        int64_t lanes, lane_bytes
        bint mask_is_state
        int count
        const rlx_lane_state *states
    void rlx_lanes_plan(rlx_lanes *reset)

    ctypedef int (*rlx_native_fn)(void **args, const int64_t *dims, int64_t begin, int64_t end) noexcept
    ctypedef int (*rlx_kernel_fn)(void **args, const int64_t *dims, int64_t begin, int64_t end, rlx_run *run) noexcept
    ctypedef struct rlx_kernel:
        rlx_kernel_fn fn
        rlx_native_fn native
        bint is_unbounded, is_generated
        int lane_multiple
        rlx_kernel_fn hooks[1]
        void *phases
        int phases_before, phases_after
        int param_count, dim_count, value_bytes
        const int32_t *value_offset
        unsigned block[3]
        unsigned shared_bytes

    ctypedef enum rlx_op_kind:
        RLX_OP_FILL, RLX_OP_COPY, RLX_OP_CAST, RLX_OP_RESET_LANES, RLX_OP_KERNEL
    ctypedef struct rlx_copy_op:
        void *dst_context
        void *src_context
    ctypedef struct rlx_cast_op:
        rlx_type dst_type, src_type
        rlx_mode mode
    ctypedef struct rlx_part:
        pass
    ctypedef struct rlx_call_op:
        rlx_kernel *code
        const rlx_part *parts
        void **args
        int64_t *dims
        char *values
        int64_t nbytes "bytes"
        rlx_run *run
        int64_t scratch_bytes, copy_bytes
        unsigned grid[3]
        unsigned block_lanes
    ctypedef struct rlx_op:
        rlx_op_kind kind
        int operand_count
        rlx_operand *operands
        int64_t lanes
        bint is_plain_memory
        void *function
        void *scratch
        rlx_fault_record *record
        int reporter
        rlx_pattern fill
        rlx_copy_op copy
        rlx_cast_op cast
        rlx_lanes reset
        rlx_call_op call


cdef extern from "schedule.h" nogil:
    enum: RLX_BETWEEN_STEPS, RLX_IN_TILES
    ctypedef struct rlx_ending:
        int reason, operand, rival_operand
        int64_t rival
    ctypedef struct rlx_group:
        int64_t first, count, lanes
        rlx_ending ending
    ctypedef struct rlx_plan:
        rlx_group *groups
        int64_t count
    ctypedef struct rlx_schedule:
        rlx_op **ops
        int64_t count
        rlx_plan plan
        int64_t *op_ns
        int64_t forced_tiles
    ctypedef struct rlx_replayed:
        int64_t steps, status, op


cdef extern from "cuda/replay.h" nogil:
    enum: RLX_GROUP_LANE_BITS, RLX_GROUP_SITE_BITS, RLX_MOST_TASKS, RLX_MOST_KINDS, RLX_TASK_MOVES
    ctypedef struct rlx_group_launch:
        const char *tasks
        int64_t lanes, step_scratch_bytes
        int32_t count
    ctypedef struct rlx_cuda_fused:
        int64_t first
        rlx_group_launch params
        int most_steps, reporter
        void *function
        void *totals
        void *scratch
        rlx_fault_record *record
    ctypedef struct rlx_cuda_replay:
        const rlx_schedule *schedule
        const rlx_cuda_fused *fused
        int64_t fused_count
        void *seal
        void *record
        void *steps


cdef extern from "cuda/devices.h" nogil:
    ctypedef struct rlx_cuda_devices:
        int result, count
        int handles[1]
        char names[1][1]
