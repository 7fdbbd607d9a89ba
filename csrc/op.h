/* An op is one checked action as plain data. The same record is run on the CPU, queued on a CUDA stream or kept in
 * a schedule. */
#ifndef RLX_OP_H
#define RLX_OP_H

#include <stdint.h>

#include "bytes.h"
#include "lanes/lanes.h"
#include "operand.h"
#include "pace.h"
#include "portable/lang/run.h"
#include "portable/numeric/scalar.h"
#include "watch.h"

#define RLX_MAX_PARAMS 256
#define RLX_MAX_DIMS 64
#define RLX_MAX_SIZES 256 /* dimensions, and expressions of them */
#define RLX_MAX_PARAM_BYTES 4096
#define RLX_MAX_STATES 65536

/* The user's own function, which returns a status. It is called once, and never under the interpreter's lock. */
typedef int (*rlx_native_fn)(void *const *args, const int64_t *dims, int64_t begin, int64_t end);

/* Returns how many lanes at the end of the range it has left for another call: code with loops runs only a few at a
 * time, so that its caller can read the clock. Only the code of a Python kernel uses `run`, and returns less than 0. */
typedef int (*rlx_kernel_fn)(void *const *args, const int64_t *dims, int64_t begin, int64_t end, rlx_run *run);

/* What a kernel may have besides its lanes. Each takes an empty range. */
typedef enum {
    RLX_BEFORE,       /* makes the bools of a C body 0 or 1; checks that Distinct entries are */
    RLX_AFTER,        /* adds the sums in the scratch to their buffers */
    RLX_START_COPIES, /* readies a thread's `copies` */
    RLX_MERGE_COPIES, /* and brings them into the buffers */
    RLX_HOOKS,
} rlx_hook;

/* A compiled kernel, shared by all its calls. */
typedef struct {
    rlx_kernel_fn fn; /* on the CPU, unless `native` */
    rlx_native_fn native;
    int is_unbounded;  /* a lane may take any time, or it has a hook before or after the lanes */
    int is_generated;  /* from Python: its calls have a `run`, or on CUDA a last parameter of type rlx_launch */
    int lane_multiple; /* 0, or a power of two at whose multiples ranges begin best. With sums they must */
    rlx_kernel_fn hooks[RLX_HOOKS];
    void *phases; /* on CUDA the hooks are one kernel, which is launched this many times before and after the lanes */
    int phases_before, phases_after;
    int param_count, dim_count;
    int value_bytes;             /* of all scalars together */
    const int32_t *value_offset; /* per parameter: where its scalar lies among the values, or -1 for a buffer */
    unsigned block[3], shared_bytes;
    rlx_pace pace;
} rlx_kernel;

typedef enum { RLX_OP_FILL, RLX_OP_COPY, RLX_OP_CAST, RLX_OP_RESET_LANES, RLX_OP_KERNEL } rlx_op_kind;

typedef struct {
    void *dst_context, *src_context; /* set only between two CUDA devices */
} rlx_copy_op;

typedef struct {
    rlx_type dst_type, src_type;
    rlx_mode mode;
} rlx_cast_op;

/* How the lanes of a call divide one argument. Lane l touches only part l / unit % count of memory that is laid out as
 * [any number][count][bits]. With no `count`, any lane may touch any byte. */
typedef struct {
    int64_t bits, unit, count;
    int64_t accumulation; /* nonzero if lanes only update its values of `bits`. Equal ones may interleave */
} rlx_part;

typedef struct {
    rlx_kernel *code;
    const rlx_part *parts; /* for each parameter, in a schedule; NULL if the call must run whole */
    void **args; /* a scalar's entry points into `values` */
    int64_t *dims;
    char *values;
    int64_t bytes; /* of all operands together */
    rlx_run *run;  /* if the code is generated, with no `copies`. A failed call leaves its fault there */
    int64_t scratch_bytes, copy_bytes; /* for `scratch` and `copies` in a run */
    unsigned grid[3], block_lanes;
} rlx_call_op;

/* A fill or a cast has a lane for each value, and a copy for each byte. They list their destination, then their source.
 * A copy alone may have operands that clash, and must then run whole. */
typedef struct {
    rlx_op_kind kind;
    int operand_count;
    rlx_operand *operands;
    int64_t lanes;
    int is_plain_memory;      /* in the memo: its operands are on the host, with no transfer to wait for */
    void *function, *scratch; /* on CUDA: the kernel to launch, and rlx_cuda_scratch_bytes of device memory */
    rlx_fault_record *record; /* on CUDA: the device's, for an op that reads it or may report to it */
    int reporter;             /* its number in tickets; 0 if the op cannot fail */
    union {
        rlx_pattern fill;
        rlx_copy_op copy;
        rlx_cast_op cast;
        rlx_lanes reset;
        rlx_call_op call;
    };
} rlx_op;

#define RLX_OP_STOPPED INT64_MIN /* by its watch, with its outputs partly written */
#define RLX_OP_NO_MEMORY (INT64_MIN + 1) /* for its scratch; nothing has run */

/* Runs an op on the CPU, for a caller that holds the interpreter's lock. Long work releases that and can be stopped.
 * Returns 0, a native kernel's nonzero status, RLX_FAULTED, one more than a cast's first bad index, or one of those. */
int64_t rlx_op_run(const rlx_op *op);

/* The same, for a caller that has begun a watch and called rlx_fp_enter. */
int64_t rlx_op_run_watched(const rlx_op *op, rlx_watch *watch);

/* Runs the lanes from `begin` to `end`, which share no byte with the others, and never touches the lock. A kernel must
 * not be native, and needs rlx_fp_enter and its hooks. */
int64_t rlx_op_run_lanes(const rlx_op *op, int64_t begin, int64_t end);

/* A bound on the op's work, in the unit of RLX_UNWATCHED_WORK. It is over that where there is no bound. */
int64_t rlx_op_most_work(const rlx_op *op);

/* Copies the op to `memory`, with everything that it points to except the buffers and the kernel. Returns the bytes
 * that this takes, a multiple of 16; without `memory` it only measures. */
size_t rlx_op_clone(void *memory, const rlx_op *op);

#endif
