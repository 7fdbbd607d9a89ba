/* An op is one checked action as plain data. The same record is run on the CPU, queued on a CUDA stream or kept in
 * a schedule. */
#ifndef RLX_OP_H
#define RLX_OP_H

#include <stdint.h>

#include "bytes.h"
#include "lanes/lanes.h"
#include "pace.h"
#include "portable/scalar.h"
#include "watch.h"

#define RLX_MAX_PARAMS 256
#define RLX_MAX_DIMS 64
#define RLX_MAX_PARAM_BYTES 4096

/* A native function returns a status. A body returns how many indices at the end of the range it has left for another
 * call: one with loops runs only a few at a time, so that its caller can look at the clock. */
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
    char *dst;
    int64_t bytes;
    rlx_pattern value;
    int half_byte; /* a last byte follows, of which only the low nibble holds a value */
} rlx_fill_op;

typedef struct {
    char *dst;
    const char *src;
    int64_t bytes;
    void *dst_context, *src_context; /* set only between two CUDA devices */
} rlx_copy_op;

typedef struct {
    char *dst;
    const char *src;
    int64_t count;
    rlx_type dst_type, src_type;
    rlx_mode mode;
} rlx_cast_op;

typedef struct {
    rlx_kernel *code;
    void **args; /* a scalar's entry points into `values` */
    int64_t *dims;
    char *values;
    int64_t over, bytes;
    unsigned grid[3];
} rlx_call_op;

typedef struct {
    rlx_op_kind kind;
    void *function, *scratch; /* on CUDA: the kernel to launch, and rlx_cuda_scratch_bytes of device memory */
    union {
        rlx_fill_op fill;
        rlx_copy_op copy;
        rlx_cast_op cast;
        rlx_lanes reset;
        rlx_call_op call;
    };
} rlx_op;

#define RLX_OP_IS_LONG INT64_MIN
#define RLX_OP_STOPPED (INT64_MIN + 1) /* by its watch, with its outputs partly written */

/* Runs an op on the CPU, for a caller that holds the interpreter's lock. Long work releases that and can be stopped.
 * A body's op is not read after that.
 * Returns 0, a native kernel's nonzero status, one more than a cast's first bad index, or RLX_OP_STOPPED. */
int64_t rlx_op_run(const rlx_op *op);

/* The same, for a caller that has begun a watch and called rlx_fp_enter. */
int64_t rlx_op_run_watched(const rlx_op *op, rlx_watch *watch);

/* Runs an op that is no kernel, on this thread's watch if it has one. */
int64_t rlx_op_run_built_in(const rlx_op *op);

/* The same without ever releasing the lock: for an op that is too long for that, it returns RLX_OP_IS_LONG. */
int64_t rlx_op_run_if_short(const rlx_op *op);

/* A bound on the op's work, in the unit of RLX_UNWATCHED_WORK. It is over that where there is no bound. */
int64_t rlx_op_most_work(const rlx_op *op);

/* A copy that owns everything the op points to except the buffers and the kernel. Release it with free. */
rlx_op *rlx_op_clone(const rlx_op *op);

#endif
