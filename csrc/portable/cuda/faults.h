/* How a thread reports a fault, and how later work sees one. */
#ifndef RLX_FAULTS_H
#define RLX_FAULTS_H

#include "../lang/run.h"

/* Whether another launch has failed. The lower lanes of the same one must still run, since they may fail too.
 * The load may come from the cache, which each launch starts afresh: a volatile one would queue every warp on it. */
RLX_INLINE bool rlx_is_cancelled(const rlx_launch &launch, int64_t lane) {
    const rlx_fault_record *record = launch.record;
    const unsigned long long ticket = record->ticket;
    return ticket && (ticket != launch.ticket || (uint64_t)lane >= record->site >> RLX_FAULT_LANE);
}

template <int COUNT>
RLX_INLINE void rlx_report(const rlx_launch &launch, int64_t lane, int site, const uint64_t (&values)[COUNT]) {
    rlx_fault_record *record = launch.record;
    const unsigned long long first = atomicCAS(&record->ticket, 0ull, launch.ticket);
    const unsigned long long mark = (unsigned long long)lane << RLX_FAULT_LANE, part = (1 << RLX_FAULT_LANE) - 1;
    if (first && first != launch.ticket) return;
    if (!first) *record->host_flag = 1;
    if (atomicMin(&record->site, mark | site) < mark) return;
#pragma unroll
    for (int k = 0; k < 3 * COUNT; k++)
        atomicMin(&record->values[k / 3][k % 3], mark | (values[k / 3] >> k % 3 * RLX_FAULT_LANE & part));
}

#endif
