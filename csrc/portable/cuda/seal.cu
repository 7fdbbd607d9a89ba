/* Ends each `stride` steps of a replay whose ops can fail. A graph's launches have the same tickets at every step, so
 * this makes the ticket of a fault differ from them all, and notes the step. `steps` counts from 1 in a replay of
 * several, and is 0 in any other. */
#include "../lang/run.h"

extern "C" __global__ void rlx_seal_kernel(rlx_fault_record *record, unsigned long long *steps, unsigned first_serial,
                                           unsigned ops, int stride) {
    const unsigned long long ticket = *(volatile unsigned long long *)&record->ticket;
    const unsigned op = (unsigned)ticket - first_serial;
    if (ticket && !(ticket >> RLX_TICKET_SEAL) && op < ops) {
        record->step = *steps - (*steps != 0);
        record->op = op;
        record->ticket = ticket | 1ull << RLX_TICKET_SEAL;
    }
    if (*steps) *steps += stride;
}
