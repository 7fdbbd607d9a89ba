/* An op is one checked action as plain data. The same record is run on the CPU, queued on a CUDA stream or kept in
 * a schedule. */
#ifndef RLX_OP_H
#define RLX_OP_H

#include <stdint.h>

#include "bytes.h"
#include "lanes/lanes.h"
#include "operand.h"
#include "pace.h"
#include "portable/numeric/scalar.h"
#include "watch.h"

#define RLX_MAX_PARAMS 256
#define RLX_MAX_DIMS 64
#define RLX_MAX_PARAM_BYTES 4096
#define RLX_MAX_STATES 65536

/* A native function returns a status. A body returns how many indices at the end of the range it has left for another
 * call: one with loops runs only a few at a time, so that its caller can read the clock. */
typedef int (*rlx_kernel_fn)(void *const *args, const int64_t *dims, int64_t begin, int64_t end);

/* A compiled kernel, shared by all its calls. */
typedef struct {
    rlx_kernel_fn fn; /* on the CPU */
    int native;       /* the user's own function: called once, never under the interpreter's lock */
    int is_unbounded; /* an index may take any time, or `mend_bools` must run first */
    /* Makes each bool that the body may read and write 0 or 1, as C needs. NULL if it has none. */
    rlx_kernel_fn mend_bools;
    void *mend_bools_on_cuda;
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

typedef struct {
    rlx_kernel *code;
    void **args; /* a scalar's entry points into `values` */
    int64_t *dims;
    char *values;
    int64_t bytes; /* of all operands together */
    unsigned grid[3];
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
    union {
        rlx_pattern fill;
        rlx_copy_op copy;
        rlx_cast_op cast;
        rlx_lanes reset;
        rlx_call_op call;
    };
} rlx_op;

#define RLX_OP_STOPPED INT64_MIN /* by its watch, with its outputs partly written */

/* Runs an op on the CPU, for a caller that holds the interpreter's lock. Long work releases that and can be stopped.
 * Returns 0, a native kernel's nonzero status, one more than a cast's first bad index, or RLX_OP_STOPPED. */
int64_t rlx_op_run(const rlx_op *op);

/* The same, for a caller that has begun a watch and called rlx_fp_enter. */
int64_t rlx_op_run_watched(const rlx_op *op, rlx_watch *watch);

/* Runs the lanes from `begin` to `end`, each a multiple of 64 or the op's last, and never touches the lock. A kernel
 * must be a body, after rlx_fp_enter and its `mend_bools`. */
int64_t rlx_op_run_lanes(const rlx_op *op, int64_t begin, int64_t end);

/* A bound on the op's work, in the unit of RLX_UNWATCHED_WORK. It is over that where there is no bound. */
int64_t rlx_op_most_work(const rlx_op *op);

/* Copies the op to `memory`, with everything that it points to except the buffers and the kernel. Returns the bytes
 * that this takes, a multiple of 16; without `memory` it only measures. */
size_t rlx_op_clone(void *memory, const rlx_op *op);

#endif
