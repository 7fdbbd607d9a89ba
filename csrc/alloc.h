/* The host allocator: 64-byte aligned blocks from a bounded pool of size classes. Safe on any thread and after fork. */
#ifndef RLX_ALLOC_H
#define RLX_ALLOC_H

#include <stddef.h>
#include <stdint.h>

#define RLX_ALIGNMENT 64

typedef struct {
    int64_t allocations, live_blocks, live_bytes, pooled_bytes;
} rlx_alloc_stats;

/* Call once, before any thread allocates. */
void rlx_alloc_init(void);

/* NULL when memory has run out. Large zeroed blocks are fresh pages, which cost nothing until touched. */
void *rlx_alloc(size_t bytes, int zeroed);

/* For the length of one call. It counts as an allocation only if the pool has no such block. */
void *rlx_alloc_scratch(size_t bytes);

/* `bytes` must be what the block was allocated with. */
void rlx_free(void *block, size_t bytes);

void rlx_pool_set_limit(size_t bytes);
void rlx_pool_release(void);
rlx_alloc_stats rlx_alloc_snapshot(void);

#endif
