#define _GNU_SOURCE
#define _DARWIN_C_SOURCE
#include "alloc.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cpu.h"

/* A pool hides use after free from AddressSanitizer, so RLX_NO_POOL takes exact sizes from malloc. */
#if defined(RLX_NO_POOL)
enum { POOLED = 0 };
#else
enum { POOLED = 1 };
#endif

#define MAPPED_BYTES ((size_t)1 << 20)
#define HUGE_PAGE ((size_t)2 << 20)
#define LAZY_ZERO_BYTES ((size_t)4 << 20)
#define LARGEST_BLOCK ((size_t)1 << 47)

/* Classes step by 64 bytes up to 512, then by an eighth of each power of two. */
enum { SMALL_CLASSES = 8, SMALL_LOG = 9, CLASSES = SMALL_CLASSES + 8 * (47 - SMALL_LOG), SPINS_BEFORE_YIELD = 64 };

typedef struct idle_block {
    struct idle_block *next;
} idle_block;

static struct {
    atomic_flag lock;
    size_t limit;
    rlx_alloc_stats stats;
    idle_block *idle[CLASSES];
} pool = {.lock = ATOMIC_FLAG_INIT, .limit = (size_t)256 << 20};

static inline void lock(void) {
    for (unsigned spin = 1; atomic_flag_test_and_set_explicit(&pool.lock, memory_order_acquire); spin++) {
        if (spin % SPINS_BEFORE_YIELD) rlx_cpu_relax();
        else sched_yield();
    }
}

static inline void unlock(void) { atomic_flag_clear_explicit(&pool.lock, memory_order_release); }

static inline int class_of(size_t bytes) {
    size_t last = bytes - (bytes != 0);
    if (last >> SMALL_LOG == 0) return (int)(last / RLX_ALIGNMENT);
    int log = 63 - __builtin_clzll(last);
    return SMALL_CLASSES + 8 * (log - SMALL_LOG) + (int)(last >> (log - 3) & 7);
}

static inline size_t capacity_of(int size_class) {
    if (size_class < SMALL_CLASSES) return (size_t)(size_class + 1) * RLX_ALIGNMENT;
    int above = size_class - SMALL_CLASSES;
    return (size_t)(9 + above % 8) << (SMALL_LOG - 3 + above / 8);
}

static void *map_pages(size_t capacity) {
    size_t slack = capacity >= 2 * HUGE_PAGE ? HUGE_PAGE : 0;
    char *start = mmap(NULL, capacity + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    if (!slack) return start;
    size_t head = -(uintptr_t)start % HUGE_PAGE;
    if (head) munmap(start, head);
    munmap(start + head + capacity, slack - head);
#if defined(MADV_HUGEPAGE)
    madvise(start + head, capacity, MADV_HUGEPAGE);
#endif
    return start + head;
}

static void *obtain(size_t bytes, size_t capacity, int zeroed) {
    if (POOLED && capacity >= MAPPED_BYTES) return map_pages(capacity);
    void *block;
    if (posix_memalign(&block, RLX_ALIGNMENT, POOLED || !bytes ? capacity : bytes) != 0) return NULL;
    return zeroed ? memset(block, 0, bytes) : block;
}

static void give_back(void *block, size_t capacity) {
    if (POOLED && capacity >= MAPPED_BYTES) munmap(block, capacity);
    else free(block);
}

/* Frees idle blocks, largest first, until at most `keep` bytes are pooled. */
static void trim(size_t keep) {
    for (int size_class = CLASSES - 1;;) {
        lock();
        while (size_class >= 0 && !pool.idle[size_class]) size_class--;
        if (size_class < 0 || (size_t)pool.stats.pooled_bytes <= keep) break;
        idle_block *block = pool.idle[size_class];
        pool.idle[size_class] = block->next;
        pool.stats.pooled_bytes -= (int64_t)capacity_of(size_class);
        unlock();
        give_back(block, capacity_of(size_class));
    }
    unlock();
}

static inline void count_in(size_t bytes, int is_allocation) {
    pool.stats.allocations += is_allocation;
    pool.stats.live_blocks++;
    pool.stats.live_bytes += (int64_t)bytes;
}

static __attribute__((noinline)) void *alloc_fresh(size_t bytes, size_t capacity, int zeroed) {
    void *block = obtain(bytes, capacity, zeroed);
    if (!block) {
        trim(0);
        if (!(block = obtain(bytes, capacity, zeroed))) return NULL;
    }
    lock();
    count_in(bytes, 1);
    unlock();
    return block;
}

static inline void *alloc(size_t bytes, int zeroed, int is_scratch) {
    if (bytes > LARGEST_BLOCK) return NULL;
    int size_class = class_of(bytes);
    size_t capacity = capacity_of(size_class);
    if (zeroed && bytes >= LAZY_ZERO_BYTES) return alloc_fresh(bytes, capacity, zeroed);
    lock();
    idle_block *block = pool.idle[size_class];
    if (block) {
        pool.idle[size_class] = block->next;
        pool.stats.pooled_bytes -= (int64_t)capacity;
        count_in(bytes, !is_scratch);
    }
    unlock();
    if (!block) return alloc_fresh(bytes, capacity, zeroed);
    return zeroed ? memset(block, 0, bytes) : block;
}

void *rlx_alloc(size_t bytes, int zeroed) { return alloc(bytes, zeroed, 0); }
void *rlx_alloc_scratch(size_t bytes) { return alloc(bytes, 0, 1); }

void rlx_free(void *block, size_t bytes) {
    int size_class = class_of(bytes);
    size_t capacity = capacity_of(size_class);
    lock();
    pool.stats.live_blocks--;
    pool.stats.live_bytes -= (int64_t)bytes;
    if (POOLED && capacity <= pool.limit && (size_t)pool.stats.pooled_bytes > pool.limit - capacity) {
        /* The newest block is the likeliest to be wanted again, so older ones make room for it. */
        size_t keep = pool.limit - capacity;
        unlock();
        trim(keep);
        lock();
    }
    int kept = POOLED && (size_t)pool.stats.pooled_bytes + capacity <= pool.limit;
    if (kept) {
        ((idle_block *)block)->next = pool.idle[size_class];
        pool.idle[size_class] = block;
        pool.stats.pooled_bytes += (int64_t)capacity;
    }
    unlock();
    if (!kept) give_back(block, capacity);
}

void rlx_alloc_init(void) { pthread_atfork(lock, unlock, unlock); }

void rlx_pool_set_limit(size_t bytes) {
    lock();
    pool.limit = bytes;
    unlock();
    trim(bytes);
}

void rlx_pool_release(void) { trim(0); }

rlx_alloc_stats rlx_alloc_snapshot(void) {
    lock();
    rlx_alloc_stats stats = pool.stats;
    unlock();
    return stats;
}
