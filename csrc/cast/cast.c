/* Chooses the kernels for a cast, and handles what they do not: ragged ends, threads, and finding a refused value. */
#include "cast.h"

#include <string.h>

#include "../threads.h"
#include "kernels.h"

enum {
    STAGED_VALUES = 512,       /* of a two-pass cast: the intermediate stays in L1, and reads overlap with writes */
    CHUNK_VALUES = 1 << 14, /* the most that the slow search for a refused value has to cover */
    TASK_VALUES = 1 << 17,
    ALIGNMENT = 64,
};

typedef struct {
    char *dst;
    const char *src;
    rlx_type to, from;
    rlx_mode mode;
    int to_bits, from_bits;
    rlx_cast_fn first, second; /* no `second` for a single pass, and neither for a plain copy */
} route;

static const rlx_cast_table *selected_table(void) {
    switch (rlx_simd_level()) {
#if defined(__x86_64__)
    case RLX_SIMD_AVX512:
        return &rlx_cast_avx512;
    case RLX_SIMD_AVX2:
        return &rlx_cast_avx2;
#elif defined(__aarch64__)
    case RLX_SIMD_NEON:
        return &rlx_cast_neon;
#endif
    default:
        return &rlx_cast_baseline;
    }
}

/* A pair without a kernel has a type of 16 bits or fewer on at least one side, so 32 bits in between lose nothing. */
static void choose_kernels(route *r) {
    const rlx_cast_table *table = selected_table();
    rlx_type from = r->from, to = r->to;
    r->first = table->direct[from][to][r->mode];
    if (r->first) return;
    if (from == to && from != RLX_BOOL && !(r->mode == RLX_SATURATE && rlx_type_has_infinity(from))) return;
    if (rlx_type_is_float(from) || rlx_type_is_float(to)) {
        r->first = table->to_odd_f32[from] ? table->to_odd_f32[from] : table->direct[from][RLX_F32][RLX_UNCHECKED];
        r->second = table->direct[RLX_F32][to][r->mode];
    } else {
        /* Checking, clamping or wrapping twice equals doing it once, but only clamping keeps a value nonzero. */
        r->first = table->direct[from][RLX_I32][to == RLX_BOOL ? RLX_SATURATE : r->mode];
        r->second = table->direct[RLX_I32][to][r->mode];
    }
}

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline size_t bytes_of(int64_t count, int bits) { return ((size_t)count * (size_t)(bits / 4) + 1) / 2; }

static int run_two_passes(const route *r, char *dst, const char *src, int64_t count, int flags) {
    _Alignas(ALIGNMENT) uint32_t staged[STAGED_VALUES];
    int refused = 0;
    for (int64_t done = 0; done < count; done += STAGED_VALUES) {
        int64_t block = least(count - done, STAGED_VALUES);
        refused |= r->first(staged, src + bytes_of(done, r->from_bits), block, flags & RLX_CAST_PREFETCH);
        refused |= r->second(dst + bytes_of(done, r->to_bits), staged, block, flags & RLX_CAST_STREAM);
    }
    return refused;
}

static inline int run_blocks(const route *r, char *dst, const char *src, int64_t count, int flags) {
    if (r->second) return run_two_passes(r, dst, src, count, flags);
    if (r->first) return r->first(dst, src, count, flags);
    memcpy(dst, src, bytes_of(count, r->to_bits));
    return 0;
}

/* Less than a block, padded with zeros, which a packed type keeps. If they are refused, the search finds nothing. */
static int run_partial_block(const route *r, char *dst, const char *src, int64_t count) {
    _Alignas(ALIGNMENT) char in[RLX_CAST_BLOCK * 8], out[RLX_CAST_BLOCK * 8];
    memset(in, 0, bytes_of(RLX_CAST_BLOCK, r->from_bits));
    memcpy(in, src, bytes_of(count, r->from_bits));
    if (r->from_bits == 4 && count % 2) in[count / 2] &= 15;
    int refused = run_blocks(r, out, in, RLX_CAST_BLOCK, 0);
    memcpy(dst, out, bytes_of(count, r->to_bits));
    return refused;
}

__attribute__((cold, noinline)) static int64_t find_refused(const route *r, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++) {
        uint64_t bits;
        if (rlx_convert(r->to, r->from, rlx_load_bits(r->src, r->from, i), r->mode, &bits)) return i;
    }
    return -1;
}

/* `begin` is on a byte boundary of both arrays. */
static int64_t run_range(const route *r, int64_t begin, int64_t end, int flags) {
    while (begin < end) {
        char *dst = r->dst + bytes_of(begin, r->to_bits);
        const char *src = r->src + bytes_of(begin, r->from_bits);
        int64_t rest = end - begin, whole = least(rest - rest % RLX_CAST_BLOCK, CHUNK_VALUES);
        int64_t next = whole ? begin + whole : end;
        if (whole ? run_blocks(r, dst, src, whole, flags) : run_partial_block(r, dst, src, rest)) {
            int64_t bad = find_refused(r, begin, next);
            if (bad >= 0) return bad;
        }
        begin = next;
    }
    return -1;
}

typedef struct {
    const route *route;
    int64_t begin, end;
    int flags;
    _Atomic int64_t first_bad; /* `end` while there is none */
} large_cast;

static void run_task(void *context, int64_t task) {
    large_cast *job = context;
    int64_t begin = job->begin + task * TASK_VALUES;
    int64_t known = atomic_load_explicit(&job->first_bad, memory_order_relaxed);
    if (known < begin) return;
    int64_t bad = run_range(job->route, begin, least(begin + TASK_VALUES, job->end), job->flags);
    if (job->flags & RLX_CAST_STREAM) rlx_end_streaming();
    while (bad >= 0 && bad < known && !atomic_compare_exchange_weak(&job->first_bad, &known, bad)) {}
}

static int64_t run_large(const route *r, int64_t count) {
    large_cast job = {r, 0, count, RLX_CAST_PREFETCH, count};
    if (bytes_of(count, r->to_bits) >= (size_t)RLX_STREAM_BYTES) {
        int64_t head_bits = (int64_t)(-(uintptr_t)r->dst % ALIGNMENT) * 8, head = head_bits / r->to_bits;
        /* The aligned part cannot start in the middle of a value, or of a packed source's byte. */
        if (head_bits % r->to_bits == 0 && head * r->from_bits % 8 == 0) {
            int64_t bad = run_range(r, 0, head, 0);
            if (bad >= 0) return bad;
            job.begin = head;
            job.flags |= RLX_CAST_STREAM;
        }
    }
    rlx_parallel_for((count - job.begin + TASK_VALUES - 1) / TASK_VALUES, run_task, &job);
    return job.first_bad < count ? job.first_bad : -1;
}

int64_t rlx_cast(void *dst, rlx_type to, const void *src, rlx_type from, int64_t count, rlx_mode mode) {
    route r = {dst, src, to, from, mode, rlx_type_bits(to), rlx_type_bits(from), NULL, NULL};
    choose_kernels(&r);
    rlx_fp_state saved = rlx_fp_enter();
    int is_large = bytes_of(count, r.from_bits + r.to_bits) >= (size_t)RLX_PARALLEL_BYTES;
    int64_t bad = is_large ? run_large(&r, count) : run_range(&r, 0, count, 0);
    rlx_fp_leave(saved);
    return bad;
}
