/* Graphs. Nodes run in the order they were added; a missing edge is reported as a race. */
#include "sim.h"

typedef struct {
    Graph *graph;
    Context *context;
    Op *last_launch;
} GraphExec;

Graph *graph_new(void) {
    static u32 last_id;
    Graph *graph = allocate(sizeof *graph);
    graph->refs = 1;
    graph->id = ++last_id;
    return graph;
}

void graph_release(Graph *graph) {
    if (--graph->refs) return;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        work_drop(&graph->nodes.at[i].work);
        free(graph->nodes.at[i].parents.at);
    }
    for (size_t i = 0; i < graph->objects.count; i++) user_object_release(graph->objects.at[i]);
    free(graph->nodes.at);
    free(graph->objects.at);
    free(graph);
}

size_t graph_add(Graph *graph, Work work, const NodeSet *parents) {
    Node node = {.work = work};
    for (size_t i = 0; i < parents->count; i++) {
        size_t parent = parents->at[i], prefix = graph->nodes.at[parent].prefix;
        if (prefix == parent) prefix++;
        if (prefix > node.prefix) node.prefix = prefix;
        PUSH(node.parents, parent);
    }
    PUSH(graph->nodes, node);
    return graph->nodes.count - 1;
}

/* True also for a node and itself. */
bool graph_reaches(const Graph *graph, size_t ancestor, size_t node) {
    if (ancestor >= node) return ancestor == node;
    if (ancestor < graph->nodes.at[node].prefix) return true;
    bool *marked = allocate(node + 1);
    marked[node] = true;
    for (size_t at = node; at > ancestor; at--)
        for (size_t i = 0; marked[at] && i < graph->nodes.at[at].parents.count; i++)
            marked[graph->nodes.at[at].parents.at[i]] = true;
    bool reached = marked[ancestor];
    free(marked);
    return reached;
}

CUgraphNode graph_node_handle(const Graph *graph, size_t node) { return (CUgraphNode)((u64)graph->id << 32 | node); }

CUresult cuGraphCreate(CUgraph *handle, unsigned flags) {
    ENTER();
    REQUIRE(handle && flags == 0);
    *handle = handle_open(GRAPH, graph_new());
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph handle) {
    ENTER();
    Graph *graph = handle_object(handle, GRAPH);
    REQUIRE(graph);
    if (capture_is_building(graph)) {
        violation("cuGraphDestroy: the graph belongs to a capture in progress");
        return CUDA_ERROR_ILLEGAL_STATE;
    }
    handle_close(handle);
    graph_release(graph);
    return CUDA_SUCCESS;
}

static CUresult add_node(CUgraphNode *node, CUgraph handle, const CUgraphNode *dependencies, size_t count, Work work) {
    Graph *graph = handle_object(handle, GRAPH);
    bool valid = node && graph && (dependencies || count == 0);
    NodeSet parents = {0};
    for (size_t i = 0; valid && i < count; i++) {
        size_t parent = (u32)(u64)dependencies[i];
        valid = parent < graph->nodes.count && dependencies[i] == graph_node_handle(graph, parent);
        for (size_t j = 0; j < i; j++) valid &= parents.at[j] != parent;
        PUSH(parents, parent);
    }
    if (valid)
        *node = graph_node_handle(graph, graph_add(graph, work, &parents));
    else
        work_drop(&work);
    free(parents.at);
    return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph handle, const CUgraphNode *dependencies, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *params) {
    ENTER();
    CURRENT(context);
    REQUIRE(params);
    Work work;
    TRY(launch_prepare(params, context, &work));
    return add_node(node, handle, dependencies, count, work);
}

static CUresult copy_operand(CUmemorytype type, const void *host, CUdeviceptr device, size_t offset, u64 *address) {
    REQUIRE(type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED);
    *address = (type == CU_MEMORYTYPE_HOST ? (u64)host : device) + offset;
    REQUIRE(type != CU_MEMORYTYPE_HOST || !is_device_address(*address));
    REQUIRE(type != CU_MEMORYTYPE_DEVICE || block_at(*address));
    return CUDA_SUCCESS;
}

static CUresult only_one_row(bool one_row) {
    if (!one_row) violation("%s: only one-dimensional operations are modelled", call_name());
    return one_row ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuGraphAddMemcpyNode(CUgraphNode *node, CUgraph handle, const CUgraphNode *dependencies, size_t count,
                              const CUDA_MEMCPY3D *p, CUcontext context) {
    ENTER();
    TRY(context_check(context));
    TRY(context_usable(context));
    REQUIRE(p && p->WidthInBytes && p->Height && p->Depth && !p->srcLOD && !p->dstLOD);
    REQUIRE(!p->reserved0 && !p->reserved1);
    REQUIRE((!p->srcPitch || p->srcPitch >= p->WidthInBytes) && (!p->dstPitch || p->dstPitch >= p->WidthInBytes));
    TRY(only_one_row(p->Height == 1 && p->Depth == 1 && !p->srcY && !p->srcZ && !p->dstY && !p->dstZ));
    u64 to, from;
    TRY(copy_operand(p->dstMemoryType, p->dstHost, p->dstDevice, p->dstXInBytes, &to));
    TRY(copy_operand(p->srcMemoryType, p->srcHost, p->srcDevice, p->srcXInBytes, &from));
    Work work;
    TRY(copy_prepare(to, from, p->WidthInBytes, &work));
    return add_node(node, handle, dependencies, count, work);
}

CUresult cuGraphAddMemsetNode(CUgraphNode *node, CUgraph handle, const CUgraphNode *dependencies, size_t count,
                              const CUDA_MEMSET_NODE_PARAMS *p, CUcontext context) {
    ENTER();
    TRY(context_check(context));
    TRY(context_usable(context));
    REQUIRE(p && p->width && p->height && (p->elementSize == 1 || p->elementSize == 2 || p->elementSize == 4));
    TRY(only_one_row(p->height == 1));
    const Block *block = block_at(p->dst);
    REQUIRE(!block || !block->pool); /* as early CUDA 12 drivers do */
    Work work;
    TRY(fill_prepare(p->dst, p->value, p->elementSize, p->width, &work));
    return add_node(node, handle, dependencies, count, work);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec_handle, CUgraph handle, unsigned long long flags) {
    ENTER();
    CURRENT(context);
    const Graph *graph = handle_object(handle, GRAPH);
    REQUIRE(exec_handle && graph && flags <= CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    GraphExec *exec = allocate(sizeof *exec);
    exec->context = context;
    exec->graph = graph_new();
    for (size_t i = 0; i < graph->nodes.count; i++)
        graph_add(exec->graph, work_clone(&graph->nodes.at[i].work), &graph->nodes.at[i].parents);
    for (size_t i = 0; i < graph->objects.count; i++) {
        user_object_retain(graph->objects.at[i]);
        PUSH(exec->graph->objects, graph->objects.at[i]);
    }
    *exec_handle = handle_open(GRAPH_EXEC, exec);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec exec_handle, CUstream handle) {
    ENTER();
    GraphExec *exec = handle_object(exec_handle, GRAPH_EXEC);
    REQUIRE(exec);
    Stream *stream;
    TRY(stream_use(handle, &stream));
    if (stream->capture) return capture_invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    TRY(context_usable(exec->context));
    /* Launches of one executable graph never overlap, whatever their streams. */
    if (exec->last_launch) stream_follow(stream, exec->last_launch);
    op_release(exec->last_launch);
    exec->graph->refs++;
    exec->last_launch = op_retain(stream_submit(stream, (Work){WORK_GRAPH, .graph = exec->graph}));
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
    ENTER();
    GraphExec *exec = handle_object(handle, GRAPH_EXEC);
    REQUIRE(exec);
    handle_close(handle);
    graph_release(exec->graph);
    op_release(exec->last_launch);
    free(exec);
    return CUDA_SUCCESS;
}
