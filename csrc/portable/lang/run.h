/* What the runtime and the code generated from a Python kernel share. */
#ifndef RLX_RUN_H
#define RLX_RUN_H

#include "../numeric/base.h"

#define RLX_FAULT_VALUES 24

/* `site` says which check failed, and so what the values mean. */
typedef struct {
    int64_t lane, site;
    uint64_t values[RLX_FAULT_VALUES];
} rlx_fault;

/* On the CPU: one thread's part in one call. */
typedef struct rlx_run {
    rlx_fault fault;
    char *scratch;                  /* the call's: sums by block of lanes, and tables of distinct entries */
    char *copies;                   /* this thread's own, of the buffers that lanes update; NULL if it runs alone */
    int may_stream;                 /* large results can go past the cache, since no op is about to read them */
    int (*must_stop)(struct rlx_run *); /* a long loop asks now and then */
} rlx_run;

/* What an entry point may return, besides the number of lanes that it has left. */
enum { RLX_FAULTED = -1, RLX_GAVE_UP = -2 };

/* On CUDA: one record for each device. A ticket names a launch, and the first launch that fails leaves its own. Each
 * word of the fault has the lane above 24 bits of content, so that atomicMin keeps those of the lowest lane. */
typedef struct {
    unsigned long long ticket; /* 0 while nothing has failed */
    unsigned long long step, op; /* of a replay, once the ticket is sealed */
    volatile unsigned long long *host_flag; /* set with the ticket, so that the host need not copy the record */
    unsigned long long site, values[RLX_FAULT_VALUES][3];
    unsigned is_free; /* a lock for rlx_update */
} rlx_fault_record;

/* A ticket's bits, from the lowest: a serial number, the launch within its op, who can explain the fault, the seal. */
enum { RLX_TICKET_PHASE = 32, RLX_TICKET_REPORTER = 40, RLX_TICKET_SEAL = 63, RLX_FAULT_LANE = 24 };

/* The last parameter of a launch. */
typedef struct {
    rlx_fault_record *record;
    unsigned long long ticket;
    char *scratch;
    int64_t phase;
} rlx_launch;

#endif
