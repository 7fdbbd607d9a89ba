/* The two destinations of a command: a stream and a graph. */
#include "cuda/lower.h"
#include "sizes.h"

enum { MAX_ROW_BYTES = 1 << 30 }; /* a copy node is one row of a 3D copy, whose pitch must stay under 2 GiB */

rlx_cu_driver rlx_cu;
static _Atomic unsigned next_serial;

static int queue_copy(rlx_cuda_sink *sink, const rlx_cuda_copy *copy) {
    size_t bytes = (size_t)copy->bytes;
    void *to = copy->between.dst_context, *from = copy->between.src_context;
    if (!from) return rlx_cu.cuMemcpyAsync(copy->dst, copy->src, bytes, sink->stream);
    return rlx_cu.cuMemcpyPeerAsync(copy->dst, to, copy->src, from, bytes, sink->stream);
}

static int queue_set(rlx_cuda_sink *sink, void *dst, unsigned char value, int64_t bytes) {
    return rlx_cu.cuMemsetD8Async(dst, value, (size_t)bytes, sink->stream);
}

static int queue_launch(rlx_cuda_sink *sink, const rlx_cu_kernel_node *k) {
    return rlx_cu.cuLaunchKernel(k->func, k->gridDimX, k->gridDimY, k->gridDimZ, k->blockDimX, k->blockDimY,
                                 k->blockDimZ, k->sharedMemBytes, sink->stream, k->kernelParams, NULL);
}

int rlx_cuda_queue(const rlx_op *op, void *stream) {
    rlx_cuda_sink sink = {queue_copy, queue_set, queue_launch, .stream = stream};
    if (op->record) sink.serial = next_serial++;
    return rlx_cuda_lower(op, &sink);
}

/* Each node depends on the one before it. */
static int add_copy(rlx_cuda_sink *sink, const rlx_cuda_copy *copy) {
    int result = 0;
    for (int64_t at = 0; at < copy->bytes && !result; at += MAX_ROW_BYTES) {
        size_t bytes = (size_t)rlx_smaller(copy->bytes - at, MAX_ROW_BYTES);
        rlx_cu_memcpy_node node = {
            .srcMemoryType = RLX_CU_MEMORYTYPE_UNIFIED, .srcDevice = copy->src + at, .srcPitch = bytes, .srcHeight = 1,
            .dstMemoryType = RLX_CU_MEMORYTYPE_UNIFIED, .dstDevice = copy->dst + at, .dstPitch = bytes, .dstHeight = 1,
            .WidthInBytes = bytes, .Height = 1, .Depth = 1,
        };
        void *after = sink->last_node;
        result = rlx_cu.cuGraphAddMemcpyNode(&sink->last_node, sink->graph, after ? &after : NULL, after != NULL, &node,
                                             sink->context);
    }
    return result;
}

static int add_launch(rlx_cuda_sink *sink, const rlx_cu_kernel_node *node) {
    void *after = sink->last_node;
    return rlx_cu.cuGraphAddKernelNode(&sink->last_node, sink->graph, after ? &after : NULL, after != NULL, node);
}

int rlx_cuda_build_graph(const rlx_schedule *schedule, void *context, rlx_cuda_seal seal, void **executable) {
    unsigned ops = (unsigned)schedule->count, first_serial = atomic_fetch_add(&next_serial, ops);
    rlx_cuda_sink sink = {add_copy, NULL, add_launch, .context = context, .serial = first_serial};
    void *built = NULL;
    int result = rlx_cu.cuGraphCreate(&sink.graph, 0);
    if (result) return result;
    for (unsigned k = 0; k < ops && !result; k++, sink.serial++) result = rlx_cuda_lower(schedule->ops[k], &sink);
    if (!result && seal.function) {
        void *params[] = {&seal.record, &seal.steps, &first_serial, &ops};
        result = add_launch(&sink, &(rlx_cu_kernel_node){seal.function, 1, 1, 1, 1, 1, 1, .kernelParams = params});
    }
    if (!result) result = rlx_cu.cuGraphInstantiateWithFlags(&built, sink.graph, 0);
    int destroyed = rlx_cu.cuGraphDestroy(sink.graph);
    if (destroyed) {
        rlx_cu.cuGraphDestroy(sink.graph); /* tried again, or the graph would leak */
        if (!result) rlx_cu.cuGraphExecDestroy(built);
    }
    if (!result && !destroyed) *executable = built;
    return result ? result : destroyed;
}
