/* The parameter of the CUDA lane kernel, shared by the host code that fills it and the kernel that reads it. */
#ifndef RLX_LANE_LAUNCH_H
#define RLX_LANE_LAUNCH_H

#include "../numeric/base.h"

#define RLX_LANE_THREADS 256
#define RLX_LANE_GROUP 4096 /* the most lanes that a block owns */
#define RLX_LANE_SLOTS 62

/* Which of the kernel's loops may serve a state. Each implies the one before. */
enum {
    RLX_ROUTE_ANY,
    RLX_ROUTE_SMALL,  /* under 2^31 accesses, and a value is one access */
    RLX_ROUTE_NARROW, /* a lane is one access of under 16 bytes, and groups of lanes are 16-byte aligned */
};

/* One state, seen as [outer][lanes][run bytes]. Without a `source` it takes a value of `period` bytes, which
 * begins in `value` and runs on into the slots that follow. */
typedef struct __attribute__((aligned(16))) {
    char *data, *save;
    const char *source;
    int64_t outer, run;
    uint32_t period;
    uint8_t width;  /* the widest access, up to 16 bytes, that all the addresses allow */
    uint8_t is_row; /* the source is [outer][run] */
    uint8_t slots;  /* this one, and those that its value takes */
    uint8_t route;
    unsigned char value[16];
} rlx_lane_slot;

/* Block x owns `group` lanes, and shares their bytes with the other blocks along y. No mask selects every lane. */
typedef struct {
    const unsigned char *mask;
    uint64_t significant;
    int64_t lanes;
    int32_t mask_bits, group, slot_count, is_all_narrow;
    rlx_lane_slot slots[RLX_LANE_SLOTS];
} rlx_lane_launch;

/* The largest record that fits a launch as a value. */
#define RLX_LANE_VALUE_BYTES ((RLX_LANE_SLOTS - 2) * 64)

#endif
