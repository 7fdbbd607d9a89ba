/* Ops on CUDA. An op is lowered to commands, and a sink queues each command on a stream or adds it to a graph. */
#ifndef RLX_CUDA_LOWER_H
#define RLX_CUDA_LOWER_H

#include "cuda/driver.h"
#include "op.h"
#include "portable/cuda/lane_launch.h"

/* Filled at run time. Every function below that returns int gives a driver result, and needs a current context. */
extern rlx_cu_driver rlx_cu;

typedef struct {
    char *dst;
    const char *src;
    int64_t bytes;
    rlx_copy_op between;
} rlx_cuda_copy;

typedef struct rlx_cuda_sink rlx_cuda_sink;
struct rlx_cuda_sink {
    int (*copy)(rlx_cuda_sink *, const rlx_cuda_copy *);
    /* NULL for a graph: early CUDA 12 drivers refuse a memset node on pool memory. */
    int (*set)(rlx_cuda_sink *, void *dst, unsigned char value, int64_t bytes);
    int (*launch)(rlx_cuda_sink *, const rlx_cu_kernel_node *);
    void *stream;
    void *graph, *last_node, *context;
    unsigned serial; /* of the op, in its tickets */
};

int rlx_cuda_lower(const rlx_op *op, rlx_cuda_sink *sink);

/* Whether the op launches the built-in lane kernel, which must then be its `function`. In a graph every fill does. */
int rlx_cuda_uses_lane_kernel(const rlx_op *op);

/* The device memory that the op needs as `scratch`. A cast that can fail, and has no `record` to report to, leaves
 * its first bad index there. */
int64_t rlx_cuda_scratch_bytes(const rlx_op *op);

int rlx_cuda_queue(const rlx_op *op, void *stream);

/* How many slots the state takes, and their contents but for the route. */
int rlx_cuda_slots(const rlx_lane_state *state);
void rlx_cuda_write_slot(rlx_lane_slot *slot, const rlx_lane_state *state);

#endif
