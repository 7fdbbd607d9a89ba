/* The simulator's internals. One lock guards all of it; ENTER takes it. */
#ifndef CUDASIM_SIM_H
#define CUDASIM_SIM_H

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "device.h"

#define EXPORT __attribute__((visibility("default")))
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define TRY(call)                                      \
    do {                                               \
        CUresult failure_ = (call);                    \
        if (failure_ != CUDA_SUCCESS) return failure_; \
    } while (0)
#define REQUIRE(condition) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)

#define VECTOR(type)            \
    struct {                    \
        type *at;               \
        size_t count, capacity; \
    }
#define PUSH(vector, ...)                                                                      \
    ((vector).at = grow((vector).at, (vector).count, &(vector).capacity, sizeof *(vector).at), \
     (vector).at[(vector).count++] = (__VA_ARGS__))
#define ERASE(vector, index) \
    memmove((vector).at + (index), (vector).at + (index) + 1, (--(vector).count - (index)) * sizeof *(vector).at)

enum {
    MAX_DEVICES = 2,
    COMPUTE_CAPABILITY = 90,
    MAX_BLOCK_THREADS = 1024,
    MAX_PARAM_BYTES = 4096,
    DEFAULT_SHARED_BYTES = 48 * 1024,
    OPT_IN_SHARED_BYTES = 227 * 1024,
    POISON = 0xcd,
};
#define DEVICE_BYTES ((size_t)16 << 30)

typedef struct Block Block;
typedef struct Capture Capture;
typedef struct Graph Graph;
typedef struct Module Module;
typedef struct Op Op;
typedef struct Pool Pool;
typedef struct Stream Stream;
typedef struct UserObject UserObject;
typedef VECTOR(size_t) NodeSet;

/* core.c: entry to a call, handles and reports */

typedef struct Counter {
    const char *function;
    u64 calls;
    struct Counter *next;
} Counter;

typedef enum {
    ALLOCATION,
    HOST_ALLOCATION,
    STREAM,
    EVENT,
    MODULE,
    GRAPH,
    GRAPH_EXEC,
    USER_OBJECT,
    POOL,
    FUNCTION,
    KIND_COUNT
} Kind;

extern pthread_mutex_t sim_lock;
extern bool initialised;
extern long live[KIND_COUNT];

CUresult call_begin(Counter *counter, bool needs_init);
void call_end(const CUresult *unused);
const char *call_name(void);
#define ENTER_AS(needs_init)                                                                      \
    static Counter counter_ = {.function = __func__};                                             \
    __attribute__((cleanup(call_end))) const CUresult entry_ = call_begin(&counter_, needs_init); \
    TRY(entry_)
#define ENTER() ENTER_AS(true)

__attribute__((format(printf, 1, 2))) void violation(const char *format, ...);
/* For a call that may wait for the device, which would stall every Python thread. */
void require_no_gil(void);
void *allocate(size_t bytes);
void *duplicate(const void *source, size_t bytes);
void *grow(void *items, size_t count, size_t *capacity, size_t item_size);
void *handle_open(Kind kind, void *object);
void handle_close(const void *handle);
/* The object, or NULL. A stale handle is undefined behaviour on hardware, so it is also reported. */
void *handle_object(const void *handle, Kind kind);
#define RESOLVE(type, name, handle, kind)     \
    type *name = handle_object(handle, kind); \
    if (!name) return CUDA_ERROR_INVALID_HANDLE

/* context.c */

typedef struct CUctx_st {
    int device;
    long retains;
    CUresult fault;
    Stream *legacy;
    size_t reserved_bytes;
} Context;

extern Context contexts[MAX_DEVICES];
extern int device_count;
CUresult context_usable(const Context *context);
CUresult context_current(Context **context);
CUresult context_check(const Context *context);
#define CURRENT(name) \
    Context *name;    \
    TRY(context_current(&name))

/* order.c: deferred work and what is ordered before what */

typedef struct {
    Module *module;
    const KernelImage *image;
    u32 grid[3], block[3], shared_bytes;
    u8 *params;
} Launch;

typedef struct {
    u64 to, from;
    size_t bytes;
    bool to_pageable, from_pageable;
    u8 *staged;        /* a pageable source as it was when queued */
    bool watch_source; /* the source must still match `staged` when the copy runs */
} Copy;

typedef struct {
    u64 to;
    size_t count;
    u32 value, width;
} Fill;

typedef struct {
    Block *block;
    size_t bytes;
} Lifetime;

typedef struct {
    enum { WORK_NONE, WORK_LAUNCH, WORK_COPY, WORK_FILL, WORK_ALLOCATE, WORK_FREE, WORK_GRAPH } kind;
    union {
        Launch launch;
        Copy copy;
        Fill fill;
        Lifetime lifetime;
        Graph *graph;
    };
} Work;

/* A vector clock: the last op of each other stream that comes first. Ops that the host has waited for drop out. */
typedef struct {
    Stream *stream;
    u64 ticket;
} Tick;
typedef VECTOR(Tick) Clock;

struct Op {
    long refs;
    Stream *stream;
    Op *next;
    u64 ticket;   /* position among all submissions and host waits */
    u64 known_at; /* ticket at which the host learnt that it had finished, or 0 */
    u64 finished_ns; /* 0 until it has run */
    u64 work_before; /* its stream's `work_count` when it was queued */
    bool polled;
    Clock after;
    Work work;
};

struct Stream {
    Context *context;
    char name[40];
    bool blocking, polled;
    Op *oldest, *next_to_run, *newest; /* the ops that the host has not waited for */
    size_t backlog;
    u64 work_count; /* launches, copies and fills so far */
    u64 known;
    Clock clock;
    Capture *capture;
    NodeSet frontier; /* while capturing, the nodes that the next one depends on */
};

/* Who makes an access: an op, and a node of it when it launches a graph. */
typedef struct {
    Op *op;
    const Graph *graph;
    size_t node;
    char what[48];
} Actor;

Op *op_retain(Op *op);
void op_release(Op *op);
/* Queues `work`, taking it over. The stream holds the returned op until the host has waited for it. */
Op *stream_submit(Stream *stream, Work work);
void stream_follow(Stream *stream, const Op *op);
bool stream_is_after(const Stream *stream, const Op *op);
bool stream_is_busy(const Stream *stream);
bool op_is_after(const Op *later, const Op *earlier);
bool op_is_history(const Op *op);
void host_wait_op(Op *op);
void host_wait_stream(Stream *stream);
void host_wait_context(const Context *context);
/* Runs all queued work, but leaves the host none the wiser: a missing wait is still reported. */
void run_everything(void);
void work_run(const Work *work, Actor *actor);
Work work_clone(const Work *work);
void work_drop(Work *work);
__attribute__((format(printf, 3, 4))) void device_fault(const Actor *actor, CUresult code, const char *format, ...);

/* stream.c */

Stream *stream_new(Context *context, bool blocking, const char *role);
CUresult stream_resolve(CUstream handle, Stream **stream);
/* As stream_resolve, for a call that adds to the stream or waits for it. */
CUresult stream_use(CUstream handle, Stream **stream);
/* Queues or captures `work`, taking it over. */
void stream_issue(Stream *stream, Work work);

/* capture.c */

struct Capture {
    u64 id;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool invalidated;
    CUgraph handle;
    Graph *graph;
    VECTOR(Stream *) streams; /* the origin first */
};

Capture *capture_find(u64 id);
bool capture_is_building(const Graph *graph);
CUresult capture_invalidate(Capture *capture, CUresult code);
CUresult capture_check_unsafe_call(void);
CUresult capture_check_stream(Stream *stream);
CUresult capture_check_context(const Context *context);
CUresult capture_join(Stream *stream, Capture *capture, const NodeSet *nodes);
void capture_add(Stream *stream, Work work);
CUresult cuStreamGetCaptureInfo_11030(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                      const CUgraphNode **dependencies, size_t *count);
CUresult cuStreamGetCaptureInfo_12030(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                      const CUgraphNode **dependencies, const void **edges, size_t *count);

/* memory.c and pool.c */

typedef struct {
    Actor actor;
    size_t begin, end;
    int mode;
} Access;

struct Block {
    u64 base;
    size_t capacity;
    Context *context;
    bool pinned, module_data;
    u8 *bytes; /* made on first use */
    VECTOR(Access) accesses;

    /* A pool block is allocated and freed in stream order, so the host's view runs ahead of the device's. */
    size_t host_size, device_size; /* 0 when free */
    Pool *pool;
    Op *allocated_by, *freed_by;
};

CUresult memory_init(void);
Block *block_new(Context *context, size_t bytes);
void block_delete(Block *block);
Block *block_at(u64 address);
u8 *block_bytes(Block *block);
bool is_device_address(u64 address);
/* The block that holds a range when `actor` runs, and its usable size; or NULL after raising a fault. */
Block *block_reach(const Actor *actor, u64 address, size_t bytes, size_t *size);
void block_record(Block *block, const Actor *actor, size_t begin, size_t end, int mode);
void block_check_idle(Block *block);
CUresult block_to_free(u64 address, bool pinned, Block **block);
void lifetime_run(const Work *work, const Actor *actor);
void pool_free_now(Block *block);
void pools_release_excess(void);

/* copy.c */

CUresult copy_prepare(u64 to, u64 from, size_t bytes, Work *work);
CUresult fill_prepare(u64 to, u32 value, u32 width, size_t count, Work *work);
void copy_run(const Copy *copy, const Actor *actor);
void fill_run(const Fill *fill, const Actor *actor);

/* module.c, translate.c and execute.c */

struct Module {
    long refs;
    Context *context;
    bool loaded;
    const ModuleImage *image;
    Block *globals;
    struct Function *functions;
};

CUresult translate_cubin(const u8 *cubin, const ModuleImage **image);
void module_release(Module *module);
CUresult launch_prepare(const CUDA_KERNEL_NODE_PARAMS *request, const Context *context, Work *work);
void launch_run(const Launch *launch, const Actor *actor);

/* graph.c and user_object.c */

typedef struct {
    Work work;
    NodeSet parents;
    size_t prefix; /* every node below this index is an ancestor */
} Node;

struct Graph {
    long refs;
    u32 id;
    VECTOR(Node) nodes;
    VECTOR(UserObject *) objects;
};

Graph *graph_new(void);
void graph_release(Graph *graph);
size_t graph_add(Graph *graph, Work work, const NodeSet *parents);
CUgraphNode graph_node_handle(const Graph *graph, size_t node);
bool graph_reaches(const Graph *graph, size_t ancestor, size_t node);
void user_object_retain(UserObject *object);
void user_object_release(UserObject *object);
bool in_user_object_destructor(void);
void wait_for_destructors(void);

#endif
