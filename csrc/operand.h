/* The memory that an op touches, and the one check for overlap. Stateless, so any module may include it. */
#ifndef RLX_OPERAND_H
#define RLX_OPERAND_H

#include <stdint.h>
#include <stdlib.h>

#include "sizes.h"

/* Up to here, trying every pair beats sorting. */
#define RLX_FEW_OPERANDS 64

typedef enum { RLX_READS = 1, RLX_WRITES = 2, RLX_UPDATES = RLX_READS | RLX_WRITES } rlx_access;

typedef struct {
    char *data;
    int64_t bytes;
    /* The memory is laid out as [outer][the op's lanes][lane_bits], and each lane touches only its own parts.
     * 0 if any lane may touch any byte, and for a kernel, whose `parts` say more. */
    int64_t lane_bits;
    rlx_access access;
    int argument;             /* which of the call's arguments this is, for errors */
    void *owner, *allocation; /* Python objects, which the op does not keep alive */
} rlx_operand;

/* The first of `others` that shares a byte with `operand`, where either is written; or NULL. */
static inline const rlx_operand *rlx_clash_with(const rlx_operand *operand, const rlx_operand *others, int count) {
    for (const rlx_operand *other = others; other < others + count; other++)
        if ((operand->access | other->access) & RLX_WRITES &&
            rlx_overlap(operand->data, operand->bytes, other->data, other->bytes))
            return other;
    return NULL;
}

static inline int rlx_by_address(const void *a, const void *b) {
    uintptr_t x = (uintptr_t)((const rlx_operand *)a)->data, y = (uintptr_t)((const rlx_operand *)b)->data;
    return (x > y) - (x < y);
}

static inline int rlx_name_clash(const rlx_operand *a, const rlx_operand *b, int arguments[2]) {
    arguments[a->argument > b->argument] = a->argument;
    arguments[a->argument <= b->argument] = b->argument;
    return 1;
}

/* Whether two operands clash; if so, `arguments` receives theirs, in order. Past RLX_FEW_OPERANDS it reorders them. */
static inline int rlx_find_clash(rlx_operand *operands, int count, int arguments[2]) {
    const rlx_operand *rival, *furthest = NULL, *last_written = NULL;
    if (count <= RLX_FEW_OPERANDS) {
        for (int k = 1; k < count; k++)
            if ((rival = rlx_clash_with(operands + k, operands, k)))
                return rlx_name_clash(rival, operands + k, arguments);
        return 0;
    }
    /* In address order, an operand can only clash with the earlier one that reaches furthest. */
    qsort(operands, (size_t)count, sizeof *operands, rlx_by_address);
    for (const rlx_operand *next = operands; next < operands + count; next++) {
        if (!next->bytes) continue;
        rival = next->access & RLX_WRITES ? furthest : last_written;
        if (rival && rlx_clash_with(next, rival, 1)) return rlx_name_clash(rival, next, arguments);
        if (!furthest || next->data + next->bytes > furthest->data + furthest->bytes) furthest = next;
        if (next->access & RLX_WRITES) last_written = next;
    }
    return 0;
}

#endif
