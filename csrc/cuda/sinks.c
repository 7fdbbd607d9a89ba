/* The two destinations of a command: a stream and a graph. */
#include "cuda/replay.h"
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

static int lower_fused(const rlx_cuda_fused *fused, int steps, rlx_cuda_sink *sink) {
    rlx_group_launch group = fused->params;
    uint64_t ticket = (uint64_t)fused->reporter << RLX_TICKET_REPORTER | sink->serial;
    rlx_launch last = {fused->record, ticket, fused->scratch, 0};
    void *params[] = {&group, &last};
    unsigned blocks = (unsigned)rlx_divide_up(group.lanes, group.tile);
    group.steps = steps;
    int result = sink->launch(
        sink, &(rlx_cu_kernel_node){fused->function, blocks, 1, 1, RLX_GROUP_THREADS, 1, 1, .kernelParams = params});
    if (result || !group.step_scratch_bytes) return result;
    last.ticket += (uint64_t)1 << RLX_TICKET_PHASE;
    return sink->launch(sink, &(rlx_cu_kernel_node){fused->totals, 1, 1, 1, 32, 1, 1, .kernelParams = params});
}

static int lower_steps(rlx_cuda_replay replay, int steps, rlx_cuda_sink *sink) {
    unsigned ops = (unsigned)replay.schedule->count, first_serial = atomic_fetch_add(&next_serial, ops);
    int result = 0;
    for (int64_t k = 0, done = 0; k < ops && !result;) {
        sink->serial = first_serial + (unsigned)k;
        if (done < replay.fused_count && replay.fused[done].first == k) {
            k += replay.fused[done].params.count;
            result = lower_fused(&replay.fused[done++], steps, sink);
        } else {
            result = rlx_cuda_lower(replay.schedule->ops[k++], sink);
        }
    }
    if (result || !replay.seal) return result;
    void *params[] = {&replay.record, &replay.steps, &first_serial, &ops, &steps};
    return sink->launch(sink, &(rlx_cu_kernel_node){replay.seal, 1, 1, 1, 1, 1, 1, .kernelParams = params});
}

int rlx_cuda_queue_steps(const rlx_cuda_replay *replay, int steps, void *stream) {
    return lower_steps(*replay, steps, &(rlx_cuda_sink){queue_copy, queue_set, queue_launch, .stream = stream});
}

int rlx_cuda_build_graph(const rlx_cuda_replay *replay, void *context, void **executable) {
    rlx_cuda_sink sink = {add_copy, NULL, add_launch, .context = context};
    rlx_cuda_replay step = *replay;
    void *built = NULL;
    if (step.schedule->count == 1) step.fused_count = 0; /* for one step, an op's own kernel is the better one */
    int result = rlx_cu.cuGraphCreate(&sink.graph, 0);
    if (result) return result;
    result = lower_steps(step, 1, &sink);
    if (!result) result = rlx_cu.cuGraphInstantiateWithFlags(&built, sink.graph, 0);
    int destroyed = rlx_cu.cuGraphDestroy(sink.graph);
    if (destroyed) {
        rlx_cu.cuGraphDestroy(sink.graph); /* tried again, or the graph would leak */
        if (!result) rlx_cu.cuGraphExecDestroy(built);
    }
    if (!result && !destroyed) *executable = built;
    return result ? result : destroyed;
}
