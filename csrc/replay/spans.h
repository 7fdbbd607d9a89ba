/* A map from ranges of memory to how lanes divide them. Ranges that overlap merge, so that each use is quick. */
#ifndef RLX_REPLAY_SPANS_H
#define RLX_REPLAY_SPANS_H

#include <stdint.h>

/* In each `period` bytes, counted from an address of this `phase`, the lanes have equal parts in order. A period of 0
 * is for memory that they share. That of an accumulation is the size of a value. */
typedef struct {
    int64_t period, phase, accumulation;
} rlx_division;

typedef struct {
    uintptr_t begin, end;
    rlx_division division;
    int is_written;
    int operand; /* a use that stands for all: a writer if there is one, and else one whose division differs */
    int64_t op;
} rlx_span;

typedef struct {
    void *root;
    int is_out_of_memory;
} rlx_spans;

/* One that overlaps `span`, or NULL. */
const rlx_span *rlx_spans_find(const rlx_spans *spans, const rlx_span *span);

/* Adds a use, and returns how many of its bytes are new. If it clashes with an earlier one, because they divide a byte
 * differently and one of them writes it, returns -1 and sets `rival`; the map is then only good for clearing. */
int64_t rlx_spans_add(rlx_spans *spans, rlx_span span, rlx_span *rival);

/* Adds a use that clashes with none. Where uses overlap, the shortest period stays. */
void rlx_spans_note(rlx_spans *spans, rlx_span span);

void rlx_spans_clear(rlx_spans *spans);

#endif
