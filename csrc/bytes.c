#include "bytes.h"

#include <string.h>

#include "cpu.h"
#include "sizes.h"
#include "threads.h"
#include "watch.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

enum { TASK_BYTES = 256 << 10, MOVE_BYTES = 4 << 20, SEED_BYTES = 4096, LINE = 64 };

typedef struct {
    char *dst;
    const char *src;
    const rlx_pattern *pattern;
    int64_t bytes, task_bytes;
} byte_job;

/* Writes past the caches. `src` advances by `step` (16, or 0 to repeat it) for every 16 bytes. Returns how many of
 * the bytes it wrote: whole lines, from an aligned `dst`. */
static int64_t stream(char *dst, const char *src, int64_t step, int64_t bytes) {
#if defined(__x86_64__)
    if ((uintptr_t)dst % 16) return 0;
    bytes -= bytes % LINE;
    for (int64_t at = 0; at < bytes; at += LINE, src += 4 * step)
        for (int k = 0; k < 4; k++)
            _mm_stream_si128((__m128i *)(dst + at) + k, _mm_loadu_si128((const __m128i *)(src + k * step)));
    _mm_sfence();
    return bytes;
#else
    (void)dst, (void)src, (void)step, (void)bytes;
    return 0;
#endif
}

static void copy_task(void *context, int64_t task) {
    const byte_job *job = context;
    int64_t at = task * job->task_bytes, bytes = rlx_smaller(job->task_bytes, job->bytes - at);
    int64_t done = job->bytes >= RLX_STREAM_BYTES ? stream(job->dst + at, job->src + at, 16, bytes) : 0;
    memcpy(job->dst + at + done, job->src + at + done, (size_t)(bytes - done));
}

/* In parts, so that it can be stopped, starting at the end from which no part overwrites the source of a later one. */
static void move_overlapping(char *dst, const char *src, int64_t bytes) {
    for (int64_t done = 0; done < bytes && !rlx_watch_stops(rlx_watch_current()); done += MOVE_BYTES) {
        int64_t part = rlx_smaller(MOVE_BYTES, bytes - done), at = dst < src ? done : bytes - done - part;
        memmove(dst + at, src + at, (size_t)part);
    }
}

void rlx_copy(void *dst, const void *src, int64_t bytes) {
    if (bytes < RLX_PARALLEL_BYTES / 2 || (bytes < RLX_STREAM_BYTES && rlx_num_threads() == 1)) {
        if (bytes) memmove(dst, src, (size_t)bytes);
        return;
    }
    if (rlx_overlap(dst, bytes, src, bytes)) {
        move_overlapping(dst, src, bytes);
        return;
    }
    byte_job job = {.dst = dst, .src = src, .bytes = bytes, .task_bytes = TASK_BYTES};
    rlx_parallel_for(rlx_divide_up(bytes, TASK_BYTES), copy_task, &job);
}

int rlx_pattern_is_uniform(const rlx_pattern *pattern) {
    if (pattern->record) return memcmp(pattern->record, pattern->record + 1, (size_t)pattern->record_bytes - 1) == 0;
    return memcmp(pattern->repeated, pattern->repeated + 1, RLX_PATTERN_BYTES - 1) == 0;
}

/* Doubles what is written until it is a seed worth copying, then repeats the seed from the first-level cache. */
static void fill_records(char *dst, int64_t bytes, const rlx_pattern *pattern) {
    int64_t seed = pattern->record_bytes;
    memcpy(dst, pattern->record, (size_t)seed);
    for (int64_t done = seed, step; done < bytes; done += step) {
        step = rlx_smaller(seed, bytes - done);
        memcpy(dst + done, dst, (size_t)step);
        if (seed < SEED_BYTES) seed *= 2;
    }
}

static void fill_here(char *dst, int64_t bytes, const rlx_pattern *pattern) {
    if (rlx_pattern_is_uniform(pattern)) {
        memset(dst, pattern->record ? pattern->record[0] : pattern->repeated[0], (size_t)bytes);
    } else if (pattern->record) {
        fill_records(dst, bytes, pattern);
    } else {
        unsigned char value[RLX_PATTERN_BYTES];
        memcpy(value, pattern->repeated, sizeof value);
        for (; bytes >= LINE; dst += LINE, bytes -= LINE)
            for (int k = 0; k < LINE; k += RLX_PATTERN_BYTES) memcpy(dst + k, value, sizeof value);
        for (; bytes >= RLX_PATTERN_BYTES; dst += RLX_PATTERN_BYTES, bytes -= RLX_PATTERN_BYTES)
            memcpy(dst, value, sizeof value);
        memcpy(dst, pattern->repeated, (size_t)bytes);
    }
}

static void fill_task(void *context, int64_t task) {
    const byte_job *job = context;
    int64_t at = task * job->task_bytes, bytes = rlx_smaller(job->task_bytes, job->bytes - at), done = 0;
    if (job->bytes >= 3 * RLX_STREAM_BYTES && !job->pattern->record)
        done = stream(job->dst + at, (const char *)job->pattern->repeated, 0, bytes);
    if (done < bytes) fill_here(job->dst + at + done, bytes - done, job->pattern);
}

void rlx_fill(void *dst, int64_t bytes, const rlx_pattern *pattern) {
    if (bytes < 2 * RLX_PARALLEL_BYTES) { /* it only writes, so it ends sooner than other work of its size */
        if (bytes) fill_here(dst, bytes, pattern);
        return;
    }
    int64_t period = pattern->record ? pattern->record_bytes : RLX_PATTERN_BYTES;
    byte_job job = {.dst = dst, .pattern = pattern, .bytes = bytes};
    job.task_bytes = rlx_divide_up(TASK_BYTES, period) * period;
    rlx_parallel_for(rlx_divide_up(bytes, job.task_bytes), fill_task, &job);
}
