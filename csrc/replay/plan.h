/* Divides a list of ops into groups. Within a group, a lane touches only its own part of whatever the group writes, so
 * its lanes can go through all its ops, and through many steps, without waiting for one another. */
#ifndef RLX_REPLAY_PLAN_H
#define RLX_REPLAY_PLAN_H

#include "op.h"

/* An op's lanes, seen as [sweeps][the group's lanes][per_lane]. */
typedef struct {
    int64_t sweeps, per_lane;
    int64_t scratch_at, copies_at; /* within the group's */
} rlx_member;

typedef enum {
    RLX_LAST,        /* no op follows */
    RLX_UNDIVIDED,   /* the op must run whole, perhaps because of an operand that it writes */
    RLX_TOO_WIDE,    /* each of its lanes is too much for one thread, or for one block on CUDA */
    RLX_CLASH,       /* an operand is divided otherwise by the rival op, and one of them writes it */
    RLX_OTHER_LANES, /* its lanes and the group's have too few ends in common */
    RLX_TOO_LARGE,   /* what the lanes share would not stay in the cache */
} rlx_reason;

typedef struct {
    rlx_reason reason;
    int operand, rival_operand; /* or -1 */
    int64_t rival;
} rlx_ending;

typedef struct {
    int64_t first, count; /* of its ops */
    int64_t lanes;        /* 0 if it has no work, or is one op that must run whole */
    rlx_ending ending;    /* why that op must, or else why the next is not in the group. RLX_LAST if it runs whole */
    int64_t granule, best_granule; /* powers of two: a tile must begin at a multiple of one, and should of the other */
    int64_t calls;                 /* that take a tile through a step: one for each sweep */
    int64_t rows;                  /* of memory, which each tile has a piece of */
    int64_t live_bytes;            /* what all the tiles together would keep in the cache */
    int64_t scratch_bytes, copy_bytes; /* for each step, and for each thread */
    float passes;                      /* how often a step touches each of the live bytes */
    int is_unbounded;
    rlx_pace pace; /* of one step on one thread */
} rlx_group;

typedef struct {
    rlx_group *groups; /* each op is in one */
    rlx_member *members;
    int64_t count;
} rlx_plan;

/* Takes time in proportion to the operands, times their logarithm. Returns -1, with an empty plan, without memory. */
int rlx_plan_groups(rlx_plan *plan, rlx_op **ops, int64_t count, int is_cuda);
void rlx_plan_free(rlx_plan *plan);

/* A power of two at whose multiples a range of the op's lanes must begin, besides those that its outputs ask for. */
int64_t rlx_lane_multiple(const rlx_op *op);

#endif
