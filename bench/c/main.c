/* Options, timing and the table. */
#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "alloc.h"
#include "bench.h"
#include "clock.h"
#include "cpu.h"
#include "pace.h"
#include "sizes.h"
#include "threads.h"

enum { ROUNDS = 15, BATCH_NS = 4000000 };

static const struct {
    const char *name;
    void (*run)(void);
} PARTS[] = {{"alloc", bench_alloc}, {"decode", bench_decode}, {"layout", bench_layout},
             {"casts", bench_casts}, {"lanes", bench_lanes},   {"replay", bench_replay}};

static int quick;

void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "failed: %s\n", what);
    exit(1);
}

void *present_memory(int64_t bytes) {
    int large = bytes >= 4 * MI; /* gets huge pages, as a large buffer would */
    int64_t boundary = large ? 2 * MI : RLX_ALIGNMENT;
    void *memory = aligned_alloc((size_t)boundary, (size_t)(rlx_divide_up(bytes, boundary) * boundary));
    require(memory != NULL, "memory for the data");
#if defined(MADV_HUGEPAGE)
    if (large) madvise(memory, (size_t)bytes, MADV_HUGEPAGE);
#endif
    return memset(memory, 0, (size_t)bytes);
}

float random_unit(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (float)(state >> 40) * 0x1p-24f;
}

float *random_floats(int64_t count) {
    float *values = present_memory(count * (int64_t)sizeof *values);
    for (int64_t i = 0; i < count; i++) values[i] = 8 * random_unit() - 4; /* fits every float type */
    return values;
}

static void run_memcpy(void *context, int64_t calls) {
    const copy_work *work = context;
    while (calls--) escape(memcpy(work->dst, work->src, (size_t)work->bytes));
}

contender memcpy_contender(copy_work *work) { return (contender){"memcpy", run_memcpy, work, 2 * work->bytes}; }

static double time_batch(const contender *who, int64_t calls) {
    int64_t start = rlx_now_ns();
    who->run(who->context, calls);
    return (double)(rlx_now_ns() - start + 1);
}

static int64_t calls_per_batch(const contender *who) {
    int64_t calls = 1;
    double ns;
    time_batch(who, 1);
    while ((ns = time_batch(who, calls)) < BATCH_NS / 4) calls *= 4;
    return 1 + (int64_t)((double)calls * BATCH_NS / ns);
}

static int by_value(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median(const double *values, int count) {
    double sorted[ROUNDS];
    memcpy(sorted, values, (size_t)count * sizeof *values);
    qsort(sorted, (size_t)count, sizeof *sorted, by_value);
    return sorted[count / 2];
}

void race(const char *work, const contender *contenders, int count) {
    require(count <= MAX_CONTENDERS, "room for the contenders");
    int rounds = quick ? 1 : ROUNDS;
    int64_t calls[MAX_CONTENDERS];
    double ns[MAX_CONTENDERS][ROUNDS], ratios[ROUNDS];
    for (int k = 0; k < count; k++) calls[k] = quick ? 1 : calls_per_batch(&contenders[k]);
    for (int round = 0; round < rounds; round++) {
        for (int turn = 0; turn < count; turn++) {
            int k = (turn + round) % count;
            if (!quick) time_batch(&contenders[k], 1); /* the caches hold the previous contender's data */
            ns[k][round] = time_batch(&contenders[k], calls[k]) / (double)calls[k];
        }
    }
    for (int k = 0; k < count; k++) {
        double typical = median(ns[k], rounds);
        char rate[32] = "", speed[32] = "";
        for (int round = 0; round < rounds; round++) ratios[round] = ns[0][round] / ns[k][round];
        if (contenders[k].bytes) snprintf(rate, sizeof rate, "%.1f", (double)contenders[k].bytes / typical);
        if (k) snprintf(speed, sizeof speed, "%.2f", median(ratios, rounds));
        printf("| %-34s | %-18s | %12.1f | %6s | %6s |\n", k ? "" : work, contenders[k].name, typical, rate, speed);
    }
    fflush(stdout);
}

int main(int argc, char **argv) {
    unsigned chosen = 0;
    for (int arg = 1; arg < argc; arg++) {
        int part = 0;
        while (part < COUNT_OF(PARTS) && strcmp(argv[arg], PARTS[part].name) != 0) part++;
        if (part < COUNT_OF(PARTS)) {
            chosen |= 1u << part;
        } else if (strcmp(argv[arg], "--quick") == 0) {
            quick = 1;
        } else {
            fprintf(stderr, "usage: %s [--quick]", argv[0]);
            for (part = 0; part < COUNT_OF(PARTS); part++) fprintf(stderr, " [%s]", PARTS[part].name);
            fputc('\n', stderr);
            return 2;
        }
    }
    rlx_alloc_init();
    rlx_simd_select(NULL);
    rlx_set_num_threads(1);
    printf("One thread, %s. GB/s counts bytes read and written. Speed is against the first line of the same work.\n",
           rlx_simd_name(rlx_simd_level()));
    if (quick) puts("A quick run only checks that everything works: its times mean nothing.");
    printf("\n| %-34s | %-18s | %12s | %6s | %6s |\n", "Work", "By", "ns a call", "GB/s", "Speed");
    puts("|------------------------------------|--------------------|-------------:|-------:|-------:|");
    for (int part = 0; part < COUNT_OF(PARTS); part++)
        if (!chosen || chosen >> part & 1) PARTS[part].run();
    return 0;
}
