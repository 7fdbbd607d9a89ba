#define _XOPEN_SOURCE 700
#include "replay/spans.h"

#include <search.h>
#include <stdlib.h>

static int in_order(const void *left, const void *right) {
    const rlx_span *a = left, *b = right;
    return (a->begin >= b->end) - (a->end <= b->begin);
}

const rlx_span *rlx_spans_find(const rlx_spans *spans, const rlx_span *span) {
    rlx_span *const *node = tfind(span, &spans->root, in_order);
    return node ? *node : NULL;
}

/* Takes out a span that overlaps `merged`, which grows to cover it. */
static int absorb(rlx_spans *spans, rlx_span *merged, rlx_span *taken) {
    rlx_span *found = (rlx_span *)rlx_spans_find(spans, merged);
    if (!found) return 0;
    tdelete(found, &spans->root, in_order);
    *taken = *found;
    free(found);
    if (taken->begin < merged->begin) merged->begin = taken->begin;
    if (taken->end > merged->end) merged->end = taken->end;
    return 1;
}

static void insert(rlx_spans *spans, rlx_span span) {
    rlx_span *kept = malloc(sizeof *kept);
    if (kept) *kept = span;
    if (kept && tsearch(kept, &spans->root, in_order)) return;
    free(kept);
    spans->is_out_of_memory = 1;
}

static int agree(rlx_division a, rlx_division b) {
    return a.period && a.period == b.period && a.phase == b.phase && a.accumulation == b.accumulation;
}

int64_t rlx_spans_add(rlx_spans *spans, rlx_span span, rlx_span *rival) {
    rlx_span merged = span;
    uintptr_t known = 0;
    while (absorb(spans, &merged, rival)) {
        int agrees = agree(span.division, rival->division);
        if (!agrees && (span.is_written || rival->is_written)) return -1;
        if (!merged.is_written && (rival->is_written || (!agrees && span.division.period)))
            merged.op = rival->op, merged.operand = rival->operand;
        if (!agrees) merged.division = (rlx_division){0};
        merged.is_written |= rival->is_written;
        known += rival->end - rival->begin;
    }
    insert(spans, merged);
    return (int64_t)(merged.end - merged.begin - known);
}

void rlx_spans_note(rlx_spans *spans, rlx_span span) {
    for (rlx_span old; absorb(spans, &span, &old);)
        if (old.division.period < span.division.period) span.division = old.division;
    insert(spans, span);
}

void rlx_spans_clear(rlx_spans *spans) {
    for (rlx_span all = {.end = UINTPTR_MAX}, taken; absorb(spans, &all, &taken);) {}
}
